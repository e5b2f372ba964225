// File transfers. They happen in here, as the sandbox's user, so that nothing outside follows a sandbox's
// links.
#pragma once

#include "isolation/init/task.hpp"

namespace pinfold::init {

Transferred read_file(const ReadFile& request, int pipe, const Context& context);
/// With `more`, it answers that chunk and takes the next from `channel` itself.
Transferred write_file(int channel, const WriteFile& request, int source, const Context& context);

}  // namespace pinfold::init
