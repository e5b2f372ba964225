// Tools that a file declares as commands on the host. docs/codeact.md has the format.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "clients/cli/codeact/tool_folder.hpp"
#include "pinfold/request.hpp"

namespace pinfold::cli {

/// `folder` is that file's, and `environment` has NAME=value. A command that is running is killed soon after
/// `abandoned` becomes true.
std::vector<Tool> read_tools_file(const std::string& path, const ToolFolder& folder,
                                  const std::vector<std::string>& environment,
                                  const std::atomic<bool>& abandoned);

}  // namespace pinfold::cli
