#include "supervisor/confine.hpp"

#include <sched.h>
#include <seccomp.h>
#include <sys/capability.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <memory>

#include "base/files.hpp"
#include "base/process.hpp"

namespace pinfold::supervisor {
namespace {

using base::check;

// No way to bind or connect a socket, start a process, signal one, or make a link.
constexpr std::string_view kAllowed =
    "accept4 brk clock_gettime close epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 exit exit_group "
    "fchmod fdatasync flock fstat fstatfs futex getdents64 getpid getrandom gettid gettimeofday madvise "
    "memfd_create "
    "mremap "
    "munmap "
    "newfstatat openat pipe2 poll ppoll pread64 read recvmsg renameat renameat2 restart_syscall "
    "rt_sigprocmask "
    "rt_sigreturn "
    "sendmsg sigaltstack statx timerfd_create timerfd_settime unlinkat write writev";

void load_filter() {
  const std::unique_ptr<void, void (*)(void*)> filter(::seccomp_init(SCMP_ACT_ERRNO(EPERM)),
                                                      ::seccomp_release);
  const auto must = [](int result) {
    if (result < 0) throw base::Failure(-result, "load the supervisor's seccomp filter");
  };
  const auto allow = [&](std::string_view calls, std::initializer_list<scmp_arg_cmp> conditions) {
    for (const std::string& name : base::split(calls, ' ')) {
      must(::seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW,
                                    ::seccomp_syscall_resolve_name(name.c_str()),
                                    static_cast<unsigned>(conditions.size()), conditions.begin()));
    }
  };
  allow(kAllowed, {});
  allow("mmap mprotect", {{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}});
  for (const int request : {FIONREAD, FIONBIO})
    allow("ioctl", {{1, SCMP_CMP_EQ, static_cast<scmp_datum_t>(request), 0}});
  // Not F_SETFL, by which it could take O_APPEND off the log and write over old records.
  for (const int command : {F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETPIPE_SZ}) {
    allow("fcntl", {{1, SCMP_CMP_EQ, static_cast<scmp_datum_t>(command), 0}});
  }
  // A pair of these types cannot be aimed at any address.
  allow("socketpair", {{0, SCMP_CMP_EQ, AF_UNIX, 0}, {1, SCMP_CMP_EQ, SOCK_SEQPACKET | SOCK_CLOEXEC, 0}});
  allow("socketpair", {{0, SCMP_CMP_EQ, AF_UNIX, 0}, {1, SCMP_CMP_EQ, SOCK_STREAM | SOCK_CLOEXEC, 0}});
  must(::seccomp_load(filter.get()));  // Also sets no_new_privs.
}

void change_root(int root) {
  check(::fchdir(root), "enter the artifacts' folder");
  check(::chroot("."), "chroot");
}

}  // namespace

std::string confine(const std::optional<Account>& account, int root) {
  std::string gap;
  if (account) {
    change_root(root);
    base::become_user(account->uid, account->gid, {});
  } else {
    try {
      check(::unshare(CLONE_NEWUSER), "make a user namespace");
      change_root(root);
    } catch (const base::Failure& failure) {
      gap = std::string("the supervisor can open this user's files: ") + failure.what() +
            ". Allow unprivileged user namespaces, or start the daemon as root";
    }
  }
  const std::unique_ptr<void, int (*)(void*)> none(::cap_init(), ::cap_free);
  check(::cap_set_proc(static_cast<cap_t>(none.get())), "drop capabilities");
  check(::prctl(PR_SET_DUMPABLE, 0), "make the supervisor non-dumpable");
  load_filter();
  return gap;
}

}  // namespace pinfold::supervisor
