// Finding what makes a sandbox like the calling process's own shell.
#pragma once

#include <optional>
#include <string>

#include "pinfold/request.hpp"

namespace pinfold {

/// The value for a request's `caller_tools`: the toolchains on this process's PATH or behind the workspace's
/// venvs, git's name and address there, and the umask. docs/projects.md says what counts as a toolchain.
CallerTools find_caller_tools(const std::optional<std::string>& workspace);

/// The same as it goes over the wire.
std::string to_json(const CallerTools& tools);

}  // namespace pinfold
