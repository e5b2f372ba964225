#include "supervisor/exec/creation.hpp"

#include "supervisor/audit/records.hpp"

namespace pinfold::supervisor {

Creation::Creation(Services& services, Requester& requester, SandboxRequest request)
    : Job(services, requester), request_(std::move(request)), plan_(decide()) {}

void Creation::stop(Status status) {
  Job::stop(status);
  if (sandbox_) sandbox_->notify();
}

loop::Task<SandboxInfo> Creation::run() {
  Json details;
  details["method"] = "sandbox.create";
  co_await get_approval(plan_, [this] { return decide(); }, std::move(details));
  co_await get_turn(*plan_.profile);
  throw_if_stopped();
  services_.sandboxes.check_room(requester_.caller().uid, false);
  // Not make_shared, which would keep its bytes for as long as the registry remembers that it was closed.
  sandbox_ =
      std::make_unique<Lasting>(services_.helpers, services_.log, id(), plan_, requester_.connection());
  co_await sandbox_->build(services_.helpers, requester_, [this] { return stopped(); });
  co_await secure(sandbox_->safeguards(), true);
  co_await check_workspace();
  throw_if_stopped();
  enrol();
  co_return sandbox_->info();
}

policy::Plan Creation::decide() const {
  policy::Plan plan = policy::decide_sandbox(services_.policy, services_.gaps, requester_.caller(), request_);
  services_.sandboxes.check_share(requester_.caller().uid, *plan.profile);
  return plan;
}

void Creation::enrol() {
  Registry& registry = services_.sandboxes;
  const std::uint32_t owner = requester_.caller().uid;
  registry.check_share(owner, *plan_.profile);  // Others may have been made meanwhile.
  services_.log.require("sandbox.create", id(), [this] {
    Json record = plan_record(requester_.caller(), plan_);
    record["sandbox"] = id();
    return record;
  });
  registry.add(id(), {owner, sandbox_, {.command_timeout_seconds = request_.command_timeout_seconds}});
  if (request_.idle_timeout_seconds) {
    sandbox_->expire_after(*request_.idle_timeout_seconds,
                           [&registry, owner, id = id()] { registry.close(owner, id); });
  }
}

}  // namespace pinfold::supervisor
