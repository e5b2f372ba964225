// Git writes its index anew whenever it looks at a folder, to refresh what it caches there. Editors have it
// do so all the time, and that must be neither a change nor a conflict.
#pragma once

#include <cstdint>
#include <string>

#include "isolation/changes/tree.hpp"

namespace pinfold::changes {

/// Whether it has the place of a git folder's index. The name is taken from the spot's path.
bool is_git_index(const Spot& spot);

/// A hash of all that an index says, less its entries' stat data and its caches. It is empty if the file is
/// not wholly understood, which leaves it to be compared by its bytes.
std::string meaning_of_git_index(int file, std::uint64_t size, const std::string& path);

}  // namespace pinfold::changes
