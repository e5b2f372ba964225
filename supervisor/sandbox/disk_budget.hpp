// The arithmetic of `disk_bytes` and of the free-space floor. Nothing here touches the system.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "isolation/disk_room.hpp"

namespace pinfold::supervisor {

/// Looks are timed for a writer this fast, in bytes a second. Two cores that fill the page cache reach about
/// half of it.
inline constexpr double kFastestWriter = 4e9;
/// A result waits for no walk that only more growth than this, hidden by others' deletions, would call for.
inline constexpr std::uint64_t kMostHiddenBytes = 256 << 20;

/// What is known of how much a sandbox's writable layers hold.
class DiskBudget {
 public:
  explicit DiskBudget(std::uint64_t limit) : limit_(limit), ceiling_(limit) {}

  /// The sandbox may have been writing for that long, in which its disk has lost `bytes` to someone.
  void note(double seconds, std::uint64_t bytes);
  void on_walk_begun();
  /// `seconds` is 0 if the walk was not needed after all.
  void on_walk_done(std::uint64_t bytes, double seconds);
  /// The same for a walk that may have missed some files. What it did not find stays in doubt.
  void on_walk_lost(std::uint64_t bytes, double seconds);

  [[nodiscard]] std::uint64_t limit() const { return limit_; }
  [[nodiscard]] std::uint64_t measured() const { return measured_; }
  [[nodiscard]] bool is_over() const { return measured_ > limit_; }
  /// To hold more than this is an offence. It is the limit, or a little more than a sandbox holds that is
  /// over that already.
  [[nodiscard]] std::uint64_t ceiling() const { return ceiling_; }

  /// Whether its disk has lost enough to put it well above the ceiling.
  [[nodiscard]] bool shows_large_excess() const;
  /// Whether the signs, or the time since the last walk, call for another. `total_room` is what the policy's
  /// totals have left.
  [[nodiscard]] bool wants_walk(std::uint64_t total_room = UINT64_MAX) const;
  /// Whether it may be above the ceiling, with `more` added, even if others' deletions have hidden its
  /// growth.
  [[nodiscard]] bool is_in_doubt(std::uint64_t more = 0) const;
  /// The least time between a walk and one that only the time calls for.
  [[nodiscard]] double routine_pause() const;
  /// How long the fastest writer needs to make a walk worth while.
  [[nodiscard]] double seconds_left() const;

 private:
  struct Signs {
    double seconds = 0;
    std::uint64_t bytes = 0;
  };

  [[nodiscard]] Signs signs() const {
    return {before_walk_.seconds + latest_.seconds, before_walk_.bytes + latest_.bytes};
  }
  [[nodiscard]] std::uint64_t headroom() const { return meter::rise(measured_, ceiling_); }

  std::uint64_t limit_;
  std::uint64_t ceiling_;
  std::uint64_t measured_ = 0;
  double walk_seconds_ = 0;
  /// Those that the walk under way will answer for, and those since the newest walk began.
  Signs before_walk_;
  Signs latest_;
};

/// How far a sandbox may have grown since it was last counted, for the policy's totals.
class UncountedGrowth {
 public:
  /// It could write for that long, in which its disk has lost `bytes` to someone.
  void note(double seconds, std::uint64_t bytes);
  /// It may now stay idle, and then no routine walk would find what deletions have hidden.
  void on_use_ended() { hidden_ = writable_; }
  void on_walk_begun();
  void on_walk_done();

  [[nodiscard]] std::uint64_t seen() const { return seen_; }
  [[nodiscard]] std::uint64_t hidden() const { return hidden_; }

 private:
  std::uint64_t seen_ = 0;
  /// What the fastest writer had time for, and how much of that was before the last use ended.
  std::uint64_t writable_ = 0;
  std::uint64_t hidden_ = 0;
  /// What the walk under way answers for.
  std::uint64_t seen_at_walk_ = 0;
  std::uint64_t writable_at_walk_ = 0;
};

/// One file system that a sandbox writes to, and its floor.
struct WatchedDisk {
  /// Where the sandbox sees it. It is empty for the disk of the layers.
  std::string folder;
  meter::Room room;
  std::uint64_t floor = 0;
  /// What the sandbox has taken from below the floor.
  std::uint64_t taken = 0;

  WatchedDisk(std::string where, const meter::Room& now, std::optional<std::uint64_t> min_free_bytes);

  /// The sandbox has just taken `bytes`. Returns whether that makes more than a little from below the floor.
  bool charge(std::uint64_t bytes);
  /// How much a command may take from below the floor.
  [[nodiscard]] std::uint64_t allowance() const;
  /// How much it may take in all.
  [[nodiscard]] std::uint64_t headroom() const { return meter::rise(floor, room.available) + allowance(); }
  [[nodiscard]] double seconds_left() const { return static_cast<double>(headroom()) / kFastestWriter; }
};

}  // namespace pinfold::supervisor
