// The monitor's one message to the broker. After it, the broker takes `Create` and `Release` as the launcher
// does.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "isolation/launcher_messages.hpp"

namespace pinfold::docker {

/// The options of `pinfold serve`, and what its environment says.
struct Settings {
  /// The first that exists is the engine's. If the list is empty, the next member says why.
  std::vector<std::string> sockets;
  std::string why_no_socket;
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

/// The monitor's one message to pinfold-context.
struct ContextQuestion {
  /// It holds the docker command's settings.
  std::string folder;
  /// If this is unset, those settings choose the context.
  std::optional<std::string> name;
};

/// Both members are empty for the default context.
struct ContextAnswer {
  std::string socket;
  /// Why the context cannot be used, and the remedy.
  std::string refusal;
};

}  // namespace pinfold::docker
