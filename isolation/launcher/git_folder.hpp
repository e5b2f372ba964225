// Finds the git folder of a worktree or a submodule, which lies outside the workspace.
#pragma once

#include <optional>
#include <string>

namespace pinfold::launcher {

/// Returns the real path of the repository that the workspace's ".git" file names, but only if that
/// repository names the workspace in turn. A command can write the file, and cannot write the other end.
/// Files are read with the current ids.
std::optional<std::string> find_git_folder(int proc, int workspace, const std::string& real_workspace);

}  // namespace pinfold::launcher
