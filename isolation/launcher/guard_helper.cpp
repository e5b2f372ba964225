#include "isolation/launcher/guard_helper.hpp"

#include <linux/capability.h>
#include <pwd.h>
#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <functional>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/guard_messages.hpp"
#include "isolation/launcher/subordinate_ids.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/launcher/writable_trees.hpp"
#include "isolation/private_paths.hpp"

namespace pinfold::launcher {
namespace {

/// Returns as whom the folders are guarded. With `must_change_ids`, the guard is told that too.
base::Caller send_folders(const Launch& launch, const HostTrees& trees, int channel, bool must_change_ids) {
  const Create& request = launch.request;
  guard::Setup setup{.has_workspace = trees.workspace.has_value(),
                     .git_folder = trees.git_folder,
                     .host_paths = !trees.workspace || request.shows_host_paths() ||
                                   trees.workspace->real_path == "/workspace",
                     .home = request.home};
  std::vector<std::reference_wrapper<const HostTree>> folders(trees.writable.begin(), trees.writable.end());
  if (trees.workspace) folders.emplace(folders.begin(), *trees.workspace);
  const struct stat owner = folders.at(0).get().status;
  for (const HostTree& folder : folders) {
    if (launch.caller.uid == 0 && folder.status.st_uid != owner.st_uid)
      throw base::Failure(base::Cause::kInvalid,
                          folder.real_path +
                              " has another owner than the sandbox's other writable "
                              "folders. For a root caller they must all have one, as whom they are guarded");
    std::ranges::copy(start_up_files_in(launch.grant, request, folder.real_path),
                      std::back_inserter(setup.start_up_files));
  }
  setup.folders = folders.size();
  base::Caller ids = owner_on_disk(launch.caller, owner);
  if (must_change_ids) setup.owner = ids;
  base::send_packet(channel, "+", {base::memory_file(base::encode(setup)).get()});
  for (const HostTree& folder : folders) base::send_packet(channel, "+", {folder.tree.get()});
  return ids;
}

HostTrees open_folders_to_guard(const Launch& launch) {
  const base::Fd proc = base::open_at(AT_FDCWD, "/proc", O_PATH);
  HostTrees trees;
  if (launch.request.workspace)
    trees.workspace = open_for_caller(launch, proc.get(), *launch.request.workspace, true);
  open_writable_trees(launch, proc.get(), trees);
  return trees;
}

/// Root is guarded as the owner of its folders, and a spare has none yet.
bool waits_for_ids(const Launch& launch) { return launch.shared.privileged && launch.caller.uid == 0; }

void become_guard(const Launch& launch) {
  base::Caller ids = launch.caller;
  const auto [to_itself, from_itself] =
      launch.request.ahead ? std::pair<base::Fd, base::Fd>() : base::make_channel();
  if (to_itself) ids = send_folders(launch, open_folders_to_guard(launch), to_itself.get(), false);
  const passwd* const entry = launch.request.home ? nullptr : ::getpwuid(launch.caller.uid);
  const std::string home = entry != nullptr ? entry->pw_dir : "/";
  if (launch.request.ahead && waits_for_ids(launch)) {
    keep_capabilities({CAP_SETUID, CAP_SETGID}, kWaitingGuardId);
  } else if (launch.shared.privileged) {
    become_without_privilege(ids.uid, ids.gid, ids.groups);
  }
  const int source = from_itself ? from_itself.get() : launch.handover;
  exec_helper(launch.shared, kGuard, launch.channel, {std::to_string(source)}, {source}, {"HOME=" + home},
              launch.shared.filters.guard);
}

/// Under a user's daemon the sandbox's other users can own files in the workspace. Only the root of a
/// namespace with the same ids can move those aside.
void become_guard_of_other_users(const Launch& launch) {
  map_own_user(launch);
  drop_privileges(false, true);
  become_guard(launch);
}

}  // namespace

pid_t start_guard(const Launch& launch) {
  SubordinateIds ids(launch);
  const auto guard = static_cast<pid_t>(base::check(
      ids.exist() ? ::syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0) : ::fork(), "fork"));
  ids.map(guard);
  if (guard == 0) in_child_for(launch, ids.exist() ? become_guard_of_other_users : become_guard);
  return guard;
}

void assign_waiting_guard(const Launch& launch, const HostTrees& trees, int channel) {
  send_folders(launch, trees, channel, waits_for_ids(launch));
}

}  // namespace pinfold::launcher
