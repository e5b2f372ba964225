#pragma once

#include "base/fd.hpp"

namespace pinfold::init {

bool has_landlock();

/// From here on, only sockets that were made in this sandbox can be reached by path. Where the kernel cannot
/// do that, the host's have been masked instead.
void shut_out_host_sockets();

/// A ruleset that lets nothing be changed but scratch space and harmless devices. The current folder is the
/// workspace.
base::Fd scratch_only_ruleset();

}  // namespace pinfold::init
