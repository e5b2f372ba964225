// Tools that a file declares as commands on the host. docs/codeact.md has the format.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "pinfold/request.hpp"

namespace pinfold::cli {

struct ToolSetting {
  /// The real path of what the model's code can write, and so no tool may run from.
  std::optional<std::string> writable;
  /// NAME=value.
  std::vector<std::string> environment;
};

/// A command that is running is killed soon after `abandoned` becomes true.
std::vector<Tool> read_tools_file(const std::string& path, const ToolSetting& setting,
                                  const std::atomic<bool>& abandoned);

}  // namespace pinfold::cli
