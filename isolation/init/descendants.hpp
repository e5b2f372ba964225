#pragma once

#include <unistd.h>

#include <cstddef>
#include <functional>
#include <set>
#include <vector>

namespace pinfold::init {

/// Signals every descendant of this process, whatever its session or group, and nothing else.
/// One that is forked meanwhile may be missed.
void signal_descendants(int signal);

struct Census {
  std::size_t alive = 0;
  /// Of those, how many are in a wait that no signal ends.
  std::size_t stuck = 0;
};

/// Signals every descendant of `ancestor` but `spared`. Signal 0 only counts them.
Census signal_others(int signal, pid_t spared, pid_t ancestor = ::getpid());

/// Whether the process is running or is busy in the kernel, as opposed to asleep, stopped or gone.
bool is_running(pid_t pid);

/// Stops every descendant but those that are `spared`, and waits a while until none runs. Returns those that
/// it stopped. Parents are stopped first, so that no shell sees its job stop.
std::vector<pid_t> freeze_descendants(const std::set<pid_t>& spared);
/// Lets them go on, children first.
void thaw_descendants(const std::vector<pid_t>& frozen);

/// Returns false if /proc could not be read, and so some were missed.
bool for_each_descendant(const std::function<void(pid_t)>& visit);

}  // namespace pinfold::init
