// The sandbox's file system, which should look like that of an ordinary machine.
#pragma once

#include <string>

#include "isolation/launcher/child.hpp"
#include "isolation/launcher/host_trees.hpp"
#include "isolation/launcher/sandbox_root.hpp"

namespace pinfold::launcher {

/// Builds it and pivots into it. After this no mount of the host's is left in the namespace. Returns the
/// folder that commands start in. `users` is the sandbox's user namespace under root, and else -1. A spare's
/// root stays writable for the sandbox's root, until its claim has made the last mount points.
std::string enter_new_root(const Launch& launch, HostTrees trees, int proc, int users);

}  // namespace pinfold::launcher
