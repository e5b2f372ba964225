#include "isolation/init/lasting.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <set>
#include <span>
#include <thread>
#include <utility>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/init/command.hpp"
#include "isolation/init/descendants.hpp"
#include "isolation/init/ipc.hpp"
#include "isolation/init/settling.hpp"
#include "isolation/init/witness.hpp"
#include "isolation/init/workspace.hpp"

namespace pinfold::init {
namespace {

/// Keeps well within the usual limit of 1,024 descriptors. Past it, the oldest service's output is closed.
constexpr std::size_t kMaxDrained = 900;

/// No event says that a pid has become free, so init looks this often while its reserve is lent.
constexpr int kTakeBackMs = 5;
/// A task waits this long for another to give the reserve back.
constexpr std::chrono::seconds kEvictionTimeout(2);

bool close_all_but(int kept) {
  constexpr unsigned kFirst = 3;
  if (kept < 0) return ::close_range(kFirst, ~0U, 0) == 0;
  const auto number = static_cast<unsigned>(kept);
  return (number == kFirst || ::close_range(kFirst, number - 1, 0) == 0) &&
         ::close_range(number + 1, ~0U, 0) == 0;
}

// NOLINTNEXTLINE(bugprone-exception-escape): a child must end, and never unwind into its parent's code.
[[noreturn]] void in_reaper(int task, const Context& context) noexcept {
  // The task's channel replaces init's as stdin. Of init's other descriptors it keeps only the count of pids.
  const int counter = context.pid_reserve != nullptr ? context.pid_reserve->counter() : -1;
  if (::dup2(task, STDIN_FILENO) < 0 || !close_all_but(counter)) ::_exit(1);
  base::Packet packet = base::receive_packet(STDIN_FILENO);
  if (packet.transfer == base::Transfer::kDone) {
    run_task(STDIN_FILENO, base::decode<Request>(packet.bytes), std::move(packet.fds), context);
  }
  ::_exit(0);
}

class LastingInit {
 public:
  LastingInit(int channel, const Context& context) : channel_(channel), context_(context) {}

  /// Returns false when init should exit.
  bool serve_once() {
    enum Source : std::uint8_t { kChildren, kSupervisor, kReserve, kFirstDrained };
    std::vector<pollfd> watched{{child_signals_.get(), POLLIN, 0},
                                {channel_, POLLIN, 0},
                                {reserve_ != nullptr ? reserve_->requests() : -1, POLLIN, 0}};
    for (const base::Fd& pipe : drained_) watched.push_back({pipe.get(), POLLIN, 0});
    for (const base::Fd& task : waiting_) watched.push_back({task.get(), POLLIN, 0});
    if (::poll(watched.data(), watched.size(), is_reserve_lent() ? kTakeBackMs : -1) < 0)
      return errno == EINTR;
    const auto waiting = std::span(watched).last(waiting_.size());
    drop_output(std::span(watched).subspan(kFirstDrained, drained_.size()));
    if (watched[kChildren].revents != 0) reap();
    if (reserve_ != nullptr) {
      reserve_->take_back(reapers_);
      if (watched[kReserve].revents != 0) lend_to_reaper(reserve_->next_request());
      start_waiting(waiting);
    }
    return watched[kSupervisor].revents == 0 || answer();
  }

  Halted halt() {
    context_.open_drafts->await_tidying(reapers_);
    reapers_.clear();
    frozen_.clear();
    // They are closed and not erased, because a halt can come while the list is being walked.
    for (base::Fd& task : waiting_) task.reset();
    const Halted halted = kill_descendants(child_signals_.get());
    context_.open_drafts->reset();
    return halted;
  }

 private:
  void drop_output(std::span<const pollfd> pipes) {
    static std::array<char, 16 << 10> dropped;
    for (std::size_t index = 0; index < pipes.size(); ++index) {
      if (pipes[index].revents == 0) continue;
      const ssize_t count = ::read(pipes[index].fd, dropped.data(), dropped.size());
      // A pipe ends with 0, and a terminal with EIO.
      if (count == 0 || (count < 0 && errno != EAGAIN)) drained_[index].reset();
    }
    std::erase_if(drained_, [](const base::Fd& pipe) { return !pipe; });
  }

  /// If anything cannot be removed, the stop is not clean, and the supervisor destroys the sandbox.
  Halted stop_sandbox() try {
    const Halted halted = halt();
    if (halted.clean && context_.own_ipc) remove_ipc_objects();
    return halted;
  } catch (const base::Failure& failure) {
    base::log_error(failure.what());
    return {.clean = false};
  }

  bool answer() {
    base::Packet packet = base::receive_packet(channel_);
    if (packet.transfer != base::Transfer::kDone) return false;
    const auto request = base::decode<Request>(packet.bytes);
    if (const auto* stop = std::get_if<Halt>(&request)) {
      if (stop->quit) return false;
      send_event(channel_, stop_sandbox());
    } else if (std::holds_alternative<AskIfEmpty>(request)) {
      // A subreaper with no child has no descendant.
      siginfo_t child{};
      const bool empty =
          ::waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 && errno == ECHILD;
      send_event(channel_, Halted{.clean = true, .empty = empty});
    } else if (const auto* freeze = std::get_if<Freeze>(&request)) {
      set_frozen(freeze->frozen);
      send_event(channel_, Halted{.clean = true});
    } else if (std::holds_alternative<AskForEvidence>(request)) {
      send_event(channel_, Evidence{.attempts = count_attempts()});
    } else if (std::holds_alternative<Listen>(request) || std::holds_alternative<Connect>(request)) {
      settle(channel_, request, packet.fds);
    } else if (packet.fds.size() == 1 && std::holds_alternative<Open>(request)) {
      open_task(std::move(packet.fds[0]));
    } else if (packet.fds.size() == 1) {
      if (drained_.size() == kMaxDrained) drained_.erase(drained_.begin());
      drained_.push_back(std::move(packet.fds[0]));
    }
    return true;
  }

  /// Reapers go on, as they hold their commands' deadlines. Only an init with pids of its own does this.
  void set_frozen(bool frozen) {
    if (!frozen) return thaw_descendants(std::exchange(frozen_, {}));
    if (::getpid() == 1) std::ranges::copy(freeze_descendants(reapers_), std::back_inserter(frozen_));
  }

  /// Returns the reaper, or -1 with errno set.
  pid_t start_reaper(int task, bool borrows = false) {
    context_.oom_bias.raise();
    const pid_t reaper = ::fork();
    const int os_error = errno;
    // Both record it, as either may look at the loan before the other has run.
    if (borrows && reaper >= 0) reserve_->set_borrower(reaper == 0 ? ::getpid() : reaper);
    if (reaper == 0) in_reaper(task, context_);
    context_.oom_bias.restore();
    if (reaper > 0) reapers_.insert(reaper);
    errno = os_error;
    return reaper;
  }

  /// The supervisor may open a task long before it has a request for it, and only a request may borrow pids.
  void open_task(base::Fd task) {
    if (!is_reserve_lent() && start_reaper(task.get()) > 0) return;
    if (reserve_ == nullptr) return send_event(task.get(), StartFailed{errno});
    waiting_.push_back(std::move(task));
  }

  void start_waiting(std::span<const pollfd> tasks) {
    for (std::size_t index = 0; index < tasks.size(); ++index) {
      if (tasks[index].revents == POLLIN) end_loan();
      if (tasks[index].revents == POLLIN && waiting_[index]) start_or_borrow(waiting_[index].get());
      if (tasks[index].revents != 0) waiting_[index].reset();
    }
    std::erase_if(waiting_, [](const base::Fd& task) { return !task; });
  }

  void start_or_borrow(int task) {
    if (!is_reserve_lent() && start_reaper(task) > 0) return;
    const bool lent = reserve_->lend(reapers_);
    if (reserve_->borrower() != 0) return send_event(task, StartFailed{EAGAIN});
    if (start_reaper(task, lent) < 0) send_event(task, StartFailed{errno});
  }

  void lend_to_reaper(pid_t reaper) {
    if (!reapers_.contains(reaper)) return;
    if (reaper != reserve_->borrower()) end_loan();
    if (reserve_->lend(reapers_)) reserve_->set_borrower(reaper);
    if (reapers_.contains(reaper)) PidReserve::answer(reaper);
  }

  /// The newest task gets the reserve, so that no command can keep it from the one that is to kill it.
  void end_loan() {
    reserve_->shorten_loan();
    const auto end = std::chrono::steady_clock::now() + kEvictionTimeout;
    while (reserve_->borrower() != 0 && std::chrono::steady_clock::now() < end) {
      std::this_thread::sleep_for(std::chrono::milliseconds(kTakeBackMs));
      reap();
      reserve_->take_back(reapers_);
    }
  }

  [[nodiscard]] bool is_reserve_lent() const { return reserve_ != nullptr && reserve_->is_lent(); }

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
  PidReserve* reserve_ = context_.pid_reserve;
  base::Fd child_signals_ = base::watch_signals({SIGCHLD});
  std::set<pid_t> reapers_;
  std::vector<pid_t> frozen_;
  std::vector<base::Fd> drained_;
  /// These tasks have no reaper yet, for want of a pid.
  std::vector<base::Fd> waiting_;
};

}  // namespace

void serve_lasting(int channel, const MakeLasting& last, Context& context) {
  context.lasting = true;
  context.open_drafts = &OpenDrafts::make_shared();
  base::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  std::optional<TemporaryWorkspace> workspace;
  if (last.temporary_workspace) workspace.emplace();
  LastingInit init(channel, context);
  send_event(channel, Halted{true});
  while (init.serve_once()) {
  }
  const Halted halted = init.halt();
  workspace.reset();
  send_event(channel, halted);
}

}  // namespace pinfold::init
