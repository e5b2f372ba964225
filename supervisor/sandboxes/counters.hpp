// What the kernel counted for a sandbox's cgroup.
#pragma once

#include <cstdint>
#include <map>

#include "base/fd.hpp"
#include "isolation/launcher_messages.hpp"
#include "pinfold/result.hpp"

namespace pinfold::supervisor {

using Counters = std::map<launcher::Counter, base::Fd>;

struct Reading {
  Usage usage;
  std::uint64_t oom_kills = 0;
  std::uint64_t refused_forks = 0;
};

Reading read_counters(const Counters& counters);

}  // namespace pinfold::supervisor
