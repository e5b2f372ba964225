// The monitor's arguments, which `pinfold serve` and the client libraries write. The first is "serve" or
// "private", and each other is NAME=VALUE for an option of serve_options.hpp, with "_" allowed for "-".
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
  std::uint64_t changes_quota_bytes = std::uint64_t{20} << 30;
  std::uint64_t image_quota_bytes = std::uint64_t{100} << 30;
  std::optional<std::uint64_t> min_free_bytes;
  docker::Settings docker;
  bool docker_root = false;

  [[nodiscard]] bool is_private() const { return socket.empty(); }
};

Options parse_options(std::span<char*> arguments);

}  // namespace pinfold::monitor
