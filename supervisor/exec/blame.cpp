#include "supervisor/exec/blame.hpp"

#include <sys/wait.h>

#include <csignal>

namespace pinfold::supervisor {
namespace {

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

}  // namespace

Hit memory_hit(const policy::Plan& plan, const Observed& observed) {
  const Reading& reading = observed.reading;
  const auto& limit = plan.limits.memory_bytes;
  if (reading.oom_kills == 0) return Hit::kNone;
  if (!observed.alone && !was_the_victim(plan, observed)) {
    // Many small processes, as of a parallel build, can fill a sandbox too.
    const auto& ended = observed.init.ended;
    const bool took_much = ended && limit && ended->touched_bytes >= *limit / 2;
    return took_much && reading.oom_kills > observed.others_kills ? Hit::kPerhaps : Hit::kNone;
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
  const bool holds_half = ended && limit && 2 * ended->left_running >= *limit;
  const bool its_own =
      observed.alone || observed.signs.refused_fork || observed.init.start_failed || holds_half;
  if (observed.reading.refused_forks == 0 || !its_own) return Hit::kNone;
  return limit && observed.reading.peak_pids.value_or(*limit) >= *limit ? Hit::kOwnLimit : Hit::kOuterLimit;
}

}  // namespace pinfold::supervisor
