// Says what a failed command met in its sandbox, and the remedy. The kernel's evidence counts first, and the
// command's own messages where there is none. Nothing here touches the system.
#pragma once

#include "supervisor/run/classify.hpp"

namespace pinfold::supervisor {

init::Watchlist watchlist_for(const policy::Plan& plan);

/// Adds a notice for each obstacle to the result that `classify` gave. None repeats the command's output,
/// which would then pass for Pinfold's word, and be logged.
void name_obstacles(const policy::Plan& plan, const Observed& observed, ExecResult& result);

}  // namespace pinfold::supervisor
