#include "isolation/launcher/mounts.hpp"

#include <linux/magic.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

static_assert(kReadOnly == MOUNT_ATTR_RDONLY && kNoSuid == MOUNT_ATTR_NOSUID && kNoDev == MOUNT_ATTR_NODEV &&
              kNoExec == MOUNT_ATTR_NOEXEC);

int set_attributes(int mount, unsigned flags, mount_attr attributes) {
  return ::mount_setattr(mount, "", AT_EMPTY_PATH | flags, &attributes, sizeof attributes);
}

std::uint64_t mount_id(int dir, const char* path) {
  struct statx status{};
  check(::statx(dir, path, AT_EMPTY_PATH, STATX_MNT_ID, &status), "statx", path);
  return status.stx_mnt_id;
}

}  // namespace

void make_mounts_private() {
  check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make the mounts private");
}

void copy_mounts() {
  check(::unshare(CLONE_NEWNS), "copy the mounts");
  make_mounts_private();
}

base::Fd new_file_system(const char* type, const std::vector<MountOption>& options,
                         std::uint64_t attributes) {
  const base::Fd context(check(::fsopen(type, FSOPEN_CLOEXEC), "fsopen", type));

  for (const auto& [key, value] : options) {
    check(::fsconfig(context.get(), value.empty() ? FSCONFIG_SET_FLAG : FSCONFIG_SET_STRING, key,
                     value.empty() ? nullptr : value.c_str(), 0),
          "set mount option", key);
  }
  check(::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "create file system", type);
  return base::Fd(
      check(::fsmount(context.get(), FSMOUNT_CLOEXEC, static_cast<unsigned>(attributes)), "mount", type));
}

base::Fd clone_tree(int dir, const std::string& path, std::uint64_t attributes) {
  constexpr unsigned kFlags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH;
  base::Fd tree(check(::open_tree(dir, path.c_str(), kFlags), "open_tree", path));
  if (attributes != 0)
    check(set_attributes(tree.get(), AT_RECURSIVE, {.attr_set = attributes}), "mount_setattr", path);
  return tree;
}

base::Fd clone_private_tree(int dir, std::uint64_t attributes) {
  base::Fd tree = clone_tree(dir, "", 0);
  check(set_attributes(tree.get(), AT_RECURSIVE, {.attr_set = attributes, .propagation = MS_PRIVATE}),
        "unlink a copy of the host's mounts");
  return tree;
}

bool map_ids(int tree, int user_namespace) {
  return set_attributes(tree, AT_RECURSIVE,
                        {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = static_cast<unsigned>(user_namespace)}) ==
         0;
}

void make_read_only(int mount) {
  check(set_attributes(mount, 0, {.attr_set = kReadOnly}), "make a mount read-only");
}

base::Fd linked_view(int tree) {
  check(set_attributes(tree, AT_RECURSIVE, {.propagation = MS_SHARED}), "link the workspace's views");
  return clone_tree(tree, "", 0);
}

base::Fd copy_for_cover(int file, std::uint64_t attributes) {
  base::Fd copy = clone_tree(file, "", attributes);
  check(set_attributes(copy.get(), 0, {.propagation = MS_PRIVATE}), "unlink a copy of a mount");
  return copy;
}

bool is_mount_point(int file) {
  struct statx status{};
  check(::statx(file, "", AT_EMPTY_PATH, 0, &status), "statx");
  return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

bool is_read_only(int file) {
  struct statvfs system{};
  return ::fstatvfs(file, &system) == 0 && (system.f_flag & ST_RDONLY) != 0;
}

bool is_on_overlay(int file) {
  struct statfs system{};
  return ::fstatfs(file, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC;
}

void forget_names(int overlay) {
  const base::Fd context(check(::fspick(overlay, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH), "fspick"));
  check(::fsconfig(context.get(), FSCONFIG_CMD_RECONFIGURE, nullptr, nullptr, 0), "renew a staged view");
}

base::Fd find_under(int root, const std::string& path) {
  const open_how how{.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
  const long fd = ::syscall(SYS_openat2, root, ("./" + path).c_str(), &how, sizeof how);
  if (fd < 0 && errno != ENOENT) throw base::Failure(errno, "open the mount point", path);
  return base::Fd(static_cast<int>(fd));
}

base::Fd open_under(int root, const std::string& path) {
  base::Fd found = find_under(root, path);
  if (!found) throw base::Failure(ENOENT, "open the mount point", path);
  return found;
}

void attach(int tree, int target, const std::string& name) {
  check(::move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH), "mount on",
        name);
}

void pivot_into(int root) {
  // With "." for both, the old root ends up on top of the new one, from where it is detached.
  check(::fchdir(root), "enter the new root");
  check(::syscall(SYS_pivot_root, ".", "."), "pivot_root");
  // There may be a stack of them, and ".." at the root leads to the top of it. So: until that is our own
  // root.
  do {
    check(::umount2(".", MNT_DETACH), "detach the host's mounts");
  } while (mount_id(AT_FDCWD, "/..") != mount_id(root, ""));
  check(::chdir("/"), "enter the new root");
}

}  // namespace pinfold::launcher
