// Starting pinfold-changes, which takes, shows, applies and undoes change sets with the caller's rights
// alone.
#pragma once

#include <sys/stat.h>

#include <vector>

#include "isolation/changes_messages.hpp"
#include "isolation/launcher/host_trees.hpp"

namespace pinfold::launcher {

/// What the helper is to be given. Until it starts, each descriptor in `setup` is an index into `fds`.
struct Handover {
  Handover() = default;
  /// Fills in the paths that it must keep away from.
  Handover(const HostTrees& trees, const Create& request);

  /// Returns the index.
  int add(base::Fd fd);
  /// Whoever has mounted a sandbox's views sends it to the helper, which stays outside the sandbox.
  void send(int channel) const;

  changes::Setup setup;
  std::vector<base::Fd> fds;
  /// That of the first folder.
  struct stat owner{};
};

/// Call this before a sandbox's views are mounted, so that its helper can start meanwhile.
void announce_owner(const Launch& launch, const struct stat& owner);

/// For a staged sandbox, whose views come on `launch.handover`; or with none, for the folders that
/// `launch.request` could write, if any. Returns at once with the child's pid.
pid_t start_changes_helper(const Launch& launch);

}  // namespace pinfold::launcher
