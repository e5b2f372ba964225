#pragma once

namespace pinfold::init {

/// Removes every System V shared memory segment, semaphore set and message queue, and every POSIX message
/// queue. These outlive their processes and count against the sandbox's memory. Call it only in an IPC
/// namespace that is the sandbox's own, and only when all of its processes have been killed.
void remove_ipc_objects();

}  // namespace pinfold::init
