// A sandbox's way to the proxy, and the records of what goes through it.
#pragma once

#include <deque>
#include <map>

#include "isolation/proxy/messages.hpp"
#include "policy/plan.hpp"
#include "supervisor/loop/task.hpp"
#include "supervisor/sandbox/init_link.hpp"
#include "supervisor/store/log.hpp"

namespace pinfold::supervisor {

class Egress {
 public:
  /// What `about` returns goes into each record.
  Egress(Log& log, const policy::Plan& plan, std::function<Json()> about);
  Egress(const Egress&) = delete;
  Egress& operator=(const Egress&) = delete;

  /// Has init make a listener, and the proxy serve it. `proxy` is the channel to that.
  loop::Task<void> start(int proxy, InitLink& init, int connection);
  /// Call this once the sandbox's processes have gone. It waits up to a second for every connection to be
  /// recorded.
  loop::Task<void> finish();

  /// A mark for `refusals_since`.
  std::uint64_t refused();
  std::vector<NetworkRefusal> refusals_since(std::uint64_t mark);

 private:
  /// Takes at most that many reports.
  void receive(std::size_t most);
  void watch();
  void record(const proxy::Traffic& traffic);

  Log& log_;
  proxy::Serve allowed_;
  std::function<Json()> about_;
  loop::Signal changed_;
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
