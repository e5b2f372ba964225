// Giving a spare the folders of the request that has claimed it.
#pragma once

#include <string>
#include <vector>

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

struct SpareToFill {
  /// The read-only paths that it was built with.
  std::vector<std::string> shown;
  /// The host has a mount that may not be copied, which it may be in a copy of the whole table.
  bool needs_own_mounts = false;
};

/// In a mounter, which ends up among the sandbox's mounts. `init` is a pidfd, and `guard` the channel to the
/// spare's guard, or -1.
init::Ready fill_spare(const Launch& launch, const SpareToFill& spare, int init, int guard);

}  // namespace pinfold::launcher
