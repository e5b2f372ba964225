// The sandbox's file system, which should look like that of an ordinary machine.
#pragma once

#include <string>

#include "isolation/launcher/child.hpp"
#include "isolation/launcher/host_trees.hpp"
#include "isolation/launcher/sandbox_root.hpp"

namespace pinfold::launcher {

/// What a sandbox that is kept to those cores is told is online. With none, that is what the host has.
std::string online_text(const cores::List& cores);

struct EnteredRoot {
  std::string start_folder;
  /// For a spare: the file that it has in place of the kernel's list of cores, open for writing.
  base::Fd online_cores;
};

/// Builds it and pivots into it. After this no mount of the host's is left in the namespace. `users` is the
/// sandbox's user namespace under root, and else -1. A spare's root stays writable for the sandbox's root,
/// until its claim has made the last mount points.
EnteredRoot enter_new_root(const Launch& launch, HostTrees trees, int proc, int users);

}  // namespace pinfold::launcher
