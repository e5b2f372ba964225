#include "supervisor/audit/log.hpp"

#include <poll.h>
#include <sys/ioctl.h>

#include <fmt/format.h>

#include "audit/members.hpp"
#include "base/channel.hpp"
#include "monitor/supervisor_messages.hpp"

namespace pinfold::supervisor {
namespace {

/// Leaves the other half of 100 ms for the sync itself.
constexpr double kSyncSeconds = 0.05;
constexpr int kMonitorMs = 10'000;
constexpr std::size_t kMaxHeldBytes = 16 << 20;
constexpr auto kRedacted = detail::list("command", "code", "task", "message", "reason", "arguments");

}  // namespace

Log::Log(base::Fd monitor, base::Fd lock, std::string daemon, std::string gap)
    : monitor_(std::move(monitor)), writer_(std::move(lock), std::move(daemon)), gap_(std::move(gap)) {
  int enable = 1;
  if (monitor_) base::check(::ioctl(monitor_.get(), FIONBIO, &enable), "make the log's channel non-blocking");
}

void Log::use(const policy::Audit& settings) {
  redactor_ = policy::Redactor(settings.redact, settings.redact_common);
  sync_each_ = settings.sync_each;
}

std::string Log::text_of(Json members) const {
  // As text, so that a pattern can match a name and its value together.
  if (const auto found = members.find("arguments"); found != members.end()) *found = found->dump();
  if (redactor_.empty()) return members_of(members);
  const auto redact = [this](Json& text) {
    if (text.is_string()) text = redactor_.redact(text.get_ref<const std::string&>());
  };
  for (const auto& [key, value] : members.items()) {
    if (key == "argv" && value.is_array()) value = redactor_.redact(value.get<std::vector<std::string>>());
    if (key == "labels" && value.is_object()) {
      for (const auto& label : value.items())
        label.value() = redactor_.redact(label.key(), label.value().get_ref<const std::string&>());
    }

    if (std::ranges::count(kRedacted, key) > 0) redact(value);
  }
  return members_of(members);
}

void Log::require(std::string_view type, std::string_view id, const Members& members) {
  try {
    write_held();
    write(type, id, text_of(members()));
  } catch (const base::Failure& failure) {
    throw Error(ErrorCode::kCommandUnavailable,
                fmt::format("nothing runs while the log cannot be written: {}", failure.what()));
  }
}

std::optional<std::string> Log::note(std::string_view type, std::string_view id, const Members& members) {
  std::string text = text_of(members());
  try {
    write_held();
    write(type, id, text);
    return std::nullopt;
  } catch (const base::Failure& failure) {
    if (held_bytes_ + text.size() > kMaxHeldBytes && !open_.contains(id)) {
      ++dropped_;
    } else {
      held_bytes_ += text.size();
      held_.push_back({std::string(type), std::string(id), std::move(text)});
    }
    retry_later();
    return failure.what();
  }
}

bool Log::catch_up() try {
  write_held();
  return true;
} catch (const base::Failure&) {
  return false;
}

void Log::retry_later() {
  retry_.at(loop::after(1), [this] {
    if (!catch_up()) retry_later();
  });
}

void Log::write_held() {
  for (; !held_.empty(); held_.pop_front()) {
    write(held_.front().type, held_.front().id, held_.front().members);
    held_bytes_ -= held_.front().members.size();
  }
  if (dropped_ > 0) write("log.gap", "", fmt::format(R"("records":{})", dropped_));
  dropped_ = 0;
}

bool Log::try_append(std::string_view type, std::string_view id, std::string_view members) {
  const audit::Writer::Lock held(writer_);
  if (!writer_.catch_up(held)) return false;
  writer_.append(held, type, id, members);
  return true;
}

void Log::write(std::string_view type, std::string_view id, std::string_view members) {
  if (!gap_.empty()) throw base::Failure(base::Cause::kHost, gap_);
  if (writer_.may_have_moved()) reopen();
  // More than once, as another daemon may close the file that we have just been given.
  for (int tries = 0; !try_append(type, id, members); ++tries) {
    if (tries == 8) throw base::Failure(base::Cause::kHost, "the log's newest file cannot be continued");
    reopen();
  }
  if (audit::leaves_open(type)) {
    open_.emplace(id, writer_.head().seq);
  } else if (const auto found = open_.find(id); found != open_.end()) {
    open_.erase(found);
  }
  sync_soon();
  if (sync_each_) writer_.sync();
}

/// Blocks the loop: nothing could go on without the log anyway.
void Log::reopen() {
  while (base::receive_packet(monitor_.get()).transfer == base::Transfer::kDone) {
  }  // Answers that came too late.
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

void Log::sync_soon() {
  if (std::exchange(sync_pending_, true)) return;
  sync_.at(loop::after(kSyncSeconds), [this] {
    sync_pending_ = false;
    tell_monitor(false);
  });
}

void Log::tell_monitor(bool all_closed_for_good) {
  std::uint64_t oldest = writer_.head().seq;
  for (const auto& [id, seq] : open_) oldest = std::min(oldest, seq);
  try {
    // If the channel is full, the monitor has syncs still to do.
    base::send_packet(monitor_.get(), base::encode(LogRequest(Written{oldest, all_closed_for_good})));
  } catch (const base::Failure&) {
    sync_soon();
  }
}

void Log::finish() {
  if (!gap_.empty()) return;
  try {
    write_held();
  } catch (const base::Failure& failure) {
    base::log_error(fmt::format("{} records are lost: {}", held_.size() + dropped_, failure.what()));
  }
  if (open_.empty()) tell_monitor(true);
}

}  // namespace pinfold::supervisor
