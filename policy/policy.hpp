// What an operator permits. Nothing in this folder touches the system: it maps values to values.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "pinfold/names.hpp"

namespace pinfold::policy {

/// As the kernel reports the other end of a connection.
struct Caller {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::int32_t pid = 0;
};

enum class Permission : std::uint8_t { kAllow, kConfirm };

template <class T>
struct Limit {
  T default_value{};
  std::optional<T> ceiling{};
};

struct Profile {
  std::string name;
  std::vector<std::uint32_t> callers;
  /// A back end that is not here is denied.
  std::map<Backend, Permission> backends;
  /// Whether a request may have any network at all. Native needs this.
  bool network = false;
  /// Where a request with an image may name a `user`. On Docker that means the host's root.
  std::set<Backend> other_users;
  Limit<double> timeout_seconds;
  Limit<double> cpus;
  Limit<std::uint64_t> memory_bytes;
  Limit<std::uint64_t> pids;
};

struct Policy {
  /// A caller who names no profile gets the first that lists them.
  std::vector<Profile> profiles;

  [[nodiscard]] bool admits(const Caller& caller) const;
  /// Throws POLICY_DENIED if the caller has no such profile.
  [[nodiscard]] const Profile& profile_for(const Caller& caller,
                                           const std::optional<std::string>& name) const;
};

/// Admits only `owner`, has defaults but no ceilings, and wants native commands confirmed.
Policy built_in_policy(std::uint32_t owner, bool docker_root = false);

}  // namespace pinfold::policy
