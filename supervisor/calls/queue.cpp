#include "supervisor/calls/queue.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "base/shares.hpp"
#include "pinfold/error.hpp"

namespace pinfold::supervisor {
namespace {

/// The most that requests in hand may hold.
constexpr std::size_t kMaxBytes = 256 << 20;
/// How far beyond the bounds the calls that make room may go.
constexpr std::size_t kReserve = 2048;
/// A borrower can lend in turn, so there may be this many for each real turn.
constexpr std::size_t kLoansForATurn = 2;

std::size_t half(std::size_t whole) { return whole - (whole / 2); }

}  // namespace

Queue::Slot::Slot(Queue& queue, std::uint32_t caller, Load& connection, std::size_t bytes, bool needs_room)
    : queue_(queue),
      caller_(queue.by_caller_[caller]),
      connection_(connection),
      bytes_(bytes),
      arrival_(++queue.arrivals_) {
  if (queue.closed_ && needs_room)
    throw Error(ErrorCode::kCommandUnavailable, "the daemon is stopping: try again once it has been started");
  const auto check_room = [&](const Load& load, std::string_view whose, std::size_t calls,
                              std::size_t max_bytes) {
    if (needs_room ? load.calls < calls && load.bytes + bytes <= max_bytes : load.calls < calls + kReserve)
      return;
    throw Error(
        ErrorCode::kBusy,
        fmt::format("the queue is full: {} has {} calls of {} bytes in hand; try again when some have ended",
                    whose, load.calls, load.bytes));
  };
  const std::size_t max_calls = queue.max_running_ + queue.max_queued_;
  check_room(connection, "this connection", half(queue.max_running_) + half(queue.max_queued_),
             half(kMaxBytes));
  check_room(queue.total_, "the daemon", max_calls, kMaxBytes);
  if (needs_room && !(base::has_share(caller_.calls, queue.total_.calls, max_calls) &&
                      base::has_share(caller_.bytes, queue.total_.bytes, kMaxBytes, bytes))) {
    throw Error(
        ErrorCode::kBusy,
        fmt::format("the queue is full: you have {} calls in hand, and the rest is kept for other callers",
                    caller_.calls));
  }
  for (Load* load : loads()) {
    ++load->calls;
    load->bytes += bytes_;
  }
}

Queue::Slot::~Slot() {
  for (Load* load : loads()) {
    --load->calls;
    load->bytes -= bytes_;
  }
  finish();
}

void Queue::Slot::ask_for_turn(std::optional<std::uint64_t> most) {
  most_ = most.value_or(UINT64_MAX);
  queue_.waiting_.push_back(this);
  queue_.advance();
}

void Queue::Slot::finish() {
  if (!std::exchange(running_, false)) return (void)queue_.waiting_.remove(this);
  queue_.lending_.remove(this);
  // Its borrower takes its place, so there is one loan less unless it had neither lender nor borrower.
  for (Load* load : loads()) {
    --(lender_ != nullptr || borrower_ != nullptr ? load->borrowed : load->running);
    ++load->turns_ended;
  }
  if (lender_ != nullptr) lender_->borrower_ = borrower_;
  if (borrower_ != nullptr) borrower_->lender_ = lender_;
  lender_ = borrower_ = nullptr;
  queue_.advance();
}

void Queue::Slot::set_lending(bool lending) {
  queue_.lending_.remove(this);
  lends_after_ = queue_.arrivals_;
  if (lending && running_) queue_.lending_.push_back(this);
}

bool Queue::Slot::held_up_by_own() const {
  return !running_ && connection_.running >= std::min<std::uint64_t>(half(queue_.max_running_), most_);
}

Queue::Slot* Queue::next_in_turn() const {
  if (total_.running >= max_running_) return nullptr;
  Slot* next = nullptr;
  for (Slot* slot : waiting_) {
    if ((next == nullptr || slot->caller_.running < next->caller_.running) && !slot->connection_.stalled &&
        slot->connection_.running < half(max_running_) && slot->within_profile() &&
        base::has_share(slot->caller_.running, total_.running, max_running_))
      next = slot;
  }
  return next;
}

Queue::Slot* Queue::borrower_for(const Slot& lender) const {
  if (lender.borrower_ != nullptr || lender.connection_.stalled ||
      !base::has_share(lender.caller_.borrowed, total_.borrowed, kLoansForATurn * max_running_))
    return nullptr;
  // Half of the loans are kept for calls that end by themselves, so that a chain of them always has an end.
  const bool plenty = total_.borrowed < kLoansForATurn * max_running_ / 2;
  const auto found = std::ranges::find_if(waiting_, [&](const Slot* slot) {
    return (plenty || !slot->may_lend_) && slot->arrival_ > lender.lends_after_ &&
           &slot->connection_ == &lender.connection_ && slot->within_profile();
  });
  return found != waiting_.end() ? *found : nullptr;
}

void Queue::start(Slot& slot, Slot* lender) {
  waiting_.remove(&slot);
  for (Load* load : slot.loads()) ++(lender != nullptr ? load->borrowed : load->running);
  if (lender != nullptr) lender->borrower_ = &slot;
  slot.lender_ = lender;
  slot.running_ = true;
  slot.changed.notify();
}

void Queue::advance() {
  while (Slot* const next = next_in_turn()) start(*next, nullptr);
  for (Slot* lender : lending_) {
    if (Slot* const borrower = borrower_for(*lender)) start(*borrower, lender);
  }
}

}  // namespace pinfold::supervisor
