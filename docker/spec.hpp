// What a container is made with. It is built from typed fields alone: no JSON from elsewhere reaches the
// engine.
#pragma once

#include <optional>
#include <string>

#include "docker/engine_info.hpp"

namespace pinfold::docker {

inline constexpr const char* kDaemonLabel = "pinfold.daemon";
/// The daemon's run folder, which exists only while that daemon does.
inline constexpr const char* kInstanceLabel = "pinfold.instance";
inline constexpr const char* kHome = "/home/sandbox";

struct Spec {
  const Setup& setup;
  const launcher::Create& request;
  const launcher::Grant& grant;
  const base::Caller& caller;
  const EngineInfo& engine;
  /// These are the ids of the sandbox's user in the container.
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  /// This is the path on the host.
  std::optional<std::string> workspace;
  /// The launcher has attached the scratch folders in this folder. Unset: the engine makes them, in memory.
  std::optional<std::string> scratch;
  /// These sockets are in the workspace, and must be covered.
  std::vector<std::string> sockets;
  /// These git folders are in the workspace, and must be read-only.
  std::vector<std::string> worktrees;
  std::string socket;
  /// This is the engine's description of the image.
  Json image;
};

/// Reads this process's limits on files and processes. Call it before the broker confines itself.
const Json& own_ulimits();

/// The body of the request to create it.
Json container_config(const Spec& spec);

/// An engine drops a limit that it cannot apply, and still succeeds. Throws unless every one is in place.
void check_applied(const Json& config, const Json& warnings, const Json& inspected);

}  // namespace pinfold::docker
