#include "policy/plan.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "pinfold/error.hpp"
#include "policy/validate.hpp"

namespace pinfold::policy {
namespace {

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
  if (plan.network == Network::kBridge && plan.backend != Backend::kDocker) {
    throw Error(ErrorCode::kInvalidRequest,
                "network 'bridge' is for the docker back end: use 'none' or 'host'");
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

/// Native is held only to what a cgroup can do. A request for more is refused, not ignored.
void check_native(const Plan& plan) {
  const auto refuse = [](std::string_view control) {
    throw Error(ErrorCode::kCommandUnavailable,
                fmt::format("the native back end cannot enforce {}: use the namespace back end", control));
  };
  if (plan.network != Network::kHost) refuse("network 'none'");
  if (!plan.request.read_only_paths.empty()) refuse("read_only_paths");
  if (plan.request.limits.scratch_bytes) refuse("limits.scratch_bytes");
}

}  // namespace

Plan decide(const Policy& policy, const HostGaps& gaps, const Caller& caller, ExecRequest request) {
  validate(request);
  const Profile& profile = policy.profile_for(caller, request.profile);
  Plan plan{.request = std::move(request), .profile = profile.name};
  choose_backend(profile, plan);
  choose_network(profile, plan);
  choose_limits(profile, gaps, plan);
  choose_output(plan);
  plan.timeout = combine_timeouts(profile.timeout_seconds, plan.request.timeout_seconds);
  if (plan.backend == Backend::kNative) check_native(plan);
  return plan;
}

}  // namespace pinfold::policy
