#include "supervisor/sandbox/lease.hpp"

#include <algorithm>
#include <chrono>

#include "supervisor/store/records.hpp"

namespace pinfold::supervisor {
namespace {

constexpr double kReaperSeconds = 30;
constexpr double kSecureSeconds = 30;
constexpr double kDestroySeconds = 5;

}  // namespace

Lease::Lease(std::shared_ptr<Sandbox> sandbox, loop::Cancellation& cancel)
    : sandbox_(std::move(sandbox)),
      cancel_(cancel),
      admitted_(sandbox_->state() == Sandbox::State::kBuilding || !sandbox_->lasting()) {
  sandbox_->check_usable();
  sandbox_->leases_.push_back(this);
  sandbox_->asked_if_empty_ = false;
  for (Lease* lease : {this, sandbox_->leases_.front()}) lease->only_call_ = sandbox_->leases_.size() == 1;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the loop itself fails, and then the daemon should end.
Lease::~Lease() {
  if (changing_) {
    changing_.reset();
    sandbox_->safeguards().check();
  }
  reaper_.reset();
  sandbox_->leases_.remove(this);
  sandbox_->on_lease_ended();
  if (give_back) give_back(std::move(sandbox_));
}

void Lease::interrupt() {
  interrupted_ = true;
  cancel_.request(Status::kEnvironmentInterrupted);
}

Json Lease::about() const {
  Json about = sandbox_->about_itself();
  about["exec"] = command->id;
  if (caller) about["caller"] = caller_json(*caller);
  if (!command->plan->request.labels.empty()) about["labels"] = command->plan->request.labels;
  return about;
}

bool Lease::alone(std::size_t own_residents) const {
  return only_call_ && !sandbox_->has_services_ && residents_alive() == own_residents;
}

loop::Task<void> Lease::await_admission(std::function<int()> connection) {
  const loop::Condition is_open = [this] { return sandbox_->admits(); };
  co_await cancel_.wait(sandbox_->changed, is_open);
  for (bool woken = false;
       !cancel_.requested() && (woken ? sandbox_->asleep() : sandbox_->needs_waking(*this)); woken = true) {
    sandbox_->check_usable();
    co_await sandbox_->wake(*this, connection());
    co_await cancel_.wait(sandbox_->changed, is_open);
  }
  admitted_ = !cancel_.requested();
  // Its view of the files would go out of date.
  if (admitted_ && sandbox_->rescuer) std::exchange(sandbox_->rescuer, nullptr)->begin_close();
}

loop::Task<void> Lease::secure(bool changes, double timeout_seconds) {
  // A snapshot may have begun while the call waited for its turn.
  if (sandbox_->holds_ > 0)
    co_await cancel_.wait(sandbox_->changed, [this] { return sandbox_->holds_ == 0; });
  if (cancel_.requested()) co_return;
  if (changes && sandbox_->meter() != nullptr) sandbox_->meter()->on_use();
  Stage* const stage = sandbox_->stage();
  if (stage == nullptr) {
    if (changes) changing_.emplace(sandbox_->safeguards());
    co_return co_await renew_covers(changes, timeout_seconds);
  }
  const auto place = stage->get_in_line();
  co_await place->reach_front(cancel_);
  if (cancel_.requested()) co_return;
  const std::int64_t since =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  co_await renew_covers(changes, timeout_seconds);
  if (cancel_.requested()) co_return;
  co_await stage->refresh(*this, changes, since);
  if (changes) view_since_ = since;
}

loop::Task<void> Lease::renew_covers(bool changes, double timeout_seconds) {
  Safeguards& safeguards = sandbox_->safeguards();
  const auto round = safeguards.prepare(changes);
  const double seconds = std::clamp(timeout_seconds, Safeguards::kCheckSeconds, kSecureSeconds);
  co_await cancel_.wait(safeguards.changed, [&] { return safeguards.is_over(*round, seconds); });
  notices.insert(notices.end(), round->notices.begin(), round->notices.end());
  if (!round->done && timeout_seconds <= kSecureSeconds) cancel_.request(Status::kTimedOut);
  if (cancel_.requested()) co_return;
  if (!round->done)
    throw Error(ErrorCode::kCommandUnavailable, "the workspace does not answer; is its file system hanging?");
  if (round->error) throw Error(*round->error);
  if (sandbox_->recording() != nullptr && sandbox_->lasting())
    co_await sandbox_->recording()->watch_new_mounts();
}

loop::Task<void> Lease::check_workspace() {
  if (!changing_) co_return;
  changing_.reset();
  co_await sandbox_->safeguards().check_into(notices);
}

loop::Task<TakenChanges> Lease::take_changes(std::string call) {
  TakenChanges taken;
  if (view_since_) taken = co_await sandbox_->stage()->take(*this, std::move(call));
  view_since_.reset();
  co_return taken;
}

loop::Task<base::Fd> Lease::open_reaper() {
  const loop::Clock::time_point limit = loop::after(kReaperSeconds);
  while (!cancel_.requested()) {
    if (base::Fd channel = sandbox_->take_reaper()) co_return channel;
    if (loop::Clock::now() >= limit)
      throw Error(ErrorCode::kCommandUnavailable,
                  "the sandbox's init takes no requests: stop it or close it");
    co_await sandbox_->init_->await_room(limit, &cancel_);
  }
  co_return base::Fd();
}

loop::Task<InitLink*> Lease::open_task(base::Fd kept) {
  if (sandbox_->lasting() && !kept) kept = co_await open_reaper();
  if (cancel_.requested()) co_return nullptr;
  if (!sandbox_->lasting() && sandbox_->init_->state().closed)
    co_await sandbox_->refuse_as_lost("before the command");
  co_return kept ? &reaper_.emplace(std::move(kept), true) : sandbox_->init_;
}

loop::Task<void> Lease::end_by_force() {
  if (!sandbox_->lasting()) {
    Backing& backing = sandbox_->backing();
    backing.destroy();
    co_await loop::until(
        backing.changed, [&backing] { return backing.destroyed(); }, loop::after(kDestroySeconds));
  } else {
    if (!interrupted_) {
      sandbox_->record_event("sandbox.stop", "a command's processes could not be ended alone");
      sandbox_->begin_stop();
    }
    co_await sandbox_->await_stop(false);
  }
  if (const auto cause = sandbox_->backing().cause_of_death(); cause && !sandbox_->closed_)
    notices.push_back("The sandbox was lost: its init " + *cause + ".");
}

void Lease::leave_behind(bool processes, std::array<base::Fd, 2> pipes) {
  Sandbox& sandbox = *sandbox_;
  if (!sandbox.lasting() || !admitted_) return;
  sandbox.has_services_ = sandbox.has_services_ || processes;
  sandbox.safeguards().set_services(sandbox.has_services_ || residents_alive() > 0);
  for (base::Fd& pipe : pipes) {
    if (pipe && !sandbox.stopping()) sandbox.to_drain_.push_back(std::move(pipe));
  }
  sandbox.flush_drains();
}

}  // namespace pinfold::supervisor
