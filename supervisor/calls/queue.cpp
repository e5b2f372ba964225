#include "supervisor/calls/queue.hpp"

#include <fmt/format.h>

#include "base/shares.hpp"
#include "pinfold/error.hpp"

namespace pinfold::supervisor {
namespace {

/// Of requests held in memory.
constexpr std::size_t kMaxBytes = 256 << 20;

/// For calls that make room.
constexpr std::size_t kReserve = 2048;

std::size_t half(std::size_t whole) { return whole - (whole / 2); }

}  // namespace

Queue::Place::Place(Queue& queue, std::uint32_t caller, Load& connection, std::size_t bytes, bool needs_room)
    : queue_(queue), caller_(queue.by_caller_[caller]), connection_(connection), bytes_(bytes) {
  const auto check_room = [&](const Load& load, std::string_view whose, std::size_t calls,
                              std::size_t max_bytes) {
    if (needs_room ? load.calls < calls && load.bytes + bytes <= max_bytes : load.calls < calls + kReserve)
      return;
    throw Error(ErrorCode::kBusy,
                fmt::format("the queue is full: {} has {} calls of {} bytes in hand; try again "
                            "when some have ended",
                            whose, load.calls, load.bytes));
  };
  check_room(connection, "this connection", half(queue.max_running_) + half(queue.max_queued_),
             half(kMaxBytes));
  check_room(queue.total_, "the daemon", queue.max_running_ + queue.max_queued_, kMaxBytes);
  if (needs_room &&
      !(base::has_share(caller_.calls, queue.total_.calls, queue.max_running_ + queue.max_queued_) &&
        base::has_share(caller_.bytes, queue.total_.bytes, kMaxBytes, bytes))) {
    throw Error(
        ErrorCode::kBusy,
        fmt::format("the queue is full: you have {} calls in hand, and the rest is kept for other callers",
                    caller_.calls));
  }
  for (Load* load : {&queue_.total_, &caller_, &connection_}) {
    ++load->calls;
    load->bytes += bytes_;
  }
}

Queue::Place::~Place() {
  for (Load* load : {&queue_.total_, &caller_, &connection_}) {
    --load->calls;
    load->bytes -= bytes_;
  }
  finish();
}

void Queue::Place::finish() {
  if (!std::exchange(running_, false)) return (void)queue_.waiting_.remove(this);
  --queue_.total_.running;
  --connection_.running;
  --caller_.running;
  queue_.advance();
}

void Queue::Place::wait_for_turn(std::optional<std::uint64_t> most, loop::Callback on_turn) {
  most_ = most.value_or(UINT64_MAX);
  on_turn_ = std::move(on_turn);
  queue_.waiting_.push_back(this);
  queue_.advance();
}

void Queue::advance() {
  const auto may_start = [this](const Place& place) {
    return !place.connection_.stalled && place.connection_.running < half(max_running_) &&
           place.caller_.running < place.most_ &&
           base::has_share(place.caller_.running, total_.running, max_running_);
  };
  while (total_.running < max_running_) {
    auto next = waiting_.end();
    for (auto other = waiting_.begin(); other != waiting_.end(); ++other) {
      if ((next == waiting_.end() || (*other)->caller_.running < (*next)->caller_.running) &&
          may_start(**other))
        next = other;
    }
    if (next == waiting_.end()) return;
    Place& place = **next;
    waiting_.erase(next);
    ++total_.running;
    ++place.connection_.running;
    ++place.caller_.running;
    place.running_ = true;
    place.on_turn_();
  }
}

}  // namespace pinfold::supervisor
