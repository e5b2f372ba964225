// Learns from the engine how a container's init ends. The engine removes such a container at once and keeps
// no log of it, so it must be asked before the start.
#pragma once

#include <chrono>
#include <string>

#include "docker/engine.hpp"
#include "isolation/init_death.hpp"

namespace pinfold::docker {

class InitWatch {
 public:
  /// The container must not have started yet. If the engine refuses, only the cause of a death is lost.
  InitWatch(const Engine& engine, const std::string& container);

  /// Waits until init connects to `listener`. Throws as soon as it has died, or if it takes too long.
  void await_connection(int listener, std::chrono::milliseconds timeout);
  /// For an init that is known to have ended. It waits a few seconds at most.
  init::Death await_death();

 private:
  using Clock = std::chrono::steady_clock;

  /// A response that goes on for as long as the container runs.
  struct Stream {
    /// It is empty once the response has ended.
    base::Fd socket;
    std::string received;

    void read_some();
    [[nodiscard]] bool has_begun() const;
    /// It is empty unless the call succeeded.
    [[nodiscard]] std::string_view body() const;
  };

  /// Reads both streams until `done`, `end`, or `listener` is readable. Returns true for the last of these.
  template <class Done>
  bool read_until(const Done& done, Clock::time_point end, int listener = -1);
  [[nodiscard]] init::Death death() const;

  Stream exit_;
  Stream output_;
};

}  // namespace pinfold::docker
