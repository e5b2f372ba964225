#include "supervisor/sandboxes/counters.hpp"

#include <charconv>
#include <optional>

#include "base/files.hpp"

namespace pinfold::supervisor {
namespace {

using launcher::Counter;

/// The number after `key` on the first line that starts with it.
std::optional<std::uint64_t> read(const Counters& counters, Counter counter, std::string_view key = "") {
  const auto found = counters.find(counter);
  if (found == counters.end()) return std::nullopt;
  try {
    for (const std::string& line :
         base::split(base::read_all(found->second.get(), "a cgroup's counter"), '\n')) {
      std::uint64_t value = 0;
      if (line.starts_with(key) &&
          std::from_chars(line.data() + key.size(), line.data() + line.size(), value).ec == std::errc{}) {
        return value;
      }
    }
  } catch (const base::Failure&) {
    return std::nullopt;  // The group is gone, as the daemon is stopping.
  }
  return std::nullopt;
}

}  // namespace

Reading read_counters(const Counters& counters) {
  Reading reading{.oom_kills = read(counters, Counter::kMemoryEvents, "oom_kill ").value_or(0),
                  .refused_forks = read(counters, Counter::kPidsEvents, "max ").value_or(0)};
  reading.usage.peak_memory_bytes = read(counters, Counter::kPeakMemory);
  if (const auto nanoseconds = read(counters, Counter::kCpuNanoseconds)) {
    reading.usage.cpu_seconds = static_cast<double>(*nanoseconds) / 1e9;
  } else if (const auto microseconds = read(counters, Counter::kCpuStat, "usage_usec ")) {
    reading.usage.cpu_seconds = static_cast<double>(*microseconds) / 1e6;
  }
  return reading;
}

}  // namespace pinfold::supervisor
