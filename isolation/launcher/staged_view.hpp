// A staged sandbox sees each writable folder of the host's through an overlay, which takes its writes.
#pragma once

#include "isolation/launcher/host_trees.hpp"
#include "isolation/launcher/layers.hpp"

namespace pinfold::launcher {

/// Puts an overlay in the place of each writable tree, and hands the views over to pinfold-changes.
void stage_folders(const Launch& launch, int proc, MountShelf& shelf, HostTrees& trees);

}  // namespace pinfold::launcher
