#include "isolation/launcher/seccomp.hpp"

#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::launcher {
namespace {

// A name that this architecture or libseccomp does not have is left out, and so gets ENOSYS. Absent on
// purpose: clone3, whose flags a filter cannot read, and io_uring, whose operations it never sees.
constexpr std::string_view kAllowed =
    // Files.
    "access cachestat chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat "
    "faccessat2 "
    "fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync fgetxattr "
    "flistxattr "
    "flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 "
    "getxattr "
    "inotify_add_watch inotify_init inotify_init1 inotify_rm_watch ioctl lchown lgetxattr link linkat "
    "listxattr "
    "llistxattr lremovexattr lseek lsetxattr lstat mkdir mkdirat mknod mknodat newfstatat open openat "
    "openat2 pipe "
    "pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv "
    "removexattr "
    "rename renameat renameat2 rmdir sendfile setxattr splice stat statfs statx symlink symlinkat sync "
    "sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat utimes vmsplice write writev "
    // Waiting.
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex "
    "futex_requeue "
    "futex_wait futex_waitv futex_wake io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit "
    "pause "
    "poll ppoll pselect6 restart_syscall select "
    // Memory.
    "brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore mlock mlock2 mlockall "
    "mmap "
    "mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect set_mempolicy "
    // Processes. ptrace reaches only the sandbox's own, and cannot get round a filter.
    "arch_prctl capget capset clone execve execveat exit exit_group fork get_robust_list getcpu getegid "
    "geteuid "
    "getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit "
    "getrusage "
    "getsid gettid getuid ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset "
    "landlock_restrict_self "
    "personality pidfd_open prctl prlimit64 process_vm_readv process_vm_writev ptrace rseq "
    "sched_get_priority_max "
    "sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler "
    "sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield "
    "seccomp "
    "set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setpgid setpriority setregid "
    "setresgid "
    "setresuid setreuid setrlimit setsid setuid sysinfo times uname unshare vfork wait4 waitid "
    // Signals and time.
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep "
    "pidfd_send_signal "
    "rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait "
    "rt_tgsigqueueinfo setitimer sigaltstack signalfd signalfd4 tgkill time timer_create timer_delete "
    "timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime tkill "
    // Sockets and IPC, within the sandbox's own namespaces.
    "accept accept4 bind connect getpeername getsockname getsockopt listen mq_getsetattr mq_notify mq_open "
    "mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd recvfrom recvmmsg recvmsg semctl "
    "semget "
    "semop semtimedop sendmmsg sendmsg sendto setsockopt shmat shmctl shmdt shmget shutdown socket "
    "socketpair";

/// These get EPERM, as they would for any user without privilege, so that programs report them sensibly.
constexpr std::string_view kForbidden =
    "add_key bpf chroot fsconfig fsmount fsopen fspick keyctl mount mount_setattr move_mount open_tree "
    "perf_event_open pivot_root request_key setns umount2 userfaultfd";

constexpr std::uint32_t error(int os_error) { return SCMP_ACT_ERRNO(static_cast<std::uint32_t>(os_error)); }

scmp_arg_cmp has_bits(unsigned argument, scmp_datum_t bits) {
  return {argument, SCMP_CMP_MASKED_EQ, bits, bits};
}

/// The kernel reads only the low half of an int argument, so the high half must not hide a value.
scmp_arg_cmp int_is(unsigned argument, scmp_datum_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, 0xFFFF'FFFF, value};
}

class Builder {
 public:
  explicit Builder(std::uint32_t otherwise) : context_(::seccomp_init(otherwise), ::seccomp_release) {
    if (!context_) throw base::Failure(ENOMEM, "seccomp_init");
    check(::seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, error(ENOSYS)));
    check(::seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE, 2));
  }

  void add(std::string_view calls, std::uint32_t action,
           std::initializer_list<scmp_arg_cmp> conditions = {}) {
    for (const std::string& name : base::split(calls, ' ')) {
      const int number = ::seccomp_syscall_resolve_name(name.c_str());
      if (number < 0) continue;
      check(::seccomp_rule_add_exact_array(context_.get(), action, number,
                                           static_cast<unsigned>(conditions.size()), conditions.begin()));
    }
  }

  [[nodiscard]] Filter compile() const {
    const base::Fd file(base::check(::memfd_create("filter", MFD_CLOEXEC), "memfd_create"));
    check(::seccomp_export_bpf(context_.get(), file.get()));
    const std::string bytes = base::read_all(file.get(), "the filter");
    Filter filter(bytes.size() / sizeof(sock_filter));
    std::memcpy(filter.data(), bytes.data(), filter.size() * sizeof(sock_filter));
    return filter;
  }

 private:
  static void check(int result) {
    if (result < 0) throw base::Failure(-result, "compile the seccomp filter");
  }

  std::unique_ptr<void, void (*)(void*)> context_;
};

void refuse_escapes(Builder& rules) {
  rules.add(kForbidden, error(EPERM));
  // Without a new user namespace, no other kind can be made.
  rules.add("clone unshare", error(EPERM), {has_bits(0, CLONE_NEWUSER)});
  rules.add("ioctl", error(EPERM), {int_is(1, TIOCSTI)});
  rules.add("ioctl", error(EPERM), {int_is(1, TIOCLINUX)});
  // Four address families. Of the rest, vsock above all ignores network namespaces.
  rules.add("socket socketpair", error(EAFNOSUPPORT), {{0, SCMP_CMP_GT, AF_NETLINK, 0}});
  for (scmp_datum_t family = AF_INET + 1; family < AF_NETLINK; ++family) {
    if (family != AF_INET6)
      rules.add("socket socketpair", error(EAFNOSUPPORT), {{0, SCMP_CMP_EQ, family, 0}});
  }
  rules.add("socket", error(EPROTONOSUPPORT),
            {{0, SCMP_CMP_EQ, AF_NETLINK, 0}, {2, SCMP_CMP_NE, NETLINK_ROUTE, 0}});
}

/// A nosuid mount does not stop the bit being set, and on the host the file would run as its owner.
void refuse_set_id(Builder& rules) {
  for (const scmp_datum_t bit : {scmp_datum_t{S_ISUID}, scmp_datum_t{S_ISGID}}) {
    rules.add("chmod fchmod creat mknod", error(EPERM), {has_bits(1, bit)});
    rules.add("fchmodat fchmodat2 mknodat", error(EPERM), {has_bits(2, bit)});
    // The mode is junk unless a file is being made.
    for (const scmp_datum_t making : {scmp_datum_t{O_CREAT}, scmp_datum_t{O_TMPFILE & ~O_DIRECTORY}}) {
      rules.add("open", error(EPERM), {has_bits(1, making), has_bits(2, bit)});
      rules.add("openat", error(EPERM), {has_bits(2, making), has_bits(3, bit)});
    }
  }
  rules.add("openat2", error(ENOSYS));  // Its mode is behind a pointer.
}

void load(const Filter& filter) {
  const sock_fprog program{static_cast<unsigned short>(filter.size()),
                           const_cast<sock_filter*>(filter.data())};
  base::check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program), "load the seccomp filter");
}

}  // namespace

Filters compile_filters() {
  Builder allowed(error(ENOSYS));
  allowed.add(kAllowed, SCMP_ACT_ALLOW);
  Builder refused(SCMP_ACT_ALLOW);
  refuse_escapes(refused);
  Filters filters{.allowed = allowed.compile(), .refused = refused.compile()};
  refuse_set_id(refused);
  filters.refused_with_set_id = refused.compile();
  return filters;
}

void load_filters(const Filters& filters, bool forbid_set_id) {
  load(filters.allowed);
  load(forbid_set_id ? filters.refused_with_set_id : filters.refused);
}

}  // namespace pinfold::launcher
