// The requests that are no task: those that get a sandbox ready for its first, and those for sockets.
#pragma once

#include <vector>

#include "base/fd.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::init {

/// Carries out a `Listen`, a `Connect`, a `CapAllocations` or an `Enter`. False for any other request. If it
/// throws, no task may follow.
bool settle(int channel, const Request& request, const std::vector<base::Fd>& fds);

}  // namespace pinfold::init
