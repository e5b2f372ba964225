// User namespaces and privilege. `proc` is a proc file system of the sandbox's pid namespace.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <optional>
#include <vector>

#include "base/fd.hpp"
#include "base/peer.hpp"
#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

inline constexpr const char* kUserName = "sandbox";

// Under root, the ids of the helpers that act for no caller. The supervisor and the proxy have the two
// before.
inline constexpr uid_t kLayersId = base::kFirstOwnId + 2;
inline constexpr uid_t kChangesReaderId = base::kFirstOwnId + 3;
inline constexpr uid_t kMeterId = base::kFirstOwnId + 4;
inline constexpr uid_t kWaitingGuardId = base::kFirstOwnId + 5;
/// Each recorder has its own, as the kernel gives one user only 128 fanotify groups.
inline constexpr uid_t kFirstRecorderId = base::kFirstOwnId + 10'000;
/// pinfold-images has the block of ids after the sandboxes'.
inline constexpr uid_t kFirstImagesId = base::kFirstOwnId + ((1 + kSandboxBlocks) * kIdsPerBlock);

/// The uid and gid inside that stand for the caller's. There can be only one, as an id map is one to one.
Ids callers_ids(const Create& request);

/// In a user's daemon, this maps `callers_ids` to that user, unless `SubordinateIds` has. Returns whether the
/// namespace has a root.
bool map_own_user(const Launch& launch);

/// Maps the sandbox's ids to its block on the host.
base::Fd sandbox_user_namespace(const Launch& launch, int proc);
/// For an id-mapped mount of one of the caller's paths. `callers_ids` stand in for the caller there, and so
/// can do no more than the caller could. Root could do anything, and gets the path's `owner` instead. No
/// process in the sandbox can name any other user of the mount, so none can give them a file.
base::Fd mount_user_namespace(const Launch& launch, int proc, const struct stat& owner);
/// The same for a spare, before its paths are known. For a root caller it fits those that root owns.
base::Fd user_namespace_ahead(const Launch& launch, int proc);

/// For pinfold-images and its mounts. It owns nothing of the host's, and so can harm nothing there, whatever
/// descriptor it is given.
base::Fd images_user_namespace(int proc);

/// For an id-mapped mount of a container's own layers. A container has the host's ids, but for its user.
base::Fd container_user_namespace(int proc);

/// The host's uid and gid that stand for the caller on the mounts of the caller's paths.
Ids callers_host_ids(const Launch& launch);
/// Whose files the sandbox makes in a folder that has this `owner`.
base::Caller owner_on_disk(const base::Caller& caller, const struct stat& owner);

/// Gives a file that the launcher has made to this user of the sandbox, if the sandbox has that user.
void give_to(const Launch& launch, Ids user, int dir, const std::string& path);

/// Root has no special rights over a file whose owner the mount leaves unmapped, as a container's may. With
/// the container's groups it still reaches what a command can.
void hold_containers_groups(const Launch& launch);

/// Gives up every power over the host. The caller's groups are kept, so that they grant and deny as they do
/// outside.
void enter_user_namespace(const Launch& launch, int users);

/// Drops every privilege of a helper that stays among the host's files.
void become_without_privilege(uid_t uid, gid_t gid, const std::vector<gid_t>& groups);

/// For pinfold-changes. It gets the caller's rights in folders of that `owner`'s: as the sandbox has them if
/// they are `mapped`, and else as the caller does. Its own user namespace shows it the ids that are on the
/// disk.
void enter_callers_namespace(const Launch& launch, int proc, const struct stat& owner, bool mapped);

/// Leaves the process, and a program that it starts, with these capabilities alone. With `id`, it takes that
/// too.
void keep_capabilities(const std::vector<int>& kept, std::optional<uid_t> id = {});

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

/// While it lives, root makes files as this uid and gid, and keeps its capabilities. Nothing can be made on
/// an id-mapped mount by an id that is not mapped there. It does nothing in a user's daemon.
class MakingFilesAs {
 public:
  MakingFilesAs(const Launch& launch, Ids ids);
  MakingFilesAs(const MakingFilesAs&) = delete;
  MakingFilesAs& operator=(const MakingFilesAs&) = delete;
  ~MakingFilesAs();

 private:
  bool privileged_;
};

}  // namespace pinfold::launcher
