// What init does for itself in a container, where no launcher went before it.
#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::init {

struct ContainerCounters {
  std::vector<Counter> kinds;
  /// One for each kind, and then the mount namespace, for the launcher to cover paths in.
  std::vector<base::Fd> files;
};

/// Connects to the broker's socket as `channel`, loads the filter that the broker sends, and opens the
/// counters of the container's cgroup.
ContainerCounters join_from_container(const std::string& socket_path, int channel);

}  // namespace pinfold::init
