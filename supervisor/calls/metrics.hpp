// What the daemon has done and is doing, in Prometheus's text format. No label holds anything that a caller
// wrote.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "monitor/supervisor_messages.hpp"
#include "pinfold/result.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

/// The commands that have ended since the daemon started.
struct Tally {
  static constexpr std::array kBucketSeconds{0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0};

  void add(const ExecResult& result, std::uint32_t caller, const std::string& profile);

  double start_unix = loop::unix_now();
  std::map<std::pair<Backend, Status>, std::uint64_t> commands;
  /// By the caller's uid, the profile and the status.
  std::map<std::tuple<std::uint32_t, std::string, Status>, std::uint64_t> by_caller;
  std::map<std::string, std::uint64_t> limits_hit;
  /// How many commands took at most each of `kBucketSeconds`.
  std::array<std::uint64_t, kBucketSeconds.size()> within{};
  double seconds = 0;
  double cpu_seconds = 0;
  std::uint64_t output_bytes = 0;
  std::uint64_t from_stock = 0;
};

/// How things stand at one moment.
struct Gauges {
  Bounds bounds;
  std::uint64_t running = 0;
  std::uint64_t queued = 0;
  std::uint64_t sandboxes = 0;
  std::uint64_t stock = 0;
  std::uint64_t artifact_bytes = 0;
  std::uint64_t waiting_approvals = 0;
};

/// What takes a wait to find out.
struct Readings {
  /// The host's, and then those of the callers whom the asker may see.
  std::vector<TotalStatus> totals;
  std::optional<MonitorFigures> monitor;
};

std::string metrics_text(const ServerInfo& info, const Tally& tally,
                         const std::map<ErrorCode, std::uint64_t>& refusals, const Gauges& gauges,
                         const Readings& readings);

}  // namespace pinfold::supervisor
