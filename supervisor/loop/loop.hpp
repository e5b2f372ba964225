// The process's one event loop. Asio stays behind this header, which keeps builds quick and gives one rule
// that Asio does not: whoever asks for a callback holds a `Watch`, a `Timer` or a `Subscription`, and the
// callback never runs once that is destroyed.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::supervisor::loop {

using Clock = std::chrono::steady_clock;
using Callback = std::function<void()>;

void run();
void stop();
/// Runs `callback` soon, and not from within the caller. It must own all that it uses.
void post(Callback callback);

/// Now plus `seconds`, which may be negative or huge.
Clock::time_point after(double seconds);
inline constexpr double kForever = 1e12;
double unix_now();
inline double seconds_of(Clock::duration span) { return std::chrono::duration<double>(span).count(); }

/// Keeps a callback wanted for as long as it is held.
using Subscription = std::shared_ptr<const void>;

/// Says that its owner has changed. A coroutine waits for that with `until`. Either side may be destroyed
/// first.
class Signal {
 public:
  Signal() = default;
  Signal(const Signal&) = delete;
  Signal& operator=(const Signal&) = delete;

  [[nodiscard]] Subscription subscribe(Callback callback) const;
  /// Calls each subscriber from within this call. A subscriber may destroy the signal.
  void notify() const;

 private:
  mutable std::vector<std::weak_ptr<const Callback>> subscribers_;
};

enum class Event : std::uint8_t { kReadable, kWritable, kHungUp };

/// Owns a descriptor, and makes it non-blocking.
class Watch {
 public:
  Watch() = default;
  explicit Watch(base::Fd fd);
  Watch(Watch&&) noexcept = default;
  Watch& operator=(Watch&& other) noexcept;
  ~Watch() { close(); }

  explicit operator bool() const { return state_ != nullptr; }
  [[nodiscard]] int fd() const;
  /// Calls back once, perhaps spuriously. It does nothing if it is closed, or already waits for that event.
  void when(Event event, Callback callback);
  /// Gives the descriptor back, still non-blocking.
  base::Fd release();
  void close() noexcept;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

class Timer {
 public:
  /// Replaces the callback that is pending, if any.
  void at(Clock::time_point time, Callback callback);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pinfold::supervisor::loop
