#include "isolation/launcher/callers_folders.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "isolation/grants.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"
#include "isolation/launcher/paths.hpp"

namespace pinfold::launcher {
namespace {

using base::Cause;
using base::Failure;
using base::is_within;

bool needs_covers(const HostTrees& trees, const HostTree& host, bool writable) {
  const auto lies_in_it = [&host](const std::string& path) { return is_within(path, host.real_path); };
  if (!host.tree) return false;
  if (std::ranges::any_of(trees.hidden, lies_in_it, &Hidden::real_path)) return true;
  return writable && (std::ranges::any_of(protected_around(trees.grant, host.real_path), lies_in_it) ||
                      std::ranges::any_of(trees.read_only, lies_in_it, &HostTree::real_path));
}

/// Calls `visit` with each tree, and whether the request would write in it.
void for_each_tree(auto& trees, const auto& visit) {
  for (auto& host : trees.read_only) visit(host, false);
  for (auto& host : trees.writable) visit(host, true);
  if (trees.workspace) visit(*trees.workspace, true);
}

void show_at_host_path(SandboxRoot& root, const HostTree& host, const char* kind) {
  if (!has_room_at(host.real_path)) {
    throw Failure(
        Cause::kInvalid,
        std::string("the ") + kind + " path " + host.real_path +
            " would cover the sandbox's own workspace, home or /tmp: name a folder within it or elsewhere");
  }
  root.make_way_to(host.real_path);
  root.mount(host.tree, host.real_path);
}

void show_read_only_paths(SandboxRoot& root, const HostTrees& trees) {
  for (const HostTree& host : trees.read_only) {
    if (host.is_shown) root.adopt_way_to(host.real_path);
  }
  for (const HostTree& host : trees.read_only) {
    const bool in_workspace = trees.workspace && is_within(host.real_path, trees.workspace->real_path);
    if (in_workspace && is_within(host.real_path, kWorkspace)) continue;  // Its cover puts it in place.
    if (host.tree) show_at_host_path(root, host, "read-only");
  }
}

/// Links come before the writable folders, so that none is ever made in one.
void link_given_paths(SandboxRoot& root, const HostTrees& trees, const Create& request) {
  for (const auto* list : {&trees.read_only, &trees.writable}) {
    for (const HostTree& host : *list) {
      if (has_room_at(host.real_path)) root.link_given_path(host);
    }
  }
  if (request.image || !trees.workspace || !has_room_at(trees.workspace->real_path)) return;
  root.link_given_path(*trees.workspace);
  if (request.workspace_alias)
    root.link_given_path({{}, trees.workspace->real_path, *request.workspace_alias});
}

/// Shows /workspace at `path` too. Later covers are made in /workspace alone, and the kernel repeats them
/// here. `outer` is the writable folder that holds that path, or is empty.
void add_second_view(SandboxRoot& root, Covers& covers, const std::string& path, const std::string& outer) {
  const base::Fd workspace = open_under(root.fd().get(), kWorkspace);
  if (outer.empty()) root.make_way_to(path);
  const base::Fd target =
      outer.empty() ? root.make_folder(path) : covers.open_pinned(outer, path.substr(outer.size()));
  // Otherwise the workspace would be somewhere else in that folder, without its covers.
  if (!outer.empty() && !same_file(target.get(), workspace.get()))
    throw Failure(Cause::kHost, path + " moved while the sandbox was being built");
  attach(linked_view(workspace.get()).get(), target.get(), path);
}

}  // namespace

bool needs_covers(const HostTrees& trees) {
  bool any = false;
  for_each_tree(
      trees, [&](const HostTree& host, bool writable) { any = any || needs_covers(trees, host, writable); });
  return any;
}

void cover_trees(const Launch& launch, MountShelf& shelf, HostTrees& trees) {
  int staged = 0;
  const auto stage = [&](mode_t type, const std::string& content) {
    return stage_file(launch, shelf.folder().get(), "mask-" + std::to_string(++staged), type, content);
  };
  Covers covers(shelf.folder(), trees.hidden, stage, false);
  for_each_tree(trees, [&](HostTree& host, bool writable) {
    if (!needs_covers(trees, host, writable)) return;
    const std::string path = shelf.place(host.tree);
    covers.hide_within(host.real_path, path, host.staged);
    if (writable) covers.protect_within(trees, host.real_path, path);
    host.tree = clone_tree(open_under(shelf.folder().get(), path).get(), "", 0);
  });
}

std::map<std::string, std::string> own_files_within(const Launch& launch, int proc, const HostTrees& trees) {
  std::vector<std::string> paths;
  for (const HostTree& host : trees.read_only) {
    if (host.tree && is_within(host.real_path, "/etc")) paths.push_back(host.real_path);
  }
  if (paths.empty() || launch.request.image) return {};
  auto files = own_files(launch, proc, trees.hidden);
  std::erase_if(files, [&paths](const auto& file) { return !base::is_within_any(file.first, paths); });
  return files;
}

std::string show_callers_folders(const Launch& launch, SandboxRoot& root, Covers& covers,
                                 const HostTrees& trees,
                                 const std::map<std::string, std::string>& own_files) {
  show_read_only_paths(root, trees);
  link_given_paths(root, trees, launch.request);
  for (const auto& [path, content] : own_files) covers.replace(path, content);
  for (const HostTree& host : trees.writable) show_at_host_path(root, host, "writable");
  if (!trees.workspace) return kWorkspace;
  root.mount(trees.workspace->tree, kWorkspace);
  const std::string& path = trees.workspace->real_path;
  if (launch.request.image || !has_room_at(path)) return kWorkspace;
  const auto holds_it = [&path](const HostTree& outer) { return is_within(path, outer.real_path); };
  const auto outer = std::ranges::find_if(trees.writable, holds_it);
  add_second_view(root, covers, path, outer != trees.writable.end() ? outer->real_path : "");
  return path;
}

}  // namespace pinfold::launcher
