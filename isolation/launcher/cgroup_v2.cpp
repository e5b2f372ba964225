

#include <algorithm>

#include "base/files.hpp"
#include "isolation/launcher/cgroup_version.hpp"

namespace pinfold::launcher {
namespace {

using base::write_file;

void enable(int group, const Controllers& controllers) {
  std::string change;
  for (const std::string& controller : controllers) change += "+" + controller + " ";
  write_file(group, "cgroup.subtree_control", change);
}

/// Only the root may both hold processes and pass controllers down, so the daemon moves to a leaf first.
void prepare_own(int own, const Controllers& controllers, const std::vector<std::int32_t>& daemon_pids) {
  if (base::exists_at(own, "cgroup.type")) {
    const auto members = base::split(base::read_file(own, "cgroup.procs"), '\n');
    for (const std::string& pid : members) {
      if (std::stoi(pid) != ::getpid() && std::ranges::count(daemon_pids, std::stoi(pid)) == 0) {
        throw base::Failure(base::Cause::kHost, "the daemon shares its cgroup with other processes");
      }
    }
    if (::mkdirat(own, kDaemonLeaf, 0755) != 0 && errno != EEXIST)
      throw base::Failure(errno, "make a leaf cgroup");
    for (const std::string& pid : members) write_file(own, std::string(kDaemonLeaf) + "/cgroup.procs", pid);
  }
  enable(own, controllers);
}

void limit_cpu(int group, std::uint64_t quota_microseconds) {
  write_file(group, "cpu.max",
             std::to_string(quota_microseconds) + " " + std::to_string(kCpuPeriodMicroseconds));
}

void limit_memory(int group, std::uint64_t bytes, std::optional<std::uint64_t> before) {
  write_file(group, "memory.max", std::to_string(bytes));
  if (!before && base::exists_at(group, "memory.swap.max")) write_file(group, "memory.swap.max", "0");
}

void open(int group, const Controllers& /*controllers*/, CgroupAccess& access) {
  access.clone_into = base::open_at(group, ".", O_RDONLY | O_DIRECTORY);
  const auto count = [&](Counter counter, const char* file) {
    if (base::exists_at(group, file))
      access.counters.emplace_back(counter, base::open_at(group, file, O_RDONLY));
  };
  count(Counter::kCpuStat, "cpu.stat");
  count(Counter::kPeakMemory, "memory.peak");  // Linux 5.19 added it.
  count(Counter::kMemoryEvents, "memory.events");
  count(Counter::kPidsEvents, "pids.events");
  count(Counter::kPeakPids, "pids.peak");
}

}  // namespace

const CgroupVersion kCgroupV2{
    .swap_file = "memory.swap.max",
    .prepare_own = prepare_own,
    .prepare_parent = enable,
    .limit_cpu = limit_cpu,
    .unlimit_cpu = [](int group) { write_file(group, "cpu.max", "max"); },
    .limit_memory = limit_memory,
    .open = open,
    .kill = [](int group) { write_file(group, "cgroup.kill", "1"); },
};

}  // namespace pinfold::launcher
