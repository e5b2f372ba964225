#include "supervisor/sandboxes/sandbox.hpp"

#include <cmath>

#include "supervisor/errors.hpp"

namespace pinfold::supervisor {
namespace {

launcher::Create create_message(const policy::Plan& plan) {
  launcher::Create create{.native = plan.backend == Backend::kNative,
                          .workspace = plan.request.workspace,
                          .read_only_paths = plan.request.read_only_paths,
                          .host_network = plan.network == Network::kHost,
                          .limits = {.memory_bytes = plan.limits.memory_bytes, .pids = plan.limits.pids},
                          .scratch_bytes = plan.limits.scratch_bytes.value_or(0)};
  if (plan.limits.cpus) create.limits.cpu_millis = std::llround(*plan.limits.cpus * 1000);
  return create;
}

}  // namespace

Sandbox::Sandbox(LauncherLink& launcher, const policy::Plan& plan, int connection, loop::Callback on_change)
    : launcher_(launcher), ticket_(launcher.new_ticket()), on_change_(std::move(on_change)) {
  launcher_.ask({ticket_, create_message(plan)}, connection,
                [weak = std::weak_ptr(self_)](const launcher::Reply& reply, std::vector<base::Fd> fds) {
                  if (const auto self = weak.lock()) (*self)->on_created(reply, std::move(fds));
                });
}

Sandbox::~Sandbox() { destroy(); }

void Sandbox::on_created(const launcher::Reply& reply, std::vector<base::Fd> fds) {
  const auto* created = std::get_if<launcher::Created>(&reply.body);
  if (created != nullptr && fds.size() == created->counters.size() + 1) {
    for (std::size_t index = 1; index < fds.size(); ++index) {
      counters_[created->counters[index - 1]] = std::move(fds[index]);
    }
    init_.emplace(std::move(fds[0]), on_change_);
    return;
  }
  const auto* refused = std::get_if<launcher::Refused>(&reply.body);
  refused_ = refused != nullptr ? *refused
                                : launcher::Refused{base::Cause::kBusy, "the daemon is out of descriptors"};
  on_change_();
}

bool Sandbox::building() const {
  return !refused_ && !(init_ && (init_->state().ready || init_->state().settled()));
}

InitLink& Sandbox::init() {
  if (refused_) throw refusal(refused_->cause, refused_->message);
  if (init_ && init_->state().ready) return *init_;
  if (const auto failed = init_ ? init_->state().failed : std::nullopt)
    throw refusal(failed->cause, failed->message);
  throw Error(ErrorCode::kCommandUnavailable, read().oom_kills > 0
                                                  ? "the memory limit is too small for a sandbox"
                                                  : "the sandbox's init did not come up");
}

void Sandbox::destroy() {
  if (std::exchange(destroying_, true)) return;
  launcher_.ask({ticket_, launcher::Release{}}, -1, [weak = std::weak_ptr(self_)](const auto&, const auto&) {
    if (const auto self = weak.lock()) {
      (*self)->destroyed_ = true;
      (*self)->on_change_();
    }
  });
}

}  // namespace pinfold::supervisor
