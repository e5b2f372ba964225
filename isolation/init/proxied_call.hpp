// Does a chmod or an openat2 for a command, with that command's ids. Its arguments are copied once, and the
// file is judged and changed by one descriptor. The kernel is never told to go on with the call itself, as
// another thread could change the arguments meanwhile.
//
// Nothing here throws: init may fork at any moment, and its child must not inherit the unwinder's lock.
#pragma once

#include <linux/seccomp.h>

#include <cstdint>
#include <vector>

namespace pinfold::init {

/// Newer than the headers of the oldest kernel that we build for.
inline constexpr long kFchmodat2 = 452;

/// The ids of the mounts whose files end with the sandbox.
using OwnMounts = std::vector<std::uint64_t>;
OwnMounts find_own_mounts();

/// Call this on a thread of its own, because it changes that thread's ids.
void do_for_caller(int listener, const seccomp_notif& call, const OwnMounts& own);

/// `os_error` is 0 for success.
void reply_to(int listener, const seccomp_notif& call, int os_error);

}  // namespace pinfold::init
