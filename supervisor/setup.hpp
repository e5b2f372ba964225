// The monitor's one message to the supervisor. Closing the channel afterwards tells it to stop.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "isolation/launcher_messages.hpp"
#include "pinfold/names.hpp"

namespace pinfold::supervisor {

/// The options of `pinfold serve` that bound the supervisor.
struct Bounds {
  std::uint64_t max_running = 128;
  std::uint64_t max_queued = 2048;
  std::uint64_t artifact_quota_bytes = std::uint64_t{1} << 30;
  std::uint64_t artifact_expiry_ms = std::uint64_t{24} * 3600 * 1000;
  static auto fields(auto& m) {
    return std::tie(m.max_running, m.max_queued, m.artifact_quota_bytes, m.artifact_expiry_ms);
  }
};

inline launcher::Kind kind_of(Backend backend) {
  if (backend == Backend::kNamespace) return launcher::Kind::kNamespace;
  return backend == Backend::kNative ? launcher::Kind::kNative : launcher::Kind::kDocker;
}

struct Account {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  static auto fields(auto& m) { return std::tie(m.uid, m.gid); }
};

/// Descriptors: the listener (a private daemon's one connection), the launcher's channel, the broker's, the
/// artifacts' folder.
struct Setup {
  /// Who started the daemon.
  std::uint32_t owner = 0;
  /// What to become, if that was root.
  std::optional<Account> account;
  bool is_private = false;
  bool docker_root = false;
  Bounds bounds;
  launcher::HostReport host;
  /// Not empty if no artifact can be stored: why.
  std::string store_gap;
  static auto fields(auto& m) {
    return std::tie(m.owner, m.account, m.is_private, m.docker_root, m.bounds, m.host, m.store_gap);
  }
};

}  // namespace pinfold::supervisor
