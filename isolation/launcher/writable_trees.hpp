// The folders that a sandbox can write besides its workspace.
#pragma once

#include "isolation/launcher/host_trees.hpp"

namespace pinfold::launcher {

/// Opens the request's writable paths as the caller, and adds the workspace's git folder if the grant allows
/// it.
void open_writable_trees(const Launch& launch, int proc, HostTrees& trees);

/// The launch's grant, in which the paths that the policy has below a workspace's ".git" count in that
/// workspace's git folder too. If the workspace is read-only, so is the git folder.
Grant grant_for(const Launch& launch, const HostTrees& trees);

}  // namespace pinfold::launcher
