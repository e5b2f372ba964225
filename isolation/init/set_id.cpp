#include "isolation/init/set_id.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "base/process.hpp"
#include "isolation/init/proxied_call.hpp"
#include "isolation/init/spawn.hpp"

namespace pinfold::init {
namespace {

constexpr std::uint32_t kSetIdBits = S_ISUID | S_ISGID;
/// Without one of these flags, the mode argument of open means nothing.
constexpr std::uint32_t kMakesFile = O_CREAT | (O_TMPFILE & ~O_DIRECTORY);
/// With this flag, from Linux 5.19, a signal does not interrupt a call that is already being done for its
/// caller.
constexpr unsigned kWaitKillable = 1U << 5;

/// An argument that has any of these bits.
struct Test {
  std::size_t argument;
  std::uint32_t bits;
};

struct Rule {
  long call;
  std::vector<Test> tests;
  std::uint32_t action;
};

constexpr std::uint32_t refuse(int os_error) {
  return SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(os_error);
}

std::vector<Rule> rules(bool has_listener) {
  const std::uint32_t on_chmod = has_listener ? SECCOMP_RET_USER_NOTIF : refuse(EPERM);
  return {
#ifdef SYS_chmod
      {SYS_chmod, {{1, kSetIdBits}}, on_chmod},
      {SYS_creat, {{1, kSetIdBits}}, refuse(EPERM)},
      {SYS_mknod, {{1, kSetIdBits}}, refuse(EPERM)},
      {SYS_open, {{1, kMakesFile}, {2, kSetIdBits}}, refuse(EPERM)},
#endif
      {SYS_fchmod, {{1, kSetIdBits}}, on_chmod},
      {SYS_fchmodat, {{2, kSetIdBits}}, on_chmod},
      {kFchmodat2, {{2, kSetIdBits}}, on_chmod},
      {SYS_mknodat, {{2, kSetIdBits}}, refuse(EPERM)},
      {SYS_openat, {{2, kMakesFile}, {3, kSetIdBits}}, refuse(EPERM)},
      // Its mode is behind a pointer.
      {SYS_openat2, {}, has_listener ? SECCOMP_RET_USER_NOTIF : refuse(ENOSYS)},
      // A listener of the command's own would be asked in place of ours.
      {SYS_seccomp, {{1, SECCOMP_FILTER_FLAG_NEW_LISTENER}}, refuse(EBUSY)},
  };
}

/// The sandbox's main filter has refused other architectures. Ours are little-endian, so an argument's low
/// half comes first.
long load(const std::vector<Rule>& list, unsigned flags) {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const Rule& rule : list) {
    auto left = static_cast<std::uint8_t>((2 * rule.tests.size()) + 2);
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(rule.call), 0, left));
    for (const Test& test : rule.tests) {
      left -= 2;
      const auto offset =
          static_cast<std::uint32_t>(offsetof(seccomp_data, args) + (test.argument * sizeof(std::uint64_t)));
      filter.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
      filter.push_back(
          BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, test.bits, 0, static_cast<std::uint8_t>(left - 1)));
    }
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, rule.action));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  return ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

/// 0 until the filter is loaded; then its listener, or -1.
std::atomic<int> listener_fd = 0;
OwnMounts own_mounts;

void* answer_one(void* argument) {
  base::set_all_signals_blocked(true);
  const std::unique_ptr<seccomp_notif> call(static_cast<seccomp_notif*>(argument));
  do_for_caller(listener_fd, *call, own_mounts);
  return nullptr;
}

/// Each call gets a thread, which can take the caller's ids and may block.
void* take_calls(void* /*unused*/) {
  base::set_all_signals_blocked(true);
  listener_fd.wait(0);
  while (listener_fd > 0) {
    auto call = std::make_unique<seccomp_notif>();
    if (::ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_RECV, call.get()) != 0) {
      if (errno == ENOENT || errno == EINTR) continue;  // The caller has gone.
      ::close(listener_fd);                             // From here on those calls fail.
      break;
    }
    seccomp_notif* const handed = call.release();
    if (const int os_error = start_thread(answer_one, handed); os_error != 0) {
      call.reset(handed);
      reply_to(listener_fd, *call, os_error);
    }
  }
  return nullptr;
}

}  // namespace

void guard_set_id_bits() {
  own_mounts = find_own_mounts();
  // The thread starts before the filter is loaded, because it would inherit the filter.
  if (const int os_error = start_thread(take_calls, nullptr); os_error != 0)
    throw base::Failure(os_error, "start the listener for set-id calls");
  // The first thread makes glibc take two signals for itself.
  base::set_all_signals_blocked(true);
  base::reset_signal_actions();

  long listener = load(rules(true), SECCOMP_FILTER_FLAG_NEW_LISTENER | kWaitKillable);
  if (listener < 0) listener = load(rules(true), SECCOMP_FILTER_FLAG_NEW_LISTENER);
  if (listener < 0) base::check(load(rules(false), 0), "load the filter for set-id calls");
  listener_fd = static_cast<int>(listener);
  listener_fd.notify_one();
}

}  // namespace pinfold::init
