// Lets a command start in a lasting sandbox whose processes have used up its pids, so that it can kill some.
//
// The sandbox's cgroup has room for a few more pids than its limit, and init fills that room with idle
// threads. So the sandbox's own processes meet the limit exactly. When a command has too few pids to start,
// init ends some of those threads, and starts them again as soon as there is room. Two rules keep the reserve
// from being lost meanwhile: the other processes may not fork, and the command leaves no service beyond the
// limit.
//
// A hostile process can undo the first rule. It then gains only the reserve, as the kernel holds the cgroup
// to its total, and `sandbox.stop` needs no pid.
#pragma once

#include <semaphore.h>
#include <sys/resource.h>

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

  // Init calls these. `reapers` are those of its reapers that have not been reaped.

  /// When this is readable, call `answer_request`.
  [[nodiscard]] int requests() const { return requests_.get(); }
  void answer_request(const std::set<pid_t>& reapers);
  void make_room_for_reaper(const std::set<pid_t>& reapers) { lend(1, reapers); }
  /// Call this after each event, and now and then while `is_lent`.
  void take_back(const std::set<pid_t>& reapers);
  [[nodiscard]] bool is_lent() const { return *lent_ > 0; }

  // A reaper calls these.

  [[nodiscard]] int counter() const { return counter_.get(); }
  /// Asks init for room if a command would have too little. Returns whether the command may be using the
  /// reserve.
  [[nodiscard]] bool borrow() const;
  /// Whether the sandbox would still be beyond its limit if this reaper exited.
  [[nodiscard]] bool is_overdrawn() const { return free_pids() + 1 < *lent_; }

 private:
  [[nodiscard]] std::uint64_t free_pids() const;
  void await_free(std::uint64_t wanted, std::chrono::milliseconds timeout) const;
  void lend(std::uint64_t wanted_free, const std::set<pid_t>& reapers);
  void forbid_forks(const std::set<pid_t>& reapers);
  void allow_forks();

  std::uint64_t size_;
  std::uint64_t total_;
  base::Fd counter_;
  base::Fd requests_;
  /// Each post ends one idle thread.
  sem_t release_{};
  /// How many of the threads have been ended. It is in memory that the reapers share.
  std::atomic<std::uint64_t>* lent_;
  std::set<pid_t> borrowers_;
  /// The soft RLIMIT_NPROC that each process had before it was forbidden to fork.
  std::map<pid_t, rlim_t> former_limits_;
};

}  // namespace pinfold::init
