// A policy file on this host.
#pragma once

#include <string>

#include "policy/file.hpp"

namespace pinfold::monitor {

struct PolicyFile {
  policy::Parsed parsed;
  /// Every link in it is resolved.
  std::string real_path;
  /// If anyone but root could change the file, this says how, and gives the remedy.
  std::string exposure;
  /// The bytes that the policy's hash is of.
  std::string text{};
};

/// Throws only if it cannot be read, or is exposed and that is refused. `owner` is who runs the daemon.
PolicyFile read_policy_file(const std::string& path, std::uint32_t owner, bool refuse_exposed = false);

/// "FILE:LINE: error: cause", safe for a terminal.
std::string describe(const std::string& path, const policy::Problem& problem);

/// With every link resolved, as far as the path exists and can be reached.
std::string real_path(const std::string& path);

}  // namespace pinfold::monitor
