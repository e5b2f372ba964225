// The monitor's one message to the broker. After it, the broker takes `Create` and `Release` as the launcher
// does.
#pragma once

#include <string>
#include <vector>

#include "isolation/launcher_messages.hpp"

namespace pinfold::docker {

/// The options of `pinfold serve`, and what its environment says.
struct Settings {
  /// The first that exists is the engine's. Empty if DOCKER_HOST names something else than a Unix socket.
  std::vector<std::string> sockets;
  /// Empty: the engine's default.
  std::string runtime;
  /// Each call to the engine gets this long.
  std::uint64_t timeout_ms = 30'000;
};

/// Descriptor: the channel to the supervisor. Without it, the broker only removes leftovers and exits.
struct Setup {
  launcher::Setup shared;
  Settings settings;
  std::string init_path;
  /// Names the daemon in its containers' labels.
  std::string state_dir;
};

}  // namespace pinfold::docker
