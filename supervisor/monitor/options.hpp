// The monitor's arguments: KEY=VALUE words, which `pinfold serve` and the client library write. Not for
// people.
#pragma once

#include <span>
#include <string>

#include "supervisor/setup.hpp"

namespace pinfold::monitor {

struct Options {
  /// Absolute. Empty for a private daemon, whose stdin is its one connection.
  std::string socket;
  /// Absolute. Empty if there is no default and none was given.
  std::string state_dir;
  supervisor::Bounds bounds;

  [[nodiscard]] bool is_private() const { return socket.empty(); }
};

Options parse_options(std::span<char*> arguments);

}  // namespace pinfold::monitor
