// The sandboxes' system-call filters, compiled once.
#pragma once

#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {

Filters compile_filters();

}  // namespace pinfold::launcher
