// Accepts connections, and has the launcher say whose each one is.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "monitor/supervisor_messages.hpp"
#include "supervisor/services.hpp"

namespace pinfold::supervisor {

class Session;

class Server {
 public:
  Server(const Setup& setup, const std::string& confinement_gap, Log& log, base::Fd launcher, base::Fd broker,
         base::Fd proxy, base::Fd artifacts);

  /// For requests from now on. Call it before any can come.
  void use(policy::Shared policy);
  void listen(base::Fd listener);
  /// For a private daemon: stops the loop when this connection is over.
  void serve_only(base::Fd connection);
  /// Interrupts every command, and stops the loop when their results are sent, or after a few seconds.
  void shut_down();

 private:
  void accept();
  void add(base::Fd connection);
  void on_identified(std::uint64_t number, const launcher::Reply& reply);
  void turn_away(Session& session, const Error& reason, const policy::Caller* caller);
  void note_unrecorded_strangers();
  void stop_if_done();
  [[nodiscard]] std::size_t connections_of(std::uint32_t uid) const;

  Services services_;
  loop::Watch listener_;
  loop::Timer timer_;
  std::map<std::uint64_t, std::shared_ptr<Session>> sessions_;
  /// Each one's uid.
  std::map<std::uint64_t, std::uint32_t> admitted_;
  /// Sessions that are only waiting to be told no.
  std::set<std::uint64_t> strangers_;
  /// Of the present minute's allowance of records about strangers; and how many have had none.
  std::size_t strangers_recorded_ = 0;
  std::size_t strangers_unrecorded_ = 0;
  loop::Timer minute_;
  bool stopping_ = false;
};

}  // namespace pinfold::supervisor
