#include "isolation/init/pid_reserve.hpp"

#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <csignal>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"
#include "isolation/init/descendants.hpp"
#include "isolation/init/spawn.hpp"

namespace pinfold::init {
namespace {

/// Init's waits usually take milliseconds, but a small CPU quota stretches them.
constexpr std::chrono::seconds kWaitTimeout(1);
constexpr std::chrono::milliseconds kForkCpuTime(5);
constexpr std::chrono::seconds kLoanTime(5);
/// This lets a short command finish although another is waiting for the reserve.
constexpr std::chrono::milliseconds kShortenedLoanTime(250);
constexpr timespec kAnswerTimeout{.tv_sec = 5};

/// A reaper asks with this signal and init answers with it. Real-time signals queue, so no request is lost.
int request_signal() { return SIGRTMIN; }

void* hold_pid(void* release) {
  base::set_all_signals_blocked(true);
  while (::sem_wait(static_cast<sem_t*>(release)) != 0) {
  }
  return nullptr;
}

std::chrono::nanoseconds cpu_time_of(pid_t pid) {
  clockid_t clock{};
  timespec time{};
  if (::clock_getcpuclockid(pid, &clock) == 0) ::clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// A fork checks RLIMIT_NPROC at its start and takes its pid near its end, so one that is under way could
/// still take a lent pid. This waits until each process has slept, or has had the CPU time to finish a fork.
void await_forks_under_way(const std::vector<pid_t>& pids) {
  std::map<pid_t, std::chrono::nanoseconds> enough;
  for (const pid_t pid : pids) enough[pid] = cpu_time_of(pid) + kForkCpuTime;
  const auto deadline = std::chrono::steady_clock::now() + kWaitTimeout;
  while (std::chrono::steady_clock::now() < deadline) {
    std::erase_if(enough, [](const auto& entry) {
      return !is_running(entry.first) || cpu_time_of(entry.first) >= entry.second;
    });
    if (enough.empty()) return;
    std::this_thread::sleep_for(kForkCpuTime);
  }
}

struct RealIds {
  uid_t uid = 0;
  gid_t gid = 0;
};

RealIds real_ids_of(pid_t pid) {
  const std::string status = base::read_file(AT_FDCWD, "/proc/" + std::to_string(pid) + "/status");
  const auto first_number = [&status](std::string_view label) {
    return static_cast<unsigned>(std::stoul(status.substr(status.find(label) + label.size())));
  };
  return {first_number("\nUid:"), first_number("\nGid:")};
}

/// The kernel shows and changes a process's limits only for a caller whose real ids are that process's. The
/// raw calls leave init's other threads alone. Its effective ids stay, so it does not become dumpable.
void access_fork_limit(pid_t pid, const rlimit* wanted, rlimit* found) {
  if (::prlimit(pid, RLIMIT_NPROC, wanted, found) == 0) return;
  const RealIds own{::getuid(), ::getgid()};
  const auto take = [](RealIds ids) {
    return ::syscall(SYS_setresgid, ids.gid, -1, -1) == 0 && ::syscall(SYS_setresuid, ids.uid, -1, -1) == 0;
  };
  const int os_error = take(real_ids_of(pid)) && ::prlimit(pid, RLIMIT_NPROC, wanted, found) == 0 ? 0 : errno;
  if (!take(own)) std::abort();  // Every later command would start with another user's ids.
  if (os_error != 0) throw base::Failure(os_error, "reach a process's limit on forks");
}

/// Calls `change` with each descendant's soft RLIMIT_NPROC. Returns false if one that still exists was
/// missed.
bool change_fork_limits(const std::set<pid_t>& spared, const std::function<rlim_t(pid_t, rlim_t)>& change) {
  bool complete = true;
  const bool listed = for_each_descendant([&](pid_t pid) {
    if (spared.contains(pid)) return;
    try {
      rlimit limit{};
      access_fork_limit(pid, nullptr, &limit);
      const rlimit wanted{std::min(change(pid, limit.rlim_cur), limit.rlim_max), limit.rlim_max};
      if (wanted.rlim_cur != limit.rlim_cur) access_fork_limit(pid, &wanted, nullptr);
    } catch (const base::Failure& failure) {
      if (failure.os_error() != ESRCH && failure.os_error() != ENOENT) complete = false;
    }
  });
  return listed && complete;
}

}  // namespace

PidReserve::PidReserve(std::uint64_t size, std::uint64_t total, base::Fd counter)
    : size_(size),
      total_(total),
      counter_(std::move(counter)),
      requests_(base::watch_signals({request_signal()})) {
  void* const memory =
      ::mmap(nullptr, sizeof(Loan), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw base::Failure(errno, "map the record of lent pids");
  loan_ = new (memory) Loan{};
  base::check(::sem_init(&release_, 0, 0), "sem_init");
  // Inside a user namespace, only trying shows whether a limit of 0 binds this user.
  rlimit own{};
  base::check(::getrlimit(RLIMIT_NPROC, &own), "getrlimit");
  const rlimit none{0, own.rlim_max};
  base::check(::setrlimit(RLIMIT_NPROC, &none), "setrlimit");
  is_exempt_ = start_thread(hold_pid, &release_) == 0;
  base::check(::setrlimit(RLIMIT_NPROC, &own), "setrlimit");
  for (std::uint64_t held = is_exempt_ ? 1 : 0; held < size_; ++held) {
    if (const int os_error = start_thread(hold_pid, &release_); os_error != 0)
      throw base::Failure(os_error, "set the reserve of pids aside");
  }
  // The first thread makes glibc take two signals for itself.
  base::set_all_signals_blocked(true);
  base::reset_signal_actions();
}

std::uint64_t PidReserve::free_pids() const {
  std::array<char, 32> text{};
  const ssize_t length = std::max<ssize_t>(::pread(counter_.get(), text.data(), text.size(), 0), 0);
  std::uint64_t used = 0;
  std::from_chars(text.data(), text.data() + length, used);
  return total_ - std::min(used, total_);
}

void PidReserve::ask() {
  sigset_t answer{};
  sigaddset(&answer, request_signal());
  if (::kill(::getppid(), request_signal()) == 0) ::sigtimedwait(&answer, nullptr, &kAnswerTimeout);
}

pid_t PidReserve::next_request() const {
  signalfd_siginfo request{};
  const bool by_kill = ::read(requests(), &request, sizeof request) > 0 && request.ssi_code == SI_USER;
  return by_kill ? static_cast<pid_t>(request.ssi_pid) : 0;
}

void PidReserve::answer(pid_t reaper) { ::kill(reaper, request_signal()); }

bool PidReserve::lend(const std::set<pid_t>& reapers) {
  if (free_pids() > 0 || borrower() != 0 || loan_->pids == size_) return false;
  if (!forbid_forks(reapers)) {
    if (!is_lent()) allow_forks(reapers);
    return false;
  }
  const std::uint64_t count = size_ - loan_->pids.exchange(size_);
  for (std::uint64_t ended = 0; ended < count; ++ended) ::sem_post(&release_);
  // A thread's pid is free only a moment after the thread has ended.
  const auto deadline = std::chrono::steady_clock::now() + kWaitTimeout;
  while (free_pids() < count && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  due_ = std::chrono::steady_clock::now() + kLoanTime;
  return true;
}

void PidReserve::shorten_loan() {
  due_ = std::min(due_, std::chrono::steady_clock::now() + kShortenedLoanTime);
}

void PidReserve::take_back(const std::set<pid_t>& reapers) {
  if (!reapers.contains(loan_->evicted)) loan_->evicted = 0;
  if (!reapers.contains(borrower())) set_borrower(0);
  if (is_lent() && borrower() != 0) {
    const bool is_due = std::chrono::steady_clock::now() >= due_;
    const std::uint64_t free = free_pids();
    if (is_due && free < loan_->pids) {
      loan_->evicted = borrower();
      signal_others(SIGKILL, 0, borrower());
      return;
    }
    // At the limit itself nobody else could fork anyway, so the borrower keeps its room.
    if (!is_due && free <= loan_->pids) return;
  }
  while (is_lent() && free_pids() > 0 && start_thread(hold_pid, &release_) == 0) --loan_->pids;
  if (is_lent()) return;
  set_borrower(0);
  if (!former_limits_.empty()) allow_forks(reapers);
}

/// With a soft limit of 0 a fork fails with EAGAIN, just as it does at the cgroup's limit.
bool PidReserve::forbid_forks(const std::set<pid_t>& reapers) {
  // A process may have forked between the listing and the change, so this looks until it finds no new one.
  constexpr int kMostRounds = 8;
  for (int round = 0; round < kMostRounds; ++round) {
    std::vector<pid_t> forbidden;
    const bool complete = change_fork_limits(reapers, [&](pid_t pid, rlim_t limit) {
      if (is_exempt_ && real_ids_of(pid).uid == ::getuid())
        throw base::Failure(EPERM, "keep the host's root from forking");
      // A newcomer's 0 is inherited, and is not its own choice.
      if (round == 0 || limit != 0) former_limits_.emplace(pid, limit);
      if (limit != 0) forbidden.push_back(pid);
      return rlim_t{0};
    });
    if (!complete || forbidden.empty()) return complete;
    await_forks_under_way(forbidden);
  }
  return false;
}

void PidReserve::allow_forks(const std::set<pid_t>& reapers) {
  rlimit own{};
  ::getrlimit(RLIMIT_NPROC, &own);
  const bool complete = change_fork_limits(reapers, [&](pid_t pid, rlim_t limit) {
    // A process that is not listed has inherited the 0.
    const auto former = former_limits_.find(pid);
    if (limit != 0) return limit;
    return former != former_limits_.end() ? former->second : own.rlim_cur;
  });
  if (complete) former_limits_.clear();
}

}  // namespace pinfold::init
