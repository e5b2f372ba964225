#include "supervisor/sandbox/counters.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <optional>

#include "isolation/disk_room.hpp"

namespace pinfold::supervisor {
namespace {

using init::Counter;

/// Keys of memory.stat. The memory of `files` has the `shared` in it.
struct StatNames {
  std::string_view own;
  std::string_view shared;
  std::string_view files;
};
/// Cgroup v1's for a group and all below it, and then v2's.
constexpr std::array kStatNames = {StatNames{"total_rss ", "total_shmem ", "total_cache "},
                                   StatNames{"anon ", "shmem ", "file "}};

/// The number after `key` on the first line that starts with it.
std::optional<std::uint64_t> read(const Counters& counters, Counter counter, std::string_view key = "") {
  const auto found = counters.find(counter);
  if (found == counters.end()) return std::nullopt;
  // Each of these files is short, and comes whole in one read. That fails once the group is gone.
  std::array<char, 4096> buffer;
  const ssize_t count = ::pread(found->second.get(), buffer.data(), buffer.size(), 0);
  std::string_view rest(buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  for (std::size_t end = 0; (end = rest.find('\n')) != std::string_view::npos; rest.remove_prefix(end + 1)) {
    std::uint64_t value = 0;
    if (rest.starts_with(key) &&
        std::from_chars(rest.data() + key.size(), rest.data() + end, value).ec == std::errc{})
      return value;
  }
  return std::nullopt;
}

std::optional<double> read_cpu_seconds(const Counters& counters) {
  if (const auto nanoseconds = read(counters, Counter::kCpuNanoseconds))
    return static_cast<double>(*nanoseconds) / 1e9;
  const auto microseconds = read(counters, Counter::kCpuStat, "usage_usec ");
  return microseconds ? std::optional(static_cast<double>(*microseconds) / 1e6) : std::nullopt;
}

}  // namespace

LiveUsage read_live(const Counters& counters) {
  LiveUsage usage{.cpu_seconds = read_cpu_seconds(counters)};
  for (const StatNames& names : kStatNames) {
    const auto own = read(counters, Counter::kMemoryStat, names.own);
    if (!own) continue;
    const std::uint64_t shared = read(counters, Counter::kMemoryStat, names.shared).value_or(0);
    usage.memory_bytes = *own + shared;
    // Those sums can show memory for two seconds after it was freed. The whole charge never lags.
    if (const auto charged = read(counters, Counter::kChargedMemory)) {
      const std::uint64_t files = read(counters, Counter::kMemoryStat, names.files).value_or(0);
      usage.memory_bytes = std::min(*own + shared, meter::rise(meter::rise(shared, files), *charged));
    }
    break;
  }
  return usage;
}

void add_counters(Counters& counters, const std::vector<Counter>& kinds, std::span<base::Fd> files) {
  for (std::size_t index = 0; index < std::min(kinds.size(), files.size()); ++index) {
    struct statfs system{};
    if (::fstatfs(files[index].get(), &system) == 0 &&
        (system.f_type == CGROUP_SUPER_MAGIC || system.f_type == CGROUP2_SUPER_MAGIC)) {
      counters.emplace(kinds[index], std::move(files[index]));
    }
  }
}

Reading since(const Reading& before, Reading after) {
  after.oom_kills -= std::min(before.oom_kills, after.oom_kills);
  after.refused_forks -= std::min(before.refused_forks, after.refused_forks);
  if (after.memory_overruns)
    *after.memory_overruns -= std::min(before.memory_overruns.value_or(0), *after.memory_overruns);
  if (after.usage.cpu_seconds) *after.usage.cpu_seconds -= before.usage.cpu_seconds.value_or(0);
  return after;
}

Reading read_counters(const Counters& counters, bool with_peak) {
  Reading reading{.oom_kills = read(counters, Counter::kMemoryEvents, "oom_kill ").value_or(0),
                  .refused_forks = read(counters, Counter::kPidsEvents, "max ").value_or(0)};
  if (reading.oom_kills > 0) reading.memory_overruns = read(counters, Counter::kMemoryEvents, "oom ");
  if (reading.refused_forks > 0) reading.peak_pids = read(counters, Counter::kPeakPids);
  if (with_peak || reading.oom_kills > 0)
    reading.usage.peak_memory_bytes = read(counters, Counter::kPeakMemory);
  reading.usage.cpu_seconds = read_cpu_seconds(counters);
  return reading;
}

}  // namespace pinfold::supervisor
