#include "isolation/proxy/confine.hpp"

#include <linux/landlock.h>
#include <linux/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <filesystem>

#include "base/confinement.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/peer.hpp"
#include "base/process.hpp"

namespace pinfold::proxy {
namespace {

constexpr std::uint32_t kProxyId = base::kFirstOwnId + 1;

/// The resolver reads its settings and loads its modules as it goes.
void see_only_the_system() {
  constexpr std::uint64_t kReading = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
  const long made = ::syscall(SYS_landlock_create_ruleset, &kReading, sizeof kReading, 0);
  if (made < 0 && (errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM)) return;
  const base::Fd ruleset(static_cast<int>(base::check(made, "make a Landlock ruleset")));
  std::error_code absent;
  const std::string settings = std::filesystem::canonical("/etc/resolv.conf", absent).parent_path();
  for (const char* folder : {"/etc", "/usr", "/lib", "/lib64", settings.c_str()}) {
    const base::Fd place(::open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC));
    const landlock_path_beneath_attr rule{kReading, place.get()};
    if (place)
      base::check(::syscall(SYS_landlock_add_rule, ruleset.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
                  "allow reading", folder);
  }
  base::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
  base::check(::syscall(SYS_landlock_restrict_self, ruleset.get(), 0), "apply Landlock");
}

}  // namespace

void confine() {
  base::raise_descriptor_limit();
  if (::geteuid() == 0) base::become_user(kProxyId, kProxyId, {});
  see_only_the_system();
  base::AllowedCalls calls;
  calls.allow(
      "accept4 bind brk clock_gettime close connect exit exit_group fstat futex getdents64 getegid geteuid "
      "getgid getpid "
      "getrandom getsockname getsockopt gettid gettimeofday getuid lseek madvise mmap mprotect mremap munmap "
      "newfstatat "
      "pipe2 poll ppoll pread64 read recvfrom recvmsg restart_syscall rseq rt_sigaction rt_sigprocmask "
      "rt_sigreturn "
      "sched_getaffinity sched_yield sendmmsg sendmsg sendto set_robust_list setsockopt shutdown sigaltstack "
      "splice statx "
      "sysinfo uname write writev");
  calls.allow("openat", {{2, SCMP_CMP_MASKED_EQ, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY}});
  calls.allow("clone", {{0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD}});
  calls.pretend_absent("clone3");
  calls.allow("ioctl", {{1, SCMP_CMP_EQ, FIONREAD, 0}});
  for (const int command : {F_GETFL, F_SETFL, F_SETPIPE_SZ})
    calls.allow("fcntl", {{1, SCMP_CMP_EQ, static_cast<scmp_datum_t>(command), 0}});
  // No Unix socket, by which a user's proxy could reach the Docker engine or the daemon.
  for (const int family : {AF_INET, AF_INET6})
    calls.allow("socket", {{0, SCMP_CMP_EQ, static_cast<scmp_datum_t>(family), 0}});
  calls.allow("socket", {{0, SCMP_CMP_EQ, AF_NETLINK, 0}, {2, SCMP_CMP_EQ, NETLINK_ROUTE, 0}});
  calls.confine();
}

}  // namespace pinfold::proxy
