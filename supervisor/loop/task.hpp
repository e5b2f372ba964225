// Coroutines, for flows that should read from top to bottom.
#pragma once

// Boost 1.81's awaitable.hpp needs this first.
#include <utility>

#include <boost/asio/awaitable.hpp>

#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor::loop {

template <class T>
using Task = boost::asio::awaitable<T>;

/// An exception that leaves `task` ends the process.
void spawn(Task<void> task);

/// Lets coroutines sleep until callbacks have made some condition true.
class Wakeup {
 public:
  Wakeup();
  ~Wakeup();

  /// Has the condition looked at again.
  void notify();
  /// False if `limit` came first.
  Task<bool> until(std::function<bool()> condition, Clock::time_point limit);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pinfold::supervisor::loop
