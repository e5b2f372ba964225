#pragma once

#include <sys/types.h>

#include <cstddef>

namespace pinfold::init {

/// Signals every descendant of this process, whatever its session or group, and nothing else.
/// One that is forked meanwhile may be missed.
void signal_descendants(int signal);

struct Census {
  std::size_t alive = 0;
  /// Of those, how many are in a wait that no signal ends.
  std::size_t stuck = 0;
};

/// The same for all but `spared`. Signal 0 only counts them.
Census signal_others(int signal, pid_t spared);

}  // namespace pinfold::init
