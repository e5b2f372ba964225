#include "supervisor/calls/job.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "supervisor/calls/confirmation.hpp"
#include "supervisor/rpc/exec_json.hpp"
#include "supervisor/store/records.hpp"

namespace pinfold::supervisor {
namespace {

using loop::Clock;
using loop::Task;

constexpr double kReaperSeconds = 30;
constexpr double kSecureSeconds = 30;

/// What an answer is about, less the words of the rule, which hold a line number.
std::pair<Json, std::optional<base::Who>> substance_of(const policy::Plan& plan) {
  Json shown = approval_json(plan);
  shown.erase("rule");
  return {std::move(shown), plan.profile->approvers};
}

}  // namespace

Job::Job(Services& services, Requester& requester, bool needs_room)
    : services_(services),
      requester_(requester),
      place_(services.queue, requester.caller().uid, requester.load(), requester.request_bytes(),
             needs_room) {
  services.heap.count_call();
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the loop itself fails, and then the daemon should end.
Job::~Job() {
  if (!use_) return;
  use_.reset();
  safeguards_->check([] {});
}

void Job::stop(Status status) {
  if (!stopped()) stopped_as_ = status;
  wakeup_.notify();
}

void Job::throw_if_stopped() const {
  if (stopped_as_ == Status::kCancelled) throw Error(ErrorCode::kCommandCancelled, "the call was cancelled");
  if (stopped()) throw Error(ErrorCode::kCommandEnvironmentInterrupted, "the sandbox was stopped or lost");
}

Task<bool> Job::wait_for(std::function<bool()> done, double patience) {
  const Clock::time_point task_end = task_end_.value_or(Clock::time_point::max());
  const std::function<bool()> over = [&] { return stopped() || done(); };
  const bool in_time = co_await wakeup_.until(over, std::min(task_end, loop::after(patience)));
  if (Clock::now() >= task_end) stop(Status::kTimedOut);
  co_return in_time || stopped();
}

Task<void> Job::get_approval(policy::Plan& plan, Decide decide, Json details) {
  while (plan.confirm) {
    co_await ask(plan, details);
    if (stopped()) co_return;
    const auto approved = substance_of(plan);
    plan = decide();
    if (substance_of(plan) == approved) co_return;
  }
}

Task<void> Job::ask(const policy::Plan& plan, Json details) {
  details["rule"] = *plan.confirm;
  Confirmation confirmation(services_, requester_, id_, plan, *plan.profile, details);
  if (task_end_ && *task_end_ <= Clock::now()) stop(Status::kTimedOut);
  if (stopped()) co_return;
  confirmation.ask([this] { wakeup_.notify(); });
  co_await wait_for([&confirmation] { return confirmation.answered(); }, loop::kForever);
  if (stopped()) co_return;
  confirmation.conclude();
  approved_until_ = loop::after(plan.profile->approval_seconds);
}

Task<void> Job::get_turn(const policy::Profile& profile) {
  if (stopped()) co_return;
  place_.wait_for_turn(profile.concurrency, [this] { wakeup_.notify(); });
  co_await wait_for([this] { return place_.running(); }, loop::kForever);
  if (!stopped() && approved_until_ && Clock::now() > *approved_until_)
    throw Error(ErrorCode::kUserRejected, "the approval expired while the call waited for its turn");
}

void Job::conclude(std::string_view type, const Log::Members& members, ErrorCode otherwise,
                   std::string_view outcome) {
  concluded_ = true;
  if (const auto cause = services_.log.note(type, id_, members))
    throw Error(otherwise, fmt::format("{}, but the result is withheld, as the log cannot be written: {}",
                                       outcome, *cause));
}

Task<void> Job::join(std::shared_ptr<Lasting> sandbox, bool writes_file) {
  if (stopped()) co_return;
  const Lasting::Member& member =
      member_.emplace(sandbox, writes_file ? &requester_.load() : nullptr, [this] {
        if (member_->interrupted()) stop(Status::kEnvironmentInterrupted);
        wakeup_.notify();
      });
  co_await wait_for(
      [&member, writes_file] { return member.admitted() && (!writes_file || member.first_writer()); },
      loop::kForever);
}

Task<base::Fd> Job::open_reaper(Lasting& sandbox) {
  base::Fd channel;
  const bool in_time =
      co_await wait_for([&] { return static_cast<bool>(channel = sandbox.open_task()); }, kReaperSeconds);
  if (!in_time)
    throw Error(ErrorCode::kCommandUnavailable, "the sandbox's init takes no requests: stop it or close it");
  co_return channel;
}

Task<bool> Job::await_round(std::shared_ptr<Safeguards::Round> round, double seconds, bool until_stopped) {
  round->on_change = [this] { wakeup_.notify(); };
  const std::function<bool()> over = [&] { return round->done || safeguards_->waited_seconds() >= seconds; };
  if (until_stopped) {
    co_await wait_for(over, loop::kForever);
  } else {
    co_await wakeup_.until(over, loop::after(loop::kForever));
  }
  round->on_change = [] {};
  notices_.insert(notices_.end(), round->notices.begin(), round->notices.end());
  co_return round->done;
}

Task<void> Job::secure(std::shared_ptr<Safeguards> safeguards, bool changes) {
  if (stopped()) co_return;
  safeguards_ = std::move(safeguards);
  if (changes) use_.emplace(safeguards_);
  const auto round = safeguards_->prepare(changes, [] {});
  const bool answered = co_await await_round(
      round, std::clamp(timeout_seconds_, Safeguards::kCheckSeconds, kSecureSeconds), true);
  if (!answered && timeout_seconds_ <= kSecureSeconds) stop(Status::kTimedOut);
  if (stopped()) co_return;
  if (!answered)
    throw Error(ErrorCode::kCommandUnavailable, "the workspace does not answer; is its file system hanging?");
  if (round->error) throw Error(*round->error);
}

Task<void> Job::check_workspace() {
  if (!use_) co_return;
  use_.reset();
  const auto round = safeguards_->check([] {});
  const bool answered = co_await await_round(round, Safeguards::kCheckSeconds, false);
  if (!answered || round->error)
    notices_.push_back(fmt::format("The workspace could not be checked for git hooks and settings ({}).",
                                   answered ? round->error->what() : "it does not answer"));
}

Task<InitLink*> Job::get_reaper(std::shared_ptr<Lasting> sandbox, const policy::Profile& profile,
                                Access access, std::function<base::Fd()> kept) {
  co_await join(sandbox, access == Access::kWritesFile);
  co_await get_turn(profile);
  co_await secure(sandbox->safeguards(), access != Access::kReadsFile);
  base::Fd channel = kept && !stopped() ? kept() : base::Fd();
  if (!channel) channel = co_await open_reaper(*sandbox);
  co_return stopped() ? nullptr : &reaper_.emplace(std::move(channel), true, [this] { wakeup_.notify(); });
}

Task<void> Job::await_client() {
  if (!requester_.behind()) co_return;
  member_.reset();
  place_.finish();
  co_await wakeup_.until([this] { return !requester_.behind(); }, loop::after(loop::kForever));
}

}  // namespace pinfold::supervisor
