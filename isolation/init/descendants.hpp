#pragma once

#include <sys/types.h>

#include <cstddef>

namespace pinfold::init {

/// Signals every descendant of this process, whatever its session or group, and nothing else.
/// One that is forked meanwhile may be missed.
void signal_descendants(int signal);

/// The same for all but `spared`. Returns how many were alive.
std::size_t signal_others(int signal, pid_t spared);

}  // namespace pinfold::init
