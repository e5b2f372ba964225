// The parts of `Sandbox` that change which layers it has: sleeping and waking, snapshots, and restoring.
#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "isolation/layer_layout.hpp"
#include "supervisor/sandbox/lease.hpp"
#include "supervisor/store/ids.hpp"

namespace pinfold::supervisor {
namespace {

/// Each layer adds to the cost of every lookup, so a deeper stack is merged.
constexpr std::size_t kMergeDepth = 24;
constexpr double kSleepSeconds = 60;
constexpr double kFreezeSeconds = 10;
constexpr double kResendSeconds = 0.01;

/// Puts the newest merged layer in the place of those that it stands for.
void shorten(Stack& stack) {
  const auto merged =
      std::find_if(stack.rbegin(), stack.rend(), [](const auto& layer) { return layer->merged; });
  if (merged == stack.rend()) return;
  Stack shorter{(*merged)->merged};
  shorter.insert(shorter.end(), merged.base(), stack.end());
  stack = std::move(shorter);
}

/// Off any call's path: a sealed stack is synced, and merged if it is deep.
loop::Task<void> look_after(LayerStore& store, Stack stack) {
  if (stack.empty()) co_return;
  const std::shared_ptr<Layer> top = stack.back();
  shorten(stack);
  const bool merges = stack.size() >= kMergeDepth && std::ranges::none_of(stack, &Layer::merging);
  top->merging = top->merging || merges;
  try {
    Stack newest{top};
    if (!top->bytes) co_await store.sync(std::move(newest));
    if (merges) top->merged = co_await store.merge(stack);
  } catch (const Error& error) {
    base::log_error(error.what());
  }
  if (merges) top->merging = false;
}

}  // namespace

void Sandbox::open_layers() {
  const auto open = [this](Stack& stack, bool& is_open) {
    if (std::exchange(is_open, true)) return;
    shorten(stack);
    stack.push_back(helpers_.layers.make(disk_.owner));
  };
  if (plan_->scratch_on_disk()) open(disk_.own, disk_.own_is_open);
  if (plan_->staged()) open(disk_.staged, disk_.staged_is_open);
  if (plan_->staged() && disk_.lineage.empty()) disk_.lineage = random_id();
}

std::shared_ptr<void> Sandbox::hold() {
  ++holds_;
  return {nullptr, [self = shared_from_this()](void*) {
            --self->holds_;
            self->changed.notify();
          }};
}

void Sandbox::keep(RecordWriter writer, bool is_recorded) {
  record_writer_ = std::move(writer);
  if (is_recorded) recorded_ = disk_.all();
  if (!is_recorded) disk_.untaken = plan_->staged();
}

loop::Task<void> Sandbox::write_record() {
  if (!is_kept()) co_return;
  const Stack named = disk_.all();
  // If the write fails, either record may be the one on the disk.
  for (const auto& layer : named) {
    if (std::ranges::count(recorded_, layer) == 0) recorded_.push_back(layer);
  }
  const std::uint64_t number = ++records_written_;
  co_await record_writer_(*this);
  if (is_kept() && number == records_written_) recorded_ = named;
}

void Sandbox::erase_record() {
  if (std::exchange(record_writer_, nullptr)) helpers_.layers.erase_record(id_);
  recorded_.clear();
}

void Sandbox::resume_stopped(std::uint64_t generation) {
  generation_ = generation;
  state_ = State::kStopped;
}

void Sandbox::replan(std::shared_ptr<const policy::Plan> plan, std::optional<Error> refusal) {
  plan_ = std::move(plan);
  refusal_ = std::move(refusal);
}

loop::Task<bool> Sandbox::is_idle(const Lease& lease) {
  constexpr int kTries = 20;
  constexpr double kPauseSeconds = 0.0005;
  const auto at_work = [&lease](const Lease* other) { return other != &lease && other->admitted(); };
  if (std::ranges::any_of(leases_, at_work) || (residents && residents->count_alive() > 0)) co_return false;
  spare_reaper_.reset();
  asked_if_empty_ = false;
  const InitState& said = init_->state();
  // A reaper ends a moment after its channel is closed.
  for (int tries = 0; tries < kTries && init_->send(init::AskIfEmpty{}); ++tries) {
    const bool in_time = co_await loop::until(
        changed, [&said] { return said.halts_owed == 0 || said.settled(); }, loop::after(kFreezeSeconds));
    if (!in_time || said.settled()) co_return false;
    if (said.empty) co_return true;
    co_await loop::until(changed, [] { return false; }, loop::after(kPauseSeconds));
  }
  co_return false;
}

loop::Task<void> Sandbox::sleep() {
  if (asleep()) co_return;
  init_ = nullptr;
  spare_reaper_.reset();
  to_drain_.clear();
  has_services_ = false;
  asked_if_empty_ = false;
  build_->meter.reset();
  build_->in_totals.reset();
  if (recording() != nullptr) co_await recording()->finish_services();
  build_->recording.reset();
  backing().destroy();
  const bool gone =
      co_await loop::until(changed, [this] { return backing().destroyed(); }, loop::after(kSleepSeconds));
  if (egress() != nullptr) co_await egress()->finish();
  build_.reset();
  baseline.reset();
  if (gone) co_return;
  lost_ = true;
  throw Error(ErrorCode::kCommandUnavailable, "the sandbox's processes could not be ended");
}

bool Sandbox::needs_waking(const Lease& lease) const {
  if (asleep()) return true;
  // A container would lose its image's changes, and a sandbox in memory its scratch folders.
  const bool can_sleep = lasting() && plan_->scratch_on_disk() && !plan_->traits().is_container;
  return can_sleep && build_->stage && build_->stage->wants_new_layer() && !has_services() &&
         std::ranges::none_of(leases_,
                              [&lease](const Lease* other) { return other != &lease && other->admitted(); });
}

loop::Task<void> Sandbox::wake(Lease& lease, int connection) {
  if (!asleep() && connection < 0) co_return;
  const std::shared_ptr<void> held = hold();
  if (!asleep()) {
    const bool idle = co_await is_idle(lease);
    if (!idle || !stage()->wants_new_layer()) co_return;
    co_await sleep();
    disk_.staged.clear();
    disk_.staged_is_open = false;
  }
  const Disk before = disk_;
  std::exception_ptr failure;
  try {
    if (is_kept() && !before.open_layers().empty())
      co_await helpers_.layers.mark_unsynced(before.open_layers());
    begin_build(connection);
    loop::Cancellation never;
    co_await await_built(never);
    co_await open(*plan_, origin_, connection);
    disk_.untaken = plan_->staged();
    co_await write_record();
    co_return;
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  co_await sleep();
  disk_ = before;
  std::rethrow_exception(failure);
}

loop::Task<std::shared_ptr<void>> Sandbox::freeze() {
  // A fresh sandbox's init takes this request only while its command runs.
  if (init_ == nullptr || lost_ || (!lasting() && !init_->state().started)) co_return nullptr;
  std::shared_ptr<void> frozen = frozen_.lock();
  // It is asked each time, as a command may have started since an earlier freeze that still holds.
  const loop::Clock::time_point limit = loop::after(kFreezeSeconds);
  while (init_ != nullptr && !init_->state().settled() && loop::Clock::now() < limit &&
         !init_->send(init::Freeze{true}))
    co_await loop::until(changed, [] { return false; }, loop::after(kResendSeconds));
  if (frozen.use_count() == 0) frozen = frozen_.lock();
  if (frozen.use_count() == 0) {
    // `frozen_` keeps the deleter alive after it has run, so that must give the sandbox up.
    frozen = std::shared_ptr<void>(
        this, [self = shared_from_this()](void*) mutable { loop::spawn(thaw(std::move(self))); });
    frozen_ = frozen;
  }
  // What is read from a sandbox that does not answer is still safe to use, if perhaps of no single moment.
  co_await loop::until(
      changed,
      [this] { return init_ == nullptr || init_->state().halts_owed == 0 || init_->state().settled(); },
      loop::after(kFreezeSeconds));
  co_return frozen;
}

loop::Task<void> Sandbox::thaw(std::shared_ptr<Sandbox> self) {
  while (self->frozen_.expired() && self->init_ != nullptr && !self->init_->state().settled() &&
         !self->init_->send(init::Freeze{false}))
    co_await loop::until(self->changed, [] { return false; }, loop::after(kResendSeconds));
}

loop::Task<Disk> Sandbox::seal(const Lease& lease, loop::Cancellation& cancel) {
  co_await cancel.wait(changed, [this] { return admits(); });
  cancel.throw_if_requested();
  check_usable();
  const std::shared_ptr<void> held = hold();
  shorten(disk_.own);
  shorten(disk_.staged);
  if (std::max(disk_.own.size(), disk_.staged.size()) + 1 >= layout::kMaxLayers)
    throw Error(ErrorCode::kBusy,
                "the sandbox's earlier snapshots are still being merged: try again shortly");

  bool idle = asleep();
  if (!idle) idle = co_await is_idle(lease);
  std::shared_ptr<void> frozen;
  if (!idle) frozen = co_await freeze();
  // A task that is under way makes its own set when it ends.
  const bool has_task =
      std::ranges::any_of(leases_, [](const Lease* other) { return other->view_since().has_value(); });
  if (!asleep() && stage() != nullptr && !has_task) co_await stage()->take_leftovers(false);
  Disk sealed{.owner = disk_.owner, .own = disk_.own, .staged = disk_.staged, .image = disk_.image};
  if (idle) {
    co_await sleep();
    disk_.own_is_open = disk_.staged_is_open = disk_.untaken = false;
    co_await write_record();
  } else {
    if (disk_.own_is_open) sealed.own.back() = co_await helpers_.layers.copy(disk_.own.back());
    if (disk_.staged_is_open) sealed.staged.back() = co_await helpers_.layers.copy(disk_.staged.back());
  }
  for (const Stack& stack : {sealed.own, sealed.staged}) loop::spawn(look_after(helpers_.layers, stack));
  co_return sealed;
}

loop::Task<void> Sandbox::restore(Disk disk) {
  // Another call may be admitted between the end of a stop and this.
  do {
    begin_stop();
    co_await await_stop(true);
    co_await loop::until(changed, [this] { return admits(); });
  } while (std::ranges::any_of(leases_, &Lease::admitted));
  const std::shared_ptr<void> held = hold();
  co_await sleep();
  if (closed_) check_usable();
  if (rescuer) std::exchange(rescuer, nullptr)->begin_close();
  const Disk before = std::exchange(disk_, std::move(disk));
  try {
    co_await write_record();
  } catch (const Error&) {
    disk_ = before;
    throw;
  }
  lost_ = false;
}

}  // namespace pinfold::supervisor
