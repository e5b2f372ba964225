#include "isolation/launcher/seccomp.hpp"

#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <map>
#include <memory>
#include <span>

#include "base/error.hpp"
#include "base/files.hpp"

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "Other architectures have other calls and other orders of arguments: review the filter and clone first"
#endif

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

/// A guard reads what commands wrote, outside their sandbox. It has no socket, and can start or signal
/// nothing.
constexpr std::string_view kForGuard =
    // From the filter to the guard's first line.
    "arch_prctl close_range dup2 dup3 execveat prctl prlimit64 rseq set_robust_list set_tid_address uname "
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self "
    // Memory, time and its channel.
    "alarm brk clock_gettime clock_nanosleep exit_group futex getrandom madvise mmap mprotect mremap munmap "
    "recvmsg rt_sigprocmask sendmsg setitimer "
    // Files.
    "chmod close fchmod fchmodat fcntl fstat getcwd getdents64 mkdirat newfstatat openat openat2 pread64 "
    "readlink readlinkat renameat renameat2 statx symlinkat unlinkat write";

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

using Filter = std::vector<sock_filter>;

/// Where the search by number sends a call: the order of the instructions that follow the search.
enum class Exit : std::uint8_t { kUnknown, kAllow, kRules };

/// The numbers from `first` up to the next span's.
struct Span {
  std::uint32_t first;
  Exit exit;
};

/// Appends a binary search of two or more spans: one instruction for each boundary between them.
void append_search(Filter& filter, std::span<const Span> spans, std::size_t exits) {
  const auto below = spans.first(spans.size() / 2);
  const auto above = spans.subspan(below.size());
  const std::size_t next = filter.size() + 1;
  const auto jump = [&](std::span<const Span> side, std::size_t to_its_search) {
    const std::size_t skip =
        side.size() > 1 ? to_its_search : exits + static_cast<std::size_t>(side[0].exit) - next;
    if (skip > UINT8_MAX) throw base::Failure(E2BIG, "compile the seccomp filter");
    return static_cast<std::uint8_t>(skip);
  };
  filter.push_back(
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, above[0].first, jump(above, below.size() - 1), jump(below, 0)));
  if (below.size() > 1) append_search(filter, below, exits);
  if (above.size() > 1) append_search(filter, above, exits);
}

/// The allow-list, and refusals on top of it. libseccomp compiles the refusals. It would spend an instruction
/// on each allowed call, which doubles the kernel's time to load the filter, so those are searched by spans
/// instead.
class Rules {
 public:
  explicit Rules(std::string_view allowed = kAllowed)
      : context_(::seccomp_init(SCMP_ACT_ALLOW), ::seccomp_release) {
    if (!context_) throw base::Failure(ENOMEM, "seccomp_init");
    for (const int number : numbers_of(allowed)) exits_[number] = Exit::kAllow;
  }

  /// With no `conditions`, always. With some, a call that is not on the allow-list stays unknown.
  void refuse(std::string_view calls, int os_error, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    for (const int number : numbers_of(calls)) {
      if (conditions.size() > 0 && !exits_.contains(number)) continue;
      exits_[number] = Exit::kRules;
      check(::seccomp_rule_add_exact_array(context_.get(), error(os_error), number,
                                           static_cast<unsigned>(conditions.size()), conditions.begin()));
    }
  }

  [[nodiscard]] base::Filter compile() const {
    std::vector<Span> spans;
    for (int number = 0; number <= exits_.rbegin()->first + 1; ++number) {
      const Exit exit = exits_.contains(number) ? exits_.at(number) : Exit::kUnknown;
      if (spans.empty() || spans.back().exit != exit)
        spans.push_back({static_cast<std::uint32_t>(number), exit});
    }
    // x32's calls have this architecture, and numbers beyond the last span.
    Filter filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ::seccomp_arch_native(), 1, 0),
                  BPF_STMT(BPF_RET | BPF_K, error(ENOSYS)),
                  BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    append_search(filter, spans, filter.size() + spans.size() - 1);
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, error(ENOSYS)));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));

    const base::Fd file = base::memory_file(
        {reinterpret_cast<const char*>(filter.data()), filter.size() * sizeof(sock_filter)});
    check(::seccomp_export_bpf(context_.get(), file.get()));
    const std::string bytes = base::read_all(file.get(), "the filter");
    base::Filter whole(bytes.size() / sizeof(sock_filter));
    bytes.copy(reinterpret_cast<char*>(whole.data()), bytes.size());
    return whole;
  }

 private:
  static void check(int result) {
    if (result < 0) throw base::Failure(-result, "compile the seccomp filter");
  }

  static std::vector<int> numbers_of(std::string_view calls) {
    std::vector<int> numbers;
    for (const std::string& name : base::split(calls, ' ')) {
      if (const int number = ::seccomp_syscall_resolve_name(name.c_str()); number >= 0)
        numbers.push_back(number);
    }
    return numbers;
  }

  std::unique_ptr<void, void (*)(void*)> context_;
  std::map<int, Exit> exits_;
};

void refuse_escapes(Rules& rules) {
  rules.refuse(kForbidden, EPERM);
  // Without a new user namespace, no other kind can be made.
  rules.refuse("clone unshare", EPERM, {has_bits(0, CLONE_NEWUSER)});
  rules.refuse("ioctl", EPERM, {int_is(1, TIOCSTI)});
  rules.refuse("ioctl", EPERM, {int_is(1, TIOCLINUX)});
  // A limit set on init could make it fail, and so turn a command's own status into "interrupted".
  rules.refuse("prlimit64", EPERM, {int_is(0, 1), {2, SCMP_CMP_NE, 0, 0}});
  // Succeeds and does nothing. Passed over a channel, a lingering socket would block whoever closed it last.
  rules.refuse("setsockopt", 0, {int_is(1, SOL_SOCKET), int_is(2, SO_LINGER)});
  // Four address families. Of the rest, vsock above all ignores network namespaces.
  rules.refuse("socket socketpair", EAFNOSUPPORT, {{0, SCMP_CMP_GT, AF_NETLINK, 0}});
  for (scmp_datum_t family = AF_INET + 1; family < AF_NETLINK; ++family) {
    if (family != AF_INET6) rules.refuse("socket socketpair", EAFNOSUPPORT, {{0, SCMP_CMP_EQ, family, 0}});
  }
  rules.refuse("socket", EPROTONOSUPPORT,
               {{0, SCMP_CMP_EQ, AF_NETLINK, 0}, {2, SCMP_CMP_NE, NETLINK_ROUTE, 0}});
}

/// What Landlock does not cover. A filter sees no paths, so these are refused for every file.
void refuse_changes(Rules& rules) {
  rules.refuse(
      "chmod fchmod fchmodat fchmodat2 chown fchown fchownat lchown utime utimes futimesat utimensat "
      "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr truncate",
      EPERM);
  // Before its third version Landlock takes this for a read, and it truncates.
  rules.refuse("open", EPERM, {{1, SCMP_CMP_MASKED_EQ, O_ACCMODE | O_TRUNC, O_TRUNC}});
  rules.refuse("openat", EPERM, {{2, SCMP_CMP_MASKED_EQ, O_ACCMODE | O_TRUNC, O_TRUNC}});
  rules.refuse("open", EPERM, {has_bits(1, O_ACCMODE | O_TRUNC)});
  rules.refuse("openat", EPERM, {has_bits(2, O_ACCMODE | O_TRUNC)});
  rules.refuse("openat2", ENOSYS);
  // File systems' own requests, such as chattr's, which work on a descriptor opened for reading.
  for (const scmp_datum_t type : {0x66U, 0x76U, 0x58U, 0x94U, 0xF5U, 0x72U}) {
    rules.refuse("ioctl", EPERM, {{1, SCMP_CMP_MASKED_EQ, 0xFF00, type << 8}});
  }
}

}  // namespace

Filters compile_filters() {
  Rules rules;
  refuse_escapes(rules);
  Filters filters{.usual = rules.compile()};
  Rules reader;
  refuse_escapes(reader);
  refuse_changes(reader);
  filters.without_writes = reader.compile();
  filters.guard = Rules(kForGuard).compile();
  return filters;
}

}  // namespace pinfold::launcher
