// What this kernel's Landlock can do, and how a process restricts itself with it.
#pragma once

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/fd.hpp"

namespace pinfold::landlock {

// These are newer than the headers of the oldest kernel that we build for.
inline constexpr std::uint64_t kRefer = 1 << 13;
inline constexpr std::uint64_t kTruncate = 1 << 14;
inline constexpr std::uint64_t kResolveUnix = 1 << 16;
inline constexpr std::uint64_t kScopeSignal = 1 << 1;

/// Negative if there is no Landlock.
inline long version() {
  return ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

/// Whether it can keep a process from sockets that were made outside its sandbox.
inline bool guards_sockets() { return version() >= 9; }

/// Every way to change a file that this version knows.
inline std::uint64_t changes(long abi) {
  return LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE |
         LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |
         LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_BLOCK |
         LANDLOCK_ACCESS_FS_MAKE_SYM | (abi >= 2 ? kRefer : 0) | (abi >= 3 ? kTruncate : 0);
}

inline constexpr std::uint64_t kReading = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;

/// The rights that stay allowed below one folder.
struct Exception {
  std::string folder;
  std::uint64_t allowed;
};

/// Denies the `handled` rights to this thread and all that it starts, but for the `exceptions`. A folder that
/// does not exist gets no exception.
inline void restrict_self(std::uint64_t handled, const std::vector<Exception>& exceptions) {
  const base::Fd ruleset(static_cast<int>(base::check(
      ::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0), "make a Landlock ruleset")));
  for (const auto& [path, allowed] : exceptions) {
    const base::Fd folder(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!folder && errno != ENOENT && errno != ENOTDIR) throw base::Failure(errno, "open", path);
    if (!folder) continue;
    const landlock_path_beneath_attr rule{allowed, folder.get()};
    base::check(::syscall(SYS_landlock_add_rule, ruleset.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
                "add a Landlock rule for", path);
  }
  base::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
  base::check(::syscall(SYS_landlock_restrict_self, ruleset.get(), 0), "enter a Landlock domain");
}

}  // namespace pinfold::landlock
