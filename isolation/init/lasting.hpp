// Init in a lasting sandbox.
//
// Each task gets a reaper: a fork of init that is the subreaper of that one command, and so can end its whole
// tree and nothing else. When the command exits by itself the reaper just leaves, and its services pass to
// init.
#pragma once

#include "isolation/init/task.hpp"

namespace pinfold::init {

/// Returns when told to quit or when the channel closes, with everything killed.
void serve_lasting(int channel, const MakeLasting& last, Context& context);

}  // namespace pinfold::init
