#include "isolation/launcher/staged_view.hpp"

#include <algorithm>
#include <array>
#include <chrono>

#include "base/files.hpp"
#include "isolation/launcher/changes_helper.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::launcher {
namespace {

using base::Cause;
using base::Failure;

/// As the mount table writes it.
std::string escaped(const std::string& path) {
  std::string text;
  for (const char letter : path) {
    const std::size_t index = std::string_view(" \t\n\\").find(letter);
    text += index == std::string_view::npos ? std::string(1, letter)
                                            : std::array{"\\040", "\\011", "\\012", "\\134"}.at(index);
  }
  return text;
}

/// An overlay shows one file system, and none that holds its own layers.
void check_stageable(const Launch& launch, const HostTrees& trees, const HostTree& host,
                     const std::string& mounts) {
  const auto refuse = [&host](const std::string& reason) {
    throw Failure(Cause::kHost, host.real_path + " cannot be staged or tracked, as " + reason);
  };
  if (trees.workspace && &host != &*trees.workspace &&
      base::is_within(trees.workspace->real_path, host.real_path))
    refuse("the workspace lies within it: make it the workspace");
  const std::string layers = resolved(launch.shared.setup.layers_dir).value_or("");
  if (base::is_within(layers, host.real_path))
    refuse("it holds the daemon's state folder: name a folder further in, or set PINFOLD_STATE_DIR");
  const std::string start = escaped(host.real_path) + "/";
  for (const std::string& line : base::split(mounts, '\n')) {
    const std::string point = base::split(line, ' ').at(4);  // id parent device root point ...
    if (point.starts_with(start))
      refuse("another file system is mounted at " + point + ": name a folder without one");
  }
}

/// The helper gets a mount of each folder alone, so that ".." leads it nowhere.
int add_copy(Handover& handover, int folder, std::uint64_t attributes = 0) {
  return handover.add(clone_tree(folder, "", attributes));
}

/// A renamed folder goes on showing the host's folder of its old name, where a hidden file may appear later.
/// Its mask would then be in the wrong place.
bool may_rename_folders(const HostTree& host, const changes::Setup& setup) {
  return setup.hidden_patterns.empty() &&
         std::ranges::none_of(setup.hidden_paths, [&host](const std::string& path) {
           return base::is_within(parent_of(path), host.real_path) && parent_of(path) != host.real_path;
         });
}

base::Fd mount_as_owner(const Launch& launch, const LayerStack& layers, const std::string& part,
                        const std::vector<int>& lower, const struct stat& owner, bool redirects) {
  base::Caller maker{.uid = ::geteuid(), .gid = ::getegid()};
  if (launch.shared.privileged) maker = owner_on_disk(launch.caller, owner);
  const MakingFilesAs sandboxes_user(launch, callers_host_ids(launch));
  return layers.mount(part, lower, maker.uid, maker.gid, redirects);
}

void stage(const Launch& launch, int proc, MountShelf& shelf, HostTree& host, bool is_workspace,
           Handover& handover) {
  // The layer's part has the ids that the host's folder has, so a file keeps its owner when it is copied up.
  const base::Fd users =
      launch.shared.privileged ? mount_user_namespace(launch, proc, host.status) : base::Fd();
  const LayerStack layers(launch, shelf, launch.request.staged_layers, users.get());
  const std::string part = layout::part_for("folder", host.real_path);
  layers.add(part, host.status.st_mode, host.status.st_uid, host.status.st_gid);
  const base::Fd lower = shelf.keep(std::move(host.tree));
  const base::Fd view = mount_as_owner(launch, layers, part, {lower.get()}, host.status,
                                       may_rename_folders(host, handover.setup));
  host.tree = clone_tree(view.get(), "", 0);
  host.staged = true;

  changes::Setup& setup = handover.setup;
  changes::Setup::Folder folder{host.real_path, is_workspace, add_copy(handover, lower.get()),
                                add_copy(handover, view.get())};
  for (const base::Fd& layer : layers.find(part))
    folder.layers.push_back(add_copy(handover, layer.get(), kReadOnly));
  if (setup.folders.empty()) {
    for (const base::Fd& notes : layers.notes()) setup.notes.push_back(add_copy(handover, notes.get()));
  }
  setup.folders.push_back(std::move(folder));
}

}  // namespace

void stage_folders(const Launch& launch, int proc, MountShelf& shelf, HostTrees& trees) {
  std::vector<HostTree*> folders;
  if (trees.workspace) folders.push_back(&*trees.workspace);
  for (HostTree& host : trees.writable) folders.push_back(&host);
  std::erase_if(folders, [](const HostTree* host) { return is_read_only(host->tree.get()); });
  const struct stat roots{};
  announce_owner(launch, folders.empty() ? roots : folders[0]->status);
  Handover handover(trees, launch.request);
  handover.setup.view_since =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  const std::string mounts = base::read_file(proc, "self/mountinfo");
  for (HostTree* host : folders) {
    check_stageable(launch, trees, *host, mounts);
    stage(launch, proc, shelf, *host, trees.workspace && host == &*trees.workspace, handover);
  }
  handover.send(launch.handover);
}

base::Fd rescue_staged_files(const Launch& launch, int proc, MountShelf& shelf) {
  std::vector<std::string> names = launch.request.rescued_layers;
  if (names.empty()) return {};
  names.push_back(launch.request.own_layers.back());
  const std::string given = normalised("", launch.request.workspace_alias.value_or(""));
  std::optional<ActingAs> acting;
  if (launch.shared.privileged) acting.emplace(launch.caller);
  const std::string part = layout::part_for("folder", resolved(given).value_or(given));
  acting.reset();
  const std::vector<base::Fd> found = LayerStack(launch, shelf, names, -1).find(part);
  if (found.empty()) return {};
  const struct stat owner = base::status_of(found.back().get());
  const base::Fd users = launch.shared.privileged ? mount_user_namespace(launch, proc, owner) : base::Fd();
  const LayerStack layers(launch, shelf, names, users.get());
  layers.add(part, owner.st_mode, owner.st_uid, owner.st_gid);
  return clone_tree(mount_as_owner(launch, layers, part, {}, owner, true).get(), "", kReadOnly);
}

}  // namespace pinfold::launcher
