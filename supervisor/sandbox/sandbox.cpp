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

/// For a change that no file depends on.
loop::Task<void> keep_quietly(std::shared_ptr<Sandbox> sandbox) {
  try {
    co_await sandbox->write_record();
  } catch (const Error& error) {
    base::log_error(error.what());
  }
}

}  // namespace

Sandbox::Sandbox(Helpers& helpers, Log& log, std::string id, std::shared_ptr<const policy::Plan> plan,
                 Disk disk, Json origin)
    : helpers_(helpers),
      log_(log),
      id_(std::move(id)),
      plan_(std::move(plan)),
      disk_(std::move(disk)),
      origin_(std::move(origin)) {}

Sandbox::Build::Build(Sandbox& sandbox, launcher::Create request, int connection)
    : backing(Backing::build(sandbox.helpers_, std::move(request), sandbox.disk_, connection)),
      safeguards(sandbox.helpers_, sandbox.log_, *sandbox.plan_, *backing, connection),
      watching_backing(backing->changed.subscribe([&sandbox] { sandbox.on_backing_change(); })) {
  safeguards.about = [&sandbox] { return sandbox.about(); };
}

void Sandbox::begin_build(int connection) {
  const bool resumed = !disk_.open_layers().empty();
  open_layers();
  build_ = std::make_unique<Build>(*this, create_message(*plan_), connection);
  build_->resumed = resumed;
}

void Sandbox::begin_build_ahead(int connection, bool awaits_workspace, bool awaits_staging) {
  launcher::Create create = create_message(*plan_);
  create.ahead = true;
  create.awaits_workspace = awaits_workspace;
  create.awaits_staging = awaits_staging;
  open_layers();
  build_ = std::make_unique<Build>(*this, std::move(create), connection);
}

void Sandbox::begin_claim(std::shared_ptr<const policy::Plan> plan) {
  plan_ = std::move(plan);
  open_layers();
  backing().claim(create_message(*plan_), disk_);
  safeguards().on_claim(*plan_);
}

loop::Task<void> Sandbox::await_built(loop::Cancellation& cancel) {
  const double seconds = plan_->traits().build_seconds;
  const bool in_time =
      co_await cancel.wait(changed, [this] { return !build_->backing->building(); }, seconds);
  if (!in_time)
    throw Error(ErrorCode::kCommandUnavailable,
                fmt::format("the sandbox was not ready in {} s; is a file system hanging?", seconds));
}

loop::Task<void> Sandbox::open(const policy::Plan& plan, Json origin, int connection) {
  InitLink& init = build_->backing->init();
  origin_ = std::move(origin);
  if (plan.network == Network::kAllow) co_await start_egress(plan, connection);
  if (lasting()) {
    const bool sent = init.send(init::MakeLasting{!plan.traits().isolates && !plan.request.workspace});
    const InitState& said = init.state();
    co_await loop::until(
        changed, [&said] { return said.halts_owed == 0 || said.settled(); },
        loop::after(plan.traits().build_seconds));
    if (!sent || said.halts_owed != 0 || said.settled()) co_await refuse_as_lost("as it started");
    // These would count every command and service together.
    for (const auto shared : {init::Counter::kCpuNanoseconds, init::Counter::kCpuStat})
      build_->shared_counters.insert(init.counters().extract(shared));
  }
  init_ = &init;
  if (plan.staged()) build_->stage = std::make_unique<Stage>(*this, backing().take_stage());
  if (plan.traits().isolates) build_->meter = std::make_unique<DiskMeter>(*this, build_->resumed);
  if (plan.profile->record.any()) build_->recording = std::make_unique<Recording>(*this);
  build_->in_totals = helpers_.totals.count_in(*this);
  if (state_ == State::kBuilding) enter(State::kRunning);
}

loop::Task<void> Sandbox::refuse_as_lost(const char* when) {
  build_->backing->destroy();
  co_await loop::until(
      changed, [this] { return build_->backing->destroyed(); }, loop::after(kRemovalSeconds));
  throw Error(ErrorCode::kCommandUnavailable, fmt::format("the sandbox was lost {}{}", when, why_lost()));
}

std::string Sandbox::why_lost() const {
  const auto cause = build_ ? build_->backing->cause_of_death() : std::nullopt;
  return cause ? " (its init " + *cause + ")" : "";
}

void Sandbox::enter(State state) {
  state_ = state;
  changed.notify();
}

void Sandbox::check_usable() const {
  if (closed_) throw Error(ErrorCode::kNotFound, "sandbox " + id_ + " has been closed");
  if (refusal_) throw Error(*refusal_);
  if (!plan_->rescue && disk_.damaged()) {
    throw Error(ErrorCode::kCommandUnavailable,
                "sandbox " + id_ +
                    " is damaged: the machine stopped before its files were on the disk. Restore a "
                    "snapshot, or copy out what is left with folder.read, and close it");
  }
  if (lost_)
    throw Error(
        ErrorCode::kCommandUnavailable,
        "sandbox " + id_ + " was lost" + why_lost() +
            (plan_->scratch_on_disk() ? ": copy out the files that you need, close it and create another"
                                      : ", with all but its workspace: close it and create another"));
}

std::optional<std::uint64_t> Sandbox::revive() {
  if (!lasting()) return std::nullopt;
  if (state_ == State::kStopped) {
    ++generation_;
    disk_.untaken = plan_->staged();
    record_event("sandbox.restart", "a command came after a stop");
    enter(State::kRunning);
    loop::spawn(keep_quietly(shared_from_this()));
  }
  return generation_;
}

LiveUsage Sandbox::read_own_counters() {
  LiveUsage usage = read_live(init_->counters());
  if (!usage.cpu_seconds) usage.cpu_seconds = read_live(build_->shared_counters).cpu_seconds;
  return usage;
}

void Sandbox::end_work(const std::string& notice) {
  if (stopping()) return;
  for (Lease* lease : leases_) {
    if (!lease->cancel_.requested()) lease->notices.push_back(notice);
    if (!lasting()) lease->cancel_.request(Status::kEnvironmentInterrupted);
  }
  if (!lasting()) return;
  record_event("sandbox.stop", notice);
  begin_stop();
}

SandboxInfo Sandbox::info() const {
  constexpr auto kStateNames = detail::list("running", "running", "stopping", "stopping", "stopped");
  const std::string_view state = lost_ ? "lost" : kStateNames.at(static_cast<std::size_t>(state_));
  // The plan of one that is refused has nothing but its layers.
  if (refusal_) {
    return {.id = id_,
            .backend = request->backend.value_or(plan_->backend),
            .state = disk_.damaged() ? "damaged" : "stopped",
            .generation = generation_,
            .workspace = request->workspace,
            .image = request->image,
            .labels = request->labels,
            .warnings = {refusal_->what()},
            .writable_paths = request->writable_paths,
            .workspace_mode = request->workspace_mode.value_or(WorkspaceMode::kDirect),
            .image_digest = plan_->image_digest()};
  }
  return {.id = id_,
          .backend = plan_->backend,
          .state = std::string(disk_.damaged() ? "damaged" : state),
          .generation = generation_,
          .workspace = plan_->request.workspace,
          .image = plan_->image,
          .enforced = plan_->enforced(),
          .labels = plan_->request.labels,
          .warnings = plan_->warnings,
          .writable_paths = plan_->request.writable_paths,
          .workspace_mode = plan_->workspace_mode,
          .image_digest = plan_->image_digest()};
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
  if (asked_if_empty_ && init_ != nullptr && init_->state().halts_owed == 0) {
    asked_if_empty_ = false;
    if (init_->state().empty) {
      has_services_ = false;
      build_->safeguards.set_services(false);
    }
  }
  flush_drains();
  changed.notify();
}

void Sandbox::on_lease_ended() {
  if (!lasting()) return;
  restart_idle_timer();
  if (init_ != nullptr) prepare_reaper();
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
  erase_record();
  on_idle_ = nullptr;
  if (rescuer) std::exchange(rescuer, nullptr)->begin_close();
  begin_stop();
}

loop::Task<void> Sandbox::halt(std::shared_ptr<Sandbox> self) {
  Sandbox& sandbox = *self;
  if (sandbox.build_ && sandbox.has_services()) co_await sandbox.record_services_attempts();
  // A close that comes during a stop is seen to by another round.
  for (bool again = true; again;) {
    co_await loop::until(sandbox.changed, [&sandbox] { return sandbox.holds_ == 0; });
    const bool quit = sandbox.closed_;
    if (sandbox.build_) co_await sandbox.kill_all(quit);
    if (sandbox.build_ && sandbox.egress() != nullptr) {
      loop::Task<void> ending = sandbox.lost_ ? sandbox.egress()->finish() : sandbox.egress()->flush(true);
      co_await std::move(ending);
    }
    sandbox.enter(State::kDraining);
    co_await loop::until(sandbox.changed,
                         [&sandbox] { return std::ranges::none_of(sandbox.leases_, &Lease::interrupted); });
    again = sandbox.closed_ != quit;
    if (again) sandbox.enter(State::kKilling);
  }
  if (sandbox.build_ && sandbox.recording() != nullptr) co_await sandbox.recording()->finish_services();
  if (sandbox.build_ && sandbox.stage() != nullptr) {
    co_await sandbox.stage()->take_leftovers(sandbox.lost_);
    sandbox.disk_.untaken = false;
  }
  if (sandbox.closed_ && !sandbox.lost_ && sandbox.build_) co_await sandbox.kill_all(true);
  if (sandbox.lost_ && sandbox.build_) {
    sandbox.build_->backing->destroy();
    sandbox.build_->safeguards.close();
    sandbox.build_->recording.reset();
    sandbox.build_->in_totals.reset();
    // No meter will walk it again, and this is what makes its size known for the totals.
    if (!sandbox.closed_) loop::spawn(sandbox.helpers_.layers.sync_quietly(sandbox.disk_.open_layers()));
  }
  if (sandbox.closed_) {
    sandbox.disk_ = {};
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
    build_->backing->destroy();
    co_await loop::until(
        changed, [this] { return build_->backing->destroyed(); },
        loop::after(said.stuck ? kStuckRemovalSeconds : kRemovalSeconds));
  }
  has_services_ = false;
  build_->safeguards.set_services(false);
  const auto round = build_->safeguards.check();
  co_await loop::until(build_->safeguards.changed,
                       [&] { return build_->safeguards.is_over(*round, Safeguards::kCheckSeconds); });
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
  if (spare_reaper_ || !admits() || lost_ || plan_->limits.pids.value_or(kRoomyPids) < kRoomyPids) return;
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
    if (!leases_.empty() || !admits() || lost_ || asleep()) return;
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

void Sandbox::watch_for_idle_stop() {
  const policy::Profile* const profile =
      helpers_.policy ? helpers_.policy->find(plan_->profile->name) : nullptr;
  if (profile == nullptr || !profile->idle_stop_seconds) {
    idle_stop_timer_ = {};
    return;
  }
  const double left = *profile->idle_stop_seconds - loop::seconds_of(loop::Clock::now() - used_at_);
  idle_stop_timer_.at(loop::after(left), [this, key = profile->cite("idle_stop")] {
    if (!leases_.empty() || state_ != State::kRunning) return;
    record_event("sandbox.stop", "it was idle for as long as " + key + " allows");
    begin_stop();
  });
}

void Sandbox::restart_idle_timer() {
  used_at_ = loop::Clock::now();
  watch_for_idle_stop();
  if (!on_idle_) return;
  idle_timer_.at(loop::after(idle_seconds_), [this] {
    if (!leases_.empty() || !on_idle_ || owes_a_take()) return;
    if (rescuer && !rescuer->leases_.empty()) return restart_idle_timer();
    if (!plan_->rescue || refusal_) record_event("sandbox.close", "it was idle");
    std::exchange(on_idle_, nullptr)();
  });
}

}  // namespace pinfold::supervisor
