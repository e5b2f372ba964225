// The monitor's one message to the broker. After it, the broker takes `Create` and `Release` as the launcher
// does.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "isolation/launcher_messages.hpp"

namespace pinfold::docker {

/// The options of `pinfold serve`, and what its environment says.
struct Settings {
  /// The first that exists is the engine's. Empty if DOCKER_HOST names something else than a Unix socket.
  std::vector<std::string> sockets;
  /// Empty: the engine's default.
  std::string runtime;
  /// For each call to the engine.
  std::uint64_t timeout_ms = 30'000;
  static auto fields(auto& m) { return std::tie(m.sockets, m.runtime, m.timeout_ms); }
};

/// Descriptor: the channel to the supervisor.
struct Setup {
  launcher::Setup shared;
  launcher::Filters filters;
  Settings settings;
  std::string init_path;
  /// Names the daemon in its containers' labels.
  std::string state_dir;
  static auto fields(auto& m) { return std::tie(m.shared, m.filters, m.settings, m.init_path, m.state_dir); }
};

}  // namespace pinfold::docker
