// The helper's channel, and the bounds on what it does for one request.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "isolation/images_messages.hpp"

namespace pinfold::images {

/// `attached` gets the request's second descriptor, if it has one.
Request receive_request(base::Fd* attached = nullptr);
void send_reply(const Reply& reply);
/// Waits for `fd` to be readable, or only for the time if it is -1. Throws if the supervisor hangs up.
bool await_input(int fd, int milliseconds);

/// From now on the process ends if it computes for long without calling `await_input`, or goes on computing
/// after a hang-up. A decompressor can be kept busy for days with no byte coming out.
void start_watchdog();

/// The caller's input is at fault.
[[noreturn]] void refuse(const std::string& cause);
/// A name from an image, cut short and safe to show.
std::string shown(std::string_view name);
/// "sha256:HEX".
std::string digest_of(std::string_view bytes);

/// Holds what is written to a quota, and keeps the disk from filling.
class Allowance {
 public:
  Allowance(std::uint64_t quota, std::uint64_t used, std::optional<std::uint64_t> min_free_bytes)
      : quota_(quota), used_(used), min_free_bytes_(min_free_bytes) {}

  /// Throws if that much more would pass the quota.
  void check_quota(std::uint64_t bytes) const;
  /// Call it before each write. It also throws if the supervisor has hung up.
  void take(std::uint64_t bytes);
  [[nodiscard]] std::uint64_t used() const { return used_; }

 private:
  std::uint64_t quota_;
  std::uint64_t used_;
  std::optional<std::uint64_t> min_free_bytes_;
  /// This much more can be written before the disk is looked at again.
  std::uint64_t unchecked_ = 0;
};

/// What the helper was started with.
struct Bounds {
  std::optional<std::uint64_t> quota;
  std::optional<std::uint64_t> min_free_bytes;

  [[nodiscard]] Allowance allowance(std::uint64_t used) const {
    return {quota.value_or(0), used, min_free_bytes};
  }
};

/// Tells the supervisor how far the work is, a few times a second. It throws if that has hung up.
class ProgressReport {
 public:
  explicit ProgressReport(std::uint64_t total_bytes) : progress_{0, total_bytes} {}
  void advance(std::uint64_t bytes);

 private:
  Progress progress_;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace pinfold::images
