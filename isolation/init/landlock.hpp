#pragma once

#include "base/fd.hpp"

namespace pinfold::init {

bool has_landlock();

/// A ruleset that lets nothing be changed but scratch space and harmless devices. The current folder is the
/// workspace.
base::Fd scratch_only_ruleset();

}  // namespace pinfold::init
