#include "isolation/init/set_id.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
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

/// An argument that has any of these bits, or with `differs` one that is not just these.
struct Test {
  std::size_t argument;
  std::uint32_t bits;
  bool differs = false;
};

struct Rule {
  long call;
  std::vector<Test> tests;
  std::uint32_t action;
};

constexpr std::uint32_t refuse(int os_error) {
  return SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(os_error);
}

std::vector<Rule> set_id_rules(bool has_listener) {
  const std::uint32_t on_set_id = has_listener ? SECCOMP_RET_USER_NOTIF : refuse(EPERM);
  return {
#ifdef SYS_chmod
      {SYS_chmod, {{1, kSetIdBits}}, on_set_id},
      {SYS_creat, {{1, kSetIdBits}}, refuse(EPERM)},
      {SYS_mknod, {{1, kSetIdBits}}, refuse(EPERM)},
      {SYS_open, {{1, kMakesFile}, {2, kSetIdBits}}, on_set_id},
#endif
      {SYS_fchmod, {{1, kSetIdBits}}, on_set_id},
      {SYS_fchmodat, {{2, kSetIdBits}}, on_set_id},
      {kFchmodat2, {{2, kSetIdBits}}, on_set_id},
      {SYS_mknodat, {{2, kSetIdBits}}, refuse(EPERM)},
      {SYS_openat, {{2, kMakesFile}, {3, kSetIdBits}}, on_set_id},
      // Its mode is behind a pointer.
      {SYS_openat2, {}, has_listener ? SECCOMP_RET_USER_NOTIF : refuse(ENOSYS)},
      // A listener of the command's own would be asked in place of ours.
      {SYS_seccomp, {{1, SECCOMP_FILTER_FLAG_NEW_LISTENER}}, refuse(EBUSY)},
  };
}

/// Adds each chown that names any id but that of the user who stands for the caller.
std::vector<Rule> with_chown_rules(std::vector<Rule> rules) {
  constexpr std::uint32_t kUnchanged = ~0U;
  struct stat workspace{};
  const bool is_ours = ::geteuid() != 0 || (::stat(".", &workspace) == 0 && workspace.st_uid == 0);
  const auto add = [&](long call, std::size_t argument, std::uint32_t own) {
    rules.push_back({call,
                     {{argument, kUnchanged, true}, {argument, is_ours ? own : kUnchanged, true}},
                     SECCOMP_RET_USER_NOTIF});
  };
  for (const auto& [call, uid_argument] : kChownCalls) {
    add(call, uid_argument, ::geteuid());
    add(call, uid_argument + 1, ::getegid());
  }
  return rules;
}

/// The sandbox's main filter has refused other architectures. Ours are little-endian, so an argument's low
/// half comes first.
long load(const std::vector<Rule>& list, unsigned flags) {
  constexpr sock_filter kLoadCall = BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr));
  std::vector<sock_filter> filter{kLoadCall};
  for (const Rule& rule : list) {
    auto left = static_cast<std::uint8_t>((2 * rule.tests.size()) + 2);
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(rule.call), 0, left));
    for (const Test& test : rule.tests) {
      left -= 2;
      const auto offset =
          static_cast<std::uint32_t>(offsetof(seccomp_data, args) + (test.argument * sizeof(std::uint64_t)));
      filter.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
      const auto to_next = static_cast<std::uint8_t>(left - 1);
      filter.push_back(test.differs
                           ? sock_filter BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, test.bits, to_next, 0)
                           : sock_filter BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, test.bits, 0, to_next));
    }
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, rule.action));
    filter.push_back(kLoadCall);  // A test that fails leads here, and so to the next rule.
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  return ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

/// 0 until the filter is loaded; then its listener, or -1.
std::atomic<int> listener_fd = 0;
OwnMounts own_mounts;
/// It is in shared memory, for the reapers.
Refusals* refusals = nullptr;

void* answer_one(void* argument) {
  base::set_all_signals_blocked(true);
  const std::unique_ptr<seccomp_notif> call(static_cast<seccomp_notif*>(argument));
  do_for_caller(listener_fd, *call, own_mounts, *refusals);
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
      give_up(listener_fd, *call, os_error);
    }
  }
  return nullptr;
}

}  // namespace

void guard_set_id_bits() {
  own_mounts = find_own_mounts();
  void* const shared =
      ::mmap(nullptr, sizeof *refusals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw base::Failure(errno, "mmap");
  refusals = new (shared) Refusals{};
  // The thread starts before the filter is loaded, because it would inherit the filter.
  if (const int os_error = start_thread(take_calls, nullptr); os_error != 0)
    throw base::Failure(os_error, "start the listener for set-id calls");
  // The first thread makes glibc take two signals for itself.
  base::set_all_signals_blocked(true);
  base::reset_signal_actions();

  const std::vector<Rule> rules = with_chown_rules(set_id_rules(true));
  long listener = load(rules, SECCOMP_FILTER_FLAG_NEW_LISTENER | kWaitKillable);
  if (listener < 0) listener = load(rules, SECCOMP_FILTER_FLAG_NEW_LISTENER);
  if (listener < 0) base::check(load(set_id_rules(false), 0), "load the filter for set-id calls");
  listener_fd = static_cast<int>(listener);
  listener_fd.notify_one();
}

std::uint32_t count_refused_groups() { return refusals != nullptr ? refusals->groups.load() : 0; }

std::uint32_t count_refused_set_id() { return refusals != nullptr ? refusals->set_id.load() : 0; }

}  // namespace pinfold::init
