// A sandbox's files, or a snapshot's: two stacks of layers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "policy/plan.hpp"
#include "supervisor/sandbox/layer_store.hpp"

namespace pinfold::supervisor {

struct Disk {
  std::uint32_t owner = 0;
  /// Its scratch folders and its image's changes. Empty if those are in memory.
  Stack own{};
  /// Its changes to the host's folders. Empty if it writes straight to them.
  Stack staged{};
  /// Whether the last layer of each may still be written. If not, the next build adds one.
  bool own_is_open = false;
  bool staged_is_open = false;
  /// The change sets that build on each other share this.
  std::string lineage{};
  /// The staged layer may hold changes that are in no change set, as a crash leaves them.
  bool untaken = false;
  /// What a lasting sandbox's own layers lie on, if that is in a store. Its name may since have gone to
  /// another.
  std::shared_ptr<const policy::FoundImage> image{};

  [[nodiscard]] Stack all() const {
    Stack layers = own;
    layers.insert(layers.end(), staged.begin(), staged.end());
    return layers;
  }
  [[nodiscard]] Stack open_layers() const {
    Stack layers;
    if (own_is_open) layers.push_back(own.back());
    if (staged_is_open) layers.push_back(staged.back());
    return layers;
  }
  [[nodiscard]] bool damaged() const { return std::ranges::any_of(all(), &Layer::damaged); }
};

}  // namespace pinfold::supervisor
