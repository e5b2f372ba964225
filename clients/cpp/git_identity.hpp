#pragma once

#include <string>

#include "pinfold/request.hpp"

namespace pinfold::detail {

/// Sets the name and address that the caller's git would commit with in `folder`, where it has them.
void find_git_identity(const std::string& folder, CallerTools& tools);

}  // namespace pinfold::detail
