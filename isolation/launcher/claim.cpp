#include "isolation/launcher/claim.hpp"

#include <sched.h>

#include "base/files.hpp"
#include "isolation/launcher/callers_folders.hpp"
#include "isolation/launcher/guard_helper.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/staged_view.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

/// Does all that must be out of the sandbox's sight.
void stage_and_cover(const Launch& launch, int proc, HostTrees& trees, bool has_own_mounts) {
  if (!launch.request.staged() && !needs_covers(trees)) return;
  if (!has_own_mounts) copy_mounts();
  MountShelf shelf(proc);
  if (launch.request.staged()) stage_folders(launch, proc, shelf, trees);
  cover_trees(launch, shelf, trees);
}

/// The request's folders can add to what is hidden, as by a link. If the spare shows such a path already, it
/// is given up, and a sandbox is built for the request.
void check_shows_nothing(const std::vector<Hidden>& hidden) {
  for (const Hidden& path : hidden) {
    struct stat found{};
    const bool shows = ::lstat(path.real_path.c_str(), &found) == 0
                           ? path.inode == 0 || (found.st_dev == path.device && found.st_ino == path.inode)
                           : errno != ENOENT && errno != ENOTDIR;
    if (shows) throw base::Failure(base::Cause::kHost, "the spare shows " + path.real_path);
  }
}

/// Runs among the sandbox's mounts, where a hostile process may be changing whatever it can write. Returns
/// the folder that commands start in.
std::string mount_in_spare(const Launch& launch, int init, const HostTrees& trees,
                           const std::map<std::string, std::string>& own_files) {
  check_shows_nothing(trees.hidden);
  const MakingFilesAs sandboxes_root(launch, {launch.first_host_id, launch.first_host_id});
  SandboxRoot root(base::open_at(AT_FDCWD, "/", O_PATH));
  const auto stage = [&](mode_t type, const std::string& content) {
    return stage_apart(launch, init, type, content);
  };
  Covers covers(root.fd(), {}, stage, false);
  std::string start = show_callers_folders(launch, root, covers, trees, own_files);
  root.seal(launch.request);
  return start;
}

}  // namespace

init::Ready fill_spare(const Launch& launch, const SpareToFill& spare, int init, int guard) {
  const bool privileged = launch.shared.privileged;
  const base::Fd proc = base::open_at(AT_FDCWD, "/proc", O_PATH);
  HostTrees trees = open_host_trees(launch, proc.get());
  // The guard inspects the folders while they are being mounted.
  if (guard >= 0) assign_waiting_guard(launch, trees, guard);
  // A user can copy a mount only in a mount namespace of that user's own.
  if (!privileged) check(::setns(init, CLONE_NEWUSER), "enter the sandbox's user namespace");
  const bool has_own_mounts = !privileged || spare.needs_own_mounts;
  if (has_own_mounts) {
    copy_mounts();
    trees = open_host_trees(launch, proc.get());
  }
  trees = clone_host_trees(launch, proc.get(), std::move(trees), spare.shown);
  const auto own_files = own_files_within(launch, proc.get(), trees);
  stage_and_cover(launch, proc.get(), trees, has_own_mounts);
  check(::setns(init, CLONE_NEWNS), "enter the sandbox's mounts");
  return {.git_folder = trees.git_folder, .start_folder = mount_in_spare(launch, init, trees, own_files)};
}

}  // namespace pinfold::launcher
