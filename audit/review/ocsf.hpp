#pragma once

#include "audit/review/entries.hpp"

namespace pinfold::admin {

/// OCSF 1.1 Process Activity, an event a line: a launch and a termination for a command that ran, a failed
/// launch for one that did not, and nothing for any other entry.
std::string ocsf_lines(const Json& entry);

}  // namespace pinfold::admin
