// Making mount points and links in a sandbox's root, and mounting on them.
#pragma once

#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/launcher/host_trees.hpp"

namespace pinfold::launcher {

inline constexpr const char* kWorkspace = "/workspace";
inline constexpr const char* kHome = "/home/sandbox";

/// Whether a folder of the host's can be shown at its own path, and leave the sandbox's own folders in view.
bool has_room_at(const std::string& path);

/// Paths here are as the sandbox will see them. No step follows a link, so a shared folder cannot redirect
/// one.
class SandboxRoot {
 public:
  explicit SandboxRoot(base::Fd root) : root_(std::move(root)) {}

  [[nodiscard]] const base::Fd& fd() const { return root_; }

  /// Opens `path`, making it and its parents if they are missing.
  base::Fd make_folder(const std::string& path);
  void make_link(const std::string& path, const std::string& target);
  /// If a link led to it, it is also shown where the caller expects it. A venv's scripts hold the path they
  /// were made under.
  void link_given_path(const HostTree& host);
  /// Attaches `tree`, first making a mount point of the right kind if there is none.
  void mount(const base::Fd& tree, const std::string& path);

  /// In scratch space, the folders on the way to a host's path become a mount of their own, and at the end
  /// read-only. So they cannot be renamed, as later covers must find that path; and what is written beside a
  /// workspace is refused, and not silently lost.
  void make_way_to(const std::string& path);
  /// Takes over the way to a read-only path that a spare was built with.
  void adopt_way_to(const std::string& path);
  /// Makes those ways read-only, and the root too unless it is an image that the sandbox may change.
  void seal(const Create& request);

 private:
  base::Fd make_node(const std::string& path, bool is_folder);

  base::Fd root_;
  std::vector<base::Fd> ways_;
};

}  // namespace pinfold::launcher
