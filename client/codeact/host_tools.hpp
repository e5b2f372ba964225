// Tools that a file declares as commands on the host. docs/codeact.md has the format.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "pinfold/request.hpp"

namespace pinfold::cli {

/// A command that is running is killed soon after `abandoned` becomes true.
std::vector<Tool> read_tools_file(const std::string& path, const std::atomic<bool>& abandoned);

}  // namespace pinfold::cli
