// User namespaces and privilege. `proc` is a proc file system of the sandbox's pid namespace.
#pragma once

#include <sys/types.h>

#include "base/fd.hpp"
#include "isolation/launcher/caller.hpp"

namespace pinfold::launcher {

/// The uid and gid that commands have, as seen from inside.
inline constexpr uid_t kSandboxId = 1000;
inline constexpr const char* kUserName = "sandbox";

/// In a user's daemon: makes the sandbox's user that user.
void map_own_user(uid_t uid, gid_t gid);

/// Maps the sandbox's ids to its block on the host.
base::Fd sandbox_user_namespace(int proc, uid_t first_host_id);
/// For an id-mapped mount on which `uid` and `gid` appear as `host_id`, and every other ordinary id as
/// itself.
base::Fd mount_user_namespace(int proc, uid_t uid, gid_t gid, uid_t host_id);

/// Gives up every power over the host. The caller's groups are kept, so that they grant and deny as they do
/// outside.
void enter_user_namespace(int users, const Caller& caller);
/// Leaves no capability in any set, and no way to gain one.
void drop_privileges(bool change_ids);

/// While it lives, root's file access is checked as the caller's would be.
class ActingAs {
 public:
  explicit ActingAs(const Caller& caller);
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ~ActingAs();
};

}  // namespace pinfold::launcher
