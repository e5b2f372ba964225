// Starting pinfold-meter, which measures what one sandbox has written.
#pragma once

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

/// `sandbox` is a pidfd of its init, or a container's mount namespace. Returns at once with the child's pid.
pid_t start_meter(const Launch& launch, int sandbox);

}  // namespace pinfold::launcher
