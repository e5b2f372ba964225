// Programs size their pools by the cores that they may run on, and know nothing of a quota. So a sandbox is
// kept to as many cores as its quota can use.
#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace pinfold::cores {

using List = std::vector<std::size_t>;

inline std::size_t needed_for(std::uint64_t cpu_millis) { return (cpu_millis + 999) / 1000; }

/// Those that this process may run on. Empty on a host with over 1,024.
inline List own() {
  cpu_set_t set{};
  List list;
  if (::sched_getaffinity(0, sizeof set, &set) != 0) return list;
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) list.push_back(core);
  }
  return list;
}

/// Chooses `count` of this process's cores: those with the fewest `users`, and among equals those from core
/// `first` on. Empty if it has no more than that.
inline List choose(std::size_t count, std::size_t first, std::map<std::size_t, std::size_t> users = {}) {
  List list = own();
  if (list.size() <= count) return {};
  std::ranges::rotate(list, std::ranges::lower_bound(list, first));
  std::ranges::stable_sort(list, {}, [&users](std::size_t core) { return users[core]; });
  list.resize(count);
  return list;
}

/// As the kernel lists those that are online.
inline std::string text_of(List list) {
  std::ranges::sort(list);
  std::string text;
  for (const std::size_t core : list) text.append(text.empty() ? "" : ",").append(std::to_string(core));
  return text + "\n";
}

/// It is a hint and no limit: a command may move itself, and the quota holds anywhere.
inline void keep_to(const List& list, pid_t process = 0) {
  cpu_set_t set{};
  for (const std::size_t core : list) CPU_SET(core, &set);
  if (!list.empty())
    base::check(::sched_setaffinity(process, sizeof set, &set), "choose the sandbox's cores");
}

}  // namespace pinfold::cores
