#include "supervisor/confine.hpp"

#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/confinement.hpp"
#include "base/error.hpp"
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

void drop_the_rest() {
  base::AllowedCalls calls;
  calls.allow(kAllowed);
  calls.allow("mmap mprotect", {{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}});
  for (const int request : {FIONREAD, FIONBIO, TIOCSWINSZ})
    calls.allow("ioctl", {{1, SCMP_CMP_EQ, static_cast<scmp_datum_t>(request), 0}});
  // Not F_SETFL, by which it could take O_APPEND off the log and write over old records.
  for (const int command : {F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETPIPE_SZ}) {
    calls.allow("fcntl", {{1, SCMP_CMP_EQ, static_cast<scmp_datum_t>(command), 0}});
  }
  // A pair of these types cannot be aimed at any address.
  calls.allow("socketpair",
              {{0, SCMP_CMP_EQ, AF_UNIX, 0}, {1, SCMP_CMP_EQ, SOCK_SEQPACKET | SOCK_CLOEXEC, 0}});
  calls.allow("socketpair", {{0, SCMP_CMP_EQ, AF_UNIX, 0}, {1, SCMP_CMP_EQ, SOCK_STREAM | SOCK_CLOEXEC, 0}});
  calls.confine();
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
  drop_the_rest();
  return gap;
}

}  // namespace pinfold::supervisor
