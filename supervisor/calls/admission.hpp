// What stands between a call's arrival and its work: the policy's decision, an approval, and a turn in the
// queue. Each step throws if the call is refused, and returns early if it is cancelled.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/calls/approvals.hpp"
#include "supervisor/sandbox/engine_limits.hpp"
#include "supervisor/sandbox/registry.hpp"

namespace pinfold::supervisor {

struct Decision {
  std::shared_ptr<const policy::Plan> plan;
  /// Its `sandbox` is null unless the call names a lasting one.
  Handle handle{};
  /// Keeps the image that was found for it in use.
  std::shared_ptr<base::Fd> image_lock{};
};

class Admission {
 public:
  /// Decides about a call, under the policy of that moment.
  using Decide = std::function<loop::Task<Decision>()>;

  Admission(const policy::Shared& policy, policy::Unavailable unavailable, Registry& registry,
            Approvals& approvals, EngineLimits* engine = nullptr, Helpers* helpers = nullptr)
      : policy_(policy),
        unavailable_(std::move(unavailable)),
        registry_(registry),
        approvals_(approvals),
        engine_(engine),
        helpers_(helpers) {}

  loop::Task<Decision> decide_command(Job& job, const ExecRequest& request);
  /// A fork has the image of the snapshot's `disk`, whatever its name stands for now.
  loop::Task<Decision> decide_sandbox(Job& job, const SandboxRequest& request, const Disk& disk);
  loop::Task<Decision> decide_transfer(const Job& job, const std::string& sandbox,
                                       const std::optional<std::string>& user, bool writes);

  /// For a sandbox from an earlier daemon, which `had` these limits.
  [[nodiscard]] std::shared_ptr<const policy::Plan> decide_again(const policy::Caller& caller,
                                                                 const SandboxRequest& request,
                                                                 const Limits& had, const Disk& disk) const;
  [[nodiscard]] std::shared_ptr<const policy::Plan> decide_rescue(const policy::Caller& caller,
                                                                  const SandboxRequest& request,
                                                                  const Disk& disk) const;
  /// Decides about reading `path`, and leases the sandbox. If that can no longer be used, its owner gets one
  /// that has only its layers. What is left of a damaged one comes only as a `folder`, whose result can say
  /// so.
  loop::Task<Decision> join_to_read(Job& job, const std::string& sandbox,
                                    const std::optional<std::string>& user, const std::string& path,
                                    bool folder);

  /// Asks, if the plan needs that. It is then decided again, and asked about again if that has changed what
  /// would happen. `details` are shown with the plan.
  loop::Task<void> get_approval(Job& job, Decision& decision, Decide decide, Json details);
  static loop::Task<void> get_turn(Job& job, const policy::Profile& profile);
  /// Before a sandbox's layers go: wakes it if a crash has left staged changes there, so that its stop makes
  /// a set of them. If it cannot be built any more, they go.
  static loop::Task<void> wake_for_leftovers(Job& job, const std::shared_ptr<Sandbox>& sandbox);
  /// Leases a lasting sandbox, and waits out a stop that is under way.
  static loop::Task<void> join(Job& job, const std::shared_ptr<Sandbox>& sandbox);

 private:
  /// A container's plan is made a second time if its engine turns out to lack a limit.
  loop::Task<std::optional<policy::Unavailable>> ask_engine(Job& job, const Decision& decision);

  /// Looks for the plan's image in the stores. Returns its lock, or null if it is in neither.
  loop::Task<std::shared_ptr<base::Fd>> add_stored_image(Job& job, policy::Plan& plan);
  [[nodiscard]] bool maps_ids() const { return helpers_ == nullptr || helpers_->privileged; }

  std::shared_ptr<Sandbox> rescuer_of(const policy::Caller& caller,
                                      const std::shared_ptr<Sandbox>& sandbox) const;

  const policy::Shared& policy_;
  policy::Unavailable unavailable_;
  Registry& registry_;
  Approvals& approvals_;
  EngineLimits* engine_;
  Helpers* helpers_;
};

}  // namespace pinfold::supervisor
