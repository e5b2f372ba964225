// The sandbox's other users, for an init that is its root.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace pinfold::init {

/// How an owner or a group shows that has no id in the sandbox. With other users it is also nobody's id.
inline constexpr gid_t kUnmapped = 65534;

/// These are the calling thread's. It throws nothing.
std::vector<gid_t> own_groups();

struct User {
  uid_t uid = 0;
  /// HOME and the like.
  std::vector<std::string> env;
};

/// Takes the user's groups, and their uid for file access. The rest of the uid is for the command to take, as
/// this process must stay able to kill it. Without `own_user` init is not root: then no id changes.
std::optional<User> act_as(const std::string& name, const std::optional<std::string>& own_user);

/// That user stands for the caller, and so keeps the caller's groups.
void note_callers_user(uid_t uid);

}  // namespace pinfold::init
