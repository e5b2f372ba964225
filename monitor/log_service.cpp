#include "monitor/log_service.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/utsname.h>

#include <cmath>

#include <nlohmann/json.hpp>

#include "audit/members.hpp"
#include "base/channel.hpp"
#include "monitor/supervisor_messages.hpp"
#include "pinfold/version.hpp"

namespace pinfold::monitor {
namespace {

using audit::members_of;

constexpr std::chrono::seconds kCheckpointDelay(1);
constexpr std::chrono::milliseconds kServingLockTimeout(100);
constexpr std::chrono::milliseconds kRetryDelay(50);
/// The supervisor is told why it gets no file before its own wait for the answer is over.
constexpr std::chrono::seconds kFileTimeout(5);
/// If the last records cannot be written in this time, the next daemon closes the log as after a crash.
constexpr std::chrono::seconds kStoppingLockTimeout(2);
constexpr std::chrono::milliseconds kSweepPoll(50);
/// Files grow old with no event, and a retirement can fail, so a policy that retires has them looked at this
/// often.
constexpr double kLongestSweepPauseSeconds = 600;

bool is_lock_timeout(const base::Failure& failure) { return failure.cause() == base::Cause::kBusy; }

/// A full disk passes, and meanwhile the supervisor runs nothing, as it cannot write either.
bool is_transient(const base::Failure& failure) { return failure.os_error() != EIO; }

}  // namespace

LogService::LogService(int state_folder, bool is_private)
    : owner_(state_folder), is_private_(is_private), swept_up_to_(owner_.newest_file()) {
  owner_.recover();
  utsname system{};
  ::uname(&system);
  owner_.record("daemon.start", members_of({{"release", kVersion},
                                            {"host", system.nodename},
                                            {"uid", ::geteuid()},
                                            {"pid", ::getpid()},
                                            {"private", is_private}}));
}

LogService::~LogService() {
  try {
    for (pollfd last{channel(), POLLIN, 0}; channel_ && ::poll(&last, 1, 0) > 0;) on_message();
    owner_.set_lock_timeout(kStoppingLockTimeout);
    write_pending();
    archive_.hurry();
    finish_sweep(true);
    owner_.finish(settings_.rotate_bytes, calls_may_be_open_);
    // Its last records may have filled a file. That sweep only compresses, as no record may follow the stop.
    if (swept_up_to_ != owner_.newest_file())
      archive_.start(owner_.folder(), {.compress = settings_.compress});
  } catch (const std::exception& error) {
    base::log_error(error.what());
  }
}

base::Fd LogService::make_channel() {
  auto [ours, theirs] = base::make_channel();
  channel_ = std::move(ours);
  // The supervisor must not be able to hold the monitor up.
  base::check(::fcntl(channel(), F_SETFL, O_NONBLOCK), "fcntl");
  calls_may_be_open_ = true;
  return std::move(theirs);
}

void LogService::start_serving() {
  serving_ = true;
  owner_.set_lock_timeout(kServingLockTimeout);
}

void LogService::policy_loaded(const policy::Policy& policy, const std::string& path,
                               const std::string& text) {
  nlohmann::json members{{"policy", policy.hash}, {"profiles", nlohmann::json::array()}};
  for (const policy::Profile& profile : policy.profiles) members["profiles"].push_back(profile.name);
  if (!policy.audit.redact_common) members["redact_common"] = false;
  if (!path.empty()) members["path"] = path;
  if (!path.empty()) owner_.keep_policy(policy.hash, text);
  settings_ = policy.audit;
  sweep_is_stale_ = archive_.is_busy();
  // A private daemon is in a hurry, so it compresses only when a file has been filled.
  sweep_wanted_ = !is_private_ || settings_.retire_after_seconds || settings_.retire_above_bytes;
  if (sweep_wanted_) archive_due_ = Clock::now();
  record("policy.load", members_of(members), !path.empty());
}

void LogService::policy_refused(const std::string& path, const std::string& why) {
  record("policy.refusal", members_of({{"path", path}, {"message", why}}), true);
}

void LogService::record(std::string_view type, std::string members, bool sync) {
  records_.push_back({type, std::move(members)});
  sync_wanted_ = sync_wanted_ || sync;
  checkpoint_soon();
  try {
    write_pending();
  } catch (const base::Failure& failure) {
    if (serving_ && is_lock_timeout(failure)) {
      retry_due_ = Clock::now() + kRetryDelay;
      return;
    }
    // The supervisor will not get this policy, so the log must not say later that it was loaded.
    if (!records_.empty()) records_.pop_back();
    throw;
  }
}

void LogService::write_pending() {
  for (; !records_.empty(); records_.pop_front())
    owner_.record(records_.front().type, records_.front().members);
  if (sync_wanted_) owner_.sync(settings_.rotate_bytes, oldest_open_);
  sync_wanted_ = false;
}

void LogService::on_message() {
  const base::Packet packet = base::receive_packet(channel());
  if (packet.transfer == base::Transfer::kClosed) channel_.reset();
  if (packet.transfer != base::Transfer::kDone) return;
  const auto request = base::decode<supervisor::LogRequest>(packet.bytes);
  const auto* written = std::get_if<supervisor::Written>(&request);
  if (written == nullptr) {
    file_deadline_ = Clock::now() + kFileTimeout;
  } else if (written->all_closed_for_good) {
    calls_may_be_open_ = false;
    return;
  } else {
    sync_wanted_ = true;
    oldest_open_ = written->oldest_open;
    checkpoint_soon();
  }
  retry_due_ = Clock::now();
}

void LogService::send_newest_file() {
  if (!file_deadline_ || !channel_) return;
  try {
    const audit::OpenFile file = owner_.open_newest();
    base::send_packet(channel(), base::encode(std::string()), {file.append.get(), file.read.get()});
  } catch (const base::Failure& failure) {
    if (is_lock_timeout(failure) && Clock::now() < *file_deadline_) throw;
    base::send_packet(channel(), base::encode(std::string(failure.what())));
    if (!is_transient(failure)) throw;
  }
  file_deadline_.reset();
}

void LogService::checkpoint_soon() {
  if (!checkpoint_due_) checkpoint_due_ = Clock::now() + kCheckpointDelay;
}

int LogService::timeout_ms() const {
  auto due = retry_due_ ? retry_due_ : checkpoint_due_;
  if (!due || (archive_due_ && *archive_due_ < *due)) due = archive_due_;
  if (!due) return -1;
  return std::max(
      0, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(*due - Clock::now()).count()));
}

void LogService::do_due_work() {
  if (const auto due = retry_due_ ? retry_due_ : checkpoint_due_; due && *due <= Clock::now())
    write_due_work();
  look_after_old_files();
}

void LogService::finish_sweep(bool wait) try {
  const std::optional<Sweep> sweep = archive_.take(wait);
  if (!sweep || std::exchange(sweep_is_stale_, false)) return;
  if (!sweep->to_retire.empty()) owner_.retire(sweep->to_retire, sweep->retirement);
  if (sweep->start_next_file) owner_.sync(0);
} catch (const base::Failure& failure) {
  if (!is_transient(failure)) throw;
  base::log_error(std::string("old files of the log stay for now: ") + failure.what());
}

void LogService::look_after_old_files() {
  const bool is_due = archive_due_ && *archive_due_ <= Clock::now();
  if (archive_.is_busy()) {
    if (!is_due) return;
    finish_sweep(false);
  } else if (is_due) {
    sweep_wanted_ = true;
  }
  sweep_wanted_ = sweep_wanted_ || swept_up_to_ != owner_.newest_file();
  if (sweep_wanted_ && !archive_.is_busy()) {
    sweep_wanted_ = false;
    swept_up_to_ = owner_.newest_file();
    archive_.start(owner_.folder(), settings_);
  }
  if (archive_.is_busy()) {
    archive_due_ = Clock::now() + kSweepPoll;
  } else if (is_due && (settings_.retire_after_seconds || settings_.retire_above_bytes)) {
    const double pause =
        std::min(settings_.retire_after_seconds.value_or(INFINITY) / 4, kLongestSweepPauseSeconds);
    archive_due_ = Clock::now() + std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(pause));
  } else if (is_due) {
    archive_due_.reset();
  }
}

void LogService::write_due_work() {
  retry_due_.reset();
  try {
    send_newest_file();
    write_pending();
    if (checkpoint_due_ && *checkpoint_due_ <= Clock::now()) {
      owner_.checkpoint();
      checkpoint_due_.reset();
    }
  } catch (const base::Failure& failure) {
    if (!is_transient(failure)) throw;
    retry_due_ = Clock::now() + (is_lock_timeout(failure) ? kRetryDelay : kCheckpointDelay);
  }
}

}  // namespace pinfold::monitor
