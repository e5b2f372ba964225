#include "supervisor/exec/report.hpp"

#include <sys/wait.h>

#include <cstring>

#include <fmt/format.h>

#include "base/utf8.hpp"
#include "supervisor/exec/blame.hpp"
#include "supervisor/output/body.hpp"

namespace pinfold::supervisor {
namespace {

/// The first cause wins: a command that ended by itself keeps its own status, even if its deadline came next.
void set_status(ExecResult& result, const Observed& observed, bool oom) {
  const InitState& init = observed.init;
  // A halt may reach the command a moment before its reaper, which then reports the kill.
  const bool by_halt = observed.halted && init.ended && init.ended->wait_status == SIGKILL;
  if (init.start_failed) {
    const char* name = ::strerrorname_np(init.start_failed->os_error);
    result.status = Status::kStartFailed;
    result.os_error = name != nullptr ? name : "EUNKNOWN";
  } else if (init.ended && !init.ended->stopped && !by_halt) {
    const int status = init.ended->wait_status;
    if (WIFEXITED(status)) {
      result.status = Status::kExited;
      result.exit_code = WEXITSTATUS(status);
    } else if (WTERMSIG(status) == SIGKILL && oom) {
      result.status = Status::kOutOfMemory;
    } else {
      result.status = Status::kSignalled;
      result.signal = WTERMSIG(status);
    }
  } else if (init.ended && init.ended->timed_out) {
    result.status = Status::kTimedOut;
  } else if (observed.stopped_as) {
    result.status = *observed.stopped_as;
  } else if (oom) {
    result.status = Status::kOutOfMemory;  // Init was the victim, and the command went with it.
  } else {
    result.status =
        init.started || !observed.dispatched ? Status::kEnvironmentInterrupted : Status::kOutcomeUnknown;
  }
}

std::optional<ErrorCode> error_code_of(const ExecResult& result) {
  switch (result.status) {
    case Status::kExited:
      return result.exit_code == 0 ? std::nullopt : std::optional(ErrorCode::kCommandFailed);
    case Status::kSignalled:
    case Status::kStartFailed:
      return ErrorCode::kCommandFailed;
    case Status::kTimedOut:
      return ErrorCode::kCommandTimeout;
    case Status::kOutOfMemory:
      return ErrorCode::kCommandOutOfMemory;
    case Status::kCancelled:
      return ErrorCode::kCommandCancelled;
    case Status::kEnvironmentInterrupted:
      return ErrorCode::kCommandEnvironmentInterrupted;
    case Status::kOutcomeUnknown:
    case Status::kUnrecognised:
      break;
  }
  return ErrorCode::kCommandOutcomeUnknown;
}

}  // namespace

void Observed::in_context(bool stays, bool raised, bool stopped) {
  shared_process = true;
  if (stays)
    init.ended = {.wait_status = W_EXITCODE(raised ? 1 : 0, 0),
                  .clean = true,
                  .nanoseconds = static_cast<std::uint64_t>(seconds * 1e9)};
  if (init.ended) init.ended->stopped = init.ended->stopped || stopped;
}

ExecResult judge(const policy::Plan& plan, const Observed& observed) {
  const auto& ended = observed.init.ended;
  const bool measured = ended && !observed.shared_process;
  ExecResult result{
      .backend = plan.backend,
      .generation = observed.generation,
      .started = observed.dispatched && !observed.init.start_failed,
      .duration_seconds = ended ? static_cast<double>(ended->nanoseconds) / 1e9 : observed.seconds,
      .deadline_source = observed.deadline_source,
      .usage = observed.reading.usage,
      .network_refusals = observed.network_refusals,
      .enforced = plan.enforced(),
      .warnings = plan.warnings,
      .stock = observed.stock};
  // A lasting sandbox's cgroup counts its other commands and its services too.
  if (observed.generation) {
    result.usage = {.cpu_seconds = measured
                                       ? std::optional(static_cast<double>(ended->cpu_microseconds) / 1e6)
                                       : std::nullopt};
  }
  const Hit memory = memory_hit(plan, observed);
  const Hit pids = pids_hit(plan, observed);
  set_status(result, observed, memory == Hit::kOwnLimit || memory == Hit::kOuterLimit);
  result.error_code = error_code_of(result);
  if (memory == Hit::kOwnLimit) result.limits_hit.emplace_back("memory");
  if (memory == Hit::kPerhaps)
    result.notices.emplace_back(
        "A process in this sandbox was killed for want of memory meanwhile. It may have been this command's, "
        "or a "
        "service's or another command's.");
  if (memory == Hit::kOuterLimit)
    result.notices.emplace_back(
        "A process was killed as the host, or an outer limit on the daemon, ran out of memory. The sandbox's "
        "own limit was not reached.");
  if (pids == Hit::kOwnLimit) result.limits_hit.emplace_back("pids");
  if (pids == Hit::kOuterLimit)
    result.notices.emplace_back(
        "A process could not be started, as an outer limit on the daemon had no pids left. The sandbox's own "
        "limit was not reached.");
  if (result.signal == SIGXFSZ && plan.limits.file_bytes) result.limits_hit.emplace_back("file_size");
  return result;
}

void add_output(ExecResult& result, OutputPump::Output out, OutputPump::Output err, const policy::Plan& plan,
                ArtifactStore& store, std::uint32_t owner) {
  fit_in_one_line(out.captured, err.captured, plan.request.exact_bytes, plan.max_chars,
                  3 * result.result.value_or("").size());
  const auto to_result = [&](const OutputPump::Output& output) {
    StreamResult stream = to_stream_result(output.captured, plan.request.exact_bytes);
    stream.artifact = output.artifact;
    stream.artifact_error = output.artifact_error;
    return stream;
  };
  result.stdout_stream = to_result(out);
  result.stderr_stream = to_result(err);
  Body body = render_body(result, out.captured, err.captured);
  if (plan.request.code && result.status == Status::kStartFailed) {
    body.summary += fmt::format(
        "The {} interpreter, {}, is missing from this sandbox or cannot be run. Nothing is installed "
        "automatically.\n",
        name_of(*plan.request.language), base::printable(*plan.request.interpreter));
  }
  result.body = body.whole();
  if (base::count_chars(result.body) <= plan.max_chars) return;
  try {
    ArtifactStore::Writer writer(store, owner, "body", "text/plain; charset=utf-8", true);
    writer.append(result.body);
    result.artifact = writer.commit();
  } catch (const base::Failure& failure) {
    result.artifact_error = failure.what();
  }
  result.body = preview(body, plan.preview_chars, result);
}

}  // namespace pinfold::supervisor
