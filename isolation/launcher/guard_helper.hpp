// Starting pinfold-guard. It stays on the host, where no command can reach it, with the ids that the sandbox
// has in its writable folders.
#pragma once

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

/// Returns at once with the child's pid. A spare's guard waits for its folders on `launch.handover`.
pid_t start_guard(const Launch& launch);

/// Opens the request's writable folders among the host's mounts, and sends them to the guard of a spare.
void assign_waiting_guard(const Launch& launch, int proc, int channel);

}  // namespace pinfold::launcher
