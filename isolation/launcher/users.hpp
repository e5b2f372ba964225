// User namespaces and privilege. `proc` is a proc file system of the sandbox's pid namespace.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "base/fd.hpp"
#include "base/peer.hpp"
#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

inline constexpr const char* kUserName = "sandbox";

/// The uid and gid inside that stand for the caller's. There can be only one, as an id map is one to one.
uid_t callers_id(const Create& request);

/// In a user's daemon, this maps `callers_id` to that user, unless `SubordinateIds` has. Returns whether the
/// namespace has a root.
bool map_own_user(const Launch& launch);

/// Maps the sandbox's ids to its block on the host.
base::Fd sandbox_user_namespace(const Launch& launch, int proc);
/// For an id-mapped mount of one of the caller's paths. `callers_id` stands in for the caller there, and so
/// can do no more than the caller could. Root could do anything, and gets the path's `owner` instead. No
/// process in the sandbox can name any other user of the mount, so none can give them a file.
base::Fd mount_user_namespace(const Launch& launch, int proc, const struct stat& owner);

/// Gives a file that the launcher has made to this user of the sandbox, if the sandbox has that user.
void give_to(const Launch& launch, uid_t user, int dir, const std::string& path);

/// Root has no special rights over a file whose owner the mount leaves unmapped, as a container's may. With
/// the container's groups it still reaches what a command can.
void hold_containers_groups(const Launch& launch);

/// Gives up every power over the host. The caller's groups are kept, so that they grant and deny as they do
/// outside.
void enter_user_namespace(const Launch& launch, int users);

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
