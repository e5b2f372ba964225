#include "isolation/launcher/writable_trees.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "isolation/grants.hpp"
#include "isolation/launcher/git_folder.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/root.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

using base::Cause;
using base::Failure;
using base::is_within;

/// Nothing if the workspace has none, or if the policy keeps it from the sandbox.
std::optional<HostTree> open_git_folder(const Launch& launch, int proc, const HostTree& workspace) try {
  std::optional<ActingAs> acting;
  if (launch.shared.privileged) acting.emplace(launch.caller);
  const auto path = find_git_folder(proc, workspace.tree.get(), workspace.real_path);
  // What was asked for as read-only stays so.
  const auto holds_it = [&](const std::string& shown) {
    return is_within(*path, resolved(shown).value_or(shown));
  };
  if (!path || std::ranges::any_of(launch.request.read_only_paths, holds_it)) return std::nullopt;
  acting.reset();
  HostTree folder = open_for_caller(launch, proc, *path, true);
  if (launch.request.lasting) check_holds_no_key(launch.grant, *path);
  const std::vector<Hidden> hidden = find_hidden(launch, launch.grant, {workspace.real_path, *path});
  if (folder.real_path != *path || !has_room_at(*path) || is_hidden(*path, hidden) ||
      is_hidden(workspace.real_path + "/.git", hidden))
    return std::nullopt;
  return folder;
} catch (const Failure& failure) {
  if (failure.cause() == Cause::kHost) throw;
  return std::nullopt;
}

/// A command could turn a link in a writable folder elsewhere, and so choose what the next sandbox can write.
void check_way_to(const Launch& launch, const HostTree& tree, const std::vector<std::string>& writable) {
  std::optional<ActingAs> acting;
  if (launch.shared.privileged) acting.emplace(launch.caller);
  std::string step;
  for (const std::string& name : base::split(tree.given_path, '/')) {
    const std::string folder = name == ".." || name == "." ? "" : resolved(step).value_or("");
    step.append("/").append(name);
    // With no link on the way, it lies in each folder that it is reached through.
    if (base::is_within_any(folder, writable) && !is_within(tree.real_path, normalised(folder, name))) {
      throw Failure(Cause::kDenied, "the writable path " + tree.given_path +
                                        " leads through a link that a command can change: name " +
                                        tree.real_path);
    }
  }
}

}  // namespace

void open_writable_trees(const Launch& launch, int proc, HostTrees& trees) {
  if (!launch.request.shows_host_paths()) return;
  std::vector<HostTree> opened;
  std::vector<std::string> writable;
  if (trees.workspace) writable.push_back(trees.workspace->real_path);
  for (const std::string& path : launch.request.writable_paths)
    writable.push_back(opened.emplace_back(open_for_caller(launch, proc, path, true)).real_path);
  for (const HostTree& tree : opened) check_way_to(launch, tree, writable);
  auto git = trees.workspace ? open_git_folder(launch, proc, *trees.workspace) : std::nullopt;
  if (git) trees.git_folder = opened.emplace_back(std::move(*git)).real_path;
  std::ranges::sort(opened, {}, &HostTree::real_path);
  for (HostTree& tree : opened) {
    const auto holds_it = [&](const HostTree& outer) { return is_within(tree.real_path, outer.real_path); };
    if (!(trees.workspace && holds_it(*trees.workspace)) && std::ranges::none_of(trees.writable, holds_it))
      trees.writable.push_back(std::move(tree));
  }
}

Grant grant_for(const Launch& launch, const HostTrees& trees) {
  Grant grant = launch.grant;
  if (!trees.workspace || trees.git_folder.empty()) return grant;
  const std::string& workspace = trees.workspace->real_path;
  const std::string dot_git = workspace + "/.git";
  const auto follow = [&](const std::vector<std::string>& paths, std::vector<std::string>& into) {
    for (const std::string& path : paths) {
      if (is_within(path, dot_git)) into.push_back(trees.git_folder + path.substr(dot_git.size()));
    }
  };
  const std::vector<std::string> protected_paths = protected_around(launch.grant, workspace);
  follow(anchored(launch.grant, launch.grant.hidden_paths, workspace), grant.hidden_paths);
  follow(protected_paths, grant.protected_paths);
  if (base::is_within_any(workspace, protected_paths) ||
      std::ranges::count(trees.read_only, workspace, &HostTree::real_path) > 0)
    grant.protected_paths.push_back(trees.git_folder);
  return grant;
}

}  // namespace pinfold::launcher
