// Does a chmod, a chown or an open for a command, with that command's ids. Its arguments are copied once, and
// the file is judged and changed by one descriptor. The kernel is never told to go on with a call that could
// set a set-id bit, as another thread could change the arguments meanwhile.
//
// Nothing here throws: init may fork at any moment, and its child must not inherit the unwinder's lock.
#pragma once

#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

namespace pinfold::init {

/// How often a file of the host's could not be given a group, or made set-id.
struct Refusals {
  std::atomic<std::uint32_t> groups;
  std::atomic<std::uint32_t> set_id;
};

/// Newer than the headers of the oldest kernel that we build for.
inline constexpr long kFchmodat2 = 452;

/// Each with the position of its uid, which its gid follows.
inline constexpr auto kChownCalls = std::to_array<std::pair<long, std::size_t>>({
#ifdef SYS_chown
    {SYS_chown, 1},
    {SYS_lchown, 1},
#endif
    {SYS_fchown, 1},
    {SYS_fchownat, 2},
});

/// The ids of the mounts whose files end with the sandbox.
using OwnMounts = std::vector<std::uint64_t>;
OwnMounts find_own_mounts();

/// Call this on a thread of its own, because it changes that thread's ids.
void do_for_caller(int listener, const seccomp_notif& call, const OwnMounts& own, Refusals& refusals);

/// Answers a call that cannot be done for its caller: a chown is left to the kernel, and any other fails.
void give_up(int listener, const seccomp_notif& call, int os_error);

}  // namespace pinfold::init
