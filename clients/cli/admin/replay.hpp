// `pinfold policy replay`: what a candidate policy would make of the calls in a log.
#pragma once

#include <string>

#include "clients/cli/admin/audit.hpp"

namespace pinfold::admin {

/// Returns 1 if a call would now be refused or asked about, or the log is not whole.
int policy_replay(const std::string& path, const AuditOptions& options);

}  // namespace pinfold::admin
