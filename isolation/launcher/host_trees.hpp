// What a sandbox gets of the host's files. Each path is opened once, and used by descriptor from then on.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

struct HostTree {
  base::Fd tree;
  /// This is where it is on the host, with every link resolved.
  std::string real_path;
  /// This is the path as the caller wrote it.
  std::string given_path;
  /// Its mode and its ids on the disk.
  struct stat status{};
  /// `tree` is an overlay on it.
  bool staged = false;
  /// A spare was built with it. It has no `tree`, unless another path is about to cover it.
  bool is_shown = false;
};

/// Something that no sandbox may see, as it is on the host now.
struct Hidden {
  std::string real_path;
  dev_t device = 0;
  ino_t inode = 0;
  /// A socket may come and go at any moment, which is no reason to refuse a sandbox.
  bool fleeting = false;
};

struct HostTrees {
  std::optional<HostTree> workspace;
  /// Outer paths first.
  std::vector<HostTree> read_only;
  /// The request's writable paths, and the git folder. None lies within another, or within the workspace.
  std::vector<HostTree> writable;
  /// The real path of the one that came with a worktree or a submodule, if there is one.
  std::string git_folder;
  /// It has the paths to hide and protect in all of these.
  Grant grant;
  std::vector<Hidden> hidden;

  [[nodiscard]] std::vector<std::string> real_paths() const;
};

bool is_hidden(const std::string& real_path, const std::vector<Hidden>& hidden);

/// Opens the path with the current ids. Links are followed, but not /proc's, which lead to what this process
/// has open.
base::Fd open_callers_path(const std::string& path, bool is_workspace);

/// Opens the path with the caller's ids, and checks it against the grant. Its `tree` is the path itself, not
/// a copy.
HostTree open_for_caller(const Launch& launch, int proc, const std::string& path, bool is_workspace);

/// What is hidden from a sandbox that is shown these real paths. Outer paths first, less those that they
/// cover.
std::vector<Hidden> find_hidden(const Launch& launch, const Grant& grant, std::vector<std::string> shown);

/// Whether the host's sockets need masks, as init cannot shut them out.
bool masks_sockets(const Create& request);

/// Opens every folder of the request's, and finds what is hidden in them.
HostTrees open_host_trees(const Launch& launch, int proc);
/// Replaces each of those by a copy of its mounts. Call this among the mounts where they were opened. `shown`
/// has the read-only paths that a spare was built with.
HostTrees clone_host_trees(const Launch& launch, int proc, HostTrees trees,
                           const std::vector<std::string>& shown = {});

}  // namespace pinfold::launcher
