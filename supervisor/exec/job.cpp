#include "supervisor/exec/job.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include <fmt/format.h>

namespace pinfold::supervisor {
namespace {

using loop::Clock;
using loop::Task;

constexpr double kApprovalSeconds = 600;
constexpr double kKeeperSeconds = 30;

}  // namespace

Job::Job(Services& services, Requester& requester, bool needs_room)
    : services_(services),
      requester_(requester),
      place_(services.queue, requester.load(), requester.request_bytes(), needs_room) {}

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

Task<void> Job::get_approval(const std::string& id, const policy::Plan& plan) {
  if (!plan.confirm || stopped() || (task_end_ && *task_end_ <= Clock::now())) co_return;
  requester_.ask_approval(id, plan, [this](std::optional<std::string> rejection) {
    answered_ = true;
    rejection_ = std::move(rejection);
    wakeup_.notify();
  });
  const bool in_time = co_await wait_for([this] { return answered_; }, kApprovalSeconds);
  if (!in_time) rejection_ = fmt::format("no answer came in {} s", kApprovalSeconds);
  if (rejection_ && !stopped())
    throw Error(ErrorCode::kUserRejected, fmt::format("{}, and {}", *plan.confirm, *rejection_));
}

Task<void> Job::get_turn() {
  if (stopped()) co_return;
  place_.wait_for_turn([this] { wakeup_.notify(); });
  co_await wait_for([this] { return place_.running(); }, loop::kForever);
}

Task<InitLink*> Job::get_keeper(std::shared_ptr<Lasting> sandbox, bool writes_file) {
  if (stopped()) co_return nullptr;
  const Lasting::Member& member =
      member_.emplace(sandbox, writes_file ? &requester_.load() : nullptr, [this] {
        if (member_->interrupted()) stop(Status::kEnvironmentInterrupted);
        wakeup_.notify();
      });
  co_await wait_for(
      [&member, writes_file] { return member.admitted() && (!writes_file || member.first_writer()); },
      loop::kForever);
  co_await get_turn();
  base::Fd channel;
  const bool in_time =
      co_await wait_for([&] { return static_cast<bool>(channel = sandbox->open_task()); }, kKeeperSeconds);
  if (!in_time)
    throw Error(ErrorCode::kCommandUnavailable, "the sandbox's init takes no requests: stop it or close it");
  co_return stopped() ? nullptr : &keeper_.emplace(std::move(channel), true, [this] { wakeup_.notify(); });
}

Task<void> Job::await_client() {
  if (!requester_.behind()) co_return;
  member_.reset();
  place_.finish();
  co_await wakeup_.until([this] { return !requester_.behind(); }, loop::after(loop::kForever));
}

std::pair<base::Fd, base::Fd> make_pipe() {
  std::array<int, 2> ends{};
  base::check(::pipe2(ends.data(), O_CLOEXEC), "pipe");
  std::pair<base::Fd, base::Fd> pipe{ends[0], ends[1]};
  base::check(::fchmod(ends[0], 0666), "chmod a pipe");
  return pipe;
}

}  // namespace pinfold::supervisor
