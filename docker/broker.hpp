// The broker's two requests. The engine is slow, so each container has a thread of its own.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <semaphore>

#include "base/channel.hpp"
#include "docker/setup.hpp"

namespace pinfold::docker {

class Broker {
 public:
  Broker(Setup setup, base::Fd supervisor);

  [[nodiscard]] int channel() const { return supervisor_.get(); }
  void answer(base::Packet packet);
  /// Once, in the background. It is no error if there is no engine.
  void sweep();
  /// The same, before there is any thread. A daemon that never uses Docker then never grows by libcurl's
  /// state.
  void sweep_in_child();
  /// Removes every container, and waits for that for a few seconds.
  void finish();

  /// Only for the main thread. Each container has a copy of its own.
  launcher::Grants grants;

 private:
  void keep(std::uint64_t ticket, const launcher::Create& request, const launcher::Grant& grant,
            const base::Caller& caller);
  [[nodiscard]] bool released(std::uint64_t ticket);
  void reply(const launcher::Reply& message, const std::vector<int>& fds = {}) const;

  const Setup setup_;
  base::Fd supervisor_;
  std::mutex mutex_;
  std::condition_variable changed_;
  /// Whether each has been released.
  std::map<std::uint64_t, bool> containers_;
  /// An engine that is given many at once makes each miss its deadline.
  std::counting_semaphore<> starting_{4};
  bool swept_ = false;
};

}  // namespace pinfold::docker
