#include "policy/plan.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "pinfold/error.hpp"
#include "policy/validate.hpp"

namespace pinfold::policy {
namespace {

constexpr const char* kDefaultImage = "pinfold-base:local";
constexpr std::uint64_t kDefaultCaptureBytes = 256 << 10;
/// More could not be sent: a result is one line.
constexpr std::uint64_t kMaxCaptureBytes = 16 << 20;
constexpr std::uint64_t kDefaultMaxChars = 50'000;
constexpr std::uint64_t kDefaultPreviewChars = 8'000;

void choose_backend(const Profile& profile, Plan& plan) {
  plan.backend = plan.request.backend.value_or(Backend::kNamespace);
  const auto found = profile.backends.find(plan.backend);
  if (found == profile.backends.end()) {
    throw Error(ErrorCode::kPolicyDenied, fmt::format("profile '{}' does not allow the {} back end",
                                                      profile.name, name_of(plan.backend)));
  }
  if (found->second == Permission::kConfirm) {
    plan.confirm = fmt::format("profile '{}' asks for confirmation of the {} back end{}", profile.name,
                               name_of(plan.backend),
                               plan.backend == Backend::kNative ? ", which is not isolation" : "");
  }
}

void choose_network(const Profile& profile, Plan& plan) {
  plan.network =
      plan.request.network.value_or(plan.backend == Backend::kNative ? Network::kHost : Network::kNone);
  if (plan.network != Network::kNone && !profile.network) {
    throw Error(ErrorCode::kPolicyDenied, fmt::format("profile '{}' allows no network", profile.name));
  }
  const Network offered = plan.backend == Backend::kDocker ? Network::kBridge : Network::kHost;
  if (plan.network != Network::kNone && plan.network != offered) {
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("the {} back end has no network '{}': its own is '{}'", name_of(plan.backend),
                            name_of(plan.network), name_of(offered)));
  }
}

template <class T>
std::optional<T> choose_limit(std::string_view name, const std::optional<T>& asked, const Limit<T>& rule,
                              const std::string& gap, Plan& plan) {
  if (asked && rule.ceiling && *asked > *rule.ceiling) {
    throw Error(ErrorCode::kPolicyDenied,
                fmt::format("limits.{} is {}, above the ceiling of {} in profile '{}'", name, *asked,
                            *rule.ceiling, plan.profile));
  }
  if (gap.empty()) return asked.value_or(rule.default_value);
  if (asked || rule.ceiling) {
    throw Error(ErrorCode::kCommandUnavailable, fmt::format("limits.{} cannot be enforced: {}", name, gap));
  }
  plan.warnings.push_back(fmt::format("limits.{} is not enforced: {}", name, gap));
  return std::nullopt;
}

void choose_limits(const Profile& profile, const HostGaps& gaps, Plan& plan) {
  const Limits& asked = plan.request.limits;
  plan.limits.cpus = choose_limit("cpus", asked.cpus, profile.cpus, gaps.cpus, plan);
  plan.limits.memory_bytes =
      choose_limit("memory_bytes", asked.memory_bytes, profile.memory_bytes, gaps.memory, plan);
  plan.limits.pids = choose_limit("pids", asked.pids, profile.pids, gaps.pids, plan);
  if (plan.backend == Backend::kNative) return;
  // Scratch pages count against the memory limit, and cannot be reclaimed.
  const std::uint64_t memory = plan.limits.memory_bytes.value_or(profile.memory_bytes.default_value);
  plan.limits.scratch_bytes = asked.scratch_bytes.value_or(memory / 2);
  if (plan.limits.memory_bytes && plan.limits.scratch_bytes >= memory) {
    throw Error(
        ErrorCode::kInvalidRequest,
        fmt::format("limits.scratch_bytes must be below the memory limit, {}: scratch space is memory",
                    memory));
  }
}

void choose_output(Plan& plan) {
  const ExecRequest& request = plan.request;
  plan.head_bytes = std::min(request.capture.head_bytes.value_or(kDefaultCaptureBytes), kMaxCaptureBytes);
  plan.tail_bytes = std::min(request.capture.tail_bytes.value_or(kDefaultCaptureBytes), kMaxCaptureBytes);
  plan.max_chars = request.body_limits.max_chars.value_or(kDefaultMaxChars);
  plan.preview_chars =
      request.body_limits.preview_chars.value_or(std::min(kDefaultPreviewChars, plan.max_chars));
  if (plan.preview_chars > plan.max_chars) {
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("body_limits.preview_chars must not exceed max_chars, {}", plan.max_chars));
  }
}

/// A control that the back end does not have is refused, not ignored.
void check_supported(const Plan& plan) {
  const auto refuse = [&](std::string_view control) {
    throw Error(ErrorCode::kCommandUnavailable,
                fmt::format("the {} back end cannot give {}: use the namespace back end",
                            name_of(plan.backend), control));
  };
  if (plan.backend != Backend::kNamespace && !plan.request.read_only_paths.empty()) refuse("read_only_paths");
  if (plan.backend != Backend::kNative) return;
  if (plan.network != Network::kHost) refuse("network 'none'");
  if (plan.request.limits.scratch_bytes) refuse("limits.scratch_bytes");
  if (plan.image) refuse("an image");
}

void check_user(const Plan& plan) {
  if (!plan.request.user || plan.other_users) return;
  if (!plan.image) throw Error(ErrorCode::kInvalidRequest, "user needs a sandbox with an image");
  throw Error(
      ErrorCode::kPolicyDenied,
      fmt::format(
          "profile '{}' does not allow user on the {} back end{}", plan.profile, name_of(plan.backend),
          plan.backend == Backend::kDocker ? ", where root is the host's: see --allow-docker-root" : ""));
}

Plan plan_sandbox(const Profile& profile, const HostGaps& gaps, ExecRequest request) {
  Plan plan{.request = std::move(request), .profile = profile.name};
  choose_backend(profile, plan);
  choose_network(profile, plan);
  const bool docker = plan.backend == Backend::kDocker;
  choose_limits(profile, docker ? HostGaps{} : gaps, plan);  // The engine has cgroups of its own.
  plan.image = docker ? plan.request.image.value_or(kDefaultImage) : plan.request.image;
  plan.other_users = plan.image && profile.other_users.contains(plan.backend) && gaps.other_users.empty();
  if (plan.request.user && !gaps.other_users.empty())
    throw Error(ErrorCode::kCommandUnavailable, gaps.other_users);
  check_supported(plan);
  return plan;
}

}  // namespace

Plan decide(const Policy& policy, const HostGaps& gaps, const Caller& caller, ExecRequest request) {
  validate(request);
  const Profile& profile = policy.profile_for(caller, request.profile);
  Plan plan = plan_sandbox(profile, gaps, std::move(request));
  check_user(plan);
  plan.other_users =
      plan.request.user.has_value();  // Its one command is known, so init keeps no more than it needs.
  choose_output(plan);
  plan.timeout = combine_timeouts(profile.timeout_seconds, std::nullopt, plan.request.timeout_seconds);
  return plan;
}

Plan decide_sandbox(const Policy& policy, const HostGaps& gaps, const Caller& caller,
                    const SandboxRequest& request) {
  ExecRequest place{.backend = request.backend,
                    .profile = request.profile,
                    .image = request.image,
                    .workspace = request.workspace,
                    .read_only_paths = request.read_only_paths,
                    .network = request.network,
                    .limits = request.limits,
                    .labels = request.labels};
  validate_place(place);
  validate_seconds("command_timeout_seconds", request.command_timeout_seconds);
  validate_seconds("idle_timeout_seconds", request.idle_timeout_seconds);
  const Profile& profile = policy.profile_for(caller, request.profile);
  Plan plan = plan_sandbox(profile, gaps, std::move(place));
  plan.timeout = combine_timeouts(profile.timeout_seconds, request.command_timeout_seconds, std::nullopt);
  return plan;
}

Plan decide_within(const Policy& policy, const Caller& caller, const Plan& sandbox, const Rights& rights,
                   ExecRequest request) {
  validate(request);
  const Limits& limits = request.limits;
  const std::initializer_list<std::pair<const char*, bool>> fixed{
      {"backend", request.backend.has_value()},
      {"profile", request.profile.has_value()},
      {"image", request.image.has_value()},
      {"workspace", request.workspace.has_value()},
      {"read_only_paths", !request.read_only_paths.empty()},
      {"network", request.network.has_value()},
      {"limits", limits.cpus || limits.memory_bytes || limits.pids || limits.scratch_bytes}};
  for (const auto& [name, given] : fixed) {
    if (given)
      throw Error(ErrorCode::kInvalidRequest,
                  fmt::format("{} cannot go with sandbox, which has its own", name));
  }
  if (request.user && rights.borrowed)
    throw Error(ErrorCode::kPolicyDenied, "a borrowed handle cannot name a user");
  const Profile& profile = policy.profile_for(caller, sandbox.profile);
  Plan plan = sandbox;
  plan.request = std::move(request);
  plan.request.workspace = sandbox.request.workspace;
  plan.request.read_only_paths = sandbox.request.read_only_paths;
  if (!plan.request.cwd) plan.request.cwd = rights.cwd;
  plan.writes = rights.writes;
  check_user(plan);
  choose_output(plan);
  plan.timeout =
      combine_timeouts(profile.timeout_seconds, rights.command_timeout_seconds, plan.request.timeout_seconds);
  return plan;
}

Rights narrow(const Rights& lender, const BorrowRequest& request) {
  if (request.cwd) validate_path("cwd", *request.cwd);
  validate_seconds("command_timeout_seconds", request.command_timeout_seconds);
  if (lender.writes == Writes::kDeny && request.writes == Writes::kAllow) {
    throw Error(ErrorCode::kPolicyDenied, "writes cannot be allowed: the lender's are denied");
  }
  if (lender.command_timeout_seconds && request.command_timeout_seconds > lender.command_timeout_seconds) {
    throw Error(ErrorCode::kPolicyDenied, fmt::format("command_timeout_seconds cannot exceed the lender's {}",
                                                      *lender.command_timeout_seconds));
  }
  return {.borrowed = true,
          .cwd = request.cwd ? request.cwd : lender.cwd,
          .writes = request.writes.value_or(lender.writes),
          .command_timeout_seconds = request.command_timeout_seconds ? request.command_timeout_seconds
                                                                     : lender.command_timeout_seconds};
}

}  // namespace pinfold::policy
