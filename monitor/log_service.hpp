// The monitor's own records, and its answers to the supervisor about the log.
//
// Every daemon on a state folder shares the log's lock, and one that is stopped may be holding it. So once
// the daemon has started, work that cannot get the lock quickly is put off, and the monitor goes on serving
// signals.
#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <string>

#include "monitor/log_archive.hpp"
#include "monitor/log_owner.hpp"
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
  /// Returns the supervisor's end of the channel. Call it only once.
  base::Fd make_channel();
  /// It is -1 once the supervisor has gone.
  [[nodiscard]] int channel() const { return channel_.get(); }
  /// Ends the start, during which the lock is waited for.
  void start_serving();

  /// Keeps and records the policy, and takes its settings. `path` and `text` are empty for the built-in one.
  void policy_loaded(const policy::Policy& policy, const std::string& path, const std::string& text);
  void policy_refused(const std::string& path, const std::string& why);
  /// False while a record or a sync is put off.
  [[nodiscard]] bool is_up_to_date() const { return records_.empty() && !sync_wanted_; }

  /// Call this when the channel is readable. It throws if what has been written cannot be made to last.
  void on_message();
  /// How long it is until `do_due_work` has something to do, or -1 for never.
  [[nodiscard]] int timeout_ms() const;
  void do_due_work();

 private:
  using Clock = std::chrono::steady_clock;

  struct PendingRecord {
    std::string_view type;
    std::string members;
  };

  void record(std::string_view type, std::string members, bool sync);
  void write_pending();
  void send_newest_file();
  void checkpoint_soon();
  void write_due_work();
  void look_after_old_files();
  void finish_sweep(bool wait);

  audit::LogOwner owner_;
  base::Fd channel_;
  policy::Audit settings_;
  bool is_private_;
  bool serving_ = false;
  bool calls_may_be_open_ = false;

  // This work waits for the lock.
  std::deque<PendingRecord> records_;
  bool sync_wanted_ = false;
  std::optional<std::uint64_t> oldest_open_;
  /// The supervisor has asked for the newest file, and is refused if it cannot be had by this time.
  std::optional<Clock::time_point> file_deadline_;
  std::optional<Clock::time_point> retry_due_;
  std::optional<Clock::time_point> checkpoint_due_;

  LogArchive archive_;
  /// When to start a sweep, or to see whether it has ended.
  std::optional<Clock::time_point> archive_due_;
  bool sweep_wanted_ = false;
  /// It began under a policy that has been replaced, so nothing is retired on its word.
  bool sweep_is_stale_ = false;
  /// The newest file's name when the last sweep started.
  std::string swept_up_to_;
};

}  // namespace pinfold::monitor
