#pragma once

namespace pinfold::launcher {

inline constexpr const char* kHostname = "pinfold";

/// Call this in a new uts namespace.
void set_hostname();
/// A new network namespace with nothing in it but a working loopback.
void enter_empty_network(int proc, bool privileged);

}  // namespace pinfold::launcher
