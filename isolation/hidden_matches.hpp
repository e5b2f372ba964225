// Finds what a profile's patterns for hidden paths match. Unlike a plain path, that takes a walk.
#pragma once

#include <string>
#include <vector>

#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {

/// The grant's patterns as absolute ones, for a sandbox that is shown the real path `folder`. A relative one
/// counts from the outermost folder that could be a workspace, so that naming one further in gains nothing.
std::vector<std::string> patterns_for(const Grant& grant, const std::string& folder);

/// The outermost paths in `folder` that match one of those absolute patterns, or `folder` itself. It follows
/// no link. A folder that could hold a match and cannot be searched counts as one, and so does a link in
/// place of a folder that a pattern spells out. Throws past its bounds.
std::vector<std::string> find_matches(const std::vector<std::string>& patterns, const std::string& folder);

}  // namespace pinfold::launcher
