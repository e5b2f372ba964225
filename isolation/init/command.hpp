// One command, from its spawn to the end of its last descendant.
#pragma once

#include <vector>

#include "base/fd.hpp"
#include "isolation/init/spawn.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::init {

void tell(int channel, const Event& event);

/// Makes this process the command's subreaper. Sends exactly one of `Failed`, `StartFailed` and `Ended`.
void run_command(int channel, const Spawn& spawn, std::vector<base::Fd> fds, const OomBias& oom_bias);

}  // namespace pinfold::init
