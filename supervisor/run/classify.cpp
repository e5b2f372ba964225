#include "supervisor/run/classify.hpp"

#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "isolation/launcher_messages.hpp"

namespace pinfold::supervisor {
namespace {

/// Whose a limit was that the kernel enforced while a command ran, and whether it was enforced on that
/// command. The kernel counts for a whole sandbox, and names no process.
enum class Hit : std::uint8_t {
  /// Nothing shows that a process of this command's met such a limit.
  kNone,
  kOwnLimit,
  /// A process in its sandbox met one, and it may have been this command's.
  kPerhaps,
  /// A limit on the daemon, or the host's own.
  kOuterLimit,
};

/// A cgroup's peak stops this much short of its limit at most, as the kernel charges in batches.
constexpr std::uint64_t kChargeBytes = 1 << 20;
/// What a shell exits with when its child was killed.
constexpr int kKilledChild = 128 + SIGKILL;

/// The kernel kills the largest process, so a command whose processes were all small was not the one.
bool was_the_victim(const policy::Plan& plan, const Observed& observed) {
  const auto& ended = observed.init.ended;
  if (!ended || observed.reading.oom_kills <= observed.others_kills) return false;
  const bool killed =
      !ended->stopped && (ended->wait_status == SIGKILL || ended->wait_status == W_EXITCODE(kKilledChild, 0));
  const std::uint64_t room =
      observed.reading.usage.peak_memory_bytes.value_or(plan.limits.memory_bytes.value_or(UINT64_MAX));
  return ended->peak_resident_bytes >= room / (killed ? 4 : 2);
}

Hit memory_hit(const policy::Plan& plan, const Observed& observed) {
  const Reading& reading = observed.reading;
  const auto& limit = plan.limits.memory_bytes;
  if (reading.oom_kills == 0) return Hit::kNone;
  if (!observed.alone && !was_the_victim(plan, observed)) {
    // Many small processes, as of a parallel build, can fill a sandbox too. The largest may then be their
    // reaper, which is killed before it can report.
    const auto& ended = observed.init.ended;
    const bool suspect = ended ? limit && ended->touched_bytes >= *limit / 2 : observed.init.started;
    return suspect && reading.oom_kills > observed.others_kills ? Hit::kPerhaps : Hit::kNone;
  }
  if (!limit) return Hit::kOuterLimit;
  const bool own = reading.memory_overruns
                       ? *reading.memory_overruns > 0
                       : reading.usage.peak_memory_bytes.value_or(*limit) + kChargeBytes >= *limit;
  return own ? Hit::kOwnLimit : Hit::kOuterLimit;
}

Hit pids_hit(const policy::Plan& plan, const Observed& observed) {
  const auto& ended = observed.init.ended;
  const auto& limit = plan.limits.pids;
  if (ended && ended->killed_for_pids) return Hit::kOwnLimit;
  const bool holds_half = ended && limit && 2 * ended->left_running >= *limit;
  const bool its_own =
      observed.alone || observed.signs.refused_fork || observed.init.start_failed || holds_half;
  if (observed.reading.refused_forks == 0 || !its_own) return Hit::kNone;
  if (!limit) return Hit::kOuterLimit;
  // The peak counts the pids that init holds in reserve.
  const launcher::Create sandbox{.limits = {.pids = limit}, .lasting = observed.generation.has_value()};
  const std::uint64_t full = *limit + sandbox.pid_reserve();
  return observed.reading.peak_pids.value_or(full) >= full ? Hit::kOwnLimit : Hit::kOuterLimit;
}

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
  } else if (observed.stopped_for_disk) {
    result.status = Status::kSignalled;
    result.signal = SIGKILL;
  } else if (observed.cancelled_as) {
    result.status = *observed.cancelled_as;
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

void add_disk_finding(const DiskFinding& disk, ExecResult& result) {
  if (disk.passed_limit) result.limits_hit.emplace_back("disk");
  if (!disk.stop_notice.empty()) result.notices.push_back(disk.stop_notice);
  result.notices.insert(result.notices.end(), disk.notices.begin(), disk.notices.end());
}

}  // namespace

/// The supervisor may hear late that the code is done, so the time is the code's own word. It can gain
/// nothing by that, as init ends it soon after the deadline anyway.
void end_in_context(Observed& observed, const ContextEnd& end) {
  std::optional<init::Ended>& ended = observed.init.ended;
  observed.shared_process = true;
  const bool knows_when = end.done_after && *end.done_after >= 0 && *end.done_after <= observed.seconds;
  if (knows_when) observed.seconds = *end.done_after;
  const bool late = knows_when && observed.seconds > observed.deadline.seconds;
  if (late && !observed.cancelled_as) observed.cancelled_as = Status::kTimedOut;
  const bool in_time =
      knows_when && !late && observed.cancelled_as.value_or(Status::kTimedOut) == Status::kTimedOut;
  // Init may have ended a context whose code was done, for want of word from the supervisor.
  if (end.kept || (knows_when && ended && ended->timed_out)) {
    ended = {.wait_status = W_EXITCODE(end.raised ? 1 : 0, 0),
             .clean = true,
             .nanoseconds = static_cast<std::uint64_t>(observed.seconds * 1e9)};
  }
  if (ended) ended->stopped = ended->stopped || late || (observed.cut_short && !in_time);
}

bool answers_for_a_kill(const policy::Plan& plan, const Observed& observed) {
  const Hit memory = memory_hit(plan, observed);
  return memory == Hit::kOwnLimit || memory == Hit::kOuterLimit;
}

ExecResult classify(const policy::Plan& plan, const Observed& observed) {
  const auto& ended = observed.init.ended;
  const bool measured = ended && !observed.shared_process;
  ExecResult result{
      .backend = plan.backend,
      .generation = observed.generation,
      .started = observed.dispatched && !observed.init.start_failed,
      .duration_seconds = ended ? static_cast<double>(ended->nanoseconds) / 1e9 : observed.seconds,
      .deadline_source = observed.deadline.source,
      .usage = observed.reading.usage,
      .network_refusals = observed.network_refusals,
      .enforced = plan.enforced(),
      .warnings = plan.warnings,
      .image_digest = plan.image_digest()};
  result.notices = plan.notices;
  // A lasting sandbox's cgroup counts its other commands and its services too.
  if (observed.generation) {
    result.usage = {.cpu_seconds = measured
                                       ? std::optional(static_cast<double>(ended->cpu_microseconds) / 1e6)
                                       : std::nullopt};
  }
  const Hit memory = memory_hit(plan, observed);
  const Hit pids = pids_hit(plan, observed);
  set_status(result, observed, answers_for_a_kill(plan, observed));
  result.error_code = error_code_of(result);
  if (memory == Hit::kOwnLimit) result.limits_hit.emplace_back("memory");
  if (memory == Hit::kPerhaps)
    result.notices.emplace_back(
        "A process in this sandbox was killed for want of memory meanwhile. It may have been this command's, "
        "or a service's or another command's.");
  if (memory == Hit::kOuterLimit)
    result.notices.emplace_back(
        "A process was killed as the host, a total in the policy or an outer limit on the daemon ran out of "
        "memory. The sandbox's "
        "own limit was not reached.");
  if (pids == Hit::kOwnLimit) result.limits_hit.emplace_back("pids");
  if (pids == Hit::kOuterLimit)
    result.notices.emplace_back(
        "A process could not be started, as an outer limit on the daemon had no pids left. The sandbox's own "
        "limit was not reached.");
  if (observed.signs.unmapped_id && plan.other_users && result.exit_code != 0)
    result.notices.emplace_back(
        "Only one user can make files in the host's folders: root if the sandbox was created with that user, "
        "else `sandbox`. Write there as that user.");
  if (ended && ended->group_refused)
    result.notices.emplace_back(
        "A file that was copied or replaced, as by `sed -i`, has lost its group, because the sandbox cannot "
        "give files that group. Write such a file in place, or restore it on the host with chown.");
  if (result.signal == SIGXFSZ && plan.limits.file_bytes && !observed.disk.no_growth)
    result.limits_hit.emplace_back("file_size");
  add_disk_finding(observed.disk, result);
  return result;
}

}  // namespace pinfold::supervisor
