// The policy's totals on this host.
#pragma once

#include <string>

#include "isolation/launcher_messages.hpp"
#include "policy/policy.hpp"

namespace pinfold::monitor {

/// Turns each share into a number. The disk is the one that holds `layers_dir`.
policy::Totals on_this_host(policy::Totals totals, const std::string& layers_dir);

/// What of a total the kernel holds.
launcher::Limits cgroup_limits_of(const policy::Total& total);

}  // namespace pinfold::monitor
