#include "isolation/init/lasting.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <set>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/init/command.hpp"
#include "isolation/init/workspace.hpp"

namespace pinfold::init {
namespace {

/// Keeps well within the usual limit of 1,024 descriptors. Past it, the oldest service's output is closed.
constexpr std::size_t kMaxDrained = 900;

[[noreturn]] void in_reaper(int task, const Context& context) noexcept {
  // As its stdin, in the place of init's channel. It holds nothing else of init's.
  if (::dup2(task, STDIN_FILENO) < 0 || ::close_range(3, ~0U, 0) != 0) ::_exit(1);
  ::umask(kUmask);
  base::Packet packet = base::receive_packet(STDIN_FILENO);
  if (packet.transfer == base::Transfer::kDone) {
    run_task(STDIN_FILENO, base::decode<Request>(packet.bytes), std::move(packet.fds), context);
  }
  ::_exit(0);
}

class Resident {
 public:
  Resident(int channel, const Context& context) : channel_(channel), context_(context) {}

  /// False when it is time to go.
  bool serve_once() {
    std::vector<pollfd> watched{{child_signals_.get(), POLLIN, 0}, {channel_, POLLIN, 0}};
    for (const base::Fd& pipe : drained_) watched.push_back({pipe.get(), POLLIN, 0});
    if (::poll(watched.data(), watched.size(), -1) < 0) return errno == EINTR;
    for (std::size_t index = 2; index < watched.size(); ++index) {
      static std::array<char, 16 << 10> dropped;
      if (watched[index].revents == 0) continue;
      const ssize_t count = ::read(watched[index].fd, dropped.data(), dropped.size());
      if (count == 0 || (count < 0 && errno != EAGAIN))
        drained_[index - 2].reset();  // A terminal ends with EIO.
    }
    std::erase_if(drained_, [](const base::Fd& pipe) { return !pipe; });
    if (watched[0].revents != 0) reap();
    return watched[1].revents == 0 || answer();
  }

  Halted halt() {
    reapers_.clear();
    return kill_descendants(child_signals_.get());
  }

 private:
  bool answer() {
    base::Packet packet = base::receive_packet(channel_);
    if (packet.transfer != base::Transfer::kDone) return false;
    const auto request = base::decode<Request>(packet.bytes);
    if (const auto* stop = std::get_if<Halt>(&request)) {
      if (stop->quit) return false;
      tell(channel_, halt());
    } else if (std::holds_alternative<AskIfEmpty>(request)) {
      // A subreaper with no child has no descendant.
      siginfo_t child{};
      const bool empty =
          ::waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 && errno == ECHILD;
      tell(channel_, Halted{.clean = true, .empty = empty});
    } else if (packet.fds.size() == 1 && std::holds_alternative<Open>(request)) {
      start_reaper(packet.fds[0].get());
    } else if (packet.fds.size() == 1) {
      if (drained_.size() == kMaxDrained) drained_.erase(drained_.begin());
      drained_.push_back(std::move(packet.fds[0]));
    }
    return true;
  }

  void start_reaper(int task) {
    context_.oom_bias.raise();
    const pid_t reaper = ::fork();
    const int os_error = errno;
    if (reaper == 0) in_reaper(task, context_);
    context_.oom_bias.restore();
    if (reaper < 0) return tell(task, StartFailed{os_error});
    reapers_.insert(reaper);
  }

  void reap() {
    base::drain_signals(child_signals_.get());
    int status = 0;
    for (pid_t child = 0; (child = ::waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
      if (WIFSTOPPED(status)) {
        if (reapers_.contains(child)) ::kill(child, SIGCONT);
      } else if (reapers_.erase(child) > 0 && status != 0) {
        halt();  // That command's processes can no longer be told from the others.
      }
    }
  }

  int channel_;
  const Context& context_;
  base::Fd child_signals_ = base::watch_signals({SIGCHLD});
  std::set<pid_t> reapers_;
  std::vector<base::Fd> drained_;
};

}  // namespace

void serve_lasting(int channel, const Last& last, Context& context) {
  context.lasting = true;
  base::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  std::optional<TemporaryWorkspace> workspace;
  if (last.temporary_workspace) workspace.emplace();
  Resident resident(channel, context);
  tell(channel, Halted{true});
  while (resident.serve_once()) {
  }
  const Halted halted = resident.halt();
  workspace.reset();
  tell(channel, halted);
}

}  // namespace pinfold::init
