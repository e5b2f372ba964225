#pragma once

#include "pinfold/result.hpp"
#include "policy/plan.hpp"
#include "supervisor/artifacts/store.hpp"
#include "supervisor/audit/log.hpp"
#include "supervisor/exec/approvals.hpp"
#include "supervisor/exec/queue.hpp"
#include "supervisor/sandboxes/registry.hpp"
#include "supervisor/sandboxes/stock.hpp"

namespace pinfold::supervisor {

/// What all connections share.
struct Services {
  /// A reload replaces it.
  policy::Shared policy;
  policy::HostGaps gaps;
  ServerInfo info;
  /// For commands whose writes are denied.
  base::Filter deny_writes;
  Log& log;
  Helpers helpers;
  ArtifactStore artifacts;
  Queue queue;
  Stock stock;
  Registry sandboxes{};
  Approvals approvals{};
};

}  // namespace pinfold::supervisor
