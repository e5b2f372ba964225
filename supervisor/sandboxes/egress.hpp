// A sandbox's way to the proxy, and the records of what goes through it.
#pragma once

#include <deque>
#include <map>

#include "isolation/proxy/messages.hpp"
#include "supervisor/audit/log.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/sandboxes/sandbox.hpp"

namespace pinfold::supervisor {

class Egress {
 public:
  /// `about` goes into each record. `on_change` is called when something that is waited for may have
  /// happened.
  Egress(Log& log, const policy::Plan& plan, Json about, loop::Callback on_change);
  Egress(const Egress&) = delete;
  Egress& operator=(const Egress&) = delete;

  /// Has init make a listener, and the proxy serve it. `wakeup` must hear of init's changes and this one's.
  loop::Task<void> start(Helpers& helpers, InitLink& init, int connection, loop::Wakeup& wakeup);
  /// Once the sandbox's processes have gone: until every connection is recorded, or for a second.
  loop::Task<void> finish(loop::Wakeup& wakeup);

  /// A mark for `refusals_since`.
  std::uint64_t refused();
  std::vector<NetworkRefusal> refusals_since(std::uint64_t mark);

 private:
  /// Takes at most that many reports.
  void receive(std::size_t most);
  void watch();
  void record(const proxy::Traffic& traffic);

  Log& log_;
  proxy::Serve terms_;
  Json about_;
  loop::Callback on_change_;
  loop::Watch channel_;
  bool serving_ = false;
  std::optional<base::Fault> declined_;
  /// The id in the log of each open connection.
  std::map<std::uint64_t, std::string> open_;
  std::uint64_t refused_ = 0;
  /// The latest, each with the count at its last time.
  std::deque<std::pair<std::uint64_t, NetworkRefusal>> refusals_;
};

}  // namespace pinfold::supervisor
