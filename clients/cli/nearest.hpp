// Finds the name that somebody probably meant.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pinfold::cli {

/// Returns "; did you mean NAME?" for the nearest of `names`, or nothing if none is near enough to help.
std::string suggest_nearest(std::string_view typed, const std::vector<std::string>& names);

}  // namespace pinfold::cli
