// Where a change set belongs. The text is stored with the set, so that any later daemon can ask its own
// policy whether the caller may still write there.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "isolation/changes_messages.hpp"
#include "policy/plan.hpp"

namespace pinfold::supervisor {

std::string place_of(const policy::Plan& plan);

/// The plan of a sandbox that could write the set's folders, under `policy` and the set's own profile. Throws
/// if the caller can have no such sandbox.
std::shared_ptr<const policy::Plan> plan_for_set(const policy::Shared& policy, const policy::Caller& caller,
                                                 const changes::Summary& set);

/// The absolute paths by which a caller may know the set's workspace, with the real one first. Empty if it
/// has none.
std::vector<std::string> workspace_names(const changes::Summary& set);

}  // namespace pinfold::supervisor
