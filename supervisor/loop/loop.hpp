// The process's one event loop. Asio stays behind this header, which keeps builds quick and gives one rule
// that Asio does not: a callback never runs once the object that it was given to is destroyed.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/fd.hpp"

namespace pinfold::supervisor::loop {

using Clock = std::chrono::steady_clock;
using Callback = std::function<void()>;

void run();
void stop();
/// Runs `callback` soon, and not from within the caller.
void post(Callback callback);

/// Now plus `seconds`, which may be negative or huge.
Clock::time_point after(double seconds);
inline constexpr double kForever = 1e12;
double unix_now();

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
  /// Calls back once, perhaps spuriously. Does nothing if closed, or already waiting for that event.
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
