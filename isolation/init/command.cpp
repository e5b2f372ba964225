#include "isolation/init/command.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>

#include <climits>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/init/descendants.hpp"
#include "isolation/init/disk_brakes.hpp"
#include "isolation/init/landlock.hpp"
#include "isolation/init/set_id.hpp"
#include "isolation/init/settling.hpp"
#include "isolation/init/spawn.hpp"
#include "isolation/init/witness.hpp"
#include "isolation/init/workspace.hpp"

namespace pinfold::init {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

/// Follows the main process and all that descend from it.
class Tree {
 public:
  Tree(pid_t main, int child_signals, Clock::time_point start = Clock::now())
      : main_(main), child_signals_(child_signals), start_(start) {}

  /// Returns when the main process has ended or the supervisor has spoken. False if the deadline came first.
  bool await_end(int channel) {
    std::array<pollfd, 2> watched{{{child_signals_, POLLIN, 0}, {channel, POLLIN, 0}}};
    while (reap() && !status_ && watched[1].revents == 0) {
      const auto left = std::chrono::ceil<milliseconds>(deadline_ - Clock::now()).count();
      if (::poll(watched.data(), watched.size(), static_cast<int>(std::clamp<long>(left, 0, INT_MAX))) < 0 &&
          errno != EINTR)
        return true;
      // Orphans that keep ending must not put the deadline off.
      if (left > 0 || watched[1].revents != 0 || !reap() || status_) continue;
      if (!interrupts_ || interrupted_) return false;
      interrupt();
      deadline_ = Clock::now() + milliseconds(kGraceMs);
    }
    return true;
  }

  void set_deadline(const Deadline& deadline) {
    constexpr std::uint64_t kCentury = std::uint64_t{100} * 365 * 86400 * 1'000'000;
    if (deadline.restart) start_ = Clock::now();
    deadline_ = Clock::now() +
                std::chrono::microseconds(std::min(deadline.microseconds.value_or(kCentury), kCentury));
    interrupts_ = deadline.interrupt;
    interrupted_ = false;
  }

  /// False if some other process would not go.
  bool interrupt() {
    // A second SIGINT for one deadline would break into the code's own clean-up.
    if (!std::exchange(interrupted_, true)) ::kill(main_, SIGINT);
    const auto end = Clock::now() + milliseconds(kGraceMs);
    deadline_ = end + milliseconds(kGraceMs);
    while (signal_others(SIGKILL, main_).alive > 0) {
      if (Clock::now() >= end) return false;
      await_child(Clock::now() + milliseconds(5));
      reap();
    }
    return true;
  }

  /// With no `group`, it signals the one that the main process leads. That number is safe until the process
  /// is reaped.
  void signal_group(pid_t group, int signal) const { ::kill(-(group > 1 ? group : main_), signal); }

  /// Only an init with pids of its own does this.
  void set_frozen(bool frozen) {
    if (!frozen) return thaw_descendants(std::exchange(frozen_, {}));
    if (::getpid() == 1) std::ranges::copy(freeze_descendants({}), std::back_inserter(frozen_));
  }

  void forgo_grace() { has_grace_ = false; }

  void terminate() {
    if (!has_grace_) return;
    signal_descendants(SIGTERM);
    signal_descendants(SIGCONT);
    const auto end = Clock::now() + milliseconds(kGraceMs);
    while (reap() && await_child(end)) {
    }
  }

  /// Kills again after each wait, as a process may have forked since the last look.
  Halted kill(int timeout_ms) {
    const auto start = Clock::now();
    while (reap()) {
      if (Clock::now() >= start + milliseconds(kReapMs)) {
        // A killed process that waits in the kernel, as on a frozen file system, never runs its program
        // again.
        const Census census = signal_others(SIGKILL, 0);
        if (census.alive == census.stuck) return {.clean = true, .stuck = true};
      }
      if (Clock::now() >= start + milliseconds(timeout_ms)) return {.clean = false};
      signal_descendants(SIGKILL);
      await_child(Clock::now() + milliseconds(20));
    }
    return {.clean = true};
  }

  /// How many processes are left. It is at least 1 while there is any child.
  std::size_t count() { return reap() ? std::max<std::size_t>(signal_others(0, 0).alive, 1) : 0; }

  [[nodiscard]] std::optional<int> status() const { return status_; }
  [[nodiscard]] std::chrono::nanoseconds age() const { return Clock::now() - start_; }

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
  Clock::time_point start_;
  Clock::time_point deadline_;
  bool has_grace_ = true;
  bool interrupts_ = false;
  bool interrupted_ = false;
  std::optional<int> status_;
  std::vector<pid_t> frozen_;
};

/// A command that is to take the place of the one that runs.
struct Replacement {
  Spawn spawn;
  std::vector<base::Fd> fds;
};

/// Does what the supervisor has asked. False for a stop, a replacement or anything unknown, and if it has
/// gone.
bool handle_request(int channel, Tree& tree, Witness& witness, const std::optional<Terminal>& terminal,
                    std::optional<Replacement>& replacement) noexcept try {
  base::Packet packet = base::receive_packet(channel);
  const Request request = base::decode<Request>(packet.bytes);
  if (std::holds_alternative<Interrupt>(request)) {
    send_event(channel, Halted{tree.interrupt()});
  } else if (const auto* deadline = std::get_if<Deadline>(&request)) {
    tree.set_deadline(*deadline);
    if (deadline->restart) witness.begin();
  } else if (const auto* asked = std::get_if<AskForEvidence>(&request)) {
    send_event(channel, witness.evidence(asked->failed));
  } else if (const auto* freeze = std::get_if<Freeze>(&request)) {
    tree.set_frozen(freeze->frozen);
    send_event(channel, Halted{.clean = true});
  } else if (const auto* signal = std::get_if<Signal>(&request)) {
    tree.signal_group(terminal ? ::tcgetpgrp(terminal->master()) : 0, signal->number);
  } else if (const auto* spawn = std::get_if<Spawn>(&request)) {
    replacement = {*spawn, std::move(packet.fds)};
    tree.forgo_grace();
    return false;
  } else if (!settle(channel, request, packet.fds)) {
    if (const auto* stop = std::get_if<Stop>(&request); stop != nullptr && stop->at_once) tree.forgo_grace();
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
  stdio.template_image = next(spawn.has_template);
  if (taken != fds.size()) throw base::Failure(EMFILE, "receive the command's descriptors");
  return stdio;
}

/// If the command is to have one, this makes it and puts it in `stdio`.
std::optional<Terminal> terminal_for(const Spawn& spawn, Stdio& stdio) {
  if (!spawn.terminal) return std::nullopt;
  Terminal terminal(*spawn.terminal);
  for (base::Fd* stream : {&stdio.input, &stdio.output, &stdio.errors}) *stream = terminal.open_slave();
  return terminal;
}

Program program_in(int file) {
  auto program = base::decode<Program>(base::read_all(file, "the program"));
  const auto runs = [](const std::string& path) { return ::access(path.c_str(), X_OK) == 0; };
  if (const auto found = std::ranges::find_if(program.preferred, runs); found != program.preferred.end())
    program.argv.at(0) = *found;
  return program;
}

/// This process starts no other command, so it takes them on itself.
void apply_disk_brakes(const Spawn& spawn, Program& program) {
  if (spawn.no_allocation) cap_allocations(0, EOPNOTSUPP);
  if (spawn.most_allocated) cap_allocations(*spawn.most_allocated);
  if (!spawn.no_growth) return;
  refuse_new_files();
  program.file_bytes = 0;
  program.home_files.clear();
}

void add_childrens_usage(Ended& ended) {
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  ended.cpu_microseconds =
      static_cast<std::uint64_t>(((usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1'000'000) +
                                 usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
  ended.peak_resident_bytes = static_cast<std::uint64_t>(usage.ru_maxrss) * 1024;
  ended.touched_bytes = static_cast<std::uint64_t>(usage.ru_minflt * ::getpagesize());
}

/// `replacement` is set if another command is to follow at once.
Event run_one(int channel, const Spawn& spawn, std::vector<base::Fd> fds, const Context& context,
              bool is_first, std::optional<Replacement>& replacement) {
  Stdio stdio = stdio_of(spawn, fds);
  Program program = program_in(fds[0].get());
  fds.clear();
  apply_disk_brakes(spawn, program);
  std::optional<TemporaryWorkspace> workspace;
  if (spawn.location.temporary_workspace) workspace.emplace();
  const base::Fd ruleset =
      program.deny_writes.empty() ? base::Fd() : scratch_only_ruleset(spawn.location.native, program.env);
  const std::optional<User> user = act_as(spawn.location.user, context.own_user);
  CallersPaths(spawn.location, user).enter_cwd();
  const std::optional<Terminal> terminal = terminal_for(spawn, stdio);
  base::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  const base::Fd child_signals = base::watch_signals({SIGCHLD});

  Witness witness(spawn.watchlist, context.lasting);
  const PidReserve* const reserve = context.pid_reserve;
  // The pids that are free during a loan are the borrower's.
  if (reserve != nullptr && reserve->is_lent() && reserve->borrower() != ::getpid()) PidReserve::ask();
  Clock::time_point start;
  const auto try_to_spawn = [&] {
    start = Clock::now();
    return spawn_program(program, spawn.location.umask, stdio, user, ruleset.get(),
                         context.lasting ? nullptr : &context.oom_bias);
  };
  const std::uint32_t refused_groups = count_refused_groups();
  const std::uint32_t refused_set_id = count_refused_set_id();
  Spawned spawned = try_to_spawn();
  if (reserve != nullptr && spawned.pid < 0 && spawned.os_error == EAGAIN) {
    PidReserve::ask();
    spawned = try_to_spawn();
  }
  stdio = {};
  if (spawned.os_error != 0) return StartFailed{spawned.os_error};
  // The command is running: from here nothing throws, since `Fault` promises that nothing ran.
  if (is_first)
    send_event(channel, Started{::getpid()}, terminal ? std::vector{terminal->master()} : std::vector<int>());

  Tree tree(spawned.pid, child_signals.get(), start);
  tree.set_deadline(spawn.deadline);
  bool in_time = true;
  do {
    in_time = tree.await_end(channel);
  } while (in_time && !tree.status() && handle_request(channel, tree, witness, terminal, replacement));

  const std::optional<int> status = tree.status();
  if (!status) tree.terminate();
  Ended ended{.wait_status = status.value_or(0),
              .stopped = !status,
              .clean = true,
              .nanoseconds = static_cast<std::uint64_t>(tree.age().count()),
              .timed_out = !in_time};
  // Services that live on the reserve of pids would leave none for the command that is to kill them.
  ended.killed_for_pids = reserve != nullptr &&
                          (reserve->was_evicted() || (status && reserve->is_overdrawn() && tree.count() > 0));
  if (context.lasting && status && !ended.killed_for_pids) {
    ended.left_running = tree.count();  // In a lasting sandbox, services stay.
  } else {
    ended.clean = tree.kill(context.lasting ? kLastingReapMs : kReapMs).clean;
  }
  ended.group_refused = count_refused_groups() != refused_groups;
  ended.set_id_refused = count_refused_set_id() != refused_set_id;
  add_childrens_usage(ended);
  ended.evidence = witness.evidence(status != 0);
  return ended;
}

}  // namespace

Halted kill_descendants(int child_signals) { return Tree(0, child_signals).kill(kLastingReapMs); }

Event run_command(int channel, const Spawn& spawn, std::vector<base::Fd> fds, const Context& context) {
  std::optional<Replacement> replacement;
  Event event = run_one(channel, spawn, std::move(fds), context, true, replacement);
  if (!replacement || !std::get<Ended>(event).clean) return event;
  std::optional<Replacement> ignored;
  return run_one(channel, replacement->spawn, std::move(replacement->fds), context, false, ignored);
}

}  // namespace pinfold::init
