// Finds a daemon, or starts a private one.
#pragma once

#include "base/fd.hpp"
#include "pinfold/client.hpp"

namespace pinfold::detail {

struct Dialled {
  base::Fd socket;
  /// A pidfd of the private daemon's monitor, which ends when `socket` closes.
  base::Fd monitor;
};

Dialled dial(const ClientOptions& options);

}  // namespace pinfold::detail
