// Holds a sandbox to `disk_bytes`, and keeps it from filling a disk of the host's. docs/disk.md has the
// rules.
//
// While something may be writing, a timer reads how full the state folder's disk is, which costs a
// microsecond. Only when that, or the time that has passed, leaves a limit in doubt is a pinfold-meter
// started to measure.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/loop/task.hpp"

namespace pinfold::supervisor {

class Sandbox;

/// What a sandbox's use of disks has meant for one command or transfer.
struct DiskFinding {
  /// Why it must end, for the caller. It is empty if it need not.
  std::string stop_notice;
  /// That was `disk_bytes`, and not the host's floor or a failure to measure.
  bool passed_limit = false;
  /// What else the caller should know.
  std::vector<std::string> notices;
  /// The sandbox has gone on growing past its limit, so this command could write nothing.
  bool no_growth = false;
  /// The most that one fallocate could take, if that was less than `disk_bytes`.
  std::optional<std::uint64_t> most_allocated;
  /// A floor was near, so no fallocate could take anything.
  bool no_allocation = false;
  /// It was for a total of the policy's that it could write nothing.
  bool over_total = false;
};

class DiskMeter {
 public:
  /// The sandbox is watched closely for as long as one of these is held.
  using Use = std::shared_ptr<DiskFinding>;

  /// One is made for each build of the sandbox, once that is ready. If it is `resumed`, its writable layers
  /// may hold something already.
  DiskMeter(Sandbox& sandbox, bool resumed);
  DiskMeter(const DiskMeter&) = delete;
  DiskMeter& operator=(const DiskMeter&) = delete;
  ~DiskMeter();

  /// A task that may write is about to start.
  void on_use();

  /// Call this before a command. It waits only if a limit is near, and throws if that cannot be measured.
  loop::Task<Use> begin(loop::Cancellation& cancel);
  /// The same for a transfer of `bytes` to `path`, which follow `earlier_bytes`. It throws if they do not
  /// fit.
  loop::Task<Use> begin_write(loop::Cancellation& cancel, std::string path, std::uint64_t bytes,
                              std::uint64_t earlier_bytes);
  /// Call this when either has ended. It waits only if the sandbox may be over its limit.
  loop::Task<void> finish(Use use);

  /// Has it measured, if it may have grown since the last time. Growth that was `seen` on the disk is
  /// measured at once if `is_urgent`, and what deletions may have hidden waits for its turn.
  void settle_doubt(bool is_urgent);

  /// Some finding may have changed.
  loop::Signal changed;

 private:
  class Watcher;
  std::shared_ptr<Watcher> watcher_;
};

}  // namespace pinfold::supervisor
