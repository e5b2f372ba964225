#include "isolation/proxy/relay.hpp"

#include <fcntl.h>

#include <semaphore>

#include "base/error.hpp"
#include "isolation/proxy/http.hpp"

namespace pinfold::proxy {
namespace {

constexpr std::size_t kBufferBytes = 64 << 10;
constexpr std::uint64_t kLongTransferBytes = 1 << 20;
constexpr int kPipeBytes = 1 << 20;
/// Pipes count against a user's 64 MiB, past which all of that user's new pipes are tiny.
constexpr std::ptrdiff_t kMaxPipes = 16;
/// For a TLS server, which is not told that its client has ended.
constexpr std::chrono::seconds kLastAnswerTime(2);

std::counting_semaphore<kMaxPipes>& spare_pipes() {
  static std::counting_semaphore<kMaxPipes> spare(kMaxPipes);
  return spare;
}

}  // namespace

Flow::Flow(Stream& from, Stream& to, std::string first, std::uint64_t& count, Inspector* inspector)
    : from_(from), to_(to), pending_(std::move(first)), count_(count), inspector_(inspector) {
  if (inspector_ != nullptr) inspector_->see(pending_);
}

Flow::~Flow() {
  if (pipe_[0]) spare_pipes().release();
}

void Flow::try_for_pipe() {
  if (!spare_pipes().try_acquire()) return;
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return spare_pipes().release();
  pipe_ = {base::Fd(ends[0]), base::Fd(ends[1])};
  ::fcntl(ends[0], F_SETPIPE_SZ, kPipeBytes);
}

bool Flow::advance(short& from_events, short& to_events) {
  if (over_) return false;
  if (!pending_.empty() || piped_ > 0) return deliver(to_events);
  if (ended_) {
    to_.end_writing();
    return over_ = true;
  }
  if (!pipe_[0] && !heads_ && count_ > kLongTransferBytes && from_.plain() && to_.plain()) try_for_pipe();
  const std::uint64_t unseen = inspector_ != nullptr ? inspector_->free_bytes() : UINT64_MAX;
  const bool pipes = pipe_[0] && unseen > 0;
  auto count = pipes ? read_to_pipe(unseen, from_events) : std::nullopt;
  // Splicing stops at urgent data as if there were no more, and only a read steps over that.
  const bool was_stalled = std::exchange(stalled_, !count);
  if (!pipes || count == 0U || (!count && was_stalled)) count = read_to_memory(from_events);
  ended_ = count == 0U;
  return count.has_value();
}

bool Flow::deliver(short& events) try {
  const auto count =
      piped_ > 0 ? outcome_of(::splice(pipe_[0].get(), nullptr, to_.fd(), nullptr, piped_, SPLICE_F_NONBLOCK),
                              POLLOUT, events)
                 : to_.write(pending_, events);
  if (!count) return false;
  count_ += *count;
  piped_ > 0 ? (void)(piped_ -= *count) : (void)pending_.erase(0, *count);
  return true;
} catch (const base::Failure&) {
  return over_ = true;  // It takes no more, and may still have an answer to give.
}

std::optional<std::size_t> Flow::read_to_memory(short& events) {
  std::array<char, kBufferBytes> buffer;  // It is not cleared, so only what is used takes memory.
  const auto count = from_.read(buffer, events);
  if (!count) return count;
  if (inspector_ != nullptr) inspector_->see({buffer.data(), *count});
  (heads_ ? *heads_ : pending_).append(buffer.data(), *count);
  if (heads_ && (*count == 0 || pass_response_heads(*heads_, pending_)))
    pending_ += *std::exchange(heads_, std::nullopt);
  return count;
}

std::optional<std::size_t> Flow::read_to_pipe(std::uint64_t most, short& events) {
  const auto count = outcome_of(::splice(from_.fd(), nullptr, pipe_[1].get(), nullptr,
                                         std::min<std::uint64_t>(most, kPipeBytes), SPLICE_F_NONBLOCK),
                                POLLIN, events);
  piped_ = count.value_or(0);
  if (inspector_ != nullptr) inspector_->skip(piped_);
  return count;
}

void relay(Flow& up, Flow& down, const Stream& client, const Stream& server, int ended, Clock::duration idle,
           std::atomic<Clock::time_point>& moved) try {
  // A TLS server is not told when the client ends, so its own end is the end of both.
  for (moved = Clock::now(); !down.over() || (!up.over() && server.plain());) {
    short client_events = 0;
    short server_events = 0;
    const bool sent = up.advance(client_events, server_events);
    if (down.advance(server_events, client_events) || sent) {
      moved = Clock::now();
      continue;
    }
    const auto watch = [](const Stream& stream, short events) {
      return pollfd{events != 0 ? stream.fd() : -1, events, 0};
    };
    if (up.over() && !server.plain()) idle = std::min<Clock::duration>(idle, kLastAnswerTime);
    Timeout{ended, moved.load() + idle}.await({watch(client, client_events), watch(server, server_events)});
  }
} catch (const base::Failure& failure) {
  if (!down.over() || failure.cause() == base::Cause::kDenied) throw;
}

}  // namespace pinfold::proxy
