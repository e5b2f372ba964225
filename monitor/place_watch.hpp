// Tells the monitor when its socket or state may have been deleted or moved, so that an idle daemon can
// sleep.
#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::monitor {

/// Becomes readable when an entry leaves or replaces another in one of these folders, or a folder on the way
/// to one is moved. Empty if the user's inotify limits are used up.
base::Fd watch_places(const std::vector<std::string>& folders);
void drain_watch(int watch);

}  // namespace pinfold::monitor
