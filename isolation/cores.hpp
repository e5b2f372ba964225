// Programs size their pools by the cores that they may run on, and know nothing of a quota. So a sandbox is
// kept to as many cores as its quota can use.
#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "base/error.hpp"

namespace pinfold::cores {

using List = std::vector<std::size_t>;

inline std::size_t needed_for(std::uint64_t cpu_millis) { return (cpu_millis + 999) / 1000; }

/// Chooses `count` of this process's cores: those with the fewest `users`, and among equals those from core
/// `first` on. Empty if it has no more than that.
inline List choose(std::size_t count, std::size_t first, std::map<std::size_t, std::size_t> users = {}) {
  cpu_set_t own{};
  // That fails on a host with over 1,024 cores.
  if (::sched_getaffinity(0, sizeof own, &own) != 0 || static_cast<std::size_t>(CPU_COUNT(&own)) <= count)
    return {};
  List list;
  for (std::size_t step = 0; step < CPU_SETSIZE; ++step) {
    const std::size_t core = (first + step) % CPU_SETSIZE;
    if (CPU_ISSET(core, &own)) list.push_back(core);
  }
  std::ranges::stable_sort(list, {}, [&users](std::size_t core) { return users[core]; });
  list.resize(count);
  return list;
}

/// It is a hint and no limit: a command may move itself, and the quota holds anywhere.
inline void keep_to(const List& list) {
  cpu_set_t set{};
  for (const std::size_t core : list) CPU_SET(core, &set);
  if (!list.empty()) base::check(::sched_setaffinity(0, sizeof set, &set), "choose the sandbox's cores");
}

}  // namespace pinfold::cores
