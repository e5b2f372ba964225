// How the daemon's unprivileged processes give up what they do not need.
#pragma once

#include "base/process.hpp"

namespace pinfold::base {

/// Drops every capability, makes the process non-dumpable, sets no_new_privs and loads `filter`. Call it
/// before any thread starts, because capabilities and filters belong to one thread and those that it starts.
void confine(const Filter& filter);

void raise_descriptor_limit();

}  // namespace pinfold::base
