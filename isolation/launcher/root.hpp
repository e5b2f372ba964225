// The sandbox's file system, which should look like that of an ordinary machine.
#pragma once

#include <array>

#include "isolation/launcher/child.hpp"
#include "isolation/launcher/host_trees.hpp"

namespace pinfold::launcher {
inline constexpr std::array kSystemFolders{"/usr",   "/bin",    "/sbin", "/lib", "/lib32",
                                           "/lib64", "/libx32", "/etc",  "/opt"};

inline constexpr const char* kWorkspace = "/workspace";
inline constexpr const char* kHome = "/home/sandbox";

/// Builds it and pivots into it. After this no mount of the host's is left in the namespace.
void enter_new_root(const Launch& launch, HostTrees trees, int proc);

/// The workspace alone, with its masks, as a tree.
base::Fd masked_workspace(const Launch& launch, HostTrees trees);

}  // namespace pinfold::launcher
