// All that differs between cgroup v1 and v2. Each `group` is a descriptor of a cgroup's folder.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.hpp"
#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {

using init::Counter;

/// Among "cpu", "cpuacct", "memory" and "pids".
using Controllers = std::set<std::string>;

/// A cgroup's folder that a sandbox is shown, read-only.
struct CgroupView {
  std::string host_path;
  std::string path;
  /// Otherwise it is the daemon's group, and is mounted only to be listed: its files are masked.
  bool own = true;
};

/// The descriptors by which a child gets into its cgroups, and the supervisor reads them.
struct CgroupAccess {
  /// v2: for CLONE_INTO_CGROUP.
  base::Fd clone_into;
  /// v1: the child writes "0" to each.
  std::vector<base::Fd> tasks;
  std::vector<std::pair<Counter, base::Fd>> counters;
  /// This is pids.current, opened read-only, for an init that has a reserve of pids.
  base::Fd pid_counter;
  std::vector<CgroupView> views;
};

inline constexpr std::uint64_t kCpuPeriodMicroseconds = 100'000;

/// v2: where the daemon's own processes go.
inline constexpr const char* kDaemonLeaf = "pinfold-daemon";

struct CgroupVersion {
  /// Missing where the kernel does not account swap.
  const char* swap_file;
  /// Lets groups below `own`, the daemon's cgroup, use the controllers.
  void (*prepare_own)(int own, const Controllers&, const std::vector<std::int32_t>& daemon_pids);
  /// The same for `parent`, the new group that holds this daemon's sandboxes.
  void (*prepare_parent)(int parent, const Controllers&);
  void (*limit_cpu)(int group, std::uint64_t quota_microseconds);
  void (*unlimit_cpu)(int group);
  /// `before` is the limit that the group has, if it has one.
  void (*limit_memory)(int group, std::uint64_t bytes, std::optional<std::uint64_t> before);
  void (*open)(int group, const Controllers&, CgroupAccess&);
  void (*kill)(int group);
};

extern const CgroupVersion kCgroupV1;
extern const CgroupVersion kCgroupV2;

}  // namespace pinfold::launcher
