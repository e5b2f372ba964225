// Finds a daemon, or starts a private one. Clients in other languages have `pinfold connect` do this.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "pinfold/client.hpp"

namespace pinfold::detail {

struct Dialled {
  base::Fd socket;
  /// A pidfd of the private daemon's monitor, which ends when `socket` closes.
  base::Fd monitor;
};

struct Running {
  base::Fd socket;
  std::string path;
};

/// Returns nothing if a private daemon is to be started. Throws if that may not be done.
std::optional<Running> find_running(const ClientOptions& options);

/// The program and arguments of a private daemon, whose one connection is its stdin.
std::vector<std::string> private_daemon_words(const std::string& program_dir, const ClientOptions& options);

Dialled dial(const ClientOptions& options);

}  // namespace pinfold::detail
