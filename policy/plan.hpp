#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pinfold/request.hpp"
#include "pinfold/result.hpp"
#include "policy/backends.hpp"
#include "policy/deadline.hpp"
#include "policy/policy.hpp"

namespace pinfold::policy {

/// For each control, why this host cannot enforce it and the remedy. Empty where it can.
struct Unavailable {
  std::string cpus;
  std::string memory;
  std::string pids;
  std::string other_users;
  /// These stand for the first three on a back end whose engine sets the limits.
  std::string engine_cpus;
  std::string engine_memory;
  std::string engine_pids;
  /// Layers, which disk scratch and a staged workspace need; and the same for a container.
  std::string layers;
  std::string container_layers;
  std::string record;
  std::string total_cpus;
  std::string total_memory;
};

/// A plan keeps the policy that made it, which a reload may have replaced since.
using Shared = std::shared_ptr<const Policy>;

/// An image in the caller's own store, or in the shared one.
struct FoundImage : base::StoredImage {
  bool shared = false;
};

/// What the policy has decided about a call.
struct Choices {
  Shared policy;
  /// One of `policy`'s.
  const Profile* profile = nullptr;
  Backend backend = Backend::kNamespace;
  std::optional<std::string> image;
  /// What that stands for, if it is in a store.
  std::shared_ptr<const FoundImage> stored_image;
  /// The image's USER stands for the caller in the host's folders.
  bool images_user_is_caller = false;
  /// It is the plan of a lasting sandbox.
  bool lasting = false;
  /// As in its request, for a lasting one.
  std::optional<std::string> second_home;
  /// The sandbox can run commands as its root and its other users.
  bool other_users = false;
  /// Denied: the command is held to that by Landlock. A profile's denial needs none where a mount can do it.
  Writes writes = Writes::kAllow;
  Network network = Network::kNone;
  Texts allow_hosts;
  /// A limit that is unset is not enforced.
  Limits limits;
  WorkspaceMode workspace_mode = WorkspaceMode::kDirect;
  /// It is only for copying files out of a sandbox that the policy no longer allows.
  bool rescue = false;
  /// That sandbox's workspace, of which it gets only what was staged.
  std::optional<std::string> rescued_workspace;
  Deadline timeout;
  std::uint64_t head_bytes = 0;
  std::uint64_t tail_bytes = 0;
  std::uint64_t save_bytes = 0;
  std::uint64_t max_chars = 0;
  std::uint64_t preview_chars = 0;
  std::uint64_t max_tool_calls = 0;
  /// Set if it must be confirmed first: the rule that says so.
  std::optional<std::string> confirm;
  /// Default limits that were dropped because this host cannot enforce them.
  std::vector<std::string> warnings;
  /// For each result: what the caller's shell has and this sandbox may not.
  std::vector<std::string> notices;
  /// A sentence for each rule that only warns of this call. Its result and its record have them.
  std::vector<std::string> warned;

  [[nodiscard]] std::optional<std::string> image_digest() const {
    return stored_image ? std::optional(stored_image->digest) : std::nullopt;
  }
  [[nodiscard]] bool scratch_on_disk() const { return limits.disk_bytes && !limits.scratch_bytes; }
  [[nodiscard]] Enforced enforced() const { return {network, limits, allow_hosts}; }
  [[nodiscard]] const BackendTraits& traits() const { return traits_of(backend); }
  [[nodiscard]] Writes effective_writes() const {
    return profile->writes == Permission::kDeny ? Writes::kDeny : writes;
  }
};

/// Everything that is known about a call before it runs.
struct Plan : Choices {
  /// What to run, with the choices filled in, and the profile's variables and read-only paths added.
  ExecRequest request;
  /// What the caller itself named of those, with no variable's value. With this, the log can be replayed
  /// under a policy that has other defaults.
  ExecRequest asked{};

  /// Those of the request's variables that were added for its allow-list.
  Texts network_variables{};

  /// Whether it has folders of the host's, and sees them through an overlay.
  [[nodiscard]] bool staged() const {
    return workspace_mode != WorkspaceMode::kDirect &&
           (request.workspace || !request.writable_paths.empty()) && profile->writes != Permission::kDeny;
  }
  [[nodiscard]] bool permits(Permit permit) const { return std::ranges::count(request.permit, permit) > 0; }
};

/// What a handle on a lasting sandbox allows.
struct Rights {
  bool borrowed = false;
  std::optional<std::string> cwd;
  Writes writes = Writes::kAllow;
  std::optional<double> command_timeout_seconds;
};

/// The plan for this caller's request, or a refusal as a thrown `pinfold::Error`.
Plan decide(const Shared& policy, const Unavailable& unavailable, const Caller& caller, ExecRequest request);

/// The same for a lasting sandbox. Its plan has no program, and its `env`, `cwd` and `user` are the defaults
/// for its calls.
Plan decide_sandbox(const Shared& policy, const Unavailable& unavailable, const Caller& caller,
                    const SandboxRequest& request);
/// The same for a command in the lasting sandbox whose plan is `sandbox`.
Plan decide_within(const Shared& policy, const Caller& caller, const Plan& sandbox, const Rights& rights,
                   ExecRequest request);
/// The sandbox's plan under today's policy. Refuses a sandbox that the caller could no longer make.
Plan decide_use(const Shared& policy, const Caller& caller, const Plan& sandbox);
/// The same for reading and for writing its files, as `user` if that is set.
Plan decide_read(const Shared& policy, const Caller& caller, const Plan& sandbox, const Rights& rights,
                 const std::optional<std::string>& user);
Plan decide_write(const Shared& policy, const Caller& caller, const Plan& sandbox, const Rights& rights,
                  const std::optional<std::string>& user);
/// The sandbox's plan with another allow-list, or none. It keeps the policy that the sandbox was built under.
Plan decide_network(const Shared& policy, const Caller& caller, const Plan& sandbox, Network network,
                    const Texts& allow_hosts);
/// For a sandbox that has only the layers of `sandbox`, to read them whatever the policy says.
Plan decide_rescue(const Shared& policy, const Unavailable& unavailable, const Caller& caller,
                   const SandboxRequest& sandbox);
/// A borrower's rights, which are never wider than the lender's.
Rights narrow(const Rights& lender, const BorrowRequest& request);

}  // namespace pinfold::policy
