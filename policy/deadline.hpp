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

/// The request's timeout, cut to the policy's ceiling; the policy's default if the request has none.
Deadline combine_timeouts(const Limit<double>& policy, std::optional<double> timeout_seconds);

/// `timeout`, or the end of the caller's whole task if that comes first.
Deadline earliest(const Deadline& timeout, std::optional<double> seconds_to_deadline_unix);

}  // namespace pinfold::policy
