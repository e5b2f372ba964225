#pragma once

#include "pinfold/result.hpp"
#include "policy/plan.hpp"
#include "supervisor/artifacts/store.hpp"
#include "supervisor/exec/queue.hpp"
#include "supervisor/sandboxes/registry.hpp"

namespace pinfold::supervisor {

/// What all connections share.
struct Services {
  policy::Policy policy;
  policy::HostGaps gaps;
  ServerInfo info;
  /// For commands whose writes are denied.
  base::Filter deny_writes;
  Helpers helpers;
  ArtifactStore artifacts;
  Queue queue;
  Registry sandboxes{};
};

}  // namespace pinfold::supervisor
