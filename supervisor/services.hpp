#pragma once

#include "pinfold/result.hpp"
#include "policy/plan.hpp"
#include "supervisor/artifacts/store.hpp"
#include "supervisor/exec/queue.hpp"
#include "supervisor/sandboxes/launcher_link.hpp"

namespace pinfold::supervisor {

/// What all connections share.
struct Services {
  policy::Policy policy;
  policy::HostGaps gaps;
  ServerInfo info;
  LauncherLink launcher;
  ArtifactStore artifacts;
  Queue queue;
};

}  // namespace pinfold::supervisor
