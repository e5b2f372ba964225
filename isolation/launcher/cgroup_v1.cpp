#include <algorithm>
#include <csignal>
#include <map>

#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/launcher/cgroup_version.hpp"

namespace pinfold::launcher {
namespace {

using base::write_file;

void limit_cpu(int group, std::uint64_t quota_microseconds) {
  try {
    write_file(group, "cpu.cfs_quota_us", std::to_string(quota_microseconds));  // The period starts as ours.
  } catch (const base::Failure& failure) {
    // The quota is in range, so EINVAL means that an ancestor's is tighter, and that one holds.
    if (failure.os_error() != EINVAL) throw;
    write_file(group, "cpu.cfs_quota_us", "-1");  // A spare may have had a tighter one still.
  }
}

/// The limit that includes swap may never be the lower one.
void limit_memory(int group, std::uint64_t bytes, std::optional<std::uint64_t> before) {
  const bool rises = before && bytes > *before;
  const bool counts_swap = base::exists_at(group, kCgroupV1.swap_file);
  if (counts_swap && rises) write_file(group, kCgroupV1.swap_file, std::to_string(bytes));
  write_file(group, "memory.limit_in_bytes", std::to_string(bytes));
  if (counts_swap && !rises) write_file(group, kCgroupV1.swap_file, std::to_string(bytes));
  if (!before) write_file(group, "memory.swappiness", "0");
}

/// Groups inherit a disabled OOM killer, and would then freeze at their limit.
void prepare_parent(int parent, const Controllers& controllers) {
  if (controllers.contains("memory") &&
      base::read_file(parent, "memory.oom_control").starts_with("oom_kill_disable 1")) {
    write_file(parent, "memory.oom_control", "0");
  }
}

void open(int group, const Controllers& controllers, CgroupAccess& access) {
  // Unlike a write to cgroup.procs, a thread that moves itself by this file takes no system-wide lock.
  access.tasks.push_back(base::open_at(group, "tasks", O_WRONLY));
  const auto count = [&](const char* controller, Counter counter, const char* file) {
    if (controllers.contains(controller))
      access.counters.emplace_back(counter, base::open_at(group, file, O_RDONLY));
  };
  count("cpuacct", Counter::kCpuNanoseconds, "cpuacct.usage");
  count("memory", Counter::kPeakMemory, "memory.max_usage_in_bytes");
  count("memory", Counter::kMemoryEvents, "memory.oom_control");
  count("pids", Counter::kPidsEvents, "pids.events");
  if (base::exists_at(group, "pids.peak"))
    count("pids", Counter::kPeakPids, "pids.peak");  // Linux 6.1 added it.
}

/// v1 cannot kill a group. A listed pid may pass to a stranger, so each is pinned and then looked for again.
void kill(int group) {
  constexpr std::size_t kBatch = 256;
  if (base::exists_at(group, "pids.max")) write_file(group, "pids.max", "0");
  const auto members = [&] { return base::split(base::read_file(group, "cgroup.procs"), '\n'); };
  std::map<std::string, base::Fd> pinned;
  for (const std::string& pid : members()) {
    if (pinned.size() < kBatch) pinned.emplace(pid, base::open_pidfd(std::stoi(pid)));
  }
  for (const std::string& pid : members()) {
    if (pinned.contains(pid)) base::signal_pidfd(pinned.at(pid).get(), SIGKILL);
  }
}

}  // namespace

const CgroupVersion kCgroupV1{
    .swap_file = "memory.memsw.limit_in_bytes",
    .prepare_own = [](int, const Controllers&, const std::vector<std::int32_t>&) {},
    .prepare_parent = prepare_parent,
    .limit_cpu = limit_cpu,
    .unlimit_cpu = [](int group) { write_file(group, "cpu.cfs_quota_us", "-1"); },
    .limit_memory = limit_memory,
    .open = open,
    .kill = kill,
};

}  // namespace pinfold::launcher
