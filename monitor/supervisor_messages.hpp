// What the monitor and the supervisor say to each other. After `Setup` and `Floor`, each packet from the
// monitor brings a `policy::Policy` in a memfd, and the channel's end means stop. The log has a channel of
// its own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "isolation/launcher_messages.hpp"
#include "pinfold/names.hpp"

namespace pinfold::supervisor {

/// A packet of just these bytes: take no more calls, and stop once those under way are over.
inline constexpr std::string_view kFinishCalls = "finish";

/// The supervisor sends any packet to ask for these. The answer has no descriptor.
struct MonitorFigures {
  std::uint64_t log_bytes = 0;
  std::uint64_t failed_reloads = 0;
  bool last_reload_failed = false;
};

/// The options of `pinfold serve` that bound the supervisor.
struct Bounds {
  std::uint64_t max_running = 128;
  std::uint64_t max_queued = 2048;
  std::uint64_t artifact_quota_bytes = std::uint64_t{1} << 30;
  std::uint64_t artifact_expiry_ms = std::uint64_t{24} * 3600 * 1000;
  std::uint64_t stock = 64;
  std::uint64_t stock_expiry_ms = 120'000;
  std::uint64_t snapshot_quota_bytes = std::uint64_t{50} << 30;
  std::uint64_t drain_ms = 5000;
};

inline launcher::Kind kind_of(Backend backend) {
  if (backend == Backend::kNamespace) return launcher::Kind::kNamespace;
  return backend == Backend::kNative ? launcher::Kind::kNative : launcher::Kind::kDocker;
}

inline launcher::Permits permits_of(const std::vector<Permit>& list) {
  const auto has = [&list](Permit permit) { return std::ranges::count(list, permit) > 0; };
  return {has(Permit::kSetId), has(Permit::kSockets), has(Permit::kCredentials), has(Permit::kGroupFiles)};
}

struct Account {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
};

/// Descriptors: the listener (a private daemon's one connection), the launcher's channel, the broker's, the
/// artifacts' folder, the proxy's channel, the log's channel, its lock and
/// the daemon's marker.
struct Setup {
  /// What to become, if root started the daemon.
  std::optional<Account> account;
  bool is_private = false;
  Bounds bounds;
  launcher::HostReport host;
  /// Its id in the log.
  std::string daemon;
};

/// Descriptor, if it could be made: a file on the disk of the layers, for `StateDisk`.
struct Floor {
  std::optional<std::uint64_t> min_free_bytes;
};

/// Answered by the two descriptors of an `audit::OpenFile`, or by a string that says why not.
struct OpenLog {};

/// There are records to sync.
struct Written {
  /// No call that was recorded before this is still open.
  std::uint64_t oldest_open = 0;
  bool all_closed_for_good = false;
};

using LogRequest = std::variant<OpenLog, Written>;

}  // namespace pinfold::supervisor
