#include "supervisor/exec/queue.hpp"

#include <fmt/format.h>

#include "pinfold/error.hpp"

namespace pinfold::supervisor {
namespace {

/// Of requests held in memory.
constexpr std::size_t kMaxBytes = 256 << 20;

/// For calls that make room.
constexpr std::size_t kReserve = 2048;

std::size_t half(std::size_t whole) { return whole - (whole / 2); }

}  // namespace

Queue::Place::Place(Queue& queue, Load& connection, std::size_t bytes, bool needs_room)
    : queue_(queue), connection_(connection), bytes_(bytes) {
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
  for (Load* load : {&queue_.total_, &connection_}) {
    ++load->calls;
    load->bytes += bytes_;
  }
}

Queue::Place::~Place() {
  for (Load* load : {&queue_.total_, &connection_}) {
    --load->calls;
    load->bytes -= bytes_;
  }
  finish();
}

void Queue::Place::finish() {
  if (!std::exchange(running_, false)) return (void)queue_.waiting_.remove(this);
  --queue_.total_.running;
  --connection_.running;
  --queue_.running_by_caller_[caller_];
  queue_.advance();
}

void Queue::Place::wait_for_turn(std::uint32_t caller, std::optional<std::uint64_t> most,
                                 loop::Callback on_turn) {
  caller_ = caller;
  most_ = most.value_or(UINT64_MAX);
  on_turn_ = std::move(on_turn);
  queue_.waiting_.push_back(this);
  queue_.advance();
}

void Queue::advance() {
  for (auto next = waiting_.begin(); next != waiting_.end() && total_.running < max_running_;) {
    Place& place = **next;
    if (place.connection_.stalled || place.connection_.running >= half(max_running_) ||
        running_by_caller_[place.caller_] >= place.most_) {
      ++next;
      continue;
    }
    next = waiting_.erase(next);
    ++total_.running;
    ++place.connection_.running;
    ++running_by_caller_[place.caller_];
    place.running_ = true;
    place.on_turn_();
  }
}

}  // namespace pinfold::supervisor
