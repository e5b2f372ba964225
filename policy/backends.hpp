// What each back end can do. Other code asks this table, and does not name a back end.
#pragma once

#include <array>

#include "pinfold/names.hpp"

namespace pinfold::policy {

struct BackendTraits {
  /// A command has files, scratch space and a network of its own. Without that, it sees the host's.
  bool isolates;
  /// The network that it has when it is not cut off.
  Network open_network;
  /// An engine holds it to its limits, so the daemon's own cgroups do not matter.
  bool has_own_cgroups;
  /// It always runs an image, whose root user is the host's root.
  bool is_container;
  bool has_read_only_paths;
  /// It can be built ahead, as stock.
  bool has_stock;
  /// How long building one may take. Containers also wait for their turn at the engine.
  double build_seconds;
};

/// In the order of `Backend`.
inline constexpr std::array<BackendTraits, kNames<Backend>.size()> kBackends{{
    // namespace
    {.isolates = true,
     .open_network = Network::kHost,
     .has_own_cgroups = false,
     .is_container = false,
     .has_read_only_paths = true,
     .has_stock = true,
     .build_seconds = 30},
    // native
    {.isolates = false,
     .open_network = Network::kHost,
     .has_own_cgroups = false,
     .is_container = false,
     .has_read_only_paths = false,
     .has_stock = false,
     .build_seconds = 30},
    // docker
    {.isolates = true,
     .open_network = Network::kBridge,
     .has_own_cgroups = true,
     .is_container = true,
     .has_read_only_paths = false,
     .has_stock = false,
     .build_seconds = 600},
}};

constexpr const BackendTraits& traits_of(Backend backend) {
  return kBackends.at(static_cast<std::size_t>(backend));
}

}  // namespace pinfold::policy
