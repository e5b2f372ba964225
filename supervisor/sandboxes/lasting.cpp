#include "supervisor/sandboxes/lasting.hpp"

#include <poll.h>

#include <algorithm>

#include "base/channel.hpp"
#include "supervisor/audit/records.hpp"
#include "supervisor/exec/requester.hpp"
#include "supervisor/ids.hpp"

namespace pinfold::supervisor {
namespace {

constexpr double kRemovalSeconds = 60;
/// If a process is stuck in the kernel. The launcher goes on trying.
constexpr double kStuckRemovalSeconds = 1;
constexpr double kServicesSeconds = 1;
constexpr std::uint64_t kRoomyPids = 64;

}  // namespace

Lasting::Member::Member(std::shared_ptr<Lasting> sandbox, const void* writer, loop::Callback on_change)
    : sandbox_(std::move(sandbox)),
      writer_(writer),
      on_change_(std::move(on_change)),
      admitted_(!sandbox_->stopping_) {
  sandbox_->check_usable();
  sandbox_->members_.push_back(this);
  sandbox_->asked_if_empty_ = false;
  for (Member* member : {this, sandbox_->members_.front()}) member->alone_ = sandbox_->members_.size() == 1;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the loop itself fails, and then the daemon should end.
Lasting::Member::~Member() {
  sandbox_->members_.remove(this);
  sandbox_->restart_idle_timer();
  sandbox_->prepare_reaper();
  sandbox_->watch_services();
  if (writer_ != nullptr || sandbox_->stopping_) sandbox_->notify();
}

bool Lasting::Member::first_writer() const {
  return *std::ranges::find_if(sandbox_->members_,
                               [this](const Member* member) { return member->writer_ == writer_; }) == this;
}

Lasting::Lasting(Helpers& helpers, Log& log, std::string id, policy::Plan plan, int connection)
    : log_(log),
      id_(std::move(id)),
      plan_(std::move(plan)),
      sandbox_(helpers, plan_, connection, [this] { on_change(); }) {}

loop::Task<void> Lasting::build(Helpers& helpers, Requester& requester, std::function<bool()> give_up) {
  const loop::Clock::time_point limit = loop::after(sandbox_.patience());
  co_await wakeup_.until([this, &give_up] { return give_up() || !sandbox_.building(); }, limit);
  if (give_up()) co_return;
  InitLink& init = sandbox_.init();
  if (plan_.network == Network::kAllow) {
    egress_.emplace(log_, plan_, origin_record(requester.caller(), "sandbox", id_),
                    [this] { wakeup_.notify(); });
    co_await egress_->start(helpers, init, requester.connection(), wakeup_);
  }
  const bool sent = init.send(init::Last{plan_.backend == Backend::kNative && !plan_.request.workspace});
  co_await wakeup_.until([&init] { return init.state().halts_owed == 0 || init.state().settled(); }, limit);
  if (!sent || init.state().halts_owed != 0 || init.state().settled())
    throw Error(ErrorCode::kCommandUnavailable, "the sandbox was lost as it started");
  init_ = &init;
  // These would count every command and service together.
  for (const auto shared : {init::Counter::kCpuNanoseconds, init::Counter::kCpuStat})
    init.counters().erase(shared);
}

void Lasting::tell(std::string_view type, std::string_view reason) {
  log_.note(type, random_id(),
            [&] { return Json{{"sandbox", id_}, {"generation", generation_}, {"reason", reason}}; });
}

void Lasting::notify() {
  wakeup_.notify();
  for (const Member* member : members_) member->on_change_();
}

void Lasting::on_change() {
  if (init_ != nullptr && init_->state().settled() && !lost_) {
    if (!closing_) tell("sandbox.lost", "its init has gone");
    lost_ = true;
    begin_stop(std::nullopt);
  }
  if (asked_if_empty_ && init_->state().halts_owed == 0) {
    asked_if_empty_ = false;
    if (init_->state().empty) {
      has_services_ = false;
      safeguards()->set_services(false);
    }
  }
  flush_drains();
  notify();
}

/// While services may run, the host's own changes to the workspace cannot be told from theirs, nor a
/// command's use of a limit. So it is worth knowing when they have ended.
void Lasting::watch_services() {
  if (!has_services_) return;
  services_timer_.at(loop::after(kServicesSeconds), [this] {
    if (!members_.empty() || stopping_ || lost_) return;
    spare_reaper_.reset();
    if (init_->state().halts_owed == 0) asked_if_empty_ = init_->send(init::AskIfEmpty{});
    watch_services();
  });
}

void Lasting::expire_after(double idle_seconds, loop::Callback on_idle) {
  idle_seconds_ = idle_seconds;
  on_idle_ = std::move(on_idle);
  restart_idle_timer();
}

void Lasting::restart_idle_timer() {
  if (!on_idle_) return;
  idle_timer_.at(loop::after(idle_seconds_), [this] {
    if (!members_.empty() || !on_idle_) return;
    tell("sandbox.close", "it was idle");
    std::exchange(on_idle_, nullptr)();
  });
}

double Lasting::patience() const {
  return std::min(10 + (5 / plan_.limits.cpus.value_or(1)), init::kLastingReapMs / 1000.0);
}

void Lasting::check_usable() const {
  if (closing_) throw Error(ErrorCode::kNotFound, "sandbox " + id_ + " has been closed");
  if (lost_) {
    throw Error(ErrorCode::kCommandUnavailable,
                "sandbox " + id_ + " was lost, with all but its workspace: close it and create another");
  }
}

base::Fd Lasting::open_task() {
  check_usable();
  base::Fd spare = std::move(spare_reaper_);
  pollfd gone{spare.get(), POLLIN, 0};
  return spare && ::poll(&gone, 1, 0) == 0 ? std::move(spare) : fork_reaper();
}

/// Off the next call's path. Not under a tight limit on pids, where one more process would be felt.
void Lasting::prepare_reaper() {
  if (spare_reaper_ || stopping_ || lost_ || plan_.limits.pids.value_or(kRoomyPids) < kRoomyPids) return;
  try {
    spare_reaper_ = fork_reaper();
  } catch (const base::Failure&) {
    return;  // Out of descriptors, which the next call will report if it still is so.
  }
}

base::Fd Lasting::fork_reaper() {
  auto [ours, theirs] = base::make_channel();
  if (init_->send(init::Open{}, {theirs.get()})) return std::move(ours);
  init_->watch_for_room();
  return {};
}

std::uint64_t Lasting::revive() {
  if (std::exchange(stopped_, false)) {
    ++generation_;
    tell("sandbox.restart", "a command came after a stop");
  }
  return generation_;
}

void Lasting::drain(base::Fd pipe) {
  if (pipe && !stopping_) to_drain_.push_back(std::move(pipe));
  flush_drains();
}

/// Closing one instead would kill its service with SIGPIPE.
void Lasting::flush_drains() {
  while (!to_drain_.empty() && (lost_ || init_->send(init::Drain{}, {to_drain_.back().get()})))
    to_drain_.pop_back();
  if (!to_drain_.empty()) init_->watch_for_room();
}

void Lasting::begin_stop(std::optional<std::uint64_t> generation) {
  if (generation && (generation != generation_ || stopping_ || stopped_))
    return;  // That life is over already.
  // Those that were waiting out an earlier stop came before this one.
  for (Member* member : members_) member->interrupted_ = true;
  if (!std::exchange(stopping_, true)) {
    killed_ = false;
    spare_reaper_.reset();
    loop::spawn(halt(shared_from_this()));
  }
  notify();
}

void Lasting::begin_close() {
  closing_ = true;
  on_idle_ = nullptr;
  begin_stop(std::nullopt);
}

loop::Task<void> Lasting::kill_all(bool quit) {
  const InitState& init = init_->state();
  bool sent = false;
  const std::function<bool()> confirmed = [&] {
    if (!sent) sent = init_->send(init::Halt{quit});
    if (!sent) init_->watch_for_room();
    return init.settled() || (sent && init.halts_owed == 0);
  };
  const bool in_time = co_await wakeup_.until(confirmed, loop::after(patience()));
  if (quit || !in_time || init.settled() || !init.halted_cleanly) {
    if (!quit && !lost_) tell("sandbox.lost", "its processes could not be ended");
    lost_ = true;
    sandbox_.destroy();
    co_await wakeup_.until([this] { return sandbox_.destroyed(); },
                           loop::after(init.stuck ? kStuckRemovalSeconds : kRemovalSeconds));
  }
  has_services_ = false;
  co_await check_workspace();
}

loop::Task<void> Lasting::check_workspace() {
  Safeguards& safeguards = *sandbox_.safeguards();
  safeguards.set_services(false);
  const auto round = safeguards.check([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->wakeup_.notify();
  });
  co_await wakeup_.until(
      [&] { return round->done || safeguards.waited_seconds() >= Safeguards::kCheckSeconds; },
      loop::after(loop::kForever));
}

loop::Task<void> Lasting::halt(std::shared_ptr<Lasting> self) {
  Lasting& it = *self;
  // A close that comes during a stop is seen to by another round.
  for (bool again = true; again;) {
    const bool quit = it.closing_;
    co_await it.kill_all(quit);
    if (it.lost_ && it.egress_) co_await it.egress_->finish(it.wakeup_);
    it.killed_ = true;
    it.notify();
    co_await it.wakeup_.until([&it] { return std::ranges::none_of(it.members_, &Member::interrupted_); },
                              loop::after(loop::kForever));
    again = it.closing_ != quit;
  }
  if (it.lost_) {
    it.sandbox_.destroy();
    it.safeguards()->close();
  }
  it.stopping_ = false;
  it.stopped_ = true;
  ++it.stops_;
  for (Member* member : it.members_) member->admitted_ = true;
  it.notify();
}

loop::Task<void> Lasting::await_stop(bool drained) {
  const std::uint64_t before = stops_;
  co_await wakeup_.until(
      [this, before, drained] { return !stopping_ || stops_ != before || (killed_ && !drained); },
      loop::after(loop::kForever));
}

SandboxInfo Lasting::info() const {
  const char* state = stopped_ ? "stopped" : "running";
  if (stopping_) state = "stopping";
  return {.id = id_,
          .backend = plan_.backend,
          .state = lost_ ? "lost" : state,
          .generation = generation_,
          .workspace = plan_.request.workspace,
          .image = plan_.image,
          .enforced = plan_.enforced(),
          .labels = plan_.request.labels,
          .warnings = plan_.warnings};
}

}  // namespace pinfold::supervisor
