// A staged sandbox sees each writable folder of the host's through an overlay, which takes its writes.
#pragma once

#include "isolation/launcher/host_trees.hpp"
#include "isolation/launcher/layers.hpp"

namespace pinfold::launcher {

/// Puts an overlay in the place of each writable tree, and hands the views over to pinfold-changes.
void stage_folders(const Launch& launch, int proc, MountShelf& shelf, HostTrees& trees);

/// For a rescue: the files that were staged in its workspace, without the host's. Empty if there are none.
base::Fd rescue_staged_files(const Launch& launch, int proc, MountShelf& shelf);

}  // namespace pinfold::launcher
