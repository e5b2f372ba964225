#pragma once

#include <string>

#include "base/fd.hpp"

namespace pinfold::monitor {

/// Holds every root daemon's run folder. Not under the state folder, which people delete recursively: after a
/// crash a workspace could still be attached there.
inline constexpr const char* kRootRunDirs = "/run/pinfold/docker";

/// This daemon's own folder for what the Docker engine must find by path. It exists while the daemon does.
class RunDir {
 public:
  /// Also removes those that crashed daemons left. If none can be made, `path` is empty.
  explicit RunDir(const std::string& state_dir);
  RunDir(const RunDir&) = delete;
  RunDir& operator=(const RunDir&) = delete;
  ~RunDir();

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
  base::Fd lock_;
};

}  // namespace pinfold::monitor
