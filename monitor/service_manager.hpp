// The monitor's dealings with systemd.
#pragma once

#include <string_view>

namespace pinfold::monitor {

/// Sends a line of sd_notify's protocol, such as "READY=1", if a service manager is listening.
void notify_service_manager(std::string_view state);

/// Under systemd, a program that is started from a terminal shares a cgroup v2 group that it cannot divide,
/// and so could enforce no limit. In that case this has systemd move this process to a delegated scope of its
/// own, in the same user's slice. A system service stays where it is, as leaving would shed the limits that
/// it was given. A failure shows as the launcher's report that there is no cgroup to use.
void get_own_scope();

}  // namespace pinfold::monitor
