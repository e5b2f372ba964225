#include "policy/policy.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/files.hpp"
#include "pinfold/error.hpp"
#include "policy/backends.hpp"

namespace pinfold::policy {

std::uint32_t Profile::line_of(std::string_view key) const {
  // A profile's own keys come after those of the one that it extends.
  const auto found = std::ranges::find(lines.rbegin(), lines.rend(), key, &Named<std::uint32_t>::name);
  return found == lines.rend() ? 0 : found->value;
}

std::string Profile::cite(std::string_view key) const {
  if (const std::uint32_t line = line_of(key))
    return fmt::format("profile '{}' ({}, line {})", name, key, line);
  return fmt::format("profile '{}'{}", name, lines.empty() ? "" : fmt::format(" ({} is left out)", key));
}

bool Profile::allows_network(Backend backend) const {
  // To list the native back end is to allow the host's network there, unless the file says otherwise.
  if (!traits_of(backend).isolates && !network.named) return true;
  return network.ceiling == Network::kHost || network.ceiling == traits_of(backend).open_network;
}

std::optional<std::string> Profile::beyond_native() const {
  if (!allows_network(Backend::kNative)) return "network";
  if (!hidden_paths.empty() || !hidden_patterns.empty()) return "hidden_paths";
  if (!protected_paths.empty()) return "protected_paths";
  if (scratch_bytes.named) return "scratch";
  if (disk_bytes.named) return "disk";
  if (!change_rules.empty()) return "change_rules";
  if (workspace_mode != WorkspaceMode::kDirect) return "workspace_mode";
  if (record.any()) return "record";
  return std::nullopt;
}

std::vector<const Route*> Profile::secret_holders() const {
  std::vector<const Route*> holders;
  holders.reserve(routes.size() + 1);
  for (const Route& route : routes) holders.push_back(&route);
  if (upstream_proxy && !upstream_proxy->server.value_file.empty())
    holders.push_back(&upstream_proxy->server);
  return holders;
}

Permission Profile::tool(std::string_view tool_name) const {
  if (base::matches_any(tool_name, tools.deny)) return Permission::kDeny;
  if (base::matches_any(tool_name, tools.confirm)) return Permission::kConfirm;
  return base::matches_any(tool_name, tools.allow) ? Permission::kAllow : Permission::kDeny;
}

bool Policy::admits(const Caller& caller) const {
  return operators.includes(caller) || std::ranges::any_of(profiles, [&](const Profile& profile) {
           return profile.callers.includes(caller) ||
                  (profile.approvers && profile.approvers->includes(caller));
         });
}

const Profile* Policy::find(std::string_view name) const {
  const auto found = std::ranges::find(profiles, name, &Profile::name);
  return found == profiles.end() ? nullptr : &*found;
}

const Profile& Policy::profile_for(const Caller& caller, const std::optional<std::string>& name) const {
  for (const Profile& profile : profiles) {
    if (profile.callers.includes(caller) && (!name || *name == profile.name)) return profile;
  }
  throw Error(ErrorCode::kPolicyDenied, fmt::format("the policy gives uid {} no profile{}", caller.uid,
                                                    name ? fmt::format(" named '{}'", *name) : ""));
}

Policy built_in_policy(std::uint32_t owner, bool docker_root) {
  Profile profile{.name = "default",
                  .callers = {.uids = {owner}},
                  .backends = {Backend::kNamespace, Backend::kDocker, Backend::kNative},
                  .other_users = {Backend::kNamespace},
                  .native_root = true,
                  .confirm_native = true,
                  .execute = Permission::kAllow,
                  .workspaces = {"/"},
                  .images = {"*"},
                  .add_images = base::AddImages::kShared,
                  .network = {Network::kNone, Network::kHost}};
  for (const std::string_view name : kNames<Permit>) profile.permits.push_back(*from_name<Permit>(name));
  if (docker_root) profile.other_users.push_back(Backend::kDocker);
  profile.timeout_seconds.ceiling = profile.cpus.ceiling = std::nullopt;
  profile.memory_bytes.ceiling = profile.pids.ceiling = profile.disk_bytes.ceiling = std::nullopt;
  return {.profiles = {profile}, .operators = profile.callers};
}

}  // namespace pinfold::policy
