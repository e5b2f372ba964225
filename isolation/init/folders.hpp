// Folder transfers. As with a file, they happen in here and as the task's user. Each answers one piece of the
// archive, and takes the request for the next from `channel` itself.
#pragma once

#include "isolation/init/task.hpp"

namespace pinfold::init {

Transferred read_folder(int channel, const ReadFile& request, int pipe, const Context& context);
Transferred write_folder(int channel, const WriteFile& request, int source, const Context& context);

}  // namespace pinfold::init
