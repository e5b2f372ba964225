// The slow part of looking after old files of the log: compressing them, and finding those that are due for
// retirement. It runs on a thread, which never touches the newest file or the key.
#pragma once

#include <atomic>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "audit/retirement.hpp"
#include "base/fd.hpp"
#include "policy/policy.hpp"

namespace pinfold::monitor {

/// What one look at the log's files has found to do.
struct Sweep {
  /// While this is open, no other daemon compresses or retires.
  base::Fd turn;
  std::vector<std::string> to_retire;
  /// For those files alone, and not signed yet.
  audit::Retirement retirement;
  /// The newest file has a record that is old enough to be retired.
  bool start_next_file = false;
};

class LogArchive {
 public:
  LogArchive() = default;
  LogArchive(const LogArchive&) = delete;
  LogArchive& operator=(const LogArchive&) = delete;
  ~LogArchive() { hurry(); }

  void start(int folder, const policy::Audit& settings);
  [[nodiscard]] bool is_busy() const { return result_.valid(); }
  /// Lets the sweep compress only the file that it is at.
  void hurry() { hurried_ = true; }
  /// Nothing if no sweep has ended. It throws what the sweep threw.
  std::optional<Sweep> take(bool wait);

 private:
  std::atomic<bool> hurried_ = false;
  std::future<Sweep> result_;
};

}  // namespace pinfold::monitor
