// Limits by cgroup: v1, v2, or some controllers on each. Groups are only ever made below the daemon's own.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "isolation/launcher/cgroup_version.hpp"

namespace pinfold::launcher {

/// One mounted hierarchy. Its sandboxes' groups are `own`/pinfold-PID/uid-UID/TICKET, and the two groups
/// above each hold the policy's totals.
struct Hierarchy {
  const CgroupVersion* version = nullptr;
  Controllers controllers;
  base::Fd own;
  /// Locked while the launcher lives, which tells it from one that a crash left behind.
  base::Fd parent;
  std::string parent_path;
};

/// One sandbox's group in every hierarchy.
class Cgroup {
 public:
  Cgroup(const std::list<Hierarchy>& hierarchies, std::string name);
  Cgroup(Cgroup&& other) noexcept;
  ~Cgroup();

  void make(const Limits& limits) const;
  /// Writes the limits that differ. It lifts none.
  void change(const Limits& from, const Limits& to) const;
  [[nodiscard]] CgroupAccess open(bool with_pid_counter) const;
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Lifts the CPU limit, because even a killed process needs CPU time to exit.
  void unthrottle() const noexcept;
  /// Kills what is in it and tries to remove it. False: call again later.
  bool destroy() noexcept;

 private:
  const std::list<Hierarchy>* hierarchies_;
  std::string name_;
};

class Cgroups {
 public:
  /// It never fails: the report says why a limit is unavailable.
  explicit Cgroups(const std::vector<std::int32_t>& daemon_pids);
  Cgroups(const Cgroups&) = delete;
  Cgroups& operator=(const Cgroups&) = delete;
  ~Cgroups();

  [[nodiscard]] const HostReport& report() const { return report_; }
  /// Refuses a limit that is unavailable.
  [[nodiscard]] Cgroup create(std::uint64_t ticket, uid_t caller, const Limits& limits);
  /// On v1 a group's quota cannot be set below one inside it, so lift the sandboxes' quotas meanwhile.
  void set_totals(const Limits& host, const Limits& caller);
  /// The counters of what a group uses now. There are none if it does not exist.
  [[nodiscard]] std::vector<std::pair<Counter, base::Fd>> open_usage(const std::string& name) const;
  [[nodiscard]] static std::string group_of(uid_t caller) { return "uid-" + std::to_string(caller); }
  /// What a sandbox is shown besides its own groups.
  [[nodiscard]] const std::vector<CgroupView>& other_views() const { return other_views_; }

 private:
  void adopt(Hierarchy hierarchy, const std::string& path, const std::vector<std::int32_t>& daemon_pids);
  void set_unavailable(const Controllers& controllers, const std::string& reason);

  void hold_to(const std::string& name, const Limits& total);

  std::string parent_name_;
  Limits host_total_;
  Limits caller_total_;
  /// What each group of totals is held to. The host's is ".".
  std::map<std::string, Limits> held_;
  std::list<Hierarchy> hierarchies_;
  std::vector<CgroupView> other_views_;
  HostReport report_;
};

}  // namespace pinfold::launcher
