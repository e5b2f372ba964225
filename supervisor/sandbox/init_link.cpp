#include "supervisor/sandbox/init_link.hpp"

#include <fcntl.h>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMostLastWords = 1000;

std::optional<init::Event> event_in(std::string_view bytes) try {
  return base::decode<init::Event>(bytes);
} catch (const base::Failure&) {
  return std::nullopt;
}

}  // namespace

InitLink::InitLink(base::Fd channel, bool ready) : channel_(std::move(channel)), state_{.ready = ready} {
  channel_.when(loop::Event::kReadable, [this] { receive(); });
}

bool InitLink::send(const init::Request& request, const std::vector<int>& fds) {
  try {
    if (!channel_ || base::send_packet(channel_.fd(), base::encode(request), fds) != base::Transfer::kDone)
      return false;
    if (std::holds_alternative<init::Halt>(request) || std::holds_alternative<init::MakeLasting>(request) ||
        std::holds_alternative<init::Interrupt>(request) ||
        std::holds_alternative<init::AskIfEmpty>(request) || std::holds_alternative<init::Freeze>(request))
      ++state_.halts_owed;
    if (std::holds_alternative<init::AskForEvidence>(request)) ++state_.evidence_owed;
    return true;
  } catch (const base::Failure&) {
    return false;
  }
}

base::Fd InitLink::copy_channel() const {
  return base::Fd(base::check(::fcntl(channel_.fd(), F_DUPFD_CLOEXEC, 0), "keep the reaper's channel"));
}

void InitLink::watch_for_room() {
  channel_.when(loop::Event::kWritable, [this] {
    ++times_writable_;
    changed.notify();
  });
}

loop::Task<void> InitLink::await_room(loop::Clock::time_point limit, loop::Cancellation* cancel) {
  const std::uint64_t before = times_writable_;
  watch_for_room();
  loop::Cancellation never;
  loop::Cancellation& waiter = cancel != nullptr ? *cancel : never;
  co_await waiter.wait(
      changed, [&] { return times_writable_ != before || state_.settled(); },
      loop::seconds_of(limit - loop::Clock::now()));
}

void InitLink::receive() {
  while (!state_.settled()) {
    try {
      base::Packet packet = base::receive_packet(channel_.fd());
      if (packet.transfer == base::Transfer::kWouldBlock) break;
      state_.hung_up = packet.transfer == base::Transfer::kClosed;
      state_.closed = state_.hung_up || !accept(std::move(packet));
    } catch (const base::Failure&) {
      state_.closed = true;
    }
  }
  if (state_.closed) channel_.close();
  if (!state_.settled()) channel_.when(loop::Event::kReadable, [this] { receive(); });
  changed.notify();
}

/// Before init is ready no command has run, so it is let finish. The bound keeps it from holding up the loop.
bool InitLink::accept_last_words(std::string_view bytes) {
  state_.last_words.append(bytes.substr(0, kMostLastWords - state_.last_words.size()));
  return !state_.ready && !bytes.empty() && state_.last_words.size() < kMostLastWords;
}

bool InitLink::accept(base::Packet packet) {
  const std::optional<init::Event> decoded = event_in(packet.bytes);
  if (!decoded) return accept_last_words(packet.bytes);
  const init::Event& event = *decoded;
  if (const auto* ready = std::get_if<init::Ready>(&event)) {
    if (std::exchange(state_.ready, true)) return false;
    state_.landlock = ready->landlock;
    state_.git_folder = ready->git_folder;
    state_.start_folder = ready->start_folder;
    add_counters(counters_, ready->counters, packet.fds);
    if (packet.fds.size() == ready->counters.size() + 1) descriptor_ = std::move(packet.fds.back());
    return true;
  }
  if (const auto* halted = std::get_if<init::Halted>(&event)) {
    state_.halted_cleanly = state_.halted_cleanly && halted->clean;
    state_.stuck = halted->stuck;
    state_.empty = halted->empty;
    return state_.halts_owed-- > 0;
  }
  if (const auto* evidence = std::get_if<init::Evidence>(&event)) {
    state_.evidence = *evidence;
    return state_.evidence_owed-- > 0;
  }
  if (state_.started) {
    if (const auto* ended = std::get_if<init::Ended>(&event)) state_.ended = *ended;
    return state_.ended.has_value();
  }
  if (packet.fds.size() == 1) descriptor_ = std::move(packet.fds[0]);
  if (const auto* failed = std::get_if<base::Fault>(&event)) state_.failed = *failed;
  if (const auto* failed = std::get_if<init::StartFailed>(&event)) state_.start_failed = *failed;
  if (const auto* done = std::get_if<init::Transferred>(&event)) state_.transferred = *done;
  state_.started = state_.ready && std::holds_alternative<init::Started>(event);
  if (state_.started) state_.reaper = std::get<init::Started>(event).reaper;
  return state_.started || state_.settled();
}

loop::Task<Sockets> InitLink::ask_for_sockets(const init::Request& request) {
  auto ends = base::make_channel();
  if (!send(request, {ends.second.get()}))
    throw Error(ErrorCode::kCommandUnavailable, "the sandbox's init takes no requests now");
  return receive_sockets(std::move(ends.first));
}

loop::Task<Sockets> receive_sockets(base::Fd channel) {
  constexpr double kAnswerSeconds = 30;
  loop::Watch answer(std::move(channel));
  loop::Cancellation never;
  base::Packet packet = base::receive_packet(answer.fd());
  while (packet.transfer == base::Transfer::kWouldBlock) {
    const bool in_time = co_await never.wait_for(answer, loop::Event::kReadable, kAnswerSeconds);
    if (!in_time) break;
    packet = base::receive_packet(answer.fd());
  }
  const std::optional<init::Event> event = event_in(packet.bytes);
  if (!event) throw Error(ErrorCode::kCommandUnavailable, "the sandbox did not answer; it may have ended");
  if (const auto* fault = std::get_if<base::Fault>(&*event)) throw refusal(*fault);
  Sockets sockets{*event, std::move(packet.fds)};
  co_return sockets;
}

}  // namespace pinfold::supervisor
