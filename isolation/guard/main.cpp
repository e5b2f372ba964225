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
#include <sys/prctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <span>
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

/// The guard has its channel as stdin, and these arguments:
///
///   workspace=FD     That descriptor is the workspace.
///   writable=FD      That is another folder which the sandbox can write.
///   git_folder=PATH  Of those, the one that came with a worktree or a submodule.
///   no_host_paths    The sandbox does not have the workspace at its path on the host.
///   /PATH            A home's start-up file in one of them.
struct Arguments {
  std::vector<Root> roots;
  std::string git_folder;
  std::vector<std::string> start_up_files;
  bool host_paths = true;
};

Arguments parse(std::span<char*> words) {
  Arguments arguments;
  for (const std::string word : words) {
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with('/')) {
      arguments.start_up_files.push_back(word);
    } else if (word == "no_host_paths") {
      arguments.host_paths = false;
    } else if (word.starts_with("git_folder=")) {
      arguments.git_folder = value;
    } else {
      arguments.roots.push_back({base::Fd(std::stoi(value)), word.starts_with("workspace=")});
    }
  }
  return arguments;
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
  Guard(Arguments arguments, const char* home)
      : git_folder_(std::move(arguments.git_folder)),
        files_(std::move(arguments.roots)),
        ledger_(files_, presence_in(files_, git_folder_)),
        repositories_(files_, ledger_, home != nullptr ? home : "", git_folder_, arguments.host_paths) {
    for (const std::string& path : arguments.start_up_files) {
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
    guard::Arguments arguments = guard::parse(std::span(argv + 1, argv + argc));
    guard::confine(arguments.roots);
    guard::Guard(std::move(arguments), std::getenv("HOME")).serve();
    return 0;
  } catch (const std::exception&) {
    const std::string report = base::encode(guard::Event(base::current_fault()));
    return ::write(guard::kChannel, report.data(), report.size()) < 0 ? 2 : 1;
  }
}
