// User namespaces and privilege. `proc` is a proc file system of the sandbox's pid namespace.
#pragma once

#include <sys/types.h>

#include "base/fd.hpp"
#include "base/peer.hpp"
#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {

inline constexpr const char* kUserName = "sandbox";

/// In a user's daemon, this maps the sandbox's user to that user.
void map_own_user(uid_t uid, gid_t gid);

/// What is added to the caller's groups, both in the sandbox's processes and on the mounts of the caller's
/// paths. They then count there, and not in the system folders, which are not mapped.
gid_t group_shift_for(const Create& request);

/// Maps the sandbox's ids to its block on the host.
base::Fd sandbox_user_namespace(int proc, uid_t first_host_id);
/// For an id-mapped mount on which `uid` and `gid` appear as `host_id`, every other ordinary uid as itself,
/// and every other gid shifted.
base::Fd mount_user_namespace(int proc, uid_t uid, gid_t gid, uid_t host_id, gid_t group_shift);

/// Gives up every power over the host. The caller's groups are kept, so that they grant and deny as they do
/// outside.
void enter_user_namespace(int users, const base::Caller& caller, gid_t group_shift);

/// Drops every privilege of a helper that stays among the host's files.
void become_without_privilege(uid_t uid, gid_t gid, const std::vector<gid_t>& groups);

/// Becomes the sandbox's user, with no capability in any set. With `other_users`, becomes its root instead,
/// with the few that it takes to manage users and their files, which count only inside the user namespace.
void drop_privileges(bool change_ids, bool other_users);

/// While it lives, root's file access is checked as the caller's would be.
class ActingAs {
 public:
  explicit ActingAs(const base::Caller& caller);
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ~ActingAs();
};

}  // namespace pinfold::launcher
