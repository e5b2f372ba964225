#pragma once

#include <string>

#include "pinfold/request.hpp"

namespace pinfold::detail {

/// Has only the name and address that the caller's git would commit with in the workspace, and what it would
/// ignore. `workspace` is a real path, or is empty.
CallerTools find_git_settings(const std::string& workspace);

}  // namespace pinfold::detail
