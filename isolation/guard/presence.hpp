// How the guards of one workspace know of each other, even across daemons. While its sandbox is in use, each
// holds a lock on the workspace's folder, at the offset that is the time when that use began.
#pragma once

#include <cstdint>

#include "base/fd.hpp"

namespace pinfold::guard {

/// Reads the clock that files' times come from.
std::int64_t nanoseconds_now();

class Presence {
 public:
  static constexpr std::int64_t kNever = INT64_MAX;

  /// The current folder is the workspace.
  Presence();

  /// A use begins, unless one has already.
  void enter();
  void leave();
  /// When the earliest use by another sandbox began, of those that are not over.
  [[nodiscard]] std::int64_t others_since() const;

 private:
  base::Fd folder_;
  bool entered_ = false;
};

}  // namespace pinfold::guard
