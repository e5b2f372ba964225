#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::init {

bool has_landlock();

/// From here on, only sockets that were made in this sandbox can be reached by path. Where the kernel cannot
/// do that, the host's have been masked instead.
void shut_out_host_sockets();

/// A ruleset that lets nothing be changed but scratch space and harmless devices. The current folder is the
/// workspace. If /tmp holds a folder of the host's it cannot be allowed, and `env` gets a TMPDIR that is.
base::Fd scratch_only_ruleset(bool native, std::vector<std::string>& env);

}  // namespace pinfold::init
