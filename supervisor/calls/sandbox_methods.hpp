// The methods on lasting sandboxes.
#pragma once

#include <string>

#include "supervisor/calls/kept.hpp"

namespace pinfold::supervisor {

class SandboxMethods {
 public:
  SandboxMethods(Admission& admission, Registry& registry, Kept& kept, Helpers& helpers, Queue& queue,
                 Log& log, const policy::Shared& policy)
      : admission_(admission),
        registry_(registry),
        kept_(kept),
        helpers_(helpers),
        queue_(queue),
        log_(log),
        policy_(policy) {}

  loop::Task<Json> create(Call& call, SandboxRequest request);
  loop::Task<Json> list(Call& call, protocol::Empty params);
  loop::Task<Json> borrow(Call& call, protocol::SandboxBorrowParams params);
  Json tie(Call& call, const protocol::SandboxTieParams& params);
  loop::Task<Json> stop(Call& call, protocol::SandboxStopParams params);
  loop::Task<Json> close(Call& call, protocol::SandboxCloseParams params);

  /// Makes a lasting sandbox, whose id is the job's. One that is not `kept` ends with the daemon.
  loop::Task<SandboxInfo> make(Job& job, SandboxRequest request, bool kept = false);

 private:
  void tie_to(Client& client, const std::string& sandbox) const;

  Admission& admission_;
  Registry& registry_;
  Kept& kept_;
  Helpers& helpers_;
  Queue& queue_;
  Log& log_;
  const policy::Shared& policy_;
};

}  // namespace pinfold::supervisor
