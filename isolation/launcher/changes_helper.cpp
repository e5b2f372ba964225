#include "isolation/launcher/changes_helper.hpp"

#include <linux/capability.h>

#include <algorithm>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "isolation/grants.hpp"
#include "isolation/hidden_matches.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/private_paths.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

struct Owner {
  uid_t uid = 0;
  gid_t gid = 0;
};

/// Root's helper takes the ids of its folders' owner, so it cannot start before that is known.
bool waits_for_owner(const Launch& launch) { return launch.shared.privileged && launch.caller.uid == 0; }

Handover await_owner(const Launch& launch) {
  Handover handover;
  if (!waits_for_owner(launch)) return handover;
  const Shared& shared = launch.shared;
  close_all_but({changes::kSetupFd, launch.channel, launch.handover, shared.programs[kChanges].get(),
                 shared.null.get()});
  const base::Packet packet = base::receive_packet(launch.handover);
  if (packet.transfer != base::Transfer::kDone)
    throw base::Failure(base::Cause::kHost, "the staged view could not be made");
  const auto owner = base::decode<Owner>(packet.bytes);
  handover.owner.st_uid = owner.uid;
  handover.owner.st_gid = owner.gid;
  return handover;
}

Handover open_folders(const Launch& launch) {
  if (!launch.request.shares_folders()) return {};
  if (launch.grant.read_only_workspace)
    throw base::Failure(base::Cause::kDenied, "profile '" + launch.grant.profile + "' denies writes");
  HostTrees trees = open_host_trees(launch, base::open_at(AT_FDCWD, "/proc", O_PATH).get());
  Handover handover(trees, launch.request);
  handover.owner = (trees.workspace ? *trees.workspace : trees.writable.at(0)).status;
  const auto add = [&](HostTree& host, bool is_workspace) {
    // From a mount of its own, ".." leads nowhere.
    if (launch.shared.privileged) host.tree = clone_tree(host.tree.get(), "", kNoSuid | kNoDev);
    handover.setup.folders.push_back({host.real_path, is_workspace, handover.add(std::move(host.tree))});
  };
  if (trees.workspace) add(*trees.workspace, true);
  for (HostTree& host : trees.writable) add(host, false);
  return handover;
}

/// Helpers with different ids share it. It is the folder above that keeps everybody else out.
base::Fd open_sets(const Launch& launch) {
  const std::string path = launch.shared.setup.changes_dir + "/" + std::to_string(launch.caller.uid);
  ::umask(0);
  if (::mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) throw base::Failure(errno, "mkdir", path);
  return base::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
}

void become_helper(const Launch& launch) {
  const bool has_views = launch.handover >= 0;
  Handover handover = has_views ? await_owner(launch) : open_folders(launch);
  const base::Fd proc = base::open_at(AT_FDCWD, "/proc", O_PATH);
  changes::Setup& setup = handover.setup;
  setup.sets = handover.add(open_sets(launch));
  setup.quota_bytes = launch.shared.setup.changes_quota_bytes;
  // The launcher holds that number, so none of these can have it.
  std::vector<int> kept{changes::kSetupFd};
  const auto pass = [&](std::int32_t& index) {
    index = kept.emplace_back(handover.fds.at(static_cast<std::size_t>(index)).get());
  };
  pass(setup.sets);
  for (changes::Setup::Folder& folder : setup.folders) pass(folder.host);
  std::vector<std::string> arguments;
  if (has_views) arguments.push_back(std::to_string(kept.emplace_back(launch.handover)));
  check(::dup2(base::memory_file(base::encode(setup)).get(), changes::kSetupFd), "dup2");

  // It works by descriptor, and so needs none of the host's paths.
  const auto leave_host = [&setup] {
    check(::fchdir(setup.sets), "fchdir");
    if (::chroot(".") != 0 || ::chdir("/") != 0) throw base::Failure(errno, "chroot");
  };
  if (has_views || !setup.folders.empty()) {
    enter_callers_namespace(launch, proc.get(), handover.owner, has_views);
    leave_host();
    // These let it past the modes of the caller's own files, which the caller could change anyway.
    keep_capabilities({CAP_DAC_OVERRIDE, CAP_FOWNER});
  } else if (launch.shared.privileged) {
    leave_host();
    become_without_privilege(kChangesReaderId, kChangesReaderId, {});
  }
  exec_helper(launch.shared, kChanges, launch.channel, std::move(arguments), kept);
}

}  // namespace

Handover::Handover(const HostTrees& trees, const Create& request) {
  const Grant& grant = trees.grant;
  for (const Hidden& hidden : trees.hidden) {
    if (!hidden.fleeting) setup.hidden_paths.push_back(hidden.real_path);
  }
  for (const HostTree& host : trees.read_only) setup.protected_paths.push_back(host.real_path);
  std::vector<std::string> folders;
  if (trees.workspace) folders.push_back(trees.workspace->real_path);
  std::ranges::transform(trees.writable, std::back_inserter(folders), &HostTree::real_path);
  // A read-only path that only holds a writable folder does not protect it.
  std::erase_if(setup.protected_paths,
                [&](const std::string& path) { return !base::is_within_any(path, folders); });
  // These need not exist yet.
  for (const std::string& folder : folders) {
    std::ranges::copy(anchored(grant, grant.hidden_paths, folder), std::back_inserter(setup.hidden_paths));
    std::ranges::copy(patterns_for(grant, folder), std::back_inserter(setup.hidden_patterns));
    std::ranges::copy_if(credentials_in(grant, request, folder), std::back_inserter(setup.hidden_paths),
                         [&folder](const std::string& path) { return !base::is_within(folder, path); });
    std::ranges::copy(protected_around(grant, folder), std::back_inserter(setup.protected_paths));
  }
}

int Handover::add(base::Fd fd) {
  fds.push_back(std::move(fd));
  return static_cast<int>(fds.size() - 1);
}

void Handover::send(int channel) const {
  const base::Fd encoded = base::memory_file(base::encode(setup));
  base::send_packet(channel, std::to_string(fds.size()), {encoded.get()});
  for (const base::Fd& fd : fds) base::send_packet(channel, "+", {fd.get()});
}

void announce_owner(const Launch& launch, const struct stat& owner) {
  if (waits_for_owner(launch))
    base::send_packet(launch.handover, base::encode(Owner{owner.st_uid, owner.st_gid}));
}

pid_t start_changes_helper(const Launch& launch) {
  const pid_t pid = check(::fork(), "fork");
  if (pid != 0) return pid;
  in_child(launch.channel, [&launch] { become_helper(launch); });
}

}  // namespace pinfold::launcher
