// What the supervisor and a sandbox's meter say to each other. The meter only measures. When to look, and
// what to do about the answer, is the supervisor's business.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "isolation/disk_room.hpp"

namespace pinfold::meter {

/// No more of a sandbox's file systems than this are watched.
inline constexpr std::size_t kMaxDisks = 32;

/// This comes first, and has no answer.
struct Begin {
  /// The host's folders that the sandbox writes straight to, by their paths in it.
  std::vector<std::string> host_folders;
};

/// Whether to start a walk of the layers. One that is under way goes on whatever is asked.
enum class Walk : std::uint8_t {
  kNo,
  /// If no process of the sandbox has run since the last walk began, its result is given again.
  kIfActive,
  kYes,
  kLast = kYes,
};

/// It is answered by a `Reading` within a few milliseconds, so a long walk takes many.
struct Look {
  Walk walk = Walk::kNo;
  /// Say what the sandbox has taken from each disk. That means looking at every open file.
  bool attribute = false;
};

struct DiskReading {
  /// Where the sandbox sees it. It is empty for the disk of the layers.
  std::string folder;
  Room room;
  /// How much of what it has lost since the last look went to this sandbox.
  std::uint64_t taken = 0;
};

struct Reading {
  /// They are the same, and in the same order, each time.
  std::vector<DiskReading> disks;
  /// What the walk has counted so far, if there is one.
  std::optional<std::uint64_t> counted;
  /// Then `counted` is all that the layers hold.
  bool walk_is_done = false;
  /// Unless this is set: files were moved or removed under the walk, so they may hold more.
  bool lost_track = false;
  /// The time that the walk has taken so far. It is 0 for a result that is given again.
  std::uint64_t walk_microseconds = 0;
};

/// In the order of `init::Event`, so that a meter which could not be started is reported as an init is.
using Event = std::variant<Reading, base::Fault>;

}  // namespace pinfold::meter
