// Entries as events of the Open Cybersecurity Schema Framework, version 1.1.
#pragma once

#include <string>

#include "audit/review/entries.hpp"

namespace pinfold::admin {

/// An event a line, and nothing for an entry that OCSF has no class for. docs/audit.md lists the events.
std::string ocsf_lines(const Json& entry);

}  // namespace pinfold::admin
