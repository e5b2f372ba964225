#include "supervisor/calls/sandbox_methods.hpp"

#include <cstdint>
#include <memory>

#include "supervisor/calls/snapshot_methods.hpp"
#include "supervisor/calls/transfer.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {

loop::Task<Json> SandboxMethods::create(Call& call, SandboxRequest request) {
  const bool tied = request.close_on_disconnect;
  SandboxInfo info = co_await make(call.begin(queue_), std::move(request), !tied);
  if (tied) tie_to(call.client, info.id);
  co_return protocol::to_json(std::move(info));
}

loop::Task<SandboxInfo> SandboxMethods::make(Job& job, SandboxRequest request, bool kept) {
  const std::uint32_t owner = job.caller().uid;
  Snapshot forked{.disk = {.owner = owner}};
  if (request.snapshot) {
    forked = kept_.find(owner, *request.snapshot);
    request = fork_request(forked, request);
  }
  const Admission::Decide decide = [&] { return admission_.decide_sandbox(job, request, forked.disk); };
  Decision decision = co_await decide();
  Json details;
  details["method"] = "sandbox.create";
  co_await admission_.get_approval(job, decision, decide, std::move(details));
  const policy::Plan& plan = *decision.plan;
  if (request.snapshot) check_fits(forked, request, plan, helpers_.privileged);
  co_await Admission::get_turn(job, *plan.profile);
  co_await helpers_.totals.await_room(owner, job.cancel);
  job.cancel.throw_if_requested();
  registry_.check_room(owner, false);

  forked.disk.image = plan.stored_image;
  Json origin;
  origin["caller"] = caller_json(job.caller());
  origin["sandbox"] = job.id;
  const auto sandbox = std::make_shared<Sandbox>(helpers_, log_, job.id, decision.plan, forked.disk, origin);
  sandbox->request = pinned(request, plan);
  if (!plan.scratch_on_disk()) sandbox->image_lock = decision.image_lock;
  sandbox->begin_build(job.requester.connection());
  job.lease = std::make_unique<Lease>(sandbox, job.cancel);
  co_await sandbox->await_built(job.cancel);
  job.cancel.throw_if_requested();
  co_await sandbox->open(plan, std::move(origin), job.requester.connection());
  if (sandbox->stage() != nullptr) co_await sandbox->stage()->check_room();
  co_await job.lease->secure(true);
  co_await job.lease->check_workspace();
  job.cancel.throw_if_requested();
  if (request.user || request.cwd) co_await try_location(job, plan);

  // Others may be made during any wait, so the share is checked before the record and again after it.
  registry_.check_share(owner, *plan.profile);
  co_await job.require(log_, "sandbox.create", [&] {
    Json record = plan_record(job.caller(), plan);
    record["sandbox"] = job.id;
    if (request.snapshot) record["snapshot"] = *request.snapshot;
    return record;
  });
  try {
    if (kept) co_await kept_.keep(*sandbox, job.caller());
    registry_.check_share(owner, *plan.profile);
  } catch (const Error&) {
    sandbox->erase_record();
    throw;
  }
  enrol(registry_, sandbox);
  co_return sandbox->info();
}

loop::Task<Json> SandboxMethods::list(Call& call, protocol::Empty /*params*/) {
  co_await call.await_client();
  protocol::SandboxListResult result;
  for (const Handle* handle : registry_.all()) {
    if (handle->owner == call.caller().uid) result.sandboxes.push_back(handle->sandbox->info());
  }
  const loop::Effort effort{call.caller().uid, result.sandboxes.size() * kBytesForAListing};
  const auto room = call.expect_reply(effort.bytes);
  co_return co_await result_json(effort, std::move(result));
}

loop::Task<Json> SandboxMethods::borrow(Call& call, protocol::SandboxBorrowParams params) {
  const policy::Caller& caller = call.caller();
  Handle handle = registry_.find(caller.uid, params.sandbox);
  handle.lender = params.sandbox;
  handle.rights = policy::narrow(handle.rights, {params.cwd, params.writes, params.command_timeout_seconds});
  handle.sandbox->check_usable();
  policy::decide_use(policy_, caller, *handle.sandbox->plan());
  if (handle.rights.writes == Writes::kDeny) {
    Job& job = call.begin(queue_);
    co_await Admission::join(job, handle.sandbox);
    job.cancel.throw_if_requested();
  }
  if (handle.rights.writes == Writes::kDeny && !handle.sandbox->has_landlock()) {
    throw Error(ErrorCode::kCommandUnavailable,
                "writes 'deny' needs Landlock, which this sandbox does not have: add landlock to the "
                "kernel's lsm= list");
  }
  registry_.check_room(caller.uid, true);
  const std::string id = random_id();
  co_await log_.require("sandbox.borrow", id, [&] {
    Json record = call_record(caller, *policy_,
                              {{"sandbox", handle.sandbox->id()},
                               {"handle", id},
                               {"lender", handle.lender},
                               {"writes", name_of(handle.rights.writes)}});
    if (handle.rights.cwd) record["cwd"] = *handle.rights.cwd;
    return record;
  });
  // While the record was written, the lender may have been closed or the room taken.
  (void)registry_.find(caller.uid, handle.lender);
  registry_.check_room(caller.uid, true);
  registry_.add(id, std::move(handle));
  co_return protocol::to_json(protocol::SandboxBorrowResult{id});
}

void SandboxMethods::tie_to(Client& client, const std::string& sandbox) const {
  std::erase_if(client.tied, [&](const std::string& id) { return id == sandbox || !registry_.holds(id); });
  client.tied.push_back(sandbox);
}

Json SandboxMethods::tie(Call& call, const protocol::SandboxTieParams& params) {
  const Handle handle = registry_.find(call.caller().uid, params.sandbox);
  if (handle.rights.borrowed) invalid("a borrowed handle cannot be tied to a connection");
  handle.sandbox->erase_record();
  tie_to(call.client, params.sandbox);
  return Json::object();
}

/// A stop or a close goes ahead even if the log is full, and goes on whether or not anybody waits for it.
loop::Task<Json> SandboxMethods::stop(Call& call, protocol::SandboxStopParams params) {
  const Handle handle = registry_.find(call.caller().uid, params.sandbox);
  if (handle.rights.borrowed)
    throw Error(ErrorCode::kPolicyDenied, "a borrowed handle cannot stop the sandbox");
  const Job& job = call.begin(queue_, false);
  handle.sandbox->begin_stop(params.generation);
  co_await log_.record("sandbox.stop", job.id, [&] {
    return call_record(call.caller(), *policy_, {{"sandbox", handle.sandbox->id()}});
  });
  co_await handle.sandbox->await_stop(true);
  co_return protocol::to_json(handle.sandbox->info());
}

loop::Task<Json> SandboxMethods::close(Call& call, protocol::SandboxCloseParams params) {
  Job& job = call.begin(queue_, false);
  if (registry_.holds(params.sandbox)) {
    const Handle handle = registry_.find(call.caller().uid, params.sandbox);
    if (!handle.rights.borrowed && handle.sandbox->owes_a_take())
      co_await Admission::wake_for_leftovers(job, handle.sandbox);
  }
  const std::shared_ptr<Sandbox> closing = registry_.close(call.caller().uid, params.sandbox);
  co_await log_.record("sandbox.close", job.id,
                       [&] { return call_record(call.caller(), *policy_, {{"sandbox", params.sandbox}}); });
  if (closing) co_await closing->await_stop(true);
  co_return Json::object();
}

}  // namespace pinfold::supervisor
