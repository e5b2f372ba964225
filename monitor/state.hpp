// The daemon's own folders: the state folder, with the account that the supervisor uses it as, and the run
// folder.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "monitor/log_service.hpp"
#include "monitor/options.hpp"

namespace pinfold::monitor {

struct State {
  /// What the supervisor becomes, if root started the daemon.
  std::optional<supervisor::Account> account;
  /// Held while `pinfold serve` runs. Private daemons take no lock, and can share the folder.
  base::Fd lock;
  base::Fd artifacts;
  std::unique_ptr<LogService> log;
};

/// Fails with the cause and the remedy, because no daemon can run without its log.
State open_state(const Options& options);

/// The path of a part of the state that has been deleted or moved since it was opened at `path`, if any has.
std::optional<std::string> missing_part(const State& state, const std::string& path);

/// `mkdir -p`, with `mode` for the last folder only.
void make_folders(const std::string& path, mode_t mode);

/// Holds every root daemon's run folder. Not under the state folder, which people delete recursively: after a
/// crash a workspace could still be attached there.
inline constexpr const char* kRootRunDirs = "/run/pinfold/docker";

/// This daemon's own folder for what the Docker engine must find by path. It exists while the daemon does.
class RunDir {
 public:
  /// It also removes those that crashed daemons left. If none can be made, `path` is empty.
  explicit RunDir(const std::string& state_dir);
  RunDir(const RunDir&) = delete;
  RunDir& operator=(const RunDir&) = delete;
  ~RunDir();

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
  base::Fd lock_;
};

/// Lets an idle daemon sleep until its socket or state may have been deleted or moved. The descriptor
/// becomes readable when an entry leaves or replaces another in one of these folders, or a folder on the way
/// to one is moved. Empty if the user's inotify limits are used up.
base::Fd watch_folders(const std::vector<std::string>& folders);
void drain_watch(int watch);

}  // namespace pinfold::monitor
