// pinfold-guard: keeps a sandbox from leaving anything in its workspace that the host then runs by itself:
// git's hooks and settings, and a home's start-up files.
//
// Before a command it says which files the launcher should make read-only. Afterwards it moves aside what
// could not be prevented. It runs outside the sandbox, so that no command can kill it, and sees paths as the
// host's git does. As it reads what commands wrote, it has no privilege, few system calls, and where there is
// Landlock can write only where the sandbox can.
//
// A staged sandbox's changes reach the host only when they are applied. So around its commands the guard only
// looks, and it is around each apply that it does the rest.
#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/guard/repositories.hpp"
#include "isolation/landlock.hpp"

namespace pinfold::guard {
namespace {

constexpr int kChannel = STDIN_FILENO;
/// A file system that hangs must not keep a guard for ever.
constexpr unsigned kLongestInspectionSeconds = 300;

/// What the launcher gives the guard. Its channel to the supervisor is stdin, and its one argument is the
/// number of the channel on which this comes.
struct Assignment {
  Setup setup;
  std::vector<Root> roots;
};

/// Nothing if the launcher hangs up first, as it does when a spare is thrown away.
std::optional<Assignment> await_assignment(const base::Fd& launcher) {
  base::Packet packet = base::receive_packet(launcher.get());
  if (packet.transfer != base::Transfer::kDone) return std::nullopt;
  Assignment given{base::decode<Setup>(base::read_all(packet.fds.at(0).get(), "the guard's folders"))};
  while (given.roots.size() < given.setup.folders) {
    packet = base::receive_packet(launcher.get());
    given.roots.push_back({std::move(packet.fds.at(0)), given.setup.has_workspace && given.roots.empty()});
  }
  return given;
}

/// Uses the two capabilities that it was started with, and drops them. It has read nothing but `Setup`.
void become_owner(const base::Caller& owner) {
  base::check(::setgroups(owner.groups.size(), owner.groups.data()), "setgroups");
  base::check(::setresgid(owner.gid, owner.gid, owner.gid), "setresgid");
  base::check(::setresuid(owner.uid, owner.uid, owner.uid), "setresuid");
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  base::check(::syscall(SYS_capset, &header, none.data()), "drop capabilities");
}

/// A worktree shares its git folder with sandboxes whose workspace is the main work tree, which is above
/// that.
Presence presence_in(const HostFiles& files, const std::string& git_folder) {
  Presence presence;
  for (const Root& root : files.roots()) {
    presence.add(root.folder.get(), ".");
    if (root.path == git_folder && root.path.ends_with("/.git")) presence.add(root.folder.get(), "..");
  }
  return presence;
}

class Guard {
 public:
  Guard(Assignment given, const char* home)
      : git_folder_(std::move(given.setup.git_folder)),
        files_(std::move(given.roots)),
        ledger_(files_, presence_in(files_, git_folder_)),
        repositories_(files_, ledger_, given.setup.home.value_or(home != nullptr ? home : ""), git_folder_,
                      given.setup.host_paths) {
    for (const std::string& path : given.setup.start_up_files) {
      if (files_.holds(path)) start_up_files_.push_back(files_.name_for(path));
    }
  }

  void serve() {
    Inspect last;
    for (base::Packet packet; (packet = base::receive_packet(kChannel)).transfer == base::Transfer::kDone;) {
      const auto request = base::decode<Request>(packet.bytes);
      if (std::holds_alternative<Covered>(request)) {
        ledger_.confirm_covers();
        continue;
      }
      last = std::get<Inspect>(request);
      base::send_packet(kChannel, base::encode(Event(inspect(last))));
    }
    if (!last.in_use) return;
    // The daemon has gone, and init is ending the commands: look at once, and again when their grace is over.
    inspect({.git = last.git});
    std::this_thread::sleep_for(std::chrono::milliseconds(init::kGraceMs + 250));
    inspect({.git = last.git});
  }

 private:
  Report inspect(const Inspect& request) {
    ::alarm(kLongestInspectionSeconds);
    files_.find_roots();
    files_.reset_work();
    files_.set_look_only(request.look_only);
    ledger_.begin(request);
    for (const std::string& name : start_up_files_) {
      const auto real = ledger_.follow("", files_.path_for(name), Care::kCover);
      if (!real) continue;
      ledger_.start_up_file(*real);
      // If the host made this one later, to move it aside would take its keys out from under their mask.
      if (real->ends_with("/.ssh")) ledger_.cover_or_make(*real, S_IFDIR | 0700);
    }
    if (request.git) {
      repositories_.inspect();
    } else {
      repositories_.keep_work_trees();
    }
    ::alarm(0);
    Report report = ledger_.finish();
    report.git_folder = git_folder_;
    report.repository_above = repositories_.starts_above();
    for (const Root& root : files_.roots()) report.rooms.push_back(meter::room_of(root.folder.get()));
    return report;
  }

  std::string git_folder_;
  HostFiles files_;
  Ledger ledger_;
  Repositories repositories_;
  /// By the names that `files_` has for them.
  std::vector<std::string> start_up_files_;
};

void confine(const std::vector<Root>& roots) {
  base::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  base::set_all_signals_blocked(false);
  const long abi = landlock::version();
  if (abi < 1) return;
  std::vector<landlock::Exception> allowed;
  allowed.reserve(roots.size());
  for (const Root& root : roots)
    allowed.push_back({"/proc/self/fd/" + std::to_string(root.folder.get()), landlock::changes(abi)});
  landlock::restrict_self(landlock::changes(abi), allowed);
}

}  // namespace
}  // namespace pinfold::guard

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out in the report of a failure.
int main(int argc, char** argv) {
  using namespace pinfold;
  try {
    base::codec::require(argc == 2);
    auto given = guard::await_assignment(base::Fd(std::stoi(argv[1])));
    if (!given) return 0;
    if (given->setup.owner) guard::become_owner(*given->setup.owner);
    guard::confine(given->roots);
    guard::Guard(std::move(*given), std::getenv("HOME")).serve();
    return 0;
  } catch (const std::exception&) {
    const std::string report = base::encode(guard::Event(base::current_fault()));
    return ::write(guard::kChannel, report.data(), report.size()) < 0 ? 2 : 1;
  }
}
