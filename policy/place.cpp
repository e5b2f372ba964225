#include "policy/place.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "base/bounds.hpp"
#include "base/files.hpp"
#include "base/hosts.hpp"
#include "pinfold/error.hpp"
#include "policy/caller_tools.hpp"
#include "policy/image.hpp"

namespace pinfold::policy {
namespace {

void choose_backend(const Profile& profile, Plan& plan) {
  const bool has_namespace =
      profile.backends.empty() || std::ranges::count(profile.backends, Backend::kNamespace) > 0;
  // Never native unasked, as that would be a fall-back to no isolation.
  const bool docker = !has_namespace && std::ranges::count(profile.backends, Backend::kDocker) > 0;
  plan.backend = plan.request.backend.value_or(docker ? Backend::kDocker : Backend::kNamespace);
  if (std::ranges::count(profile.backends, plan.backend) == 0)
    deny(profile, "backends", fmt::format("does not allow the {} back end", name_of(plan.backend)));
  if (plan.traits().isolates) return;
  if (const auto key = profile.beyond_native())
    deny(profile, *key, "sets what the native back end cannot enforce: use the namespace back end");
  if (profile.confirm_native) {
    plan.confirm = fmt::format(
        "profile '{}' asks for confirmation of the native back end, which is not isolation", profile.name);
  }
}

void choose_hosts(const Profile& profile, const Texts& asked, Plan& plan) {
  plan.network = Network::kAllow;
  if (profile.network.ceiling == Network::kHost) {
    for (const std::string& entry : asked) plan.allow_hosts.push_back(base::parse_allowed(entry).text());
    return;
  }
  if (profile.network.ceiling != Network::kAllow) deny(profile, "network", "allows no allow-list");
  for (const std::string& entry : asked) {
    const base::Authority wanted = base::parse_allowed(entry);
    if (!base::allows(profile.allowed_hosts, wanted))
      deny(profile, "network", "does not allow " + wanted.text());
    plan.allow_hosts.push_back(wanted.text());
  }
}

template <class T>
std::optional<T> choose_limit(std::string_view name, std::string_view key, const std::optional<T>& asked,
                              const Limit<T>& rule, const std::string& unavailable, Plan& plan) {
  const T value = within_ceiling(name, asked, *plan.profile, key, rule);
  if (unavailable.empty()) return value;
  if (asked || rule.named)
    throw Error(ErrorCode::kCommandUnavailable, fmt::format("{} cannot be enforced: {}", name, unavailable));
  plan.warnings.push_back(fmt::format("{} is not enforced: {}", name, unavailable));
  return std::nullopt;
}

/// Why this plan can have no layers, if it cannot.
const std::string& without_layers(const Unavailable& unavailable, const Plan& plan) {
  return plan.traits().is_container ? unavailable.container_layers : unavailable.layers;
}

void choose_limits(const Profile& profile, const Unavailable& unavailable, Plan& plan) {
  const Limits& asked = plan.request.limits;
  plan.limits.cpus = choose_limit("limits.cpus", "cpus", asked.cpus, profile.cpus, unavailable.cpus, plan);
  plan.limits.memory_bytes = choose_limit("limits.memory_bytes", "memory", asked.memory_bytes,
                                          profile.memory_bytes, unavailable.memory, plan);
  plan.limits.pids = choose_limit("limits.pids", "pids", asked.pids, profile.pids, unavailable.pids, plan);
  const std::uint64_t file_bytes =
      within_ceiling("limits.file_bytes", asked.file_bytes, profile, "file_size", profile.file_bytes);
  if (file_bytes != UINT64_MAX) plan.limits.file_bytes = file_bytes;
  if (!plan.traits().isolates) return;

  // Where only containers lack layers, the host has no fault to warn of. The engine then makes each scratch
  // folder apart, in memory, and one size for them all would have to be split among them.
  const std::string& no_layers = without_layers(unavailable, plan);
  const bool engines_scratch = !no_layers.empty() && no_layers != unavailable.layers;
  if (!engines_scratch || asked.disk_bytes || profile.disk_bytes.named) {
    plan.limits.disk_bytes =
        choose_limit("limits.disk_bytes", "disk", asked.disk_bytes, profile.disk_bytes, no_layers, plan);
  }
  if ((no_layers.empty() || engines_scratch) && !asked.scratch_bytes && !profile.scratch_bytes.named) return;

  // Scratch pages count against the memory limit, and cannot be reclaimed.
  const std::uint64_t memory = plan.limits.memory_bytes.value_or(profile.memory_bytes.default_value);
  const std::uint64_t scratch =
      within_ceiling("limits.scratch_bytes", asked.scratch_bytes, profile, "scratch", profile.scratch_bytes);
  plan.limits.scratch_bytes = asked.scratch_bytes || scratch < memory ? scratch : memory / 2;
  if (plan.limits.scratch_bytes >= memory && (plan.limits.memory_bytes || profile.memory_bytes.ceiling)) {
    throw Error(
        ErrorCode::kInvalidRequest,
        fmt::format("limits.scratch_bytes must be below the memory limit, {}: scratch space is memory",
                    memory));
  }
}

void choose_image(const Profile& profile, Plan& plan) {
  plan.image = plan.request.image;
  if (!plan.image && plan.traits().is_container) {
    const auto first = std::ranges::find_if(profile.images, base::is_image_name);
    plan.image = first != profile.images.end() ? *first : kDefaultImage;
  }
  if (!plan.image) return;
  const std::optional<std::string> allowed = allowed_image(profile, *plan.image);
  if (!allowed) deny(profile, "images", fmt::format("does not allow the image {}", *plan.image));
  plan.image = allowed;
}

/// By the text alone. The launcher checks again, once it has opened the path and so followed its links.
bool may_lie_within(const std::string& path, std::initializer_list<const Texts*> roots) {
  const std::string normal = std::filesystem::path(path).lexically_normal();
  return std::ranges::any_of(roots,
                             [&](const Texts* folders) { return base::is_within_any(normal, *folders); });
}

void choose_paths(const Profile& profile, Plan& plan) {
  ExecRequest& request = plan.request;
  if (request.workspace &&
      !may_lie_within(*request.workspace, {&profile.workspaces, &profile.workspace_aliases})) {
    deny(profile, "workspaces",
         fmt::format("does not allow the workspace {}: {}", *request.workspace,
                     profile.workspaces.empty()
                         ? "it allows only an empty scratch one"
                         : fmt::format("choose one under {}", fmt::join(profile.workspaces, " or "))));
  }
  const auto shown = [&](const std::string& path) {
    return may_lie_within(path, {&profile.read_only_paths, &profile.real_read_only_paths});
  };
  for (const std::string& path : request.read_only_paths) {
    if (!may_read(profile, path))
      deny(profile, "read_only_paths", fmt::format("does not allow the read-only path {}", path));
  }
  if (!plan.traits().has_read_only_paths) return;
  std::erase_if(request.read_only_paths, shown);
  request.read_only_paths.insert(request.read_only_paths.end(), profile.read_only_paths.begin(),
                                 profile.read_only_paths.end());
  if (request.read_only_paths.size() > base::kMaxReadOnlyPaths) {
    throw Error(ErrorCode::kTooLarge, fmt::format("read_only_paths may hold {} paths, the profile's included",
                                                  base::kMaxReadOnlyPaths));
  }
}

void choose_writable_paths(const Profile& profile, Plan& plan) {
  Texts& paths = plan.request.writable_paths;
  for (const std::string& path : paths) {
    if (!may_lie_within(path, {&profile.writable_paths, &profile.workspaces, &profile.workspace_aliases}))
      deny(profile, "writable_paths", fmt::format("does not allow the writable path {}", path));
  }
  if (!plan.traits().has_read_only_paths || plan.image) {
    if (paths.empty()) return;
    throw Error(ErrorCode::kCommandUnavailable, "writable_paths needs the namespace back end, with no image");
  }
  std::erase_if(paths,
                [&](const std::string& path) { return may_lie_within(path, {&profile.writable_paths}); });
  paths.insert(paths.end(), profile.writable_paths.begin(), profile.writable_paths.end());
  if (paths.size() > base::kMaxWritablePaths) {
    throw Error(ErrorCode::kTooLarge, fmt::format("writable_paths may hold {} paths, the profile's included",
                                                  base::kMaxWritablePaths));
  }
}

/// It needs the plan's writable paths.
void choose_workspace_mode(const Profile& profile, const Unavailable& unavailable, Plan& plan) {
  plan.workspace_mode = plan.request.workspace_mode.value_or(profile.workspace_mode);
  if (plan.workspace_mode < profile.workspace_mode) {
    deny(profile, profile.line_of("workspace_mode") > 0 ? "workspace_mode" : "change_rules",
         fmt::format("does not allow workspace_mode '{}': ask for '{}', or leave it out",
                     name_of(plan.workspace_mode), name_of(profile.workspace_mode)));
  }
  const std::string& reason = without_layers(unavailable, plan);
  if (plan.traits().isolates && plan.staged() && !reason.empty()) {
    throw Error(ErrorCode::kCommandUnavailable,
                fmt::format("workspace_mode '{}' cannot be given: {}", name_of(plan.workspace_mode), reason));
  }
}

/// Nothing that the file names may go unenforced.
void check_host_can_hold(const Unavailable& unavailable, const Plan& plan) {
  const auto require = [](bool named, std::string_view key, const std::string& reason) {
    if (named && !reason.empty())
      throw Error(ErrorCode::kCommandUnavailable, fmt::format("{} cannot be enforced: {}", key, reason));
  };
  require(plan.profile->record.any(), plan.profile->cite("record"), unavailable.record);
  const auto is_named = [](const std::optional<Amount>& amount) { return amount && amount->named; };
  for (const Total* total : {&plan.policy->totals.host, &plan.policy->totals.caller}) {
    require(is_named(total->cpus), "the policy's total of cpus", unavailable.total_cpus);
    require(is_named(total->memory), "the policy's total of memory", unavailable.total_memory);
  }
}

void check_permits(Plan& plan) {
  std::vector<Permit>& permits = plan.request.permit;
  std::ranges::sort(permits);
  permits.erase(std::ranges::unique(permits).begin(), permits.end());
  for (const Permit permit : permits) {
    if (std::ranges::count(plan.profile->permits, permit) == 0)
      deny(*plan.profile, "permits", fmt::format("does not allow the permit '{}'", name_of(permit)));
  }
}

/// A control that the back end does not have is refused, not ignored.
void check_supported(const Plan& plan) {
  const auto refuse = [&](std::string_view control) {
    throw Error(ErrorCode::kCommandUnavailable,
                fmt::format("the {} back end cannot give {}: use the namespace back end",
                            name_of(plan.backend), control));
  };
  if (!plan.traits().has_read_only_paths && !plan.request.read_only_paths.empty()) refuse("read_only_paths");
  if (plan.traits().isolates) return;
  if (plan.network != Network::kHost) refuse(fmt::format("network '{}'", name_of(plan.network)));
  if (plan.request.limits.scratch_bytes) refuse("limits.scratch_bytes");
  if (plan.request.limits.disk_bytes) refuse("limits.disk_bytes");
  if (plan.workspace_mode != WorkspaceMode::kDirect)
    refuse(fmt::format("workspace_mode '{}'", name_of(plan.workspace_mode)));
  if (plan.image) refuse("an image");
}

}  // namespace

bool may_read(const Profile& profile, const std::string& path) {
  return may_lie_within(path, {&profile.read_only_paths, &profile.real_read_only_paths,
                               &profile.writable_paths, &profile.workspaces, &profile.workspace_aliases});
}

void deny(const Profile& profile, std::string_view key, std::string_view what) {
  throw Error(ErrorCode::kPolicyDenied, fmt::format("{} {}", profile.cite(key), what));
}

template <class T>
T within_ceiling(std::string_view name, const std::optional<T>& asked, const Profile& profile,
                 std::string_view key, const Limit<T>& rule) {
  if (asked && rule.ceiling && *asked > *rule.ceiling) {
    throw Error(ErrorCode::kPolicyDenied, fmt::format("{} is {}, above the ceiling of {} in {}", name, *asked,
                                                      *rule.ceiling, profile.cite(key)));
  }
  return asked.value_or(rule.default_value);
}

template std::uint64_t within_ceiling(std::string_view, const std::optional<std::uint64_t>&, const Profile&,
                                      std::string_view, const Limit<std::uint64_t>&);

void choose_network(const Profile& profile, Plan& plan) {
  const ExecRequest& request = plan.request;
  if (request.network == Network::kAllow || !request.allow_hosts.empty())
    return choose_hosts(profile, request.allow_hosts, plan);
  if (!request.network && profile.network.default_value == Network::kAllow && plan.traits().isolates)
    return choose_hosts(profile, profile.default_hosts, plan);
  const Network offered = plan.traits().open_network;
  const Network usual = profile.network.default_value;
  const bool by_default = !plan.traits().isolates || usual == Network::kHost || usual == offered;
  plan.network = plan.request.network.value_or(by_default ? offered : Network::kNone);
  if (plan.network == Network::kNone) return;
  if (!profile.allows_network(plan.backend))
    deny(profile, "network",
         profile.network.ceiling == Network::kAllow
             ? "allows only hosts on its allow-list"
             : fmt::format("allows no network on the {} back end", name_of(plan.backend)));
  if (plan.network != offered) {
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("the {} back end has no network '{}': its own is '{}'", name_of(plan.backend),
                            name_of(plan.network), name_of(offered)));
  }
}

void choose_place(const Unavailable& unavailable, Plan& plan) {
  const Profile& profile = *plan.profile;
  choose_backend(profile, plan);
  choose_network(profile, plan);
  Unavailable on_engine = unavailable;
  on_engine.cpus = unavailable.engine_cpus;
  on_engine.memory = unavailable.engine_memory;
  on_engine.pids = unavailable.engine_pids;
  choose_limits(profile, plan.traits().has_own_cgroups ? on_engine : unavailable, plan);
  choose_image(profile, plan);
  choose_paths(profile, plan);
  choose_writable_paths(profile, plan);
  choose_workspace_mode(profile, unavailable, plan);
  choose_tools(profile, plan);
  check_permits(plan);
  const bool has_users = !plan.traits().is_container || unavailable.other_users.empty();
  plan.other_users = plan.image && std::ranges::count(profile.other_users, plan.backend) > 0 && has_users;
  if (plan.request.user && !has_users) throw Error(ErrorCode::kCommandUnavailable, unavailable.other_users);
  if (!plan.traits().isolates && profile.writes == Permission::kDeny) plan.writes = Writes::kDeny;
  check_supported(plan);
  check_host_can_hold(unavailable, plan);
}

}  // namespace pinfold::policy
