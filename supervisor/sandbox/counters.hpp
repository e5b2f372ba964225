// What the kernel counted for a sandbox's cgroup.
#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "base/fd.hpp"
#include "isolation/launcher_messages.hpp"
#include "pinfold/result.hpp"

namespace pinfold::supervisor {

using Counters = std::map<init::Counter, base::Fd>;

struct Reading {
  Usage usage;
  std::uint64_t oom_kills = 0;
  std::uint64_t refused_forks = 0;
  /// How often its own limit on memory was passed. Cgroup v1 does not say.
  std::optional<std::uint64_t> memory_overruns;
  std::optional<std::uint64_t> peak_pids;
};

/// Pairs them up, leaving out any that is not a cgroup's file: another kind could block when read.
void add_counters(Counters& counters, const std::vector<init::Counter>& kinds, std::span<base::Fd> files);

/// Without `with_peak`, the peak of memory is read only if it is needed to explain a kill.
Reading read_counters(const Counters& counters, bool with_peak);
/// Processor time so far, and the memory that the kernel cannot take back.
LiveUsage read_live(const Counters& counters);
/// What was counted between the two. The peaks are `after`'s.
Reading since(const Reading& before, Reading after);

}  // namespace pinfold::supervisor
