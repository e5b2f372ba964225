#include "isolation/launcher/renewal.hpp"

#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "base/files.hpp"
#include "isolation/launcher/covers.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/root.hpp"
#include "isolation/launcher/system_files.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/launcher/writable_trees.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

/// What the sandbox's masks must be, by the host's files as they are now.
struct HostView : HostTrees {
  std::map<std::string, std::string> own_files;
};

HostView look_at_host(const Launch& launch, int proc, const std::string& git_folder) {
  const Create& request = launch.request;
  const auto find = [&](const std::string& path, bool is_workspace) -> std::optional<HostTree> {
    try {
      return open_for_caller(launch, proc, path, is_workspace);
    } catch (const base::Failure& failure) {
      if (failure.cause() == base::Cause::kHost) throw;
      return std::nullopt;  // It has been moved or removed.
    }
  };
  HostView view;
  if (request.workspace) view.workspace = find(*request.workspace, true);
  for (const std::string& path : request.read_only_paths) {
    if (auto found = find(path, false)) view.read_only.push_back(std::move(*found));
  }
  std::vector<std::string> writable = request.writable_paths;
  if (!git_folder.empty()) writable.push_back(git_folder);
  for (const std::string& path : writable) {
    HostTree found = find(path, true).value_or(HostTree{{}, normalised("", path), normalised("", path)});
    if (!view.workspace || !base::is_within(found.real_path, view.workspace->real_path))
      view.writable.push_back(std::move(found));
  }
  view.git_folder = git_folder;
  view.grant = grant_for(launch, view);
  view.hidden = find_hidden(launch, view.grant, view.real_paths());
  if (request.shows_host_paths()) view.own_files = own_files(launch, proc, view.hidden);
  return view;
}

/// `host` has no tree if the folder has gone. `path` is where it was mounted.
void renew_folder(const Launch& launch, const HostView& view, const HostTree& host, const std::string& path,
                  int root, Covers& covers) {
  const base::Fd mounted = find_under(root, path);
  const bool staged = launch.request.staged() && mounted && is_on_overlay(mounted.get());
  if (host.tree && mounted && (staged || same_file(host.tree.get(), mounted.get()))) {
    covers.hide_within(host.real_path, path, staged);
    return covers.protect_within(view, host.real_path, path);
  }
  const auto lay_in_it = [&host](const std::string& hidden) {
    return !hidden.starts_with('/') || base::is_within(hidden, host.given_path);
  };
  if (std::ranges::none_of(view.grant.hidden_paths, lay_in_it) && view.grant.hidden_patterns.empty() &&
      view.grant.protected_paths.empty())
    return;
  throw base::Failure(base::Cause::kHost, (path == kWorkspace ? "the workspace " : "the folder ") +
                                              host.given_path +
                                              " has been moved or replaced, so the policy's paths in it "
                                              "cannot be found: close the sandbox, and create another");
}

/// The paths are followed among the sandbox's own mounts, where a wrong one can do no more than empty a
/// cache.
void renew_views(const Create& request, const std::string& git_folder, int root) {
  std::vector<std::string> paths = request.writable_paths;
  paths.insert(paths.end(), {kWorkspace, git_folder});
  for (const std::string& path : paths) {
    const base::Fd view(::openat(root, path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (view && is_on_overlay(view.get()) && is_mount_point(view.get())) forget_names(view.get());
  }
}

/// The guard names a path in the workspace from there, and any other by its whole path.
void cover_named(const std::string& path, int root, Covers& covers) {
  if (std::ranges::count(base::split(path, '/'), "..") > 0)
    throw base::Failure(base::Cause::kInvalid, "malformed request");
  if (!path.starts_with('/')) return covers.protect(kWorkspace, "/" + path);
  // The folders above the nearest mount point cannot be renamed as it is.
  for (std::string folder = parent_of(path); !folder.empty(); folder = parent_of(folder)) {
    const base::Fd found = find_under(root, folder);
    if (found && is_mount_point(found.get())) return covers.protect(folder, path.substr(folder.size()));
  }
}

}  // namespace

/// The supervisor passed the namespace on. So it must be one that only root could have made, and a container
/// of ours.
void enter_container(const Launch& launch, int proc, int mounts) {
  const base::Fd owner(check(::ioctl(mounts, NS_GET_USERNS), "find the owner of the container's mounts"));
  const bool roots = same_file(owner.get(), base::open_at(proc, "self/ns/user", O_RDONLY).get());
  hold_containers_groups(launch);
  if (roots) check(::setns(mounts, CLONE_NEWNS), "enter the container's mounts");
  const base::Fd init =
      roots ? find_under(base::open_at(AT_FDCWD, "/", O_PATH).get(), base::kInitInContainer) : base::Fd();
  if (!init || !is_mount_point(init.get()) || !same_file(init.get(), launch.shared.programs[kInit].get()))
    throw base::Failure(base::Cause::kDenied, "those are not the mounts of a container of this daemon's");
}

void renew_covers(const Launch& launch, const Renewal& renewal) {
  const base::Fd proc = base::open_at(AT_FDCWD, "/proc", O_PATH);
  HostView view = renewal.stale ? look_at_host(launch, proc.get(), renewal.cover.git_folder) : HostView{};
  const bool container = launch.request.kind == Kind::kDocker;
  if (container) {
    enter_container(launch, proc.get(), renewal.sandbox);
  } else {
    check(::setns(renewal.sandbox, CLONE_NEWNS | (launch.shared.privileged ? 0 : CLONE_NEWUSER)),
          "enter the sandbox's mounts");
  }

  const base::Fd root = base::open_at(AT_FDCWD, "/", O_PATH);
  if (launch.request.staged()) renew_views(launch.request, renewal.cover.git_folder, root.get());
  Covers covers(
      root, std::move(view.hidden),
      [&](mode_t type, const std::string& content) {
        return stage_apart(launch, renewal.sandbox, type, content);
      },
      true);
  if (launch.request.staged()) covers.renew_staged_files();
  if (renewal.stale && !container && !launch.request.image) {
    for (const char* folder : kSystemFolders) covers.hide_within(folder, folder);
  }
  for (const HostTree& host : view.read_only) covers.hide_within(host.real_path, host.real_path);
  for (const auto& [path, content] : view.own_files) covers.replace(path, content);
  for (const HostTree& host : view.writable)
    renew_folder(launch, view, host, host.real_path, root.get(), covers);
  if (renewal.stale && launch.request.workspace) {
    const HostTree gone{.given_path = *launch.request.workspace};
    renew_folder(launch, view, view.workspace ? *view.workspace : gone, kWorkspace, root.get(), covers);
  }
  for (const std::string& path : renewal.cover.paths) cover_named(path, root.get(), covers);
}

}  // namespace pinfold::launcher
