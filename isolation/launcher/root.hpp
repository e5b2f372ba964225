// The sandbox's file system, which should look like that of an ordinary machine.
#pragma once

#include <string>

#include "isolation/launcher/child.hpp"
#include "isolation/launcher/host_trees.hpp"

namespace pinfold::launcher {

inline constexpr const char* kWorkspace = "/workspace";
inline constexpr const char* kHome = "/home/sandbox";

/// Whether a folder of the host's can be shown at its own path, and leave the sandbox's own folders in view.
bool has_room_at(const std::string& path);

/// Builds it and pivots into it. After this no mount of the host's is left in the namespace. Returns the
/// folder that commands start in. `users` is the sandbox's user namespace under root, and else -1.
std::string enter_new_root(const Launch& launch, HostTrees trees, int proc, int users);

/// The workspace alone, with its masks, as a tree.
base::Fd masked_workspace(const Launch& launch, HostTrees trees);

}  // namespace pinfold::launcher
