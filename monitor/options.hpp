// The monitor's arguments: KEY=VALUE words, which `pinfold serve` and the client library write. Not for
// people.
#pragma once

#include <span>
#include <string>

#include "docker/setup.hpp"
#include "monitor/supervisor_messages.hpp"

namespace pinfold::monitor {

struct Options {
  /// Absolute. Empty for a private daemon, whose stdin is its one connection.
  std::string socket;
  /// Absolute. Empty if there is no default and none was given.
  std::string state_dir;
  std::string image_dir;
  /// Absolute. Empty for the built-in policy.
  std::string policy;
  supervisor::Bounds bounds;
  docker::Settings docker;
  bool docker_root = false;

  [[nodiscard]] bool is_private() const { return socket.empty(); }
};

std::vector<std::string> default_engine_sockets();

Options parse_options(std::span<char*> arguments);

}  // namespace pinfold::monitor
