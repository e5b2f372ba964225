// The requests that get a sandbox ready for its first task.
#pragma once

#include "isolation/init_messages.hpp"

namespace pinfold::init {

/// Carries out a `Listen`, a `CapAllocations` or an `Enter`. False for any other request. If it throws, no
/// task may follow.
bool settle(int channel, const Request& request);

}  // namespace pinfold::init
