// The state folder, and the account that the supervisor uses it as.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "monitor/log_service.hpp"
#include "monitor/options.hpp"

namespace pinfold::monitor {

struct State {
  /// Held while `pinfold serve` runs. Private daemons take no lock, and can share the folder.
  base::Fd lock;
  base::Fd artifacts;
  std::unique_ptr<LogService> log;
  /// Why there is no log and no store. Only a private daemon starts in spite of that, to tell its client.
  std::string gap;
};

/// Under root: the service account "pinfold" if there is one, else an id that nothing uses.
std::optional<supervisor::Account> supervisor_account();

State open_state(const Options& options, const std::optional<supervisor::Account>& account);

/// The path of a part of the state that has been deleted or moved since it was opened at `path`, if any has.
std::optional<std::string> missing_part(const State& state, const std::string& path);

/// `mkdir -p`, with `mode` for the last folder only.
void make_folders(const std::string& path, mode_t mode);

}  // namespace pinfold::monitor
