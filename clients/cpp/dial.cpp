#include "clients/cpp/dial.hpp"

#include <spawn.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/process.hpp"

namespace pinfold::detail {
namespace {

using base::check;

constexpr const char* kMonitor = "pinfold-monitor";

base::Fd connect_to(const std::string& path) {
  const sockaddr_un address = base::socket_address(path);
  base::Fd socket(check(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
  check(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
        "connect to the daemon at", path);
  return socket;
}

/// The result is empty if no daemon is there. A daemon that refuses us is an error, because falling back to a
/// private one would escape its policy.
base::Fd connect_if_there(const std::string& path) {
  if (path == base::kSystemSocket ? base::is_absent(path) : !base::exists_at(AT_FDCWD, path)) return {};
  try {
    return connect_to(path);
  } catch (const base::Failure& failure) {
    if (failure.os_error() == EACCES)
      throw failure.with_remedy("Join the group of its folder, and log in again");
    if (failure.os_error() != ENOENT && failure.os_error() != ECONNREFUSED) throw;
    return {};
  }
}

std::string program_dir(const ClientOptions& options) {
  if (auto named = options.program_dir ? options.program_dir : base::environment_value("PINFOLD_PROGRAM_DIR"))
    return *named;
  const auto holds_monitor = [](const std::string& folder) {
    return base::exists_at(AT_FDCWD, folder + "/" + kMonitor);
  };
  if (std::string own = base::own_program_dir(); holds_monitor(own)) return own;
  for (const std::string& folder : base::split(base::environment_value("PATH").value_or(""), ':')) {
    std::error_code absent;
    // Once installed, the command is a link into the programs' folder.
    std::string real = std::filesystem::canonical(folder + "/pinfold", absent).parent_path();
    if (!absent && folder.starts_with('/') && holds_monitor(real)) return real;
  }
  throw base::Failure(
      base::Cause::kHost,
      "no daemon is running, and Pinfold's programs are not in PATH: set PINFOLD_PROGRAM_DIR");
}

/// A private daemon has no socket that anyone else could reach: its one connection is its stdin.
Dialled start_private(const ClientOptions& options) {
  std::vector<std::string> words = private_daemon_words(program_dir(options), options);
  const std::string& program = words[0];
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

  std::array<int, 2> ends{};
  check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  Dialled dialled{.socket = base::Fd(ends[0])};
  const base::Fd theirs(ends[1]);
  posix_spawn_file_actions_t actions{};
  posix_spawnattr_t attributes{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);  // Ctrl-C is the client's to handle.
  pid_t pid = 0;
  const int os_error = ::posix_spawn(&pid, program.c_str(), &actions, &attributes, argv.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (os_error != 0) throw base::Failure(os_error, "start a private daemon with", program);
  dialled.monitor = base::open_pidfd(pid);
  return dialled;
}

}  // namespace

std::optional<Running> find_running(const ClientOptions& options) {
  if (const auto named = options.socket ? options.socket : base::environment_value("PINFOLD_SOCKET"))
    return Running{connect_to(*named), *named};
  for (const std::string& path : {base::default_socket().value_or(""), std::string(base::kSystemSocket)}) {
    if (base::Fd socket = connect_if_there(path)) return Running{std::move(socket), path};
  }
  if (options.private_daemon) return std::nullopt;
  throw base::Failure(base::Cause::kHost,
                      "no daemon is running: start `pinfold serve`, or name one with --socket");
}

std::vector<std::string> private_daemon_words(const std::string& program_dir, const ClientOptions& options) {
  std::vector<std::string> words{program_dir + "/" + kMonitor, "private"};
  if (options.state_dir) words.push_back("state_dir=" + *options.state_dir);
  return words;
}

Dialled dial(const ClientOptions& options) {
  try {
    std::optional<Running> running = find_running(options);
    return running ? Dialled{.socket = std::move(running->socket)} : start_private(options);
  } catch (const base::Failure& failure) {
    throw Error(ErrorCode::kCommandUnavailable, failure.what());
  }
}

}  // namespace pinfold::detail
