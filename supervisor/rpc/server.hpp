// Accepts connections, has the launcher say whose each one is, and serves those that the policy admits.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "supervisor/rpc/session.hpp"

namespace pinfold::supervisor {

class Server {
 public:
  /// When `stopping` is requested, it takes no more connections, and every call is interrupted.
  Server(const Methods& methods, Helpers& helpers, Queue& queue, Registry& registry, Log& log,
         Refusals& refusals, const policy::Shared& policy, const loop::Cancellation& stopping);

  void listen(base::Fd listener);
  /// A private daemon serves just one.
  void add(base::Fd connection);
  /// Waits until it has no connection and will get none.
  loop::Task<void> await_end();

 private:
  void accept();
  loop::Task<void> serve(base::Fd connection);
  /// Who is calling, or why nobody can say. It is unset if the client has gone.
  loop::Task<std::optional<launcher::Reply>> identify(Session& session);
  [[nodiscard]] std::optional<Error> objection_to(const policy::Caller& caller);
  void record_stranger(const Error& reason, const policy::Caller* caller);
  void record_unrecorded_strangers();
  void count_call();
  void trim_heap_when_quiet();

  const Methods& methods_;
  Helpers& helpers_;
  Queue& queue_;
  Registry& registry_;
  Log& log_;
  Refusals& refusals_;
  const policy::Shared& policy_;
  const loop::Cancellation& stopping_;
  loop::Subscription on_stopping_;

  loop::Watch listener_;
  loop::Timer retry_;
  loop::LineBudget line_budget_;
  loop::Signal changed_;
  std::size_t connections_ = 0;
  std::map<std::uint32_t, std::size_t> admitted_;
  /// Connections that only wait to be told no.
  std::size_t strangers_ = 0;
  /// Of the present minute's allowance of records about strangers; and how many have had none.
  std::size_t strangers_recorded_ = 0;
  std::size_t strangers_unrecorded_ = 0;
  loop::Timer minute_;
  std::uint64_t calls_since_trim_ = 0;
  loop::Timer trim_;
};

}  // namespace pinfold::supervisor
