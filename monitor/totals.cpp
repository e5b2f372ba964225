#include "monitor/totals.hpp"

#include <sys/statvfs.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cmath>

#include "base/bounds.hpp"
#include "base/error.hpp"

namespace pinfold::monitor {
namespace {

/// A file system in memory may report no size, and then a share of it is no limit.
void take_share(std::optional<policy::Amount>& amount, double whole) {
  if (!amount || !std::exchange(amount->is_share, false)) return;
  amount->value *= whole;
  if (whole <= 0) amount.reset();
}

}  // namespace

policy::Totals on_this_host(policy::Totals totals, const std::string& layers_dir) {
  struct sysinfo host{};
  base::check(::sysinfo(&host), "sysinfo");
  struct statvfs disk{};
  base::check(::statvfs(layers_dir.c_str(), &disk), "measure the disk of", layers_dir);
  for (policy::Total* total : {&totals.host, &totals.caller}) {
    if (total->cpus) take_share(total->cpus, ::get_nprocs());
    take_share(total->memory, static_cast<double>(host.totalram) * host.mem_unit);
    take_share(total->disk, static_cast<double>(disk.f_blocks) * static_cast<double>(disk.f_frsize));
  }
  return totals;
}

launcher::Limits cgroup_limits_of(const policy::Total& total) {
  launcher::Limits limits;
  if (total.cpus) limits.cpu_millis = std::llround(std::max(total.cpus->value, base::kCpus.least) * 1000);
  if (total.memory) limits.memory_bytes = static_cast<std::uint64_t>(total.memory->value);
  return limits;
}

}  // namespace pinfold::monitor
