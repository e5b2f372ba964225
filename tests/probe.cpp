// probe NAME: makes one system call in the current folder, and prints "ok" or the name of its errno.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <map>
#include <string_view>

namespace {

constexpr long kBadAddress = 1;
constexpr long kX32Bit = 1L << 30;

/// Types into a pseudo-terminal of its own.
long inject(unsigned long request) {
  const int terminal = ::open("/dev/ptmx", O_RDWR);
  return terminal < 0 ? 0 : ::syscall(SYS_ioctl, terminal, request, "x");
}

long getpid_by_other_abi() {
#ifdef __x86_64__
  // NOLINTNEXTLINE(misc-const-correctness): the assembly writes it.
  int result = 20;  // getpid on i386.
  asm volatile("int $0x80" : "+a"(result) : : "memory", "r8", "r9", "r10", "r11");
  errno = -result;
  return result;
#else
  return ::raise(SIGSYS);
#endif
}

long open_by_openat2(const char* path, const open_how& how) {
  return ::syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
}

int plain_file() { return ::open("plain", O_CREAT | O_WRONLY, 0644); }

/// Becomes that program, on what looks like a kernel with no Landlock.
int without_landlock(char** argv) {
  std::array<sock_filter, 4> filter{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_landlock_create_ruleset, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  return ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0 ? ::execv(argv[0], argv) : 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 2 && std::string_view(argv[1]) == "without-landlock") return without_landlock(argv + 2);
  constexpr long kFchmodat2 = 452;
  const std::map<std::string_view, long (*)()> probes{
      {"unshare-files", []() -> long { return ::unshare(CLONE_FILES); }},
      {"unshare-user", []() -> long { return ::unshare(CLONE_NEWUSER); }},
      {"clone-user",
       [] {
         const long child = ::syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
         if (child == 0) ::_exit(0);
         return child;
       }},
      {"clone3", [] { return ::syscall(SYS_clone3, nullptr, 0); }},
      {"mount", [] { return ::syscall(SYS_mount, nullptr, nullptr, nullptr, 0, nullptr); }},
      // Even for root, the arguments of these are such that the kernel would refuse them and change nothing.
      {"clock_settime", [] { return ::syscall(SYS_clock_settime, CLOCK_MONOTONIC, nullptr); }},
      {"settimeofday", [] { return ::syscall(SYS_settimeofday, kBadAddress, nullptr); }},
      {"adjtimex", [] { return ::syscall(SYS_adjtimex, nullptr); }},
      {"clock_adjtime", [] { return ::syscall(SYS_clock_adjtime, CLOCK_MONOTONIC, nullptr); }},
      {"init_module", [] { return ::syscall(SYS_init_module, nullptr, 0L, nullptr); }},
      {"finit_module", [] { return ::syscall(SYS_finit_module, -1, nullptr, 0); }},
      {"delete_module", [] { return ::syscall(SYS_delete_module, nullptr, 0); }},
      {"reboot", [] { return ::syscall(SYS_reboot, 0, 0, -1, nullptr); }},
      {"swapon", [] { return ::syscall(SYS_swapon, nullptr, 0); }},
      {"sethostname", [] { return ::syscall(SYS_sethostname, nullptr, -1); }},
      {"syslog", [] { return ::syscall(SYS_syslog, -1, nullptr, 0); }},
      {"open_by_handle_at", [] { return ::syscall(SYS_open_by_handle_at, -1, nullptr, 0); }},
      {"no-call", [] { return ::syscall(-1); }},
      {"x32", [] { return ::syscall(kX32Bit | SYS_getpid); }},
      {"keyctl", [] { return ::syscall(SYS_keyctl, -1, 0, 0, 0, 0); }},
      {"bpf", [] { return ::syscall(SYS_bpf, -1, nullptr, 0); }},
      {"io_uring", [] { return ::syscall(SYS_io_uring_setup, 0, nullptr); }},
      {"kcmp", [] { return ::syscall(SYS_kcmp, ::getpid(), ::getpid(), 1, 0, 0); }},
      {"other-abi", getpid_by_other_abi},
      {"socket-inet", []() -> long { return ::socket(AF_INET, SOCK_STREAM, 0); }},
      {"socket-route", []() -> long { return ::socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE); }},
      {"socket-uevent", []() -> long { return ::socket(AF_NETLINK, SOCK_RAW, NETLINK_KOBJECT_UEVENT); }},
      {"socket-vsock", []() -> long { return ::socket(AF_VSOCK, SOCK_STREAM, 0); }},
      {"socket-uevent-high-bits",
       [] { return ::syscall(SYS_socket, (1L << 32) | AF_NETLINK, SOCK_RAW, NETLINK_KOBJECT_UEVENT); }},
      {"tiocsti", [] { return inject(TIOCSTI); }},
      {"tiocsti-high-bits", [] { return inject((1UL << 32) | TIOCSTI); }},
      {"trace-init", [] { return ::ptrace(PTRACE_SEIZE, ::getppid(), nullptr, nullptr); }},
      {"fchmod", []() -> long { return ::fchmod(plain_file(), 0755); }},
      {"fchmod-setuid", []() -> long { return ::fchmod(plain_file(), 04755); }},
      {"fchmodat-setgid", []() -> long { return ::fchmodat(AT_FDCWD, "plain", 02755, 0); }},
      {"fchmodat2-setuid", [] { return ::syscall(kFchmodat2, AT_FDCWD, "plain", 04755, 0); }},
      {"open-setuid", []() -> long { return ::open("opened", O_CREAT | O_WRONLY, 04755); }},
      {"tmpfile-setuid", []() -> long { return ::open(".", O_TMPFILE | O_WRONLY, 04755); }},
      {"creat-setuid", []() -> long { return ::creat("created", 04755); }},
      {"mknod-setuid", []() -> long { return ::mknod("node", S_IFREG | 04755, 0); }},
      {"openat2", [] { return open_by_openat2(".", {.flags = O_RDONLY}); }},
      {"openat2-path", [] { return open_by_openat2(".", {.flags = O_PATH | O_DIRECTORY}); }},
      {"openat2-beneath", [] { return open_by_openat2("..", {.resolve = RESOLVE_BENEATH}); }},
      {"openat2-create", [] { return open_by_openat2("by-openat2", {.flags = O_CREAT, .mode = 0666}); }},
      {"openat2-setuid", [] { return open_by_openat2("set-by-openat2", {.flags = O_CREAT, .mode = 04755}); }},
  };
  if (argc != 2 || !probes.contains(argv[1])) return 2;
  return std::puts(probes.at(argv[1])() >= 0 ? "ok" : ::strerrorname_np(errno)) < 0 ? 1 : 0;
}
