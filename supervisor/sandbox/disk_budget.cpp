#include "supervisor/sandbox/disk_budget.hpp"

#include <algorithm>
#include <utility>

namespace pinfold::supervisor {
namespace {

/// Removing files of a lower layer takes a little room, and a sandbox that is over its limit must be able to.
constexpr std::uint64_t kRoomToTidy = 256 << 10;

// A walk that only the time calls for comes after this many times the last one's length, and one that the
// signs call for after this many, unless they show a large excess.
constexpr double kRoutinePause = 200;
constexpr double kPromptPause = 4;
constexpr std::uint64_t kLargeExcess = 16 << 20;
constexpr double kLeastRoutineSeconds = 0.02;

constexpr std::uint64_t kUsualFloor = 1 << 30;
constexpr std::uint64_t kFloorsInADisk = 20;
constexpr std::uint64_t kAllowancesInAFloor = 8;
constexpr std::uint64_t kLeastAllowance = 1 << 20;
constexpr std::uint64_t kMostAllowance = 16 << 20;

}  // namespace

void DiskBudget::note(double seconds, std::uint64_t bytes) {
  latest_.seconds += seconds;
  latest_.bytes += bytes;
}

void DiskBudget::on_walk_begun() {
  before_walk_ = signs();
  latest_ = {};
}

void DiskBudget::on_walk_done(std::uint64_t bytes, double seconds) {
  before_walk_ = {};
  measured_ = bytes;
  if (seconds > 0) walk_seconds_ = seconds;
  // The room to tidy is given once for each offence, and not again to each command.
  if (bytes <= limit_) {
    ceiling_ = limit_;
  } else if (bytes > ceiling_ || bytes + kRoomToTidy < ceiling_) {
    ceiling_ = bytes + kRoomToTidy;
  }
}

void DiskBudget::on_walk_lost(std::uint64_t bytes, double seconds) {
  const std::uint64_t most = measured_ + before_walk_.bytes;
  on_walk_done(std::max(bytes, measured_), seconds);
  note(0, meter::rise(measured_, most));
}

bool DiskBudget::shows_large_excess() const { return signs().bytes > headroom() + kLargeExcess; }

bool DiskBudget::wants_walk(std::uint64_t total_room) const {
  const Signs since = signs();
  if (shows_large_excess()) return true;
  if (since.bytes > headroom()) return since.seconds >= (1 + kPromptPause) * walk_seconds_;
  const double seconds_to_fill = static_cast<double>(std::min(headroom(), total_room)) / kFastestWriter;
  return since.seconds >= std::max(seconds_to_fill, routine_pause());
}

double DiskBudget::routine_pause() const {
  return std::max(kLeastRoutineSeconds, kRoutinePause * walk_seconds_);
}

bool DiskBudget::is_in_doubt(std::uint64_t more) const {
  const Signs since = signs();
  const auto hidden = std::min(static_cast<std::uint64_t>(since.seconds * kFastestWriter), kMostHiddenBytes);
  return is_over() || since.bytes + hidden + more > headroom();
}

double DiskBudget::seconds_left() const {
  return static_cast<double>(meter::rise(signs().bytes, headroom())) / kFastestWriter;
}

void UncountedGrowth::note(double seconds, std::uint64_t bytes) {
  seen_ += bytes;
  writable_ += static_cast<std::uint64_t>(seconds * kFastestWriter);
}

void UncountedGrowth::on_walk_begun() {
  seen_at_walk_ = seen_;
  writable_at_walk_ = writable_;
}

void UncountedGrowth::on_walk_done() {
  seen_ -= std::exchange(seen_at_walk_, 0);
  hidden_ = meter::rise(writable_at_walk_, hidden_);
  writable_ -= std::exchange(writable_at_walk_, 0);
}

WatchedDisk::WatchedDisk(std::string where, const meter::Room& now,
                         std::optional<std::uint64_t> min_free_bytes)
    : folder(std::move(where)),
      room(now),
      floor(now.size == 0 ? 0 : min_free_bytes.value_or(std::min(kUsualFloor, now.size / kFloorsInADisk))) {}

bool WatchedDisk::charge(std::uint64_t bytes) {
  const std::uint64_t below = meter::rise(room.available, floor);
  taken = std::min(taken + bytes, below);
  return bytes > 0 && taken > allowance();
}

std::uint64_t WatchedDisk::allowance() const {
  return std::clamp(floor / kAllowancesInAFloor, kLeastAllowance, kMostAllowance);
}

}  // namespace pinfold::supervisor
