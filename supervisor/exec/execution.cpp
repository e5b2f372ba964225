#include "supervisor/exec/execution.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "base/codec.hpp"
#include "base/files.hpp"
#include "supervisor/errors.hpp"
#include "supervisor/ids.hpp"

namespace pinfold::supervisor {
namespace {

using loop::Clock;
using loop::Task;

constexpr double kForever = 1e12;
constexpr double kApprovalSeconds = 600;
constexpr double kBuildSeconds = 30;
/// How long init has to end a command before the launcher is asked to.
constexpr double kStopSeconds = (init::kGraceMs + init::kReapMs + 250) / 1000.0;
constexpr double kDestroySeconds = 5;
/// The kernel takes no argument of 128 KiB.
constexpr std::size_t kLongestInlineScript = 100'000;

double seconds_of(Clock::duration span) { return std::chrono::duration<double>(span).count(); }

base::Fd memory_file(std::string_view bytes) {
  base::Fd file(base::check(::memfd_create("pinfold", MFD_CLOEXEC), "memfd_create"));
  base::write_all(file.get(), bytes, "the command");
  return file;
}

/// {read end, write end}. The mode lets the command, whose uid is not ours, reopen its end as /dev/stdout.
std::pair<base::Fd, base::Fd> make_pipe() {
  std::array<int, 2> ends{};
  base::check(::pipe2(ends.data(), O_CLOEXEC), "pipe");
  std::pair<base::Fd, base::Fd> pipe{ends[0], ends[1]};
  base::check(::fchmod(ends[0], 0666), "chmod a pipe");
  return pipe;
}

init::Program program_of(const policy::Plan& plan, bool script_on_fd) {
  const ExecRequest& request = plan.request;
  const bool native = plan.backend == Backend::kNative;
  init::Program program{.argv = request.argv,
                        .cwd = request.cwd.value_or(""),
                        .confine_cwd = native,
                        .temporary_workspace = native && !request.workspace};
  if (request.command)
    program.argv = {"/bin/sh", "-c", "--", script_on_fd ? ". /dev/fd/3" : *request.command};
  for (const auto& [name, value] : request.env) program.env.push_back(fmt::format("{}={}", name, value));
  return program;
}

}  // namespace

Execution::Execution(Services& services, Requester& requester, Queue::Load& load, policy::Plan plan,
                     std::size_t request_bytes)
    : services_(services),
      requester_(requester),
      plan_(std::move(plan)),
      id_(random_id()),
      place_(services.queue, load, request_bytes),
      stdout_(Stream::kStdout, plan_, requester, services.artifacts),
      stderr_(Stream::kStderr, plan_, requester, services.artifacts),
      observed_{.deadline_source = plan_.timeout.source} {
  ExecRequest& request = plan_.request;
  if (request.deadline_unix) task_end_ = loop::after(*request.deadline_unix - loop::unix_now());
  if (request.stdin_data) stdin_.write(*request.stdin_data, [](bool) {});
  if (!request.stdin_open) stdin_.close();
}

Task<ExecResult> Execution::run() {
  co_await get_approval();
  co_await get_turn();
  co_await get_sandbox();
  if (sandbox_ && !stopped()) co_await run_in(*sandbox_);

  // A result can be several times the size of its capture, so it is not made until the client is ready for
  // it.
  OutputPump::Output out = stdout_.finish();
  OutputPump::Output err = stderr_.finish();
  if (requester_.behind()) {
    sandbox_.reset();
    place_.finish();
    co_await wakeup_.until([this] { return !requester_.behind(); }, loop::after(kForever));
  }
  co_return report(std::move(out), std::move(err));
}

ExecResult Execution::report(OutputPump::Output out, OutputPump::Output err) {
  ExecResult result = judge(plan_, observed_);
  result.id = id_;
  add_output(result, std::move(out), std::move(err), plan_, services_.artifacts, requester_.caller().uid);
  return result;
}

void Execution::stop(Status status) {
  if (!stopped() && !concluded_) observed_.stopped_as = status;
  stdin_.withhold_end();
  wakeup_.notify();
}

void Execution::resume_output() {
  stdout_.resume();
  stderr_.resume();
  wakeup_.notify();
}

Task<bool> Execution::before_spawn(std::function<bool()> done, double patience) {
  const Clock::time_point task_end = task_end_.value_or(Clock::time_point::max());
  const std::function<bool()> over = [&] { return stopped() || done(); };
  const bool in_time = co_await wakeup_.until(over, std::min(task_end, loop::after(patience)));
  if (!stopped() && Clock::now() >= task_end) {
    observed_.deadline_source = DeadlineSource::kDeadlineUnix;
    stop(Status::kTimedOut);
  }
  co_return in_time || stopped();
}

Task<void> Execution::get_approval() {
  if (!plan_.confirm || stopped() || (task_end_ && *task_end_ <= Clock::now())) co_return;
  requester_.ask_approval(id_, plan_, [this](std::optional<std::string> rejection) {
    answered_ = true;
    rejection_ = std::move(rejection);
    wakeup_.notify();
  });
  const bool in_time = co_await before_spawn([this] { return answered_; }, kApprovalSeconds);
  if (!in_time) rejection_ = fmt::format("no answer came in {} s", kApprovalSeconds);
  if (rejection_ && !stopped()) {
    throw Error(ErrorCode::kUserRejected, fmt::format("{}, and {}", plan_.confirm.value_or(""), *rejection_));
  }
}

Task<void> Execution::get_turn() {
  if (stopped()) co_return;
  place_.wait_for_turn([this] { wakeup_.notify(); });
  co_await before_spawn([this] { return place_.running(); }, kForever);
}

Task<void> Execution::get_sandbox() {
  if (stopped()) co_return;
  const Sandbox& sandbox =
      sandbox_.emplace(services_.launcher, plan_, requester_.connection(), [this] { wakeup_.notify(); });
  const bool in_time = co_await before_spawn([&sandbox] { return !sandbox.building(); }, kBuildSeconds);
  if (!in_time) {
    throw Error(ErrorCode::kCommandUnavailable,
                fmt::format("the sandbox was not ready in {} s; is a file system hanging?", kBuildSeconds));
  }
}

Task<void> Execution::run_in(Sandbox& sandbox) {
  InitLink& init = sandbox.init();
  dispatch(init);
  const Clock::time_point start = Clock::now();
  const policy::Deadline deadline = policy::earliest(
      plan_.timeout, task_end_ ? std::optional(seconds_of(*task_end_ - start)) : std::nullopt);
  observed_.deadline_source = deadline.source;

  const std::function<bool()> settled = [&init] { return init.state().settled(); };
  co_await wakeup_.until([this, &settled] { return stopped() || settled(); }, loop::after(deadline.seconds));
  if (!settled()) {
    stop(Status::kTimedOut);
    init.send(init::Stop{});
    co_await wakeup_.until(settled, loop::after(kStopSeconds));
  }
  concluded_ = true;
  observed_.init = init.state();
  observed_.seconds = seconds_of(Clock::now() - start);
  observed_.reading = sandbox.read();
  if (const auto& failed = observed_.init.failed) throw refusal(failed->cause, failed->message);

  // No result leaves while a process of the command could still be acting.
  if (const auto& ended = observed_.init.ended; !observed_.init.start_failed && !(ended && ended->clean)) {
    sandbox.destroy();
    co_await wakeup_.until([&sandbox] { return sandbox.destroyed(); }, loop::after(kDestroySeconds));
  }
}

void Execution::dispatch(InitLink& init) {
  const ExecRequest& request = plan_.request;
  const init::Spawn spawn{.has_stdin = request.stdin_data || request.stdin_open,
                          .has_script = request.command && request.command->size() > kLongestInlineScript};
  std::vector<base::Fd> theirs;
  std::vector<int> fds;
  const auto give = [&](base::Fd fd) { fds.push_back(theirs.emplace_back(std::move(fd)).get()); };
  const auto give_output = [&](OutputPump& pump) {
    auto [reader, writer] = make_pipe();
    pump.attach(std::move(reader));
    give(std::move(writer));
  };
  give(memory_file(base::encode(program_of(plan_, spawn.has_script))));
  give_output(stdout_);
  if (request.merge_streams) {
    fds.push_back(theirs.back().get());
  } else {
    give_output(stderr_);
  }
  if (spawn.has_stdin) {
    auto [reader, writer] = make_pipe();
    give(std::move(reader));
    stdin_.attach(std::move(writer));
  }
  // The shell has opened the script anew by then. On the same line, so that line numbers stay true.
  if (spawn.has_script) give(memory_file("exec 3<&-; " + request.command.value_or("")));
  if (!init.send(spawn, fds))
    throw Error(ErrorCode::kCommandUnavailable, "the sandbox was lost before the command");
  observed_.dispatched = true;
}

}  // namespace pinfold::supervisor
