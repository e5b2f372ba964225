// The monitor's part in the log: all that the supervisor, which can only append, must not be able to do. It
// makes and repairs the files, syncs, signs, and closes the calls of daemons that crashed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "audit/key.hpp"
#include "audit/retirement.hpp"
#include "audit/writer.hpp"

namespace pinfold::audit {

class LogOwner {
 public:
  /// Makes what is missing of the log and its key in that state folder.
  explicit LogOwner(int state_folder);

  [[nodiscard]] const std::string& daemon() const { return daemon_; }
  /// The supervisor gets the lock to append under. It also holds our marker, so that no other daemon closes
  /// its calls while it lives.
  [[nodiscard]] base::Fd open_lock() const;
  [[nodiscard]] int marker() const { return marker_.get(); }
  void set_lock_timeout(std::chrono::milliseconds timeout) { writer_.set_lock_timeout(timeout); }
  /// Returns the newest file, repaired and ready for a record.
  OpenFile open_newest();

  [[nodiscard]] int folder() const { return folder_.get(); }
  [[nodiscard]] const std::string& newest_file() const { return file_name_; }

  void record(std::string_view type, std::string_view members);
  /// Keeps a policy's text beside the log, unless it is there already.
  void keep_policy(const std::string& hash, const std::string& text) const;
  /// Records that these files are retired, signs a statement of it, and only then deletes them.
  void retire(const std::vector<std::string>& names, Retirement retirement);
  /// The name of a part of the log that is no longer in that folder, and that cannot be made again.
  [[nodiscard]] std::optional<std::string> missing_from(int state_folder) const;
  /// Closes what crashed daemons left open.
  void recover();
  /// Syncs the log, and starts a new file if this one has `rotate_bytes`. None of our calls from before
  /// `oldest_open` is open.
  void sync(std::uint64_t rotate_bytes, std::optional<std::uint64_t> oldest_open = {});
  /// Writes a signed checkpoint, unless the last record is one.
  void checkpoint();
  /// Records the daemon's stop. With `calls_may_be_open`, it first finds those calls and closes them.
  void finish(std::uint64_t rotate_bytes, bool calls_may_be_open);

 private:
  using Lock = Writer::Lock;

  void load_key(int state_folder);
  void catch_up(const Lock& held);
  void start_next_file(const Lock& held);
  void repair(const Lock& held);
  [[nodiscard]] OpenFile open_file(const std::string& name) const;
  void close_calls_of(const std::string& daemon, int marker);
  void note_oldest_open(std::uint64_t seq) const;

  base::Fd folder_;
  base::Fd writers_;
  std::string daemon_;
  Writer writer_;
  std::optional<Key> key_;
  std::string file_name_;
  /// A file in `writers_` that exists until all our calls are closed, and is locked while we live.
  base::Fd marker_;
  bool marker_synced_ = false;
};

}  // namespace pinfold::audit
