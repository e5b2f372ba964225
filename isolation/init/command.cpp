#include "isolation/init/command.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/init/descendants.hpp"
#include "isolation/init/landlock.hpp"
#include "isolation/init/terminal.hpp"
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

  /// With no `group`, the main process's, which it leads. Its number is safe until that is reaped.
  void signal_group(pid_t group, int signal) const { ::kill(-(group > 1 ? group : main_), signal); }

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

/// Does what the supervisor has asked. False for a stop, for anything unknown, and if it has gone.
bool obey(int channel, Tree& tree, const std::optional<Terminal>& terminal) noexcept try {
  const Request request = base::decode<Request>(base::receive_packet(channel).bytes);
  if (std::holds_alternative<Interrupt>(request)) {
    tell(channel, Halted{tree.interrupt()});
  } else if (const auto* signal = std::get_if<Signal>(&request)) {
    tree.signal_group(terminal ? ::tcgetpgrp(terminal->master()) : 0, signal->number);
  } else {
    return false;
  }
  return true;
} catch (const std::exception&) {
  return false;
}

/// All but the program, which is first.
Stdio stdio_of(const Spawn& spawn, std::vector<base::Fd>& fds) {
  std::size_t taken = 1;
  const auto next = [&](bool wanted) {
    if (wanted && taken >= fds.size()) throw base::Failure(EMFILE, "receive the command's descriptors");
    return wanted ? std::move(fds[taken++]) : base::Fd();
  };
  Stdio stdio{.terminal = spawn.terminal.has_value()};
  stdio.output = next(!stdio.terminal);
  stdio.errors = next(!stdio.terminal);
  stdio.input = spawn.has_stdin ? next(true) : base::open_at(AT_FDCWD, "/dev/null", O_RDONLY);
  stdio.script = next(spawn.has_script);
  stdio.channel = next(spawn.has_channel);
  if (taken != fds.size()) throw base::Failure(EMFILE, "receive the command's descriptors");
  return stdio;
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
  Stdio stdio = stdio_of(spawn, fds);
  auto program = base::decode<Program>(base::read_all(fds[0].get(), "the program"));
  const auto runs = [](const std::string& path) { return ::access(path.c_str(), X_OK) == 0; };
  if (const auto found = std::ranges::find_if(program.preferred, runs); found != program.preferred.end())
    program.argv.at(0) = *found;
  fds.clear();
  std::optional<TemporaryWorkspace> workspace;
  if (spawn.place.temporary_workspace) workspace.emplace();
  const base::Fd ruleset = program.deny_writes.empty() ? base::Fd() : scratch_only_ruleset();
  const std::optional<User> user = act_as(spawn.place.user, context.own_user);
  enter_cwd(spawn.place.cwd, spawn.place.native);
  std::optional<Terminal> terminal;
  if (spawn.terminal) {
    terminal.emplace(*spawn.terminal);
    for (base::Fd* stream : {&stdio.input, &stdio.output, &stdio.errors}) *stream = terminal->open_slave();
  }
  base::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  const base::Fd child_signals = base::watch_signals({SIGCHLD});

  const auto start = Clock::now();
  const Spawned spawned = spawn_program(program, std::move(stdio), user, ruleset.get(),
                                        context.lasting ? nullptr : &context.oom_bias);
  if (spawned.os_error != 0) return StartFailed{spawned.os_error};
  // The command is running: from here nothing throws, since `Failed` promises that nothing ran.
  tell(channel, Started{}, terminal ? std::vector{terminal->master()} : std::vector<int>());

  Tree tree(spawned.pid, child_signals.get());
  do {
    tree.await_end(channel);
  } while (!tree.status() && obey(channel, tree, terminal));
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
