// Writes the change to one path as `git diff` would.
#pragma once

#include <cstdint>
#include <string>

#include "isolation/changes/fold.hpp"

namespace pinfold::changes {

/// A larger file is treated as binary.
inline constexpr std::uint64_t kLargestText = 4 << 20;

/// The result is valid UTF-8. Git has no words for a folder or a pipe, so those get a line that `git apply`
/// skips.
std::string patch_for(int sets, const OpenSet& set, const Folded& change);

}  // namespace pinfold::changes
