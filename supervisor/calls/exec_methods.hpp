// `exec`, and the methods that act on a command in flight.
#pragma once

#include <optional>
#include <string>

#include "supervisor/calls/detached.hpp"

namespace pinfold::supervisor {

class ExecMethods {
 public:
  ExecMethods(Commands& commands, Detachments& detached, Queue& queue, Log& log, const policy::Shared& policy)
      : commands_(commands), detached_(detached), queue_(queue), log_(log), policy_(policy) {}

  loop::Task<Json> exec(Call& call, protocol::ExecParams params);
  loop::Task<Json> write_stdin(Call& call, protocol::ExecStdinParams params);
  Json resize(Call& call, const protocol::ExecResizeParams& params);
  loop::Task<Json> signal(Call& call, protocol::ExecSignalParams params);
  Json cancel(Call& call, const protocol::CancelParams& params);

 private:
  /// The job that one of `request` and `execution` names. It is null if that has ended, which the client
  /// cannot always know yet.
  Job* find(Call& call, const Json& request, const std::optional<std::string>& execution,
            bool uses = true) const;

  Commands& commands_;
  Detachments& detached_;
  Queue& queue_;
  Log& log_;
  const policy::Shared& policy_;
};

}  // namespace pinfold::supervisor
