// Thin wrappers for a process's own signals and identity.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::base {

/// Gives every signal its default action, the two that glibc keeps for itself included.
void reset_signal_actions();
/// Blocks or unblocks every signal. Safe between clone and exec.
void set_all_signals_blocked(bool blocked) noexcept;
/// A non-blocking descriptor that is readable while one of `signals`, all blocked, is pending.
Fd watch_signals(std::initializer_list<int> signals);
void drain_signals(int watch);

/// Empty if the process is gone.
Fd open_pidfd(pid_t pid);
void signal_pidfd(int pidfd, int signal);

/// Classic BPF, one instruction to an element.
using Filter = std::vector<std::uint64_t>;
/// Sets no_new_privs and loads a seccomp filter. Safe between clone and exec; false, with errno, if it fails.
[[nodiscard]] bool load_filter(const Filter& filter) noexcept;

/// Takes these ids for good, and checks that the old ones cannot be had back.
void become_user(uid_t uid, gid_t gid, const std::vector<gid_t>& groups);

}  // namespace pinfold::base
