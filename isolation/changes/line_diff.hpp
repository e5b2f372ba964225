// Compares two texts line by line, in a time that is bounded whatever they hold.
#pragma once

#include <string>
#include <string_view>

namespace pinfold::changes {

/// The hunks of a unified diff, with three lines of context. They are always right, but for texts that differ
/// a great deal they may not be the shortest.
std::string unified_hunks(std::string_view before, std::string_view after);

}  // namespace pinfold::changes
