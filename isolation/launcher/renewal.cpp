#include "isolation/launcher/renewal.hpp"

#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "base/files.hpp"
#include "isolation/launcher/covers.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"
#include "isolation/launcher/root.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

bool same_file(int first, int second) {
  const struct stat one = base::status_of(first);
  const struct stat other = base::status_of(second);
  return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/// What the sandbox's masks must be, by the host's files as they are now.
struct HostView {
  std::optional<HostTree> workspace;
  std::vector<std::string> read_only;
  std::vector<Hidden> hidden;
  std::map<std::string, std::string> name_files;
};

HostView look_at_host(const Launch& launch, int proc) {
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
    if (const auto found = find(path, false)) view.read_only.push_back(found->real_path);
  }
  std::vector<std::string> shown = view.read_only;
  if (view.workspace) shown.push_back(view.workspace->real_path);
  view.hidden = find_hidden(launch, shown);
  if (request.kind == Kind::kNamespace && !request.image) view.name_files = name_files(launch, "", "");
  return view;
}

/// The supervisor passed the namespace on. So it must be one that only root could have made, and a container
/// of ours.
void enter_container(const Launch& launch, int proc, int mounts) {
  const base::Fd owner(check(::ioctl(mounts, NS_GET_USERNS), "find the owner of the container's mounts"));
  const bool roots = same_file(owner.get(), base::open_at(proc, "self/ns/user", O_RDONLY).get());
  hold_containers_groups(launch);
  if (roots) check(::setns(mounts, CLONE_NEWNS), "enter the container's mounts");
  const base::Fd init =
      roots ? find_under(base::open_at(AT_FDCWD, "/", O_PATH).get(), base::kInitInContainer) : base::Fd();
  if (!init || !is_mount_point(init.get()) || !same_file(init.get(), launch.shared.init_program.get()))
    throw base::Failure(base::Cause::kDenied, "those are not the mounts of a container of this daemon's");
}

/// Only an attached file can be copied. It is attached in a throw-away copy of the mounts, where no command
/// sees it.
base::Fd stage_apart(int sandbox, mode_t type, const std::string& content) {
  check(::unshare(CLONE_NEWNS), "copy the sandbox's mounts");
  make_mounts_private();
  const base::Fd folder = new_file_system("tmpfs", {}, kNoSuid | kNoDev);
  attach(folder.get(), base::open_at(AT_FDCWD, "/", O_PATH).get(), "/");
  base::Fd file = stage_file(folder.get(), "staged", type, content);
  check(::setns(sandbox, CLONE_NEWNS), "return to the sandbox's mounts");
  return file;
}

void renew_workspace(const Launch& launch, const HostView& view, int root, Covers& covers) {
  const std::string& given = launch.request.workspace.value();
  if (!view.workspace || !same_file(view.workspace->tree.get(), open_under(root, kWorkspace).get())) {
    const auto lay_in_it = [&given](const std::string& path) {
      return !path.starts_with('/') || base::is_within(path, given);
    };
    if (std::ranges::none_of(launch.grant.hidden_paths, lay_in_it) && launch.grant.protected_paths.empty())
      return;
    throw base::Failure(base::Cause::kHost, "the workspace " + given +
                                                " has been moved or replaced, so the policy's paths in it "
                                                "cannot be found: close the sandbox, and create another");
  }
  const std::string& real = view.workspace->real_path;
  covers.hide_within(real, kWorkspace);
  covers.protect_workspace(launch.grant, real);
  for (const std::string& path : view.read_only) {
    if (base::is_within(path, real)) covers.protect(path.substr(real.size()));
  }
}

}  // namespace

void renew_covers(const Launch& launch, const Renewal& renewal) {
  const base::Fd proc = base::open_at(AT_FDCWD, "/proc", O_PATH);
  HostView view = renewal.stale ? look_at_host(launch, proc.get()) : HostView{};
  const bool container = launch.request.kind == Kind::kDocker;
  if (container) {
    enter_container(launch, proc.get(), renewal.sandbox);
  } else {
    check(::setns(renewal.sandbox, CLONE_NEWNS | (launch.shared.privileged ? 0 : CLONE_NEWUSER)),
          "enter the sandbox's mounts");
  }

  const base::Fd root = base::open_at(AT_FDCWD, "/", O_PATH);
  Covers covers(
      root, std::move(view.hidden),
      [&renewal](mode_t type, const std::string& content) {
        return stage_apart(renewal.sandbox, type, content);
      },
      true);
  if (renewal.stale && !container && !launch.request.image) {
    for (const char* folder : kSystemFolders) covers.hide_within(folder, folder);
  }
  for (const std::string& path : view.read_only) covers.hide_within(path, path);
  for (const auto& [path, content] : view.name_files) covers.replace(path, content);
  if (renewal.stale && launch.request.workspace) renew_workspace(launch, view, root.get(), covers);
  for (const std::string& path : renewal.paths) {
    if (std::ranges::count(base::split(path, '/'), "..") > 0)
      throw base::Failure(base::Cause::kInvalid, "malformed request");
    covers.protect("/" + path);
  }
}

}  // namespace pinfold::launcher
