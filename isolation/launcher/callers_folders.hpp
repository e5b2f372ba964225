// Showing the workspace and the caller's other paths in a sandbox. Each gets its covers first, where no
// command can see it. So not even a process that runs in a spare meanwhile finds one without them.
#pragma once

#include <map>
#include <string>

#include "isolation/launcher/covers.hpp"
#include "isolation/launcher/layers.hpp"
#include "isolation/launcher/sandbox_root.hpp"

namespace pinfold::launcher {

/// Whether `cover_trees` has anything to do.
bool needs_covers(const HostTrees& trees);
/// Replaces each tree by one in which what is hidden is masked, and what is protected is read-only.
void cover_trees(const Launch& launch, MountShelf& shelf, HostTrees& trees);

/// The sandbox's own files that lie in its read-only paths, by path. Call it among the host's mounts.
std::map<std::string, std::string> own_files_within(const Launch& launch, int proc, const HostTrees& trees);

/// Mounts the trees, with `own_files` over the read-only ones. Returns the folder that commands start in.
std::string show_callers_folders(const Launch& launch, SandboxRoot& root, Covers& covers,
                                 const HostTrees& trees, const std::map<std::string, std::string>& own_files);

}  // namespace pinfold::launcher
