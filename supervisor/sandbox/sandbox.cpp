#include "supervisor/sandbox/sandbox.hpp"

#include <poll.h>

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/channel.hpp"
#include "supervisor/sandbox/lease.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {
namespace {

constexpr double kRemovalSeconds = 60;
/// This applies if a process is stuck in the kernel. The launcher goes on trying.
constexpr double kStuckRemovalSeconds = 1;
constexpr double kServicesSeconds = 1;
/// Under a tighter limit on pids, a spare reaper would be felt.
constexpr std::uint64_t kRoomyPids = 64;

launcher::Create request_for(const policy::Plan& plan, bool ahead) {
  launcher::Create request = create_message(plan);
  request.ahead = ahead;
  return request;
}

}  // namespace

Sandbox::Sandbox(Helpers& helpers, Log& log, std::string id, std::shared_ptr<const policy::Plan> plan,
                 int connection, bool ahead)
    : helpers_(helpers),
      log_(log),
      id_(std::move(id)),
      plan_(std::move(plan)),
      backing_(Backing::build(helpers, request_for(*plan_, ahead), connection)),
      safeguards_(helpers, log, *plan_, *backing_, connection),
      watching_backing_(backing_->changed.subscribe([this] { on_backing_change(); })) {}

loop::Task<void> Sandbox::await_built(loop::Cancellation& cancel) {
  const double seconds = plan_->traits().build_seconds;
  const bool in_time = co_await cancel.wait(changed, [this] { return !backing_->building(); }, seconds);
  if (!in_time)
    throw Error(ErrorCode::kCommandUnavailable,
                fmt::format("the sandbox was not ready in {} s; is a file system hanging?", seconds));
}

loop::Task<void> Sandbox::open(const policy::Plan& plan, Json origin, int connection) {
  InitLink& init = backing_->init();
  if (plan.network == Network::kAllow) {
    egress_ = std::make_unique<Egress>(log_, plan, std::move(origin));
    co_await egress_->start(helpers_.proxy.fd(), init, connection);
  }
  if (lasting()) {
    const bool sent = init.send(init::MakeLasting{!plan.traits().isolates && !plan.request.workspace});
    const InitState& said = init.state();
    co_await loop::until(
        changed, [&said] { return said.halts_owed == 0 || said.settled(); },
        loop::after(plan.traits().build_seconds));
    if (!sent || said.halts_owed != 0 || said.settled()) co_await refuse_as_lost("as it started");
    // These would count every command and service together.
    for (const auto shared : {init::Counter::kCpuNanoseconds, init::Counter::kCpuStat})
      init.counters().erase(shared);
  }
  init_ = &init;
  enter(State::kRunning);
}

loop::Task<void> Sandbox::refuse_as_lost(const char* when) {
  backing_->destroy();
  co_await loop::until(changed, [this] { return backing_->destroyed(); }, loop::after(kRemovalSeconds));
  throw Error(ErrorCode::kCommandUnavailable, fmt::format("the sandbox was lost {}{}", when, why_lost()));
}

std::string Sandbox::why_lost() const {
  const auto cause = backing_->cause_of_death();
  return cause ? " (its init " + *cause + ")" : "";
}

void Sandbox::enter(State state) {
  state_ = state;
  changed.notify();
}

void Sandbox::check_usable() const {
  if (closed_) throw Error(ErrorCode::kNotFound, "sandbox " + id_ + " has been closed");
  if (lost_)
    throw Error(ErrorCode::kCommandUnavailable,
                "sandbox " + id_ + " was lost" + why_lost() +
                    ", with all but its workspace: close it and create another");
}

std::optional<std::uint64_t> Sandbox::revive() {
  if (!lasting()) return std::nullopt;
  if (state_ == State::kStopped) {
    ++generation_;
    record_event("sandbox.restart", "a command came after a stop");
    enter(State::kRunning);
  }
  return generation_;
}

void Sandbox::record_event(std::string_view type, std::string_view reason) {
  log_.note(type, random_id(), {{"sandbox", id_}, {"generation", generation_}, {"reason", reason}});
}

SandboxInfo Sandbox::info() const {
  constexpr auto kStateNames = detail::list("running", "running", "stopping", "stopping", "stopped");
  return {.id = id_,
          .backend = plan_->backend,
          .state = std::string(lost_ ? "lost" : kStateNames.at(static_cast<std::size_t>(state_))),
          .generation = generation_,
          .workspace = plan_->request.workspace,
          .image = plan_->image,
          .enforced = plan_->enforced(),
          .labels = plan_->request.labels,
          .warnings = plan_->warnings,
          .writable_paths = plan_->request.writable_paths};
}

double Sandbox::kill_seconds() const {
  if (!lasting()) return (init::kGraceMs + init::kReapMs + 250) / 1000.0;
  // Giving up costs a lasting sandbox its services, and a reaper shares the CPU quota with what it kills.
  return std::min(10 + (5 / plan_->limits.cpus.value_or(1)), init::kLastingReapMs / 1000.0);
}

void Sandbox::on_backing_change() {
  if (lasting() && init_ != nullptr && init_->state().settled() && !lost_) {
    if (!closed_) record_event("sandbox.lost", "its init has gone");
    lost_ = true;
    begin_stop();
  }
  if (asked_if_empty_ && init_->state().halts_owed == 0) {
    asked_if_empty_ = false;
    if (init_->state().empty) {
      has_services_ = false;
      safeguards_.set_services(false);
    }
  }
  flush_drains();
  changed.notify();
}

void Sandbox::on_lease_ended() {
  if (!lasting() || init_ == nullptr) return;
  restart_idle_timer();
  prepare_reaper();
  watch_services();
  if (stopping()) changed.notify();
}

void Sandbox::begin_stop(std::optional<std::uint64_t> generation) {
  if (generation && (generation != generation_ || state_ != State::kRunning)) return;
  // This includes the calls that were waiting out an earlier stop, as they came before this one.
  for (Lease* lease : leases_) lease->interrupt();
  if (stopping()) return;
  spare_reaper_.reset();
  enter(State::kKilling);
  loop::spawn(halt(shared_from_this()));
}

void Sandbox::begin_close() {
  closed_ = true;
  on_idle_ = nullptr;
  begin_stop();
}

loop::Task<void> Sandbox::halt(std::shared_ptr<Sandbox> self) {
  Sandbox& sandbox = *self;
  // A close that comes during a stop is seen to by another round.
  for (bool again = true; again;) {
    const bool quit = sandbox.closed_;
    co_await sandbox.kill_all(quit);
    if (sandbox.lost_ && sandbox.egress_) co_await sandbox.egress_->finish();
    sandbox.enter(State::kDraining);
    co_await loop::until(sandbox.changed,
                         [&sandbox] { return std::ranges::none_of(sandbox.leases_, &Lease::interrupted); });
    again = sandbox.closed_ != quit;
    if (again) sandbox.enter(State::kKilling);
  }
  if (sandbox.lost_) {
    sandbox.backing_->destroy();
    sandbox.safeguards_.close();
  }
  ++sandbox.stops_;
  sandbox.enter(State::kStopped);
}

loop::Task<void> Sandbox::kill_all(bool quit) {
  const InitState& said = init_->state();
  const loop::Clock::time_point limit = loop::after(kill_seconds());
  bool sent = false;
  while (!said.settled() && loop::Clock::now() < limit && !(sent = init_->send(init::Halt{quit})))
    co_await init_->await_room(limit);
  const bool in_time =
      co_await loop::until(changed, [&said] { return said.settled() || said.halts_owed == 0; }, limit);
  if (quit || !sent || !in_time || said.settled() || !said.halted_cleanly) {
    if (!quit && !lost_) record_event("sandbox.lost", "its processes could not be ended");
    lost_ = true;
    backing_->destroy();
    co_await loop::until(
        changed, [this] { return backing_->destroyed(); },
        loop::after(said.stuck ? kStuckRemovalSeconds : kRemovalSeconds));
  }
  has_services_ = false;
  safeguards_.set_services(false);
  const auto round = safeguards_.check();
  co_await loop::until(safeguards_.changed,
                       [&] { return safeguards_.is_over(*round, Safeguards::kCheckSeconds); });
}

loop::Task<void> Sandbox::await_stop(bool drained) {
  const std::uint64_t before = stops_;
  co_await loop::until(
      changed, [&] { return !stopping() || stops_ != before || (state_ == State::kDraining && !drained); });
}

base::Fd Sandbox::take_reaper() {
  check_usable();
  base::Fd spare = std::move(spare_reaper_);
  pollfd gone{spare.get(), POLLIN, 0};
  return spare && ::poll(&gone, 1, 0) == 0 ? std::move(spare) : fork_reaper();
}

base::Fd Sandbox::fork_reaper() {
  auto [ours, theirs] = base::make_channel();
  return init_->send(init::Open{}, {theirs.get()}) ? std::move(ours) : base::Fd();
}

/// This takes the fork off the next call's path.
void Sandbox::prepare_reaper() {
  if (spare_reaper_ || stopping() || lost_ || plan_->limits.pids.value_or(kRoomyPids) < kRoomyPids) return;
  try {
    spare_reaper_ = fork_reaper();
  } catch (const base::Failure&) {
    return;  // The daemon is out of descriptors, which the next call will report if it still is.
  }
}

/// Init reads these pipes and drops what comes. Closing one instead would kill its service with SIGPIPE.
void Sandbox::flush_drains() {
  while (!to_drain_.empty() && (lost_ || init_->send(init::Drain{}, {to_drain_.back().get()})))
    to_drain_.pop_back();
  if (!to_drain_.empty()) init_->watch_for_room();
}

/// While services may run, the host's own changes to the workspace cannot be told from theirs, nor a
/// command's use of a limit. So it is worth knowing when they have ended.
void Sandbox::watch_services() {
  if (!has_services_) return;
  services_timer_.at(loop::after(kServicesSeconds), [this] {
    if (!leases_.empty() || stopping() || lost_) return;
    spare_reaper_.reset();
    if (init_->state().halts_owed == 0) asked_if_empty_ = init_->send(init::AskIfEmpty{});
    watch_services();
  });
}

void Sandbox::expire_after(double idle_seconds, loop::Callback on_idle) {
  idle_seconds_ = idle_seconds;
  on_idle_ = std::move(on_idle);
  restart_idle_timer();
}

void Sandbox::restart_idle_timer() {
  if (!on_idle_) return;
  idle_timer_.at(loop::after(idle_seconds_), [this] {
    if (!leases_.empty() || !on_idle_) return;
    record_event("sandbox.close", "it was idle");
    std::exchange(on_idle_, nullptr)();
  });
}

}  // namespace pinfold::supervisor
