#include "policy/deadline.hpp"

namespace pinfold::policy {

Deadline combine_timeouts(const Limit<double>& policy, std::optional<double> sandbox_seconds,
                          std::optional<double> request_seconds) {
  Deadline wanted{policy.default_value, DeadlineSource::kPolicy};
  if (sandbox_seconds) wanted = {*sandbox_seconds, DeadlineSource::kSandbox};
  if (request_seconds && request_seconds <= sandbox_seconds.value_or(*request_seconds))
    wanted = {*request_seconds, DeadlineSource::kRequest};
  if (policy.ceiling && *policy.ceiling < wanted.seconds) return {*policy.ceiling, DeadlineSource::kPolicy};
  return wanted;
}

Deadline earliest(const Deadline& timeout, std::optional<double> seconds_to_deadline_unix) {
  if (seconds_to_deadline_unix && *seconds_to_deadline_unix < timeout.seconds) {
    return {*seconds_to_deadline_unix, DeadlineSource::kDeadlineUnix};
  }
  return timeout;
}

}  // namespace pinfold::policy
