// What a sandbox gets of its caller's own tools. Whatever the policy keeps back is said in `Plan::notices`,
// as another version of a tool may then run.
#pragma once

#include <string>

#include "policy/plan.hpp"

namespace pinfold::policy {

/// Adds the toolchains that the profile allows to the plan's read-only paths, and leaves in its
/// `caller_tools` only what applies.
void choose_tools(const Profile& profile, Plan& plan);

/// Adds PATH and the toolchains' variables to a command's own, which stand.
void add_tool_variables(Plan& plan);

/// The files for the sandbox's home that have the caller's name and address, and what their git ignores.
std::vector<Named<std::string>> git_files_of(const Plan& plan);

}  // namespace pinfold::policy
