// What kind of engine it is, and what it can enforce.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "docker/engine.hpp"

namespace pinfold::docker {

struct EngineInfo {
  bool podman = false;
  /// A user runs it, and is root in its containers.
  bool rootless = false;
  /// It may give containers ids of their own, unless it is told not to.
  bool remaps_ids = false;
  bool selinux = false;
  /// Without this, memory can be limited only on a host that has no swap.
  bool limits_swap = true;
  std::uint64_t cpus = 1;
  /// Podman has one runtime for all of its containers, and ignores a request for another.
  std::optional<std::string> only_runtime;
  launcher::EngineReport limits;
};

EngineInfo describe(const Engine& engine);

/// Throws, with the remedy, if this daemon cannot use that engine at all.
void check_usable(const EngineInfo& info, const Settings& settings);

/// Throws if the request goes without a limit that has a ceiling, although the engine could enforce it.
void check_dropped_limits(const EngineInfo& info, const launcher::Create& request,
                          const launcher::Grant& grant);

}  // namespace pinfold::docker
