#include "policy/deadline.hpp"

namespace pinfold::policy {

Deadline combine_timeouts(const Limit<double>& policy, std::optional<double> timeout_seconds) {
  const Deadline wanted = timeout_seconds ? Deadline{*timeout_seconds, DeadlineSource::kRequest}
                                          : Deadline{policy.default_value, DeadlineSource::kPolicy};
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
