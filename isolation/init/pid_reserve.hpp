// Lets a command start in a lasting sandbox whose processes have used up its pids, so that it can kill some.
//
// The sandbox's cgroup has room for a few more pids than its limit, and init fills that room with idle
// threads. So the sandbox's own processes meet the limit exactly. When a task cannot start at all, init ends
// those threads and lends their pids to that one task. The other processes may not fork meanwhile, or they
// would take the pids. The fork that failed first is in the cgroup's count of refusals, which is how the
// supervisor knows to name the limit to a command that is refused during the loan.
//
// The loan ends as soon as the sandbox is below its limit. If the borrower ends, or its time is up, or
// another task has to start while the sandbox is still beyond its limit, the borrower's processes are killed.
//
// A hostile process can allow itself to fork. It then gains only the reserve, as the kernel holds the cgroup
// to its total, and `sandbox.stop` needs no pid.
#pragma once

#include <semaphore.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <set>

#include "base/fd.hpp"

namespace pinfold::init {

class PidReserve {
 public:
  /// Takes `size` pids of a cgroup that allows `total`. `counter` is its pids.current, and without that the
  /// reserve is never lent. The object must last as long as the process, whose threads wait on it.
  PidReserve(std::uint64_t size, std::uint64_t total, base::Fd counter);
  PidReserve(const PidReserve&) = delete;
  PidReserve& operator=(const PidReserve&) = delete;
  ~PidReserve() = default;

  [[nodiscard]] bool is_lent() const { return loan_->pids > 0; }

  // Init calls these. `reapers` are those of its reapers that have not been reaped.

  /// When this is readable, a reaper has asked for pids. `next_request` returns it, and it waits for
  /// `answer`.
  [[nodiscard]] int requests() const { return requests_.get(); }
  [[nodiscard]] pid_t next_request() const;
  static void answer(pid_t reaper);

  /// Frees the reserve, if the sandbox is full and its processes can be kept from forking. If this returns
  /// true, call `set_borrower`.
  bool lend(const std::set<pid_t>& reapers);
  void set_borrower(pid_t reaper) { loan_->borrower = reaper; }
  /// This is 0 if there is none.
  [[nodiscard]] pid_t borrower() const { return loan_->borrower; }
  /// Leaves the borrower only a moment more.
  void shorten_loan();
  /// Call this after each event, and often while `is_lent`.
  void take_back(const std::set<pid_t>& reapers);

  // A reaper calls these.

  [[nodiscard]] int counter() const { return counter_.get(); }
  /// Asks init to end another task's loan, and to lend the reserve to this one if the sandbox is full.
  static void ask();
  /// Whether init has killed this reaper's processes to get the reserve back.
  [[nodiscard]] bool was_evicted() const { return loan_->evicted == ::getpid(); }
  /// Whether this reaper is the borrower, and the sandbox would still be beyond its limit if it exited.
  [[nodiscard]] bool is_overdrawn() const {
    return borrower() == ::getpid() && free_pids() + 1 < loan_->pids;
  }

 private:
  /// This is in memory that the reapers share.
  struct Loan {
    /// How many of the threads have been ended.
    std::atomic<std::uint64_t> pids;
    std::atomic<pid_t> borrower;
    std::atomic<pid_t> evicted;
  };

  [[nodiscard]] std::uint64_t free_pids() const;
  bool forbid_forks(const std::set<pid_t>& reapers);
  void allow_forks(const std::set<pid_t>& reapers);

  std::uint64_t size_;
  std::uint64_t total_;
  base::Fd counter_;
  base::Fd requests_;
  /// Each post ends one idle thread.
  sem_t release_{};
  Loan* loan_ = nullptr;
  std::chrono::steady_clock::time_point due_;
  /// Init's user is the host's root, whom the kernel does not hold to RLIMIT_NPROC.
  bool is_exempt_ = false;
  /// The soft RLIMIT_NPROC that each process had before it was forbidden to fork.
  std::map<pid_t, rlim_t> former_limits_;
};

}  // namespace pinfold::init
