// The methods about the daemon itself.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "supervisor/calls/commands.hpp"

namespace pinfold::supervisor {

class ServerMethods {
 public:
  /// Reads the gauges of the metrics, which the status shows too.
  using ReadGauges = std::function<Gauges()>;
  /// It gives nothing if the monitor does not answer in time.
  using AskMonitor = std::function<loop::Task<std::optional<MonitorFigures>>()>;

  ServerMethods(ServerInfo info, Commands& commands, Registry& registry, Log& log, const Refusals& refusals,
                const Tally& tally, const policy::Shared& policy, ReadGauges read_gauges, Totals& totals,
                AskMonitor ask_monitor)
      : info_(std::move(info)),
        commands_(commands),
        registry_(registry),
        log_(log),
        refusals_(refusals),
        tally_(tally),
        policy_(policy),
        read_gauges_(std::move(read_gauges)),
        totals_(totals),
        ask_monitor_(std::move(ask_monitor)) {}

  Json info(Call& call, const protocol::Empty& params);
  loop::Task<Json> status(Call& call, protocol::Empty params);
  loop::Task<Json> kill(Call& call, protocol::ServerKillParams params);
  loop::Task<Json> metrics(Call& call, protocol::Empty params);

 private:
  [[nodiscard]] bool may_oversee(const policy::Caller& caller, std::uint32_t owner) const {
    return owner == caller.uid || policy_->operators.includes(caller);
  }
  /// The host's, and then those of the callers that `caller` may see.
  loop::Task<std::vector<TotalStatus>> totals_for(policy::Caller caller);
  /// Returns "exec" or "sandbox", for what it has begun to end.
  const char* begin_kill(const policy::Caller& caller, const std::string& id);

  ServerInfo info_;
  Commands& commands_;
  Registry& registry_;
  Log& log_;
  const Refusals& refusals_;
  const Tally& tally_;
  const policy::Shared& policy_;
  ReadGauges read_gauges_;
  Totals& totals_;
  AskMonitor ask_monitor_;
};

}  // namespace pinfold::supervisor
