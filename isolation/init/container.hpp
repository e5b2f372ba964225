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

/// Connects to the broker's socket as `channel` and as stderr, loads the filter that the broker sends, and
/// opens the counters of the container's cgroup.
ContainerCounters join_from_container(const std::string& socket_path, int channel);

/// Opens the pids.current of the container's cgroup. It is empty if the runtime does not show that file.
base::Fd open_containers_pid_counter();

}  // namespace pinfold::init
