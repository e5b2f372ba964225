// Writes the log's records. A short one is appended at once if nothing is in the way. Whatever could wait,
// for the lock, the monitor or the disk, is done by a thread of the log's own.
#include <poll.h>
#include <sys/file.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <fmt/format.h>

#include "audit/writer.hpp"
#include "base/channel.hpp"
#include "monitor/supervisor_messages.hpp"
#include "supervisor/store/log.hpp"

namespace pinfold::supervisor {
namespace {

/// This leaves the other half of 100 ms for the sync itself.
constexpr double kSyncSeconds = 0.05;
constexpr int kMonitorMs = 10'000;
/// For records that wait until the log can be written again; and for those that only wait their turn.
constexpr std::size_t kMaxHeldBytes = 16 << 20;
constexpr std::size_t kMaxQueuedBytes = 256 << 20;
/// Another daemon may close each file that the monitor has just opened for us.
constexpr int kReopenTries = 8;

class LogFile final : public Log {
 public:
  LogFile(base::Fd monitor, base::Fd lock, std::string daemon)
      : monitor_(std::move(monitor)), writer_(std::move(lock), std::move(daemon)) {
    int enable = 1;
    base::check(::ioctl(monitor_.get(), FIONBIO, &enable), "make the log's channel non-blocking");
  }

  loop::Task<bool> catch_up() override {
    flush();
    co_await loop::until(idle_, [this] { return !writing_; });
    const bool whole = queue_.empty();
    co_return whole;
  }

  loop::Task<void> finish() override {
    const bool whole = co_await catch_up();
    if (!whole)
      base::log_error(fmt::format("{} records are lost: {}", queue_.size() + dropped_, last_failure_));
    if (open_.empty()) tell_monitor(true);
  }

 private:
  void add(std::shared_ptr<Entry> entry) override {
    if (!entry->required && !may_hold(*entry, kMaxQueuedBytes)) {
      ++dropped_;
      return settle(*entry, "too many records are waiting to be written");
    }
    enqueue(entry);
    flush();
    if (!entry->decisive && !last_failure_.empty() && may_hold(*entry, kMaxHeldBytes))
      settle(*entry, last_failure_);
  }

  /// A call that has a record is always owed its last one.
  [[nodiscard]] bool may_hold(const Entry& entry, std::size_t bound) const {
    return queued_bytes_ + entry.members.size() <= bound || open_.contains(entry.id);
  }

  void enqueue(std::shared_ptr<Entry> entry) {
    queued_bytes_ += entry->members.size();
    queue_.push_back(std::move(entry));
  }

  static void settle(Entry& entry, std::optional<std::string> failure) {
    if (std::exchange(entry.tried, true)) return;
    entry.failure = std::move(failure);
    entry.changed.notify();
  }

  void flush() {
    try {
      while (!writing_ && !queue_.empty() && append_at_once(*queue_.front())) on_written();
    } catch (const base::Failure& failure) {
      return on_failure(failure.what());
    }
    if (writing_ || queue_.empty()) return;
    writing_ = true;
    thread_.submit(
        0, [this, &entry = *queue_.front(), sync = sync_each_] { append_patiently(entry, sync); },
        [this](const std::exception_ptr& error) {
          writing_ = false;
          try {
            if (error) std::rethrow_exception(error);
            on_written();
            flush();
          } catch (const std::exception& failure) {
            on_failure(failure.what());
          }
          idle_.notify();
        });
  }

  void on_written() {
    const std::shared_ptr<Entry> entry = std::move(queue_.front());
    queue_.pop_front();
    queued_bytes_ -= entry->members.size();
    last_failure_.clear();
    last_seq_ = writer_.head().seq;
    if (audit::leaves_open(entry->type)) {
      open_.emplace(entry->id, last_seq_);
    } else {
      open_.erase(entry->id);
    }
    if (dropped_ > 0)
      enqueue(
          std::make_shared<Entry>("log.gap", "", fmt::format(R"("records":{})", std::exchange(dropped_, 0))));
    sync_soon();
    settle(*entry, std::nullopt);
  }

  /// All that wait behind the record would fail in the same way, and so need not wait any longer.
  void on_failure(const std::string& cause) {
    last_failure_ = cause;
    queued_bytes_ = 0;
    for (const std::shared_ptr<Entry>& entry : std::exchange(queue_, {})) {
      if (!entry->required && (entry->tried || may_hold(*entry, kMaxHeldBytes))) {
        enqueue(entry);
      } else if (!entry->required) {
        ++dropped_;
      }
      settle(*entry, cause);
    }
    if (!queue_.empty()) retry_.at(loop::after(1), [this] { flush(); });
  }

  bool append_at_once(const Entry& entry) {
    return !sync_each_ && entry.members.size() < loop::Effort::kHeavyBytes && !writer_.may_have_moved() &&
           ::flock(writer_.lock_file(), LOCK_EX | LOCK_NB) == 0 && append({writer_, std::adopt_lock}, entry);
  }

  /// Returns false if the file cannot be continued until the monitor has seen to it.
  bool append(const audit::Writer::Lock& held, const Entry& entry) {
    if (!writer_.catch_up(held)) return false;
    writer_.append(held, entry.type, entry.id, entry.members);
    return true;
  }

  /// This and `reopen` run on the thread, which has `writer_` to itself while `writing_` is set.
  void append_patiently(const Entry& entry, bool sync) {
    if (writer_.may_have_moved()) reopen();
    for (int tries = 0; !append(audit::Writer::Lock(writer_), entry); ++tries) {
      if (tries == kReopenTries)
        throw base::Failure(base::Cause::kHost, "the log's newest file cannot be continued");
      reopen();
    }
    if (sync) writer_.sync();
  }

  void reopen() {
    // Drop any answers that came too late for an earlier request.
    while (base::receive_packet(monitor_.get()).transfer == base::Transfer::kDone) {
    }
    base::send_packet(monitor_.get(), base::encode(LogRequest(OpenLog{})));
    pollfd answer{monitor_.get(), POLLIN, 0};
    ::poll(&answer, 1, kMonitorMs);
    base::Packet packet = base::receive_packet(monitor_.get());
    if (packet.transfer != base::Transfer::kDone)
      throw base::Failure(base::Cause::kHost, "the monitor does not answer");
    if (packet.fds.size() != 2) {
      const auto cause = base::decode<std::string>(packet.bytes);
      throw base::Failure(base::Cause::kHost, cause.empty() ? "the daemon is out of descriptors" : cause);
    }
    writer_.use({std::move(packet.fds[0]), std::move(packet.fds[1])}, writer_.head());
  }

  void sync_soon() {
    if (std::exchange(sync_pending_, true)) return;
    sync_.at(loop::after(kSyncSeconds), [this] {
      sync_pending_ = false;
      tell_monitor(false);
    });
  }

  void tell_monitor(bool all_closed_for_good) {
    std::uint64_t oldest = last_seq_;
    for (const auto& [id, seq] : open_) oldest = std::min(oldest, seq);
    try {
      // If the channel is full, the monitor has syncs still to do.
      base::send_packet(monitor_.get(), base::encode(LogRequest(Written{oldest, all_closed_for_good})));
    } catch (const base::Failure&) {
      sync_soon();
    }
  }

  base::Fd monitor_;
  audit::Writer writer_;
  std::deque<std::shared_ptr<Entry>> queue_;
  std::size_t queued_bytes_ = 0;
  std::uint64_t dropped_ = 0;
  /// It is empty unless the latest try failed.
  std::string last_failure_;
  bool writing_ = false;
  loop::Signal idle_;
  std::uint64_t last_seq_ = 0;
  /// The first record of each call that is owed another.
  std::map<std::string, std::uint64_t> open_;
  loop::Timer retry_;
  loop::Timer sync_;
  bool sync_pending_ = false;
  loop::Workers thread_{1};
};

}  // namespace

std::unique_ptr<Log> open_log(base::Fd monitor, base::Fd lock, const std::string& daemon) {
  return std::make_unique<LogFile>(std::move(monitor), std::move(lock), daemon);
}

}  // namespace pinfold::supervisor
