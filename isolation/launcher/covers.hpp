// Mounts that hide a shared path or make it read-only, in a sandbox that is being built or one that runs.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/launcher/host_trees.hpp"

namespace pinfold::launcher {

/// Paths here are as the sandbox sees them. No step follows a link, so a shared folder cannot redirect one.
class Covers {
 public:
  /// Gives a read-only tree of one new file of that type, S_IFREG or S_IFSOCK, with that content.
  using Stage = std::function<base::Fd(mode_t type, const std::string& content)>;

  /// In a sandbox that is `running`, what is covered already or has gone is passed over.
  Covers(const base::Fd& root, std::vector<Hidden> hidden, Stage stage, bool running);

  /// Masks whatever is hidden within `real_path` on the host, which is mounted at `path`, or is `staged`
  /// there.
  void hide_within(const std::string& real_path, const std::string& path, bool staged = false);
  /// The sandbox's own file in place of the host's, if that exists.
  void replace(const std::string& path, const std::string& content);
  /// Protects the policy's paths and the read-only ones, in a writable folder that is `real_path` on the
  /// host, and is mounted at `path`.
  void protect_within(const HostTrees& trees, const std::string& real_path, const std::string& path);
  /// Makes `rest` of the folder at `path` read-only. It starts with a slash or is empty, and may be a link.
  void protect(const std::string& path, const std::string& rest);
  /// For a running sandbox that is staged. There a cover stays when the host replaces its file, and would go
  /// on showing the old one. So from now on `protect` replaces such covers.
  void renew_staged_files() { renews_files_ = true; }
  /// Opens `path` + `rest`, making each folder on the way a mount point, which cannot be renamed. Otherwise a
  /// command could move one, and the next sandbox would mask or protect the wrong place.
  base::Fd open_pinned(std::string path, const std::string& rest);

 private:
  void uncover_file(const std::string& path, const std::string& rest);
  bool protect_nearest(const std::string& path, const std::string& wanted);
  void mask(const Hidden& hidden, const std::string& path, const std::string& rest, bool staged);

  const base::Fd& root_;
  std::vector<Hidden> hidden_;
  Stage stage_;
  bool running_;
  bool renews_files_ = false;
  int pinned_ = 0;
};

/// Makes the file for `Covers::Stage` at `name` under `dir`, which must be attached.
base::Fd stage_file(const Launch& launch, int dir, const std::string& name, mode_t type,
                    const std::string& content);
/// The same for a sandbox that is running, whose mounts `sandbox` leads to. Only an attached file can be
/// copied, so it is attached in a throw-away copy of those, where no command can put a link in its place.
base::Fd stage_apart(const Launch& launch, int sandbox, mode_t type, const std::string& content);

}  // namespace pinfold::launcher
