#include "policy/policy.hpp"

#include <algorithm>

#include "pinfold/error.hpp"

namespace pinfold::policy {
namespace {

bool lists(const Profile& profile, const Caller& caller) {
  return std::ranges::count(profile.callers, caller.uid) > 0;
}

}  // namespace

bool Policy::admits(const Caller& caller) const {
  return std::ranges::any_of(profiles, [&](const Profile& profile) { return lists(profile, caller); });
}

const Profile& Policy::profile_for(const Caller& caller, const std::optional<std::string>& name) const {
  for (const Profile& profile : profiles) {
    if (lists(profile, caller) && name.value_or(profile.name) == profile.name) return profile;
  }
  throw Error(ErrorCode::kPolicyDenied, "the policy gives uid " + std::to_string(caller.uid) + " no profile" +
                                            (name ? " named '" + *name + "'" : ""));
}

Policy built_in_policy(std::uint32_t owner, bool docker_root) {
  return {{Profile{
      .name = "default",
      .callers = {owner},
      .backends = {{Backend::kNamespace, Permission::kAllow},
                   {Backend::kDocker, Permission::kAllow},
                   {Backend::kNative, Permission::kConfirm}},
      .network = true,
      .other_users =
          docker_root ? std::set{Backend::kNamespace, Backend::kDocker} : std::set{Backend::kNamespace},
      .timeout_seconds = {120},
      .cpus = {2},
      .memory_bytes = {1U << 30},
      .pids = {512},
  }}};
}

}  // namespace pinfold::policy
