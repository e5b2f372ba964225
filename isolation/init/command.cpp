#include "isolation/init/command.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <optional>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/init/descendants.hpp"
#include "isolation/init/landlock.hpp"
#include "isolation/init/workspace.hpp"

namespace pinfold::init {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

/// Follows the main process and all that descend from it.
class Tree {
 public:
  Tree(pid_t main, int child_signals) : main_(main), child_signals_(child_signals) {}

  /// Returns when the main process has ended or the supervisor has spoken.
  void await_end(int channel) {
    std::array<pollfd, 2> watched{{{child_signals_, POLLIN, 0}, {channel, POLLIN, 0}}};
    while (reap() && !status_ && watched[1].revents == 0) {
      if (::poll(watched.data(), watched.size(), -1) < 0 && errno != EINTR) return;
    }
  }

  /// False if some other process would not go.
  bool interrupt() {
    ::kill(main_, SIGINT);
    const auto end = Clock::now() + milliseconds(kGraceMs);
    while (signal_others(SIGKILL, main_) > 0) {
      if (Clock::now() >= end) return false;
      await_child(Clock::now() + milliseconds(5));
      reap();
    }
    return true;
  }

  void terminate() {
    signal_descendants(SIGTERM);
    signal_descendants(SIGCONT);
    const auto end = Clock::now() + milliseconds(kGraceMs);
    while (reap() && await_child(end)) {
    }
  }

  /// Kills again after each wait, as a process may have forked since the last look. False if some would not
  /// go.
  bool kill(int patience_ms) {
    const auto end = Clock::now() + milliseconds(patience_ms);
    while (reap()) {
      if (Clock::now() >= end) return false;
      signal_descendants(SIGKILL);
      await_child(Clock::now() + milliseconds(20));
    }
    return true;
  }

  [[nodiscard]] std::optional<int> status() const { return status_; }

 private:
  /// Returns whether any child is left. A subreaper with no child has no descendant.
  bool reap() {
    base::drain_signals(child_signals_);
    for (;;) {
      int status = 0;
      const pid_t child = ::waitpid(-1, &status, WNOHANG | __WALL);
      if (child <= 0) return child == 0;
      // A child that calls PTRACE_TRACEME has its stops reported here too. They are no end.
      if (child == main_ && !status_ && !WIFSTOPPED(status)) status_ = status;
    }
  }

  bool await_child(Clock::time_point end) {
    const auto left = std::chrono::ceil<milliseconds>(end - Clock::now()).count();
    pollfd watched{child_signals_, POLLIN, 0};
    return left > 0 && ::poll(&watched, 1, static_cast<int>(left)) > 0;
  }

  pid_t main_;
  int child_signals_;
  std::optional<int> status_;
};

/// Anything else that the supervisor says, or its going, means stop.
bool hears_interrupt(int channel) noexcept {
  try {
    const base::Packet packet = base::receive_packet(channel);
    return packet.transfer == base::Transfer::kDone &&
           std::holds_alternative<Interrupt>(base::decode<Request>(packet.bytes));
  } catch (const base::Failure&) {
    return false;
  }
}

std::uint64_t childrens_cpu_microseconds() {
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  return static_cast<std::uint64_t>(((usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1'000'000) +
                                    usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

}  // namespace

bool kill_descendants(int child_signals) { return Tree(0, child_signals).kill(kLastingReapMs); }

Event run_command(int channel, const Spawn& spawn, std::vector<base::Fd> fds, const Context& context) {
  const std::size_t script = spawn.has_stdin ? 4 : 3;
  if (fds.size() != script + (spawn.has_script ? 1U : 0U) + (spawn.has_channel ? 1U : 0U)) {
    throw base::Failure(EMFILE, "receive the command's descriptors");
  }
  const auto program = base::decode<Program>(base::read_all(fds[0].get(), "the program"));
  Stdio stdio{.input = spawn.has_stdin ? std::move(fds[3]) : base::open_at(AT_FDCWD, "/dev/null", O_RDONLY),
              .output = std::move(fds[1]),
              .errors = std::move(fds[2]),
              .script = spawn.has_script ? std::move(fds[script]) : base::Fd(),
              .channel = spawn.has_channel ? std::move(fds.back()) : base::Fd()};
  fds.clear();
  std::optional<TemporaryWorkspace> workspace;
  if (spawn.place.temporary_workspace) workspace.emplace();
  const base::Fd ruleset = program.deny_writes.empty() ? base::Fd() : scratch_only_ruleset();
  const std::optional<User> user = act_as(spawn.place.user, context.own_user);
  enter_cwd(spawn.place.cwd, spawn.place.native);
  base::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  const base::Fd child_signals = base::watch_signals({SIGCHLD});

  const auto start = Clock::now();
  const Spawned spawned = spawn_program(program, std::move(stdio), user, ruleset.get(),
                                        context.lasting ? nullptr : &context.oom_bias);
  if (spawned.os_error != 0) return StartFailed{spawned.os_error};
  // The command is running: from here nothing throws, since `Failed` promises that nothing ran.
  tell(channel, Started{});

  Tree tree(spawned.pid, child_signals.get());
  for (tree.await_end(channel); !tree.status() && hears_interrupt(channel); tree.await_end(channel))
    tell(channel, Halted{tree.interrupt()});
  const std::optional<int> status = tree.status();
  if (!status) tree.terminate();
  const std::chrono::nanoseconds duration = Clock::now() - start;
  return Ended{
      .wait_status = status.value_or(0),
      .stopped = !status,
      .clean = (context.lasting && status) ||
               tree.kill(context.lasting ? kLastingReapMs : kReapMs),  // In a lasting sandbox, services stay.
      .nanoseconds = static_cast<std::uint64_t>(duration.count()),
      .cpu_microseconds = childrens_cpu_microseconds()};
}

}  // namespace pinfold::init
