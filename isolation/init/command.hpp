// One command, from its spawn to the end of its last descendant.
#pragma once

#include <vector>

#include "base/fd.hpp"
#include "isolation/init/task.hpp"

namespace pinfold::init {

/// Makes this process the command's subreaper. Returns `StartFailed` or `Ended`; if it throws, nothing ran.
Event run_command(int channel, const Spawn& spawn, std::vector<base::Fd> fds, const Context& context);

/// Kills and reaps every descendant of this subreaper.
Halted kill_descendants(int child_signals);

}  // namespace pinfold::init
