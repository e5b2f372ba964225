// What has happened since the daemon started, for the metrics.
#pragma once

#include <array>
#include <map>
#include <string>

#include "pinfold/result.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

struct Tally {
  static constexpr std::array kBucketSeconds{0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0};

  double start_unix = loop::unix_now();
  std::map<std::pair<Backend, Status>, std::uint64_t> commands;
  std::map<ErrorCode, std::uint64_t> refusals;
  std::map<std::string, std::uint64_t> limits_hit;
  /// How many commands took at most each of `kBucketSeconds`.
  std::array<std::uint64_t, kBucketSeconds.size()> within{};
  double seconds = 0;
  double cpu_seconds = 0;
  std::uint64_t output_bytes = 0;
  std::uint64_t from_stock = 0;

  void add(const ExecResult& result) {
    ++commands[{result.backend, result.status}];
    for (const std::string& limit : result.limits_hit) ++limits_hit[limit];
    for (std::size_t index = 0; index < within.size(); ++index)
      within[index] += result.duration_seconds <= kBucketSeconds[index] ? 1U : 0U;
    seconds += result.duration_seconds;
    cpu_seconds += result.usage.cpu_seconds.value_or(0);
    output_bytes += result.stdout_stream.bytes + result.stderr_stream.bytes;
    from_stock += result.stock ? 1U : 0U;
  }
};

}  // namespace pinfold::supervisor
