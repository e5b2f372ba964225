// Keeps a caller's sets within the quota.
//
// A running total spares most calls a look at every set. It is never too low, and the sets are counted anew
// only when it reaches a limit.
#pragma once

#include <cstdint>

#include "isolation/changes/store.hpp"

namespace pinfold::changes {

inline constexpr std::uint64_t kMostSets = 4096;

/// Counts a new set, and drops old ones to make room for it: first those that were discarded, then those that
/// were applied or undone longest ago. If that would not be enough it drops none, and fails as busy, unless
/// it `may_exceed` the quota.
///
/// The caller holds the lock of `own`, and keeps the returned lock until the set has its name.
base::Fd reserve_room(const Store& store, const Chain& own, std::uint64_t bytes, std::uint64_t quota_bytes,
                      bool may_exceed);
/// Fails in the same way if even a small set would not fit. It counts and drops nothing.
void check_room(const Store& store, std::uint64_t quota_bytes);

}  // namespace pinfold::changes
