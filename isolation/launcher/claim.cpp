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

/// Runs among the sandbox's mounts. Returns the folder that commands start in.
std::string mount_in_spare(const Launch& launch, const HostTrees& trees,
                           const std::map<std::string, std::string>& own_files) {
  const MakingFilesAs sandboxes_root(launch, launch.first_host_id);
  SandboxRoot root(base::open_at(AT_FDCWD, "/", O_PATH));
  // The sources of small mounts need a name until they are attached. This folder is always in memory.
  const base::Fd staging = open_under(root.fd().get(), "/dev");
  std::vector<std::string> staged;
  const auto stage = [&](mode_t type, const std::string& content) {
    const std::string& name = staged.emplace_back(".staged-" + std::to_string(staged.size()));
    return stage_file(launch, staging.get(), name, type, content);
  };
  Covers covers(root.fd(), trees.hidden, stage, false);
  covers.hide_what_shows();
  if (!launch.cores.empty()) covers.replace(kOnlineCores, cores::text_of(launch.cores));
  std::string start = show_callers_folders(launch, root, covers, trees, own_files);
  for (const std::string& name : staged) check(::unlinkat(staging.get(), name.c_str(), 0), "remove", name);
  root.seal(launch.request);
  return start;
}

}  // namespace

init::Ready fill_spare(const Launch& launch, const SpareToFill& spare, int init, int guard) {
  const bool privileged = launch.shared.privileged;
  const base::Fd proc = base::open_at(AT_FDCWD, "/proc", O_PATH);
  // This is first, so that the guard inspects the folders while they are being mounted.
  if (guard >= 0) assign_waiting_guard(launch, proc.get(), guard);
  // A user can copy a mount only in a mount namespace of that user's own.
  if (!privileged) check(::setns(init, CLONE_NEWUSER), "enter the sandbox's user namespace");
  const bool has_own_mounts = !privileged || spare.needs_own_mounts;
  if (has_own_mounts) copy_mounts();
  HostTrees trees = clone_host_trees(launch, proc.get(), spare.shown);
  const auto own_files = own_files_within(launch, proc.get(), trees);
  stage_and_cover(launch, proc.get(), trees, has_own_mounts);
  check(::setns(init, CLONE_NEWNS), "enter the sandbox's mounts");
  return {.git_folder = trees.git_folder, .start_folder = mount_in_spare(launch, trees, own_files)};
}

}  // namespace pinfold::launcher
