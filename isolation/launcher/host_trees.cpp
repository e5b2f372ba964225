#include "isolation/launcher/host_trees.hpp"

#include <linux/openat2.h>

#include <algorithm>

#include "base/files.hpp"
#include "isolation/grants.hpp"
#include "isolation/hidden_matches.hpp"
#include "isolation/landlock.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/system_files.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/launcher/writable_trees.hpp"
#include "isolation/private_paths.hpp"

namespace pinfold::launcher {
namespace {

using base::Cause;
using base::Failure;
using base::is_within;

/// The empty folder stands for the system folders, in which only an absolute pattern is looked for.
std::vector<std::string> matches_in(const Launch& launch, const Grant& grant, const std::string& folder) {
  const std::vector<std::string> patterns = patterns_for(grant, folder);
  if (!folder.empty()) return find_matches(patterns, folder);
  std::vector<std::string> paths;
  if (patterns.empty() || !launch.request.shows_host_paths()) return paths;
  for (const char* system_folder : kSystemFolders)
    std::ranges::move(find_matches(patterns, system_folder), std::back_inserter(paths));
  return paths;
}

/// Lists the paths that the policy hides, and the credentials in each home.
std::vector<std::string> paths_to_hide(const Launch& launch, const Grant& grant, const std::string& folder,
                                       const std::vector<std::string>& shown) {
  std::vector<std::string> paths;
  std::vector<std::string> named = anchored(grant, grant.hidden_paths, folder);
  std::ranges::move(matches_in(launch, grant, folder), std::back_inserter(named));
  for (const std::string& path : named) {
    paths.push_back(path);
    // If it is a link, so is what it leads to. But a folder around one that is shown would stand in for all
    // the masks inside it, and itself get none.
    const auto real = resolved(path);
    const auto holds = [&real](const std::string& inner) {
      return !inner.empty() && is_within(inner, *real);
    };
    if (real && std::ranges::none_of(shown, holds)) paths.push_back(*real);
  }
  for (const std::string& path : credentials_in(launch.grant, launch.request, folder)) {
    if (const auto real = resolved(path); real && !base::is_within(folder, *real)) paths.push_back(*real);
  }
  return paths;
}

std::vector<Hidden> find_sockets(const Launch& launch, std::vector<std::string> folders) {
  if (!masks_sockets(launch.request)) return {};
  folders.insert(folders.end(), kSystemFolders.begin(), kSystemFolders.end());
  // A server may have bound its socket by way of the same link as the caller used.
  folders.push_back(launch.request.workspace.value_or(""));
  folders.insert(folders.end(), launch.request.read_only_paths.begin(), launch.request.read_only_paths.end());
  folders.insert(folders.end(), launch.request.writable_paths.begin(), launch.request.writable_paths.end());
  std::vector<Hidden> sockets;
  for (const std::string& path : sockets_in(launch.request, folders)) {
    const auto real = resolved(path);
    struct stat status{};
    if (real && ::lstat(real->c_str(), &status) == 0 && S_ISSOCK(status.st_mode))
      sockets.push_back({*real, status.st_dev, status.st_ino, true});
  }
  return sockets;
}

void check_not_hidden(const std::string& real_path, const std::vector<Hidden>& hidden) {
  if (is_hidden(real_path, hidden)) {
    throw Failure(Cause::kDenied, real_path +
                                      " is hidden by the policy, or is a daemon's socket, state, images or "
                                      "policy, which no sandbox may see");
  }
}

/// Replaces an opened path by a copy of its mounts. A writable path counts as a workspace here.
void clone_callers_tree(const Launch& launch, int proc, const HostTrees& trees, HostTree& host,
                        bool is_workspace) {
  const std::string& path = host.given_path;
  const base::Fd source = std::move(host.tree);
  if (S_ISSOCK(host.status.st_mode) && !launch.request.permits.sockets)
    throw Failure(Cause::kDenied,
                  path + " is a socket, which a sandbox may reach only with the permit 'sockets'");
  if (launch.request.lasting) check_holds_no_key(launch.grant, host.real_path);
  const bool writable = is_workspace && !launch.grant.read_only_workspace &&
                        !base::is_within_any(host.real_path, protected_around(trees.grant, host.real_path));
  host.tree = clone_private_tree(source.get(), kNoSuid | kNoDev | (writable ? 0 : kReadOnly));
  if (!launch.shared.privileged) return;

  const base::Fd users = mount_user_namespace(launch, proc, host.status);
  // A read-only path that cannot be mapped shows only what anyone may read.
  if (map_ids(host.tree.get(), users.get()) || !is_workspace) return;
  if (host.real_path != trees.git_folder) {
    throw Failure(Cause::kHost,
                  std::string(Failure(errno, "id-map the workspace", path).what()) +
                      ". Put it on a file system with id-mapped mounts, such as ext4, xfs or btrfs, "
                      "or start the daemon as an ordinary user");
  }
  // Nobody asked for the git folder, so it is no reason to refuse.
  host.tree = clone_private_tree(source.get(), kNoSuid | kNoDev | kReadOnly);
}

}  // namespace

std::vector<std::string> HostTrees::real_paths() const {
  std::vector<std::string> paths;
  if (workspace) paths.push_back(workspace->real_path);
  for (const auto* list : {&read_only, &writable})
    std::ranges::transform(*list, std::back_inserter(paths), &HostTree::real_path);
  return paths;
}

bool is_hidden(const std::string& real_path, const std::vector<Hidden>& hidden) {
  return std::ranges::any_of(hidden,
                             [&](const Hidden& path) { return is_within(real_path, path.real_path); });
}

base::Fd open_callers_path(const std::string& path, bool is_workspace) {
  try {
    base::Fd opened =
        base::open_resolving(AT_FDCWD, path, O_PATH | (is_workspace ? O_DIRECTORY : 0), RESOLVE_NO_MAGICLINKS,
                             is_workspace ? "open the workspace" : "open the read-only path");
    if (is_workspace && !base::Fd(::openat(opened.get(), ".", O_PATH | O_CLOEXEC)))
      throw Failure(errno, "enter the workspace", path);
    return opened;
  } catch (const Failure& failure) {
    throw failure.blaming_caller();
  }
}

HostTree open_for_caller(const Launch& launch, int proc, const std::string& path, bool is_workspace) {
  std::optional<ActingAs> acting;
  if (launch.shared.privileged) acting.emplace(launch.caller);
  HostTree host{.tree = open_callers_path(path, is_workspace), .given_path = path};
  acting.reset();
  host.real_path = real_path_of(proc, host.tree.get());
  host.status = base::status_of(host.tree.get());
  check_within_grant(launch.grant, host.real_path, is_workspace);
  base::check_shareable(host.real_path);
  return host;
}

bool masks_sockets(const Create& request) {
  // A container's runtime may have no Landlock, whatever the host has.
  return !request.permits.sockets && (request.kind == Kind::kDocker || !landlock::guards_sockets());
}

std::vector<Hidden> find_hidden(const Launch& launch, const Grant& grant, std::vector<std::string> shown) {
  std::vector<std::string> paths = launch.shared.setup.hidden_paths;
  std::optional<ActingAs> acting;  // A sandbox may have made the links.
  if (launch.shared.privileged) acting.emplace(launch.caller);
  const std::vector<Hidden> sockets = find_sockets(launch, shown);
  shown.emplace_back();  // The empty folder stands for the absolute paths, which the system folders may hold.
  for (const std::string& folder : shown)
    std::ranges::copy(paths_to_hide(launch, grant, folder, shown), std::back_inserter(paths));
  acting.reset();

  std::ranges::sort(paths);
  std::vector<Hidden> found;
  const auto add = [&found](const Hidden& inner) {
    const auto covers = [&](const Hidden& outer) { return is_within(inner.real_path, outer.real_path); };
    if (std::ranges::none_of(found, covers)) found.push_back(inner);
  };
  for (const std::string& path : paths) {
    struct stat status{};
    // One that cannot be looked at stays, with no identity, and so refuses any tree that would hold it.
    if (::lstat(path.c_str(), &status) == 0 || !base::is_absent(path))
      add({path, status.st_dev, status.st_ino});
  }
  std::ranges::for_each(sockets, add);
  return found;
}

HostTrees open_host_trees(const Launch& launch, int proc) {
  HostTrees trees;
  if (launch.request.workspace)
    trees.workspace = open_for_caller(launch, proc, *launch.request.workspace, true);
  open_writable_trees(launch, proc, trees);
  for (const std::string& path : launch.request.read_only_paths)
    trees.read_only.push_back(open_for_caller(launch, proc, path, false));
  trees.grant = grant_for(launch, trees);
  const std::vector<std::string> shown = trees.real_paths();
  trees.hidden = find_hidden(launch, trees.grant, shown);
  for (const std::string& path : shown) check_not_hidden(path, trees.hidden);
  std::ranges::sort(trees.read_only, {}, &HostTree::real_path);
  return trees;
}

HostTrees clone_host_trees(const Launch& launch, int proc, HostTrees trees,
                           const std::vector<std::string>& shown) {
  if (trees.workspace) clone_callers_tree(launch, proc, trees, *trees.workspace, true);
  for (HostTree& tree : trees.writable) clone_callers_tree(launch, proc, trees, tree, true);
  std::vector<std::string> cloned;
  for (HostTree& tree : trees.read_only) {
    tree.is_shown = std::ranges::count(shown, tree.given_path) > 0;
    if (tree.is_shown && !base::is_within_any(tree.real_path, cloned)) {
      tree.tree.reset();
    } else {
      clone_callers_tree(launch, proc, trees, tree, false);
      cloned.push_back(tree.real_path);
    }
  }
  return trees;
}

}  // namespace pinfold::launcher
