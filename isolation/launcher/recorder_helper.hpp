// Starting pinfold-recorder.
#pragma once

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

/// `sandbox` is a pidfd of its init, or a container's mount namespace. Returns at once with the child's pid.
pid_t start_recorder(const Launch& launch, int sandbox);

}  // namespace pinfold::launcher
