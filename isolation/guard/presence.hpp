// How the guards of one workspace know of each other, even across daemons. While its sandbox is in use, each
// holds a lock on its writable folders, at the offset that is the time when that use began.
#pragma once

#include <cstdint>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::guard {

/// Reads the clock that files' times come from.
std::int64_t nanoseconds_now();

class Presence {
 public:
  static constexpr std::int64_t kNever = INT64_MAX;

  /// Takes part in that folder, which counts from `dir`, if it can be read.
  void add(int dir, const char* path);

  /// A use begins, unless one has already.
  void enter();
  void leave();
  /// When the earliest use by another sandbox began, of those that are not over.
  [[nodiscard]] std::int64_t others_since() const;

 private:
  std::vector<base::Fd> folders_;
  bool entered_ = false;
};

}  // namespace pinfold::guard
