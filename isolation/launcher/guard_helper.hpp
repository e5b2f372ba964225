// Starting pinfold-guard. It stays on the host, where no command can reach it, with the ids that the sandbox
// has in its writable folders.
#pragma once

#include "isolation/launcher/host_trees.hpp"

namespace pinfold::launcher {

/// Returns at once with the child's pid. A spare's guard waits for its folders on `launch.handover`.
pid_t start_guard(const Launch& launch);

/// Sends the guard of a spare the writable folders, as they were opened among the host's own mounts.
void assign_waiting_guard(const Launch& launch, const HostTrees& trees, int channel);

}  // namespace pinfold::launcher
