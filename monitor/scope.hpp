// Under systemd, a program that is started from a terminal shares a cgroup v2 group that it cannot divide,
// and so could enforce no limit.
#pragma once

namespace pinfold::monitor {

/// In that case, has systemd move this process to a delegated scope of its own, in the same user's slice. A
/// system service stays where it is, as leaving would shed the limits that it was given. A failure shows as
/// the launcher's report that there is no cgroup to use.
void get_own_scope();

}  // namespace pinfold::monitor
