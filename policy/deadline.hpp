#pragma once

#include <optional>

#include "pinfold/names.hpp"
#include "policy/policy.hpp"

namespace pinfold::policy {

struct Deadline {
  /// Counted from the spawn. Zero or less: it has passed already.
  double seconds = 0;
  DeadlineSource source = DeadlineSource::kPolicy;
};

/// The earliest of the request's timeout, the sandbox's and the policy's ceiling. The policy's default
/// applies only if neither of the first two is set.
Deadline combine_timeouts(const Limit<double>& policy, std::optional<double> sandbox_seconds,
                          std::optional<double> request_seconds);

/// `timeout`, or the end of the caller's whole task if that comes first.
Deadline earliest(const Deadline& timeout, std::optional<double> seconds_to_deadline_unix);

}  // namespace pinfold::policy
