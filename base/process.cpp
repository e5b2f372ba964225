#include "base/process.hpp"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <cstdint>

#include "base/error.hpp"

namespace pinfold::base {

void reset_signal_actions() {
  const std::array<std::uint64_t, 4> default_action{};  // All zero in every architecture's layout.
  for (int signal = 1; signal < NSIG; ++signal) {
    if (signal == SIGKILL || signal == SIGSTOP) continue;
    check(::syscall(SYS_rt_sigaction, signal, default_action.data(), nullptr, sizeof(std::uint64_t)),
          "rt_sigaction");
  }
}

void set_all_signals_blocked(bool blocked) noexcept {
  const std::uint64_t mask = blocked ? UINT64_MAX : 0;
  ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
}

Fd watch_signals(std::initializer_list<int> signals) {
  sigset_t set{};
  for (const int signal : signals) sigaddset(&set, signal);
  return Fd(check(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd"));
}

void drain_signals(int watch) {
  signalfd_siginfo pending{};
  while (::read(watch, &pending, sizeof pending) > 0) {
  }
}

Fd open_pidfd(pid_t pid) { return Fd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))); }

void signal_pidfd(int pidfd, int signal) { ::syscall(SYS_pidfd_send_signal, pidfd, signal, nullptr, 0); }

bool load_filter(const Filter& filter) noexcept {
  const sock_fprog program{static_cast<unsigned short>(filter.size()),
                           reinterpret_cast<sock_filter*>(const_cast<std::uint64_t*>(filter.data()))};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0;
}

void become_user(uid_t uid, gid_t gid, const std::vector<gid_t>& groups) {
  check(::setgroups(groups.size(), groups.data()), "setgroups");
  check(::setresgid(gid, gid, gid), "setresgid");
  check(::setresuid(uid, uid, uid), "setresuid");
  if (uid != 0 && (::setuid(0) == 0 || (gid != 0 && ::setgid(0) == 0))) {
    throw Failure(Cause::kHost, "root could be regained after dropping it");
  }
}

}  // namespace pinfold::base
