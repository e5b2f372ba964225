// Git in a container cannot see a worktree at its host path, so `git gc` there would prune its git folder,
// with its index and HEAD. A user's daemon cannot mount in a container, so it has the engine bind such
// folders read-only onto themselves.
#pragma once

#include <string>
#include <vector>

namespace pinfold::docker {

/// The git folders that need this, each from the slash that follows `workspace`. No link is followed to one.
/// Repositories are looked for as far down as the guard looks.
std::vector<std::string> worktrees_to_keep(const std::string& workspace);

/// The engine takes paths as text, and another sandbox could have put a link on one meanwhile. Throws unless
/// each of `folders` is bound onto itself in the container whose init is at the other end of `channel`.
void check_worktrees_kept(int channel, const std::vector<std::string>& folders);

}  // namespace pinfold::docker
