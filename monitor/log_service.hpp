// The monitor's own records, and its answers to the supervisor about the log.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "audit/log_owner.hpp"
#include "policy/policy.hpp"

namespace pinfold::monitor {

class LogService {
 public:
  /// Closes what crashed daemons left open, and records the start of this one.
  LogService(int state_folder, bool is_private);
  LogService(const LogService&) = delete;
  LogService& operator=(const LogService&) = delete;
  ~LogService();

  [[nodiscard]] const audit::LogOwner& log_owner() const { return owner_; }
  /// For the supervisor, once.
  base::Fd make_channel();
  /// -1 once the supervisor has gone.
  [[nodiscard]] int channel() const { return channel_.get(); }

  /// Records it and takes its settings. `path` is empty for the built-in one.
  void policy_loaded(const policy::Policy& policy, const std::string& path);
  void policy_refused(const std::string& path, const std::string& why);

  /// When the channel is readable. Throws if what has been written cannot be made to last.
  void answer();
  /// How long until `tick` has something to do. -1: never.
  [[nodiscard]] int patience_ms() const;
  void tick();

 private:
  void checkpoint_soon();

  audit::LogOwner owner_;
  base::Fd channel_;
  std::uint64_t rotate_bytes_ = policy::Audit().rotate_bytes;
  std::optional<std::chrono::steady_clock::time_point> checkpoint_due_;
  bool calls_may_be_open_ = false;
};

}  // namespace pinfold::monitor
