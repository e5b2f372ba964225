#include "isolation/launcher/cgroup.hpp"

#include <sys/file.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <optional>

#include "base/files.hpp"
#include "isolation/launcher/paths.hpp"

namespace pinfold::launcher {
namespace {

using base::check;
using base::split;

constexpr std::string_view kParentPrefix = "pinfold-";
constexpr const char* kViews = "/sys/fs/cgroup";
constexpr const char* kRemedy =
    ". Give it a cgroup of its own, as `systemd-run --scope -p Delegate=yes pinfold ...` does (add --user "
    "unless root)";

base::Fd open_group(int parent, const std::string& name) {
  return base::open_at(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
}

bool host_has_swap() {
  struct sysinfo host{};
  return ::sysinfo(&host) != 0 || host.totalswap > 0;
}

Controllers wanted_among(const std::vector<std::string>& names) {
  Controllers found;
  for (const std::string& name : names) {
    if (name == "cpu" || name == "cpuacct" || name == "memory" || name == "pids") found.insert(name);
  }
  return found;
}

/// The folder of cgroup `path` in the hierarchy with this controller; none means v2.
std::optional<std::string> find_folder(const std::string& controller, const std::string& path) {
  for (const std::string& line : split(base::read_file(AT_FDCWD, "/proc/self/mountinfo"), '\n')) {
    const auto mount = split(line, ' ');  // id parent device root point options ... - type source options
    const auto type = std::ranges::find(mount, "-") + 1;
    if (mount.end() - type < 3 || !base::is_within(path, mount[3])) continue;
    if (controller.empty()
            ? *type == "cgroup2"
            : *type == "cgroup" && std::ranges::count(split(mount.back(), ','), controller) > 0) {
      return mount[4] + "/" + path.substr(mount[3].size());
    }
  }
  return std::nullopt;
}

/// A native command can make groups below its own.
bool destroy_group(const CgroupVersion& version, int parent, const std::string& name) noexcept {
  if (::unlinkat(parent, name.c_str(), AT_REMOVEDIR) == 0 || errno == ENOENT) return true;
  try {
    const base::Fd group = open_group(parent, name);
    version.kill(group.get());
    for (const std::string& entry : base::list_folder(group.get())) {
      if (base::exists_at(group.get(), entry + "/cgroup.procs")) destroy_group(version, group.get(), entry);
    }
  } catch (const base::Failure& failure) {
    base::log_error(failure.what());
  }
  return ::unlinkat(parent, name.c_str(), AT_REMOVEDIR) == 0;
}

/// Removes what this user's crashed launchers left. A live one holds its lock.
void sweep(const Hierarchy& hierarchy) {
  for (const std::string& name : base::list_folder(hierarchy.own.get())) {
    if (!name.starts_with(kParentPrefix) ||
        name.find_first_not_of("0123456789-", kParentPrefix.size()) != std::string::npos) {
      continue;
    }
    const base::Fd group(::openat(hierarchy.own.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (group && base::status_of(group.get()).st_uid == ::geteuid() &&
        ::flock(group.get(), LOCK_EX | LOCK_NB) == 0) {
      destroy_group(*hierarchy.version, hierarchy.own.get(), name);
    }
  }
}

/// Another launcher's sweep may take the new group before it is locked; then it is made again.
base::Fd make_locked(int own, const std::string& name) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    check(::mkdirat(own, name.c_str(), 0700), "make a cgroup");
    base::Fd group(::openat(own, name.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (group && ::flock(group.get(), LOCK_EX) == 0 && base::exists_at(own, name)) return group;
  }
  throw base::Failure(EBUSY, "lock cgroup", name);
}

/// Writes the limits that differ. It lifts none.
void change_limits(const std::list<Hierarchy>& hierarchies, const std::string& name, const Limits& from,
                   const Limits& to) {
  for (const Hierarchy& hierarchy : hierarchies) {
    const auto changes = [&](const char* controller, std::optional<std::uint64_t> Limits::* limit) {
      return to.*limit && to.*limit != from.*limit && hierarchy.controllers.contains(controller);
    };
    const auto group = [&] { return open_group(hierarchy.parent.get(), name); };
    if (changes("cpu", &Limits::cpu_millis))
      hierarchy.version->limit_cpu(group().get(), to.cpu_millis.value_or(0) * kCpuPeriodMicroseconds / 1000);
    if (changes("memory", &Limits::memory_bytes))
      hierarchy.version->limit_memory(group().get(), to.memory_bytes.value_or(0), from.memory_bytes);
    if (changes("pids", &Limits::pids))
      base::write_file(hierarchy.parent.get(), name + "/pids.max", std::to_string(to.pids.value_or(0)));
  }
}

void lift_cpu_limit(const std::list<Hierarchy>& hierarchies, const std::string& name) noexcept {
  for (const Hierarchy& hierarchy : hierarchies) {
    if (!hierarchy.controllers.contains("cpu")) continue;
    try {
      hierarchy.version->unlimit_cpu(open_group(hierarchy.parent.get(), name).get());
    } catch (const base::Failure& failure) {
      base::log_error(failure.what());
    }
  }
}

}  // namespace

Cgroup::Cgroup(const std::list<Hierarchy>& hierarchies, std::string name)
    : hierarchies_(&hierarchies), name_(std::move(name)) {}

Cgroup::Cgroup(Cgroup&& other) noexcept
    : hierarchies_(std::exchange(other.hierarchies_, nullptr)), name_(std::move(other.name_)) {}

Cgroup::~Cgroup() { destroy(); }

void Cgroup::make(const Limits& limits) const {
  for (const Hierarchy& hierarchy : *hierarchies_)
    check(::mkdirat(hierarchy.parent.get(), name_.c_str(), 0755), "make the sandbox's cgroup");
  change({}, limits);
}

void Cgroup::change(const Limits& from, const Limits& to) const {
  change_limits(*hierarchies_, name_, from, to);
}

CgroupAccess Cgroup::open(bool with_pid_counter) const {
  CgroupAccess access;
  for (const Hierarchy& hierarchy : *hierarchies_) {
    const base::Fd group = open_group(hierarchy.parent.get(), name_);
    hierarchy.version->open(group.get(), hierarchy.controllers, access);
    if (with_pid_counter && hierarchy.controllers.contains("pids"))
      access.pid_counter = base::open_at(group.get(), "pids.current", O_RDONLY);
    const std::string host_path = hierarchy.parent_path + "/" + name_;
    if (hierarchy.version == &kCgroupV2) {
      if (hierarchies_->size() == 1) access.views.push_back({host_path, kViews});
      continue;
    }
    for (const std::string& controller : hierarchy.controllers)
      access.views.push_back({host_path, std::string(kViews) + "/" + controller});
  }
  return access;
}

void Cgroup::unthrottle() const noexcept { lift_cpu_limit(*hierarchies_, name_); }

bool Cgroup::destroy() noexcept {
  if (hierarchies_ == nullptr) return true;
  bool gone = true;
  for (const Hierarchy& hierarchy : *hierarchies_) {
    gone = destroy_group(*hierarchy.version, hierarchy.parent.get(), name_) && gone;
  }
  if (gone) hierarchies_ = nullptr;
  return gone;
}

Cgroups::Cgroups(const std::vector<std::int32_t>& daemon_pids)
    // The namespace tells apart launchers in different containers that have the same pid and the same cgroup.
    : parent_name_(std::string(kParentPrefix) + std::to_string(::getpid()) + "-" +
                   std::to_string(
                       base::status_of(base::open_at(AT_FDCWD, "/proc/self/ns/pid", O_PATH).get()).st_ino)) {
  set_unavailable({"cpu", "memory", "pids"},
                  std::string("the daemon's cgroup has no such controller") + kRemedy);
  const std::string membership = "/proc/self/cgroup";
  for (const std::string& line :
       split(base::exists_at(AT_FDCWD, membership) ? base::read_file(AT_FDCWD, membership) : "", '\n')) {
    const std::size_t first = line.find(':');  // id:controllers:path
    const std::size_t second = line.find(':', first + 1);
    const bool v2 = second == first + 1;
    const std::vector<std::string> names = split(line.substr(first + 1, second - first - 1), ',');
    Hierarchy hierarchy{.version = v2 ? &kCgroupV2 : &kCgroupV1, .controllers = wanted_among(names)};
    // On v1, Java reads no limit unless this controller is mounted too.
    if (std::ranges::count(names, "cpuset") > 0) {
      if (const auto folder = find_folder("cpuset", line.substr(second + 1)))
        other_views_.push_back({*folder, std::string(kViews) + "/cpuset", false});
    }
    if (!v2 && hierarchy.controllers.empty()) continue;
    if (const auto folder = find_folder(v2 ? "" : *hierarchy.controllers.begin(), line.substr(second + 1))) {
      adopt(std::move(hierarchy), *folder, daemon_pids);
    }
  }
  const auto uses = [&](const CgroupVersion& version) {
    return std::ranges::count(hierarchies_, &version, &Hierarchy::version) > 0;
  };
  if (!uses(kCgroupV1)) other_views_.clear();
  report_.cgroup = hierarchies_.empty() ? "none" : "v1+v2";
  if (uses(kCgroupV1) != uses(kCgroupV2)) report_.cgroup = uses(kCgroupV1) ? "v1" : "v2";
}

void Cgroups::adopt(Hierarchy hierarchy, const std::string& path,
                    const std::vector<std::int32_t>& daemon_pids) {
  try {
    // A process that an earlier daemon moved to the leaf, such as its client, still counts as above it.
    const std::string own_path = path.ends_with(std::string("/") + kDaemonLeaf) ? parent_of(path) : path;
    hierarchy.own = open_group(AT_FDCWD, own_path);
    hierarchy.parent_path = own_path + "/" + parent_name_;
    if (hierarchy.version == &kCgroupV2) {
      std::string offered = base::read_file(hierarchy.own.get(), "cgroup.controllers");
      std::erase(offered, '\n');
      hierarchy.controllers = wanted_among(split(offered, ' '));
      if (hierarchy.controllers.empty()) return;
    }
    sweep(hierarchy);
    hierarchy.version->prepare_own(hierarchy.own.get(), hierarchy.controllers, daemon_pids);
    hierarchy.parent = make_locked(hierarchy.own.get(), parent_name_);
    hierarchy.version->prepare_parent(hierarchy.parent.get(), hierarchy.controllers);
    set_unavailable(hierarchy.controllers, "");
    if (hierarchy.controllers.contains("memory") && host_has_swap() &&
        !base::exists_at(hierarchy.parent.get(), hierarchy.version->swap_file)) {
      report_.memory_unavailable =
          "the host has swap but does not account it. Boot with swapaccount=1, or turn swap off";
    }
    hierarchies_.push_back(std::move(hierarchy));
  } catch (const base::Failure& failure) {
    set_unavailable(hierarchy.controllers, path + ": " + failure.what() + kRemedy);
  }
}

void Cgroups::set_unavailable(const Controllers& controllers, const std::string& reason) {
  if (controllers.contains("cpu")) report_.cpus_unavailable = reason;
  if (controllers.contains("memory")) report_.memory_unavailable = reason;
  if (controllers.contains("pids")) report_.pids_unavailable = reason;
}

Cgroups::~Cgroups() {
  for (const Hierarchy& hierarchy : hierarchies_)
    destroy_group(*hierarchy.version, hierarchy.own.get(), parent_name_);
}

/// On v1, a limit on memory cannot be set below what is in use. It is then tried again with each new sandbox.
void Cgroups::hold_to(const std::string& name, const Limits& total) {
  constexpr std::uint64_t kNoLimit = std::uint64_t{1} << 62;
  Limits& held = held_[name];
  Limits wanted = total;
  if (held.memory_bytes && !total.memory_bytes) wanted.memory_bytes = kNoLimit;
  change_limits(hierarchies_, name, held, {.cpu_millis = wanted.cpu_millis});
  held.cpu_millis = wanted.cpu_millis;
  try {
    change_limits(hierarchies_, name, held, wanted);
    held = wanted;
  } catch (const base::Failure& failure) {
    if (failure.os_error() != EBUSY) throw;
  }
}

void Cgroups::set_totals(const Limits& host, const Limits& caller) {
  host_total_ = host;
  caller_total_ = caller;
  for (auto& [name, held] : held_) {
    if (std::exchange(held.cpu_millis, std::nullopt)) lift_cpu_limit(hierarchies_, name);
  }
  // The host's sorts first, and so is set before those inside it.
  for (const auto& [name, held] : held_) hold_to(name, name == "." ? host : caller);
}

std::vector<std::pair<Counter, base::Fd>> Cgroups::open_usage(const std::string& name) const {
  std::vector<std::pair<Counter, base::Fd>> counters;
  for (const Hierarchy& hierarchy : hierarchies_) {
    const auto add = [&](Counter counter, const char* file) {
      base::Fd opened(::openat(hierarchy.parent.get(), (name + "/" + file).c_str(), O_RDONLY | O_CLOEXEC));
      if (opened) counters.emplace_back(counter, std::move(opened));
    };
    add(Counter::kMemoryStat, "memory.stat");
    add(Counter::kChargedMemory,
        hierarchy.version == &kCgroupV2 ? "memory.current" : "memory.usage_in_bytes");
    add(Counter::kCpuNanoseconds, "cpuacct.usage");
    if (hierarchy.version == &kCgroupV2) add(Counter::kCpuStat, "cpu.stat");
  }
  return counters;
}

Cgroup Cgroups::create(std::uint64_t ticket, uid_t caller, const Limits& limits) {
  if ((limits.cpu_millis && !report_.cpus_unavailable.empty()) ||
      (limits.memory_bytes && !report_.memory_unavailable.empty()) ||
      (limits.pids && !report_.pids_unavailable.empty())) {
    throw base::Failure(base::Cause::kHost, "a limit was asked for that this host cannot enforce");
  }
  const std::string callers = group_of(caller);
  if (!held_.contains(callers)) {
    for (const Hierarchy& hierarchy : hierarchies_) {
      if (::mkdirat(hierarchy.parent.get(), callers.c_str(), 0755) != 0 && errno != EEXIST)
        throw base::Failure(errno, "make the caller's cgroup");
      hierarchy.version->prepare_parent(open_group(hierarchy.parent.get(), callers).get(),
                                        hierarchy.controllers);
    }
  }
  hold_to(".", host_total_);
  hold_to(callers, caller_total_);
  Cgroup group(hierarchies_, callers + "/" + std::to_string(ticket));
  group.make(limits);
  return group;
}

}  // namespace pinfold::launcher
