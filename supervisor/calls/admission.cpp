#include "supervisor/calls/admission.hpp"

#include <cstdint>

#include <fmt/format.h>

#include "base/files.hpp"
#include "policy/image.hpp"
#include "supervisor/sandbox/images_link.hpp"

namespace pinfold::supervisor {
namespace {

/// A detached command is refused if none of those that hold it up ends in this time.
constexpr double kDetachedWaitSeconds = 2;

/// How long a rescuer waits for the next read.
constexpr double kRescueSeconds = 90;

/// By the text alone, for a plain refusal. A rescuer has none of the host's folders in any case.
bool is_in_hosts_folder(const Sandbox& sandbox, std::string path) {
  const SandboxRequest& request = *sandbox.request;
  if (!path.starts_with('/') && !path.starts_with('~')) path = request.cwd.value_or(".");
  if (base::is_within_any(path, request.writable_paths) || base::is_within_any(path, request.read_only_paths))
    return true;
  return request.workspace && sandbox.disk().staged.empty() && !path.starts_with('~') &&
         (!path.starts_with('/') || base::is_within(path, "/workspace") ||
          base::is_within(path, *request.workspace));
}

/// Whether an answer about one plan is an answer about the other. The words of the rule do not count, as they
/// hold a line number.
bool same_in_substance(const policy::Plan& one, const policy::Plan& other) {
  return one.profile->approvers == other.profile->approvers && approval_json(one) == approval_json(other);
}

}  // namespace

loop::Task<std::optional<policy::Unavailable>> Admission::ask_engine(Job& job, const Decision& decision) {
  if (engine_ == nullptr || decision.handle.sandbox || !decision.plan->traits().has_own_cgroups)
    co_return std::nullopt;
  co_return co_await engine_->add_to(unavailable_, job.cancel);
}

loop::Task<std::shared_ptr<base::Fd>> Admission::add_stored_image(Job& job, policy::Plan& plan) {
  if (helpers_ == nullptr || !plan.image || plan.traits().is_container) co_return nullptr;
  const launcher::FindImage wanted{plan.profile->name, *plan.image};
  LockedImage found = co_await find_stored_image(*helpers_, job.requester.connection(), wanted);
  policy::use_stored_image(plan, std::move(found.image), maps_ids());
  co_return found.lock;
}

loop::Task<Decision> Admission::decide_command(Job& job, const ExecRequest& request) {
  const policy::Caller& caller = job.caller();
  const policy::Shared policy = policy_;
  Decision decision;
  Handle& handle = decision.handle;
  if (request.sandbox) {
    handle = registry_.find(caller.uid, *request.sandbox);
    handle.sandbox->check_usable();
  }
  policy::Plan* made = nullptr;
  // A worker may need it after the sandbox has been given another.
  const std::shared_ptr<const policy::Plan> sandbox_plan = handle.sandbox ? handle.sandbox->plan() : nullptr;
  const auto make_plan = [&](const policy::Unavailable& unavailable) {
    auto plan = std::make_unique<policy::Plan>(
        handle.sandbox ? policy::decide_within(policy, caller, *sandbox_plan, handle.rights, request)
                       : policy::decide(policy, unavailable, caller, request));
    made = plan.get();
    decision.plan =
        job.effort.heavy() ? loop::destroyed_by_worker(caller.uid, std::move(plan)) : std::move(plan);
  };
  co_await loop::offload(job.effort, [&] { make_plan(unavailable_); });
  const std::optional<policy::Unavailable> more = co_await ask_engine(job, decision);
  if (more) co_await loop::offload(job.effort, [&] { make_plan(*more); });
  if (made->image && !handle.sandbox) decision.image_lock = co_await add_stored_image(job, *made);
  co_return decision;
}

loop::Task<Decision> Admission::decide_sandbox(Job& job, const SandboxRequest& request, const Disk& disk) {
  const policy::Shared policy = policy_;
  Decision decision;
  std::shared_ptr<policy::Plan> made;
  const auto make_plan = [&](const policy::Unavailable& unavailable) {
    decision.plan = made =
        std::make_shared<policy::Plan>(policy::decide_sandbox(policy, unavailable, job.caller(), request));
  };
  co_await loop::offload(job.effort, [&] { make_plan(unavailable_); });
  const std::optional<policy::Unavailable> more = co_await ask_engine(job, decision);
  if (more) co_await loop::offload(job.effort, [&] { make_plan(*more); });
  if (request.snapshot) {
    policy::use_stored_image(*made, disk.image, maps_ids());
  } else {
    decision.image_lock = co_await add_stored_image(job, *made);
  }
  registry_.check_share(job.caller().uid, *decision.plan->profile);
  co_return decision;
}

loop::Task<Decision> Admission::decide_transfer(const Job& job, const std::string& sandbox,
                                                const std::optional<std::string>& user, bool writes) {
  Decision decision{.handle = registry_.find(job.caller().uid, sandbox)};
  decision.handle.sandbox->check_usable();
  const policy::Plan& as_built = *decision.handle.sandbox->plan();
  const auto decide = writes ? policy::decide_write : policy::decide_read;
  decision.plan =
      std::make_shared<policy::Plan>(decide(policy_, job.caller(), as_built, decision.handle.rights, user));
  co_return decision;
}

std::shared_ptr<const policy::Plan> Admission::decide_again(const policy::Caller& caller,
                                                            const SandboxRequest& request, const Limits& had,
                                                            const Disk& disk) const {
  // The engine is not started just to ask it. The broker refuses if it could enforce one of these after all.
  const std::string reason = "the Docker engine could not when the sandbox was made";
  policy::Unavailable unavailable = unavailable_;
  unavailable.engine_cpus = had.cpus ? "" : reason;
  unavailable.engine_memory = had.memory_bytes ? "" : reason;
  unavailable.engine_pids = had.pids ? "" : reason;
  auto plan = std::make_shared<policy::Plan>(policy::decide_sandbox(policy_, unavailable, caller, request));
  if (plan->image != request.image)
    throw Error(ErrorCode::kPolicyDenied, plan->profile->cite("images") + " pins the image to a digest");
  policy::use_stored_image(*plan, disk.image, maps_ids());
  if (plan->traits().is_container && plan->other_users) {
    plan->warnings.emplace_back(
        "the daemon has restarted, so this is a new container: its scratch folders and workspace are as they "
        "were, "
        "but changes to its image are gone. The namespace back end keeps those too");
  }
  return plan;
}

std::shared_ptr<const policy::Plan> Admission::decide_rescue(const policy::Caller& caller,
                                                             const SandboxRequest& request,
                                                             const Disk& disk) const {
  auto plan = std::make_shared<policy::Plan>(policy::decide_rescue(policy_, unavailable_, caller, request));
  policy::use_stored_image(*plan, disk.image, maps_ids());
  return plan;
}

std::shared_ptr<Sandbox> Admission::rescuer_of(const policy::Caller& caller,
                                               const std::shared_ptr<Sandbox>& sandbox) const {
  if (sandbox->rescuer && !sandbox->rescuer->closed()) return sandbox->rescuer;
  Disk layers{.owner = caller.uid, .own = sandbox->disk().own};
  if (sandbox->request->workspace) layers.staged = sandbox->disk().staged;
  sandbox->rescuer =
      std::make_shared<Sandbox>(sandbox->helpers(), sandbox->log(), sandbox->id(),
                                decide_rescue(caller, *sandbox->request, sandbox->disk()), std::move(layers));
  sandbox->rescuer->resume_stopped(sandbox->generation());
  sandbox->rescuer->expire_after(kRescueSeconds,
                                 [rescuer = sandbox->rescuer.get()] { rescuer->begin_close(); });
  return sandbox->rescuer;
}

loop::Task<Decision> Admission::join_to_read(Job& job, const std::string& sandbox,
                                             const std::optional<std::string>& user, const std::string& path,
                                             bool folder) {
  Decision decision{.handle = registry_.find(job.caller().uid, sandbox)};
  Handle& handle = decision.handle;
  try {
    handle.sandbox->check_usable();
    policy::decide_use(policy_, job.caller(), *handle.sandbox->plan());
    co_await join(job, handle.sandbox);
  } catch (const Error&) {
    job.lease.reset();
    const Sandbox& unusable = *handle.sandbox;
    if (handle.rights.borrowed || unusable.closed() || unusable.disk().own.empty() ||
        (unusable.disk().damaged() && !folder) || is_in_hosts_folder(unusable, path))
      throw;
    handle.sandbox->restart_idle_timer();
    handle.sandbox = rescuer_of(job.caller(), handle.sandbox);
  }
  if (!job.lease) co_await join(job, handle.sandbox);
  decision.plan = std::make_shared<policy::Plan>(
      policy::decide_read(policy_, job.caller(), *handle.sandbox->plan(), handle.rights, user));
  co_return decision;
}

loop::Task<void> Admission::get_approval(Job& job, Decision& decision, Decide decide, Json details) {
  for (bool approved = false; decision.plan->confirm && !approved;) {
    const std::shared_ptr<const policy::Plan> shown = decision.plan;
    details["rule"] = *shown->confirm;
    Approvals::Request request{job.id, *shown, *shown->profile, {}, job.effort};
    co_await loop::offload(job.effort, [&] { request.details = details; });
    co_await approvals_.confirm(job.requester, std::move(request), job.cancel);
    if (job.cancelled()) co_return;
    job.approved_until = loop::after(shown->profile->approval_seconds);
    decision = co_await decide();
    co_await loop::offload(job.effort, [&] { approved = same_in_substance(*shown, *decision.plan); });
  }
}

loop::Task<void> Admission::get_turn(Job& job, const policy::Profile& profile) {
  if (job.cancelled()) co_return;
  Queue::Slot& slot = job.slot;
  const Queue::Load& own = slot.connection();
  slot.ask_for_turn(profile.concurrency);
  while (true) {
    const std::uint64_t ended = own.turns_ended;
    const bool in_time = co_await job.cancel.wait(
        slot.changed, [&slot] { return slot.running(); },
        own.detached ? kDetachedWaitSeconds : loop::kForever);
    if (in_time) break;
    if (own.turns_ended == ended && slot.held_up_by_own()) {
      throw Error(ErrorCode::kBusy,
                  fmt::format("you have {} detached commands running, which is as many as --max-running and "
                              "the profile's concurrency allow: end one, or wait for one",
                              own.running));
    }
  }
  if (!job.cancelled() && job.approved_until && loop::Clock::now() > *job.approved_until)
    throw Error(ErrorCode::kUserRejected, "the approval expired while the call waited for its turn");
}

loop::Task<void> Admission::wake_for_leftovers(Job& job, const std::shared_ptr<Sandbox>& sandbox) {
  try {
    if (sandbox->owes_a_take()) co_await join(job, sandbox);
  } catch (const Error& error) {
    sandbox->record_event("changes.failure", error.what());
  }
  job.lease.reset();
}

loop::Task<void> Admission::join(Job& job, const std::shared_ptr<Sandbox>& sandbox) {
  if (job.cancelled()) co_return;
  job.lease = std::make_unique<Lease>(sandbox, job.cancel);
  co_await job.await_admission();
}

}  // namespace pinfold::supervisor
