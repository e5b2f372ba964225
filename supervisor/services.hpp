#pragma once

#include <list>

#include "pinfold/result.hpp"
#include "policy/plan.hpp"
#include "supervisor/artifacts/store.hpp"
#include "supervisor/audit/log.hpp"
#include "supervisor/exec/approvals.hpp"
#include "supervisor/exec/detached.hpp"
#include "supervisor/exec/queue.hpp"
#include "supervisor/heap_trimmer.hpp"
#include "supervisor/sandboxes/registry.hpp"
#include "supervisor/sandboxes/stock.hpp"
#include "supervisor/status/tally.hpp"

namespace pinfold::supervisor {

class Execution;

/// What all connections share.
struct Services {
  /// A reload replaces it.
  policy::Shared policy;
  policy::HostGaps gaps;
  ServerInfo info;
  Bounds bounds;
  /// For commands whose writes are denied.
  base::Filter deny_writes;
  Log& log;
  Helpers helpers;
  ArtifactStore artifacts;
  Queue queue;
  Stock stock;
  Registry sandboxes{};
  Approvals approvals{};
  /// Oldest first.
  std::list<Execution*> commands{};
  Tally tally{};
  Detachments detached{};
  HeapTrimmer heap{};
};

}  // namespace pinfold::supervisor
