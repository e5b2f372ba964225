// Coroutines, for flows that should read from top to bottom, and the one way to wait and to cancel.
#pragma once

// Boost 1.81's awaitable.hpp needs this first.
#include <array>
#include <list>
#include <optional>
#include <span>
#include <utility>

#include <boost/asio/awaitable.hpp>

#include "pinfold/names.hpp"
#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor::loop {

/// GCC 12 destroys twice an aggregate or a lambda that is made within a `co_await` expression, even as a
/// default argument. So unless it is trivial, as a lambda that captures by reference is, give it a name
/// first.
template <class T>
using Task = boost::asio::awaitable<T>;

/// On the loop, `task` runs up to its first wait from within this call. An exception that leaves it ends the
/// process.
void spawn(Task<void> task);

/// The signals that one wait listens to, written `one | another`.
class Signals {
 public:
  static constexpr std::size_t kMost = 5;

  Signals(const Signal& signal) : signals_{&signal} {}

  friend Signals operator|(Signals some, const Signal& another) {
    some.signals_.at(some.count_++) = &another;
    return some;
  }
  [[nodiscard]] std::span<const Signal* const> all() const { return {signals_.data(), count_}; }

 private:
  std::array<const Signal*, kMost> signals_;
  std::size_t count_ = 1;
};

inline Signals operator|(const Signal& one, const Signal& another) { return Signals(one) | another; }

using Condition = std::function<bool()>;

/// Sleeps until `condition` holds, and looks at it again whenever one of `signals` is notified. Returns false
/// if `limit` came first. The condition must have no side effect.
Task<bool> until(Signals signals, Condition condition, Clock::time_point limit = Clock::time_point::max());

/// Lets everything else that is ready run first.
Task<void> yield();

/// The wish that some work should end, and the status that it then ends with. The first wish counts.
class Cancellation {
 public:
  Cancellation() = default;
  /// A part of some work is cancelled with the whole, but not the other way round.
  explicit Cancellation(const Cancellation* whole);

  void request(Status status);
  [[nodiscard]] bool requested() const { return status_.has_value(); }
  [[nodiscard]] std::optional<Status> status() const { return status_; }
  /// For a call that has no result to carry a status.
  void throw_if_requested() const;

  /// Like `until`, but it also ends when this is requested. Returns false only if `seconds` passed.
  Task<bool> wait(Signals signals, Condition condition, double seconds = kForever);

  /// The same for an event on a descriptor.
  Task<bool> wait_for(Watch& watch, Event event, double seconds = kForever);

  /// A `wait` that reaches this time requests `kTimedOut`.
  std::optional<Clock::time_point> deadline;
  Signal changed;

 private:
  std::optional<Status> status_;
  Subscription whole_;
};

/// Lets coroutines have something one at a time, in the order that they came.
class Turnstile {
 public:
  /// A place in the line, held until it is destroyed.
  class Place {
   public:
    explicit Place(std::shared_ptr<Turnstile> line) : line_(std::move(line)) {
      line_->places_.push_back(this);
    }
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

    /// Waits until it is first, or `cancel` is requested.
    Task<void> reach_front(Cancellation& cancel);

   private:
    std::shared_ptr<Turnstile> line_;
    Signal is_first_;
  };

  [[nodiscard]] bool empty() const { return places_.empty(); }

 private:
  std::list<Place*> places_;
};

}  // namespace pinfold::supervisor::loop
