#include "isolation/launcher/subordinate_ids.hpp"

#include <pwd.h>
#include <sys/wait.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/channel.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/launcher/id_map.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

/// The daemon's own id is the one more that makes a block.
constexpr std::uint32_t kIdsNeeded = kIdsPerBlock - 1;
/// The launcher waits for the programs, which look the user up in a directory that may not answer.
constexpr unsigned kTimeoutSeconds = 5;

/// 0 if it is none.
std::uint32_t number_in(const std::string& text) {
  std::uint32_t number = 0;
  return std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc{} ? number : 0;
}

/// Returns the start of the user's first range that is large enough. A line is "user:start:count".
std::optional<std::uint32_t> first_id_in(const char* path, const passwd& user) {
  if (::access(path, R_OK) != 0) return std::nullopt;
  for (const std::string& line : base::split(base::read_file(AT_FDCWD, path), '\n')) {
    const std::vector<std::string> fields = base::split(line, ':');
    if (fields.size() == 3 && (fields[0] == user.pw_name || fields[0] == std::to_string(user.pw_uid)) &&
        number_in(fields[1]) > 0 && number_in(fields[2]) >= kIdsNeeded)
      return number_in(fields[1]);
  }
  return std::nullopt;
}

/// Whichever id is the daemon's inside, the same ones are used outside. So any such namespace's root can
/// reach the files that another's users have made.
std::string map_around(std::uint32_t inside, std::uint32_t own, std::uint64_t first) {
  return IdMap()
      .map(0, first, inside)
      .map(inside, own)
      .map(inside + 1, first + inside, kIdsNeeded - inside)
      .text();
}

/// If the program refuses, it says why on the daemon's stderr.
bool run_mapper(const char* program, pid_t child, std::string map) {
  std::ranges::replace(map, '\n', ' ');
  std::vector<std::string> words =
      base::split(std::string(program) + " " + std::to_string(child) + " " + map, ' ');
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  const pid_t mapper = ::fork();
  if (mapper == 0) {
    ::close(STDIN_FILENO);  // This is the monitor's channel.
    base::set_all_signals_blocked(false);
    ::alarm(kTimeoutSeconds);
    ::execv(program, argv.data());
    ::_exit(1);
  }
  int status = 0;
  return mapper > 0 && ::waitpid(mapper, &status, 0) == mapper && status == 0;
}

}  // namespace

SubordinateIds::SubordinateIds(const Launch& launch)
    : SubordinateIds(launch.shared, launch.request.other_users ? std::optional(callers_ids(launch.request))
                                                               : std::nullopt) {}

SubordinateIds::SubordinateIds(const Shared& shared, std::optional<Ids> inside) {
  if (shared.privileged || !inside) return;
  const passwd* const user = ::getpwuid(shared.uid);
  if (user == nullptr) return;
  const auto first_uid = first_id_in("/etc/subuid", *user);
  const auto first_gid = first_id_in("/etc/subgid", *user);
  if (!first_uid || !first_gid) return;
  uid_map_ = map_around(inside->uid, shared.uid, *first_uid);
  gid_map_ = map_around(inside->gid, shared.gid, *first_gid);
  auto [childs, parents] = base::make_channel();
  childs_end_ = std::move(childs);
  parents_end_ = std::move(parents);
}

void SubordinateIds::map(pid_t child) {
  if (!exist()) return;
  // The uids come last, so that the child can tell from them alone that it has both.
  if (child > 0 && run_mapper("/usr/bin/newgidmap", child, gid_map_))
    run_mapper("/usr/bin/newuidmap", child, uid_map_);
  parents_end_.reset();
  char none = 0;
  if (child == 0 && ::read(childs_end_.get(), &none, 1) < 0) ::_exit(1);
  childs_end_.reset();
}

}  // namespace pinfold::launcher
