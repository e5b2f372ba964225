// The broker's three requests. The engine is slow, so each container has a thread of its own.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <semaphore>

#include "base/channel.hpp"
#include "docker/engine_info.hpp"

namespace pinfold::docker {

/// Removes the containers of daemons that have died. It is no error if there is no engine.
void try_to_remove_leftovers(const Setup& setup) noexcept;

class Broker {
 public:
  Broker(Setup setup, base::Fd supervisor);

  [[nodiscard]] int channel() const { return supervisor_.get(); }
  void answer(base::Packet packet);
  /// Removes every container, and waits for that for a few seconds.
  void finish();

  /// Only the main thread uses these. Each container's thread has a copy of its own grant.
  launcher::Grants grants;

 private:
  void run_container(std::uint64_t ticket, const launcher::Create& request, const launcher::Grant& grant,
                     const base::Caller& caller);
  void report_engine(std::uint64_t ticket);
  /// Asks the engine, unless it has answered within `most_age`.
  EngineInfo engine_info(std::chrono::seconds most_age);
  [[nodiscard]] bool released(std::uint64_t ticket);
  void reply(const launcher::Reply& message, const std::vector<int>& fds = {}) const;

  const Setup setup_;
  base::Fd supervisor_;
  std::mutex mutex_;
  std::condition_variable changed_;
  /// Each has its release, once that has come.
  std::map<std::uint64_t, std::optional<launcher::Release>> containers_;
  std::optional<EngineInfo> engine_info_;
  std::chrono::steady_clock::time_point described_at_;
  bool reporting_ = false;
  /// An engine that is given many at once makes each miss its deadline.
  std::counting_semaphore<> starting_{4};
  bool swept_ = false;
};

}  // namespace pinfold::docker
