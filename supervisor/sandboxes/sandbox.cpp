#include "supervisor/sandboxes/sandbox.hpp"

#include <fcntl.h>

#include <cmath>

#include "monitor/supervisor_messages.hpp"
#include "supervisor/errors.hpp"

namespace pinfold::supervisor {
launcher::Create create_message(const policy::Plan& plan) {
  launcher::Create create{.kind = kind_of(plan.backend),
                          .workspace = plan.request.workspace,
                          .read_only_paths = plan.request.read_only_paths,
                          .network = plan.network == Network::kHost || plan.network == Network::kBridge,
                          .limits = {.memory_bytes = plan.limits.memory_bytes, .pids = plan.limits.pids},
                          .scratch_bytes = plan.limits.scratch_bytes.value_or(0),
                          .image = plan.image,
                          .other_users = plan.other_users,
                          .profile = plan.profile->name,
                          .lasting = plan.lasting,
                          .permits = permits_of(plan.request.permit),
                          .home = plan.request.home};
  if (plan.limits.cpus) create.limits.cpu_millis = std::llround(*plan.limits.cpus * 1000);
  return create;
}

Sandbox::Sandbox(Helpers& helpers, const policy::Plan& plan, int connection, loop::Callback on_change,
                 bool ahead)
    : helpers_(helpers),
      ticket_(++helpers.last_ticket),
      request_(create_message(plan)),
      safeguards_(std::make_shared<Safeguards>(helpers, plan, ticket_, request_)),
      on_change_(std::move(on_change)) {
  request_.ahead = ahead;
  const bool container = plan.backend == Backend::kDocker;
  if (container && request_.workspace && helpers.privileged) {
    connection_ = base::Fd(base::check(::fcntl(connection, F_DUPFD_CLOEXEC, 0), "keep the connection"));
  }
  create(container && !connection_ ? helpers.broker : helpers.launcher, connection);
  safeguards_->start(connection);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the loop itself fails, and then the daemon should end.
Sandbox::~Sandbox() { destroy(); }

/// The broker has a deadline for each call, but containers also wait for their turn.
double Sandbox::patience() const { return request_.kind == launcher::Kind::kDocker ? 600 : 30; }

void Sandbox::create(HelperLink& helper, int connection) {
  holders_.push_back(&helper);
  helper.ask({ticket_, request_}, connection,
             [weak = std::weak_ptr(self_)](const launcher::Reply& reply, std::vector<base::Fd> fds) {
               if (const auto self = weak.lock()) (*self)->on_created(reply, std::move(fds));
             });
}

void Sandbox::on_created(const launcher::Reply& reply, std::vector<base::Fd> fds) {
  const auto* created = std::get_if<launcher::Created>(&reply.body);
  if (created == nullptr || fds.size() != created->counters.size() + 1) {
    const auto* refused = std::get_if<base::Fault>(&reply.body);
    refused_ =
        refused != nullptr ? *refused : base::Fault{base::Cause::kBusy, "the daemon is out of descriptors"};
    connection_.reset();
    return on_change_();
  }
  if (connection_) {
    attacher_.emplace(std::move(fds[0]), false, [this] { on_attached(); });
    return;
  }
  init_.emplace(std::move(fds[0]), false, [this] { on_init(); });
  add_counters(init_->counters(), created->counters, std::span(fds).subspan(1));
}

void Sandbox::on_init() {
  if (request_.kind == launcher::Kind::kDocker && init_->state().ready &&
      !std::exchange(has_container_mounts_, true)) {
    base::Fd mounts = init_->take_descriptor();
    if (attacher_) safeguards_->set_container_mounts(std::move(mounts));
  }
  on_change_();
}

void Sandbox::on_attached() {
  const InitState& state = attacher_->state();
  if (!connection_ || !(state.ready || state.settled())) return;
  const base::Fd connection = std::move(connection_);
  if (state.ready) return create(helpers_.broker, connection.get());
  refused_ = state.failed ? base::Fault{state.failed->cause, state.failed->message}
                          : base::Fault{base::Cause::kHost, "the workspace could not be attached"};
  on_change_();
}

void Sandbox::claim() {
  claiming_ = true;
  helpers_.launcher.ask({ticket_, launcher::Claim{}}, -1,
                        [weak = std::weak_ptr(self_)](const launcher::Reply& reply, const auto&) {
                          const auto self = weak.lock();
                          if (!self) return;
                          (*self)->claiming_ = false;
                          if (const auto* refused = std::get_if<base::Fault>(&reply.body))
                            (*self)->refused_ = *refused;
                          (*self)->on_change_();
                        });
}

bool Sandbox::building() const { return !spoilt() && (claiming_ || !init_ || !init_->state().ready); }

InitLink& Sandbox::init() {
  if (refused_) throw refusal(refused_->cause, refused_->message);
  if (init_ && init_->state().ready) return *init_;
  if (const auto failed = init_ ? init_->state().failed : std::nullopt)
    throw refusal(failed->cause, failed->message);
  throw Error(ErrorCode::kCommandUnavailable, read().oom_kills > 0
                                                  ? "the memory limit is too small for a sandbox"
                                                  : "the sandbox's init did not come up");
}

void Sandbox::release(HelperLink& helper) {
  if (std::erase(holders_, &helper) == 0) return;
  ++releases_owed_;
  helper.ask({ticket_, launcher::Release{}}, -1, [weak = std::weak_ptr(self_)](const auto&, const auto&) {
    if (const auto self = weak.lock()) {
      --(*self)->releases_owed_;
      (*self)->on_change_();
    }
  });
}

void Sandbox::destroy() {
  destroying_ = true;
  connection_.reset();
  release(helpers_.broker);
  release(helpers_.launcher);
}

}  // namespace pinfold::supervisor
