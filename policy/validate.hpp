#pragma once

#include "pinfold/request.hpp"

namespace pinfold::policy {

/// Refuses a request that would make no sense under any policy.
void validate(const ExecRequest& request);

}  // namespace pinfold::policy
