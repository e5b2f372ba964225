// pinfold-guard: keeps a sandbox from leaving anything in its workspace that the host then runs by itself:
// git's hooks and settings, and a home's start-up files.
//
// Before a command it says which files the launcher should make read-only. Afterwards it moves aside what
// could not be prevented. It runs outside the sandbox, so that no command can kill it, and sees paths as the
// host's git does. As it reads what commands wrote, it has no privilege, few system calls, and where there is
// Landlock can write only in the workspace.
//
// It starts in the workspace, with its channel as stdin, and the start-up files there as its arguments.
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

class Guard {
 public:
  Guard(std::span<char*> start_up_files, const char* home)
      : repositories_(files_, ledger_, home != nullptr ? home : "") {
    files_.find_workspace();
    for (const char* path : start_up_files) {
      if (files_.holds(path)) start_up_files_.push_back(files_.relative(path));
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
    files_.find_workspace();
    files_.reset_work();
    ledger_.begin(request);
    for (const std::string& path : start_up_files_) {
      const auto real = ledger_.follow(files_.workspace(), path, Care::kCover);
      if (!real) continue;
      ledger_.start_up_file(*real);
      // If the host made this one later, to move it aside would take its keys out from under their mask.
      if (real->ends_with("/.ssh")) ledger_.cover_or_make(*real, S_IFDIR | 0700);
    }
    if (request.git) repositories_.inspect();
    ::alarm(0);
    return ledger_.finish();
  }

  HostFiles files_;
  Ledger ledger_{files_};
  Repositories repositories_;
  /// Relative to the workspace.
  std::vector<std::string> start_up_files_;
};

void confine() {
  base::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  base::set_all_signals_blocked(false);
  const long abi = landlock::version();
  if (abi >= 1) landlock::restrict_self(landlock::changes(abi), {{".", landlock::changes(abi)}});
}

}  // namespace
}  // namespace pinfold::guard

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out in the report of a failure.
int main(int argc, char** argv) {
  using namespace pinfold;
  try {
    guard::confine();
    guard::Guard(std::span(argv + 1, argv + argc), std::getenv("HOME")).serve();
    return 0;
  } catch (const std::exception&) {
    const std::string report = base::encode(guard::Event(base::current_fault()));
    return ::write(guard::kChannel, report.data(), report.size()) < 0 ? 2 : 1;
  }
}
