// Covering paths in a sandbox that is running. When the host replaces a file, as editors do, the kernel takes
// every mount off it.
#pragma once

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

struct Renewal {
  /// A pidfd of the sandbox's init, or a container's mount namespace.
  int sandbox;
  /// Whether the host's files may have changed since the sandbox's masks were made.
  bool stale;
  /// The supervisor names its paths, and can gain nothing by that.
  const Cover& cover;
};

/// Joins the mount namespace `mounts`, or throws if that is not a container's of this daemon.
void enter_container(const Launch& launch, int proc, int mounts);

/// In a mounter, which ends up among the sandbox's mounts, and in no other of its namespaces
/// but a user's daemon's user namespace. So no command can see or signal it.
void renew_covers(const Launch& launch, const Renewal& renewal);

}  // namespace pinfold::launcher
