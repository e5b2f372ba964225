#include "isolation/init/pid_reserve.hpp"

#include <sys/mman.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <csignal>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/process.hpp"
#include "isolation/init/descendants.hpp"
#include "isolation/init/spawn.hpp"

namespace pinfold::init {
namespace {

/// Init's waits usually take milliseconds, but a small CPU quota stretches them.
constexpr std::chrono::seconds kWaitTimeout(1);
constexpr std::chrono::milliseconds kForkCpuTime(5);
constexpr std::chrono::milliseconds kPreviousReaperTimeout(250);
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

std::atomic<std::uint64_t>* shared_count() {
  void* const memory = ::mmap(nullptr, sizeof(std::atomic<std::uint64_t>), PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw base::Failure(errno, "map the count of lent pids");
  return new (memory) std::atomic<std::uint64_t>(0);
}

}  // namespace

PidReserve::PidReserve(std::uint64_t size, std::uint64_t total, base::Fd counter)
    : size_(size),
      total_(total),
      counter_(std::move(counter)),
      requests_(base::watch_signals({request_signal()})),
      lent_(shared_count()) {
  base::check(::sem_init(&release_, 0, 0), "sem_init");
  for (std::uint64_t held = 0; held < size_; ++held) {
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

bool PidReserve::borrow() const {
  if (!is_lent() && free_pids() + 1 >= size_) return false;
  sigset_t answer{};
  sigaddset(&answer, request_signal());
  if (::kill(::getppid(), request_signal()) == 0) ::sigtimedwait(&answer, nullptr, &kAnswerTimeout);
  // The reaper of the command before may not have exited yet, and may hold a part of the reserve.
  await_free(size_ - 1, kPreviousReaperTimeout);
  return is_lent();
}

void PidReserve::answer_request(const std::set<pid_t>& reapers) {
  signalfd_siginfo request{};
  if (::read(requests_.get(), &request, sizeof request) <= 0) return;
  const auto reaper = static_cast<pid_t>(request.ssi_pid);
  if (!reapers.contains(reaper)) return;
  lend(size_ - 1, reapers);  // The reaper has its own pid already.
  if (is_lent()) borrowers_.insert(reaper);
  ::kill(reaper, request_signal());
}

void PidReserve::lend(std::uint64_t wanted_free, const std::set<pid_t>& reapers) {
  if (free_pids() >= wanted_free || *lent_ == size_) return;
  forbid_forks(reapers);
  const std::uint64_t before = std::min(free_pids(), wanted_free);
  const std::uint64_t count = std::min(wanted_free - before, size_ - *lent_);
  *lent_ += count;
  for (std::uint64_t ended = 0; ended < count; ++ended) ::sem_post(&release_);
  // A thread's pid is free only a moment after the thread has ended.
  await_free(before + count, kWaitTimeout);
}

void PidReserve::await_free(std::uint64_t wanted, std::chrono::milliseconds timeout) const {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (free_pids() < wanted && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
}

void PidReserve::take_back(const std::set<pid_t>& reapers) {
  std::erase_if(borrowers_, [&](pid_t reaper) { return !reapers.contains(reaper); });
  // A command that is still running keeps the room that it was promised.
  if (!borrowers_.empty() && free_pids() < *lent_ + size_) return;
  while (is_lent() && free_pids() > 0 && start_thread(hold_pid, &release_) == 0) --*lent_;
  if (is_lent()) return;
  borrowers_.clear();
  if (!former_limits_.empty()) allow_forks();
}

/// A process that keeps trying to fork would otherwise take each pid as soon as it was free. With a soft
/// limit of 0 its fork fails with EAGAIN, just as it does at the cgroup's limit. The kernel lets init set
/// this only for processes of its own user, and does not hold the host's root to it.
void PidReserve::forbid_forks(const std::set<pid_t>& reapers) {
  std::vector<pid_t> forbidden;
  for_each_descendant([&](pid_t pid) {
    rlimit limit{};
    if (reapers.contains(pid) || ::prlimit(pid, RLIMIT_NPROC, nullptr, &limit) != 0) return;
    if (former_limits_.emplace(pid, std::exchange(limit.rlim_cur, 0)).second) forbidden.push_back(pid);
    ::prlimit(pid, RLIMIT_NPROC, &limit, nullptr);
  });
  await_forks_under_way(forbidden);
}

void PidReserve::allow_forks() {
  rlimit own{};
  ::getrlimit(RLIMIT_NPROC, &own);
  const bool complete = for_each_descendant([&](pid_t pid) {
    rlimit limit{};
    if (::prlimit(pid, RLIMIT_NPROC, nullptr, &limit) != 0 || limit.rlim_cur != 0) return;
    // A process that is not listed has inherited the 0 from a parent that the kernel does not hold to it.
    const auto former = former_limits_.find(pid);
    limit.rlim_cur = std::min(former != former_limits_.end() ? former->second : own.rlim_cur, limit.rlim_max);
    ::prlimit(pid, RLIMIT_NPROC, &limit, nullptr);
  });
  if (complete) former_limits_.clear();
}

}  // namespace pinfold::init
