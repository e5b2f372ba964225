#pragma once

#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

inline constexpr const char* kHostname = "pinfold";

/// Call this in a new uts namespace.
void set_hostname();
/// A new network namespace with nothing in it but a working loopback.
void enter_empty_network(int proc, bool privileged);
/// Starts a child that does what redirect.hpp describes in a running sandbox, sends the sockets, and ends.
pid_t start_redirect(const Launch& launch, int sandbox);

}  // namespace pinfold::launcher
