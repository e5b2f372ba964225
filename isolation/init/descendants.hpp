#pragma once

namespace pinfold::init {

/// Signals every descendant of this process, whatever its session or group, and nothing else.
/// One that is forked meanwhile may be missed.
void signal_descendants(int signal);

}  // namespace pinfold::init
