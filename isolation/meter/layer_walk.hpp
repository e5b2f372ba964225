// Counting the blocks in a sandbox's writable layers, a little at a time, while the sandbox changes them.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::meter {

using Clock = std::chrono::steady_clock;

/// It follows no link, opens only folders, and needs few descriptors however deep they go.
class LayerWalk {
 public:
  explicit LayerWalk(std::span<const base::Fd> layers) : layers_(layers) {}

  /// Returns whether it is done. It throws if a folder cannot be read.
  bool advance(Clock::time_point until);
  /// Counts a file unless it has been, under another name or before it was moved or deleted. Returns whether
  /// it was new.
  bool count(std::uint64_t inode, std::uint64_t bytes);
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  /// Something that it listed was gone when it looked, and may be elsewhere with all that is in it.
  [[nodiscard]] bool lost_track() const { return lost_track_; }

 private:
  /// A folder that has been listed, and whose subfolders have not all been.
  struct Fork {
    /// It is empty for a deep one, which is found again by climbing.
    base::Fd folder;
    ino_t inode = 0;
    std::size_t depth = 0;
    /// Each by its name and inode.
    std::vector<std::pair<std::string, ino_t>> subfolders;
  };

  void begin_layer(int layer);
  /// Makes a subfolder of `parent` the current folder. False if it has gone.
  bool enter(int parent, const std::string& name, std::size_t depth);
  void list_some();
  void enter_next();
  /// Makes the fork the current folder. False if that is no longer below it.
  bool climb_to(const Fork& fork);

  std::span<const base::Fd> layers_;
  std::vector<Fork> forks_;
  /// It lies below the last fork.
  Fork current_;
  bool listing_ = false;
  bool lost_track_ = false;
  dev_t device_ = 0;
  std::unordered_set<std::uint64_t> seen_;
  std::uint64_t bytes_ = 0;
};

}  // namespace pinfold::meter
