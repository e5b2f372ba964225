#include "supervisor/calls/streams.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <span>
#include <utility>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/shares.hpp"

namespace pinfold::supervisor {
namespace {

/// Each may hold a piece of a file in memory.
constexpr std::size_t kMaxStreams = 256;
constexpr std::size_t kMaxStreamsEach = 128;
/// Each of these may hold three batches: two of pieces, and one in its `BatchFile`.
constexpr std::size_t kMaxWideStreams = 8;
constexpr std::size_t kMaxWideStreamsEach = 4;

[[noreturn]] void throw_abandoned() {
  throw Error(ErrorCode::kCommandCancelled, "the client closed the stream before the reply");
}

}  // namespace

loop::Task<void> Streams::await_room(std::uint32_t owner, loop::Cancellation& cancel) {
  // Clients close their ends a moment after the replies, which can all come at once.
  constexpr double kClosingSeconds = 2;
  const Counts& own = by_owner_[owner];
  const loop::Condition has_room = [&] {
    return own.open < kMaxStreamsEach && base::has_share(own.open, count_, kMaxStreams);
  };
  while (true) {
    const bool in_time = co_await cancel.wait(changed_, has_room, kClosingSeconds);
    cancel.throw_if_requested();
    if (in_time) co_return;
    if (own.ended > 0 && own.ended == own.open)
      throw Error(ErrorCode::kBusy,
                  fmt::format("you have left {} streams open: close each when its reply has come", own.open));
  }
}

Streams::Open::Open(Streams& streams, Call& call, Direction direction, loop::Cancellation& cancel)
    : streams_(streams), owner_(call.caller().uid), direction_(direction), cancel_(cancel) {
  std::array<int, 2> ends{};
  base::check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  base::Fd theirs(ends[1]);
  socket_ = loop::Watch(base::Fd(ends[0]));
  call.pass_stream(std::move(theirs));
  ++streams.by_owner_[owner_].open;
  ++streams.count_;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the loop itself fails, and then the daemon should end.
Streams::Open::~Open() {
  if (wide_) {
    --streams_.by_owner_[owner_].wide;
    --streams_.wide_count_;
  }
  // Only the direction in use is shut, so that a hang-up still means that the client has acted.
  ::shutdown(socket_.fd(), direction_ == Direction::kToClient ? SHUT_WR : SHUT_RD);
  // A client that waits for room to write learns of the end only once there is some.
  static std::array<char, 64 << 10> unwanted;
  while (direction_ == Direction::kFromClient && ::read(socket_.fd(), unwanted.data(), unwanted.size()) > 0) {
  }
  const auto ended = streams_.ended_.insert(streams_.ended_.end(), std::move(socket_));
  ended->when(loop::Event::kHungUp, [&streams = streams_, ended, owner = owner_] {
    --streams.by_owner_[owner].open;
    --streams.by_owner_[owner].ended;
    --streams.count_;
    streams.ended_.erase(ended);
    streams.changed_.notify();
  });
  ++streams_.by_owner_[owner_].ended;
}

loop::Task<void> Streams::Open::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(socket_.fd(), bytes.data(), bytes.size());
    if (count < 0 && errno != EAGAIN) throw_abandoned();
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
    if (!bytes.empty()) co_await cancel_.wait_for(socket_, loop::Event::kWritable);
    cancel_.throw_if_requested();
  }
}

/// `wait_for` would not do: after a wait that ran out of time, the socket would still call back only that
/// one.
loop::Task<bool> Streams::Open::await_bytes(double seconds) {
  bool has_bytes = false;
  const loop::Subscription noting = readable_->subscribe([&has_bytes] { has_bytes = true; });
  socket_.when(loop::Event::kReadable, [readable = readable_] { readable->notify(); });
  co_return co_await cancel_.wait(*readable_, [&has_bytes] { return has_bytes; }, seconds);
}

loop::Task<bool> Streams::Open::receive(Piece& piece, std::size_t size, double pause_seconds) {
  if (ahead_) {
    piece.room(size).front() = *ahead_;
    piece.grow(1);
    ahead_.reset();
  }
  while (!ended_ && !ahead_) {
    const bool full = piece.bytes().size() == size;
    char one_more = 0;
    const std::span<char> room = full ? std::span(&one_more, 1) : piece.room(size);
    const ssize_t count = ::read(socket_.fd(), room.data(), room.size());
    pollfd state{socket_.fd(), 0, 0};
    // A client that dies also seems to end its input, and what it sent must not pass for the whole.
    if ((count < 0 && errno != EAGAIN) || (count == 0 && ::poll(&state, 1, 0) > 0)) throw_abandoned();
    if (count == 0) {
      ended_ = true;
    } else if (count < 0) {
      const bool in_time = co_await await_bytes(pause_seconds);
      if (!in_time) co_return false;
    } else if (full) {
      ahead_ = one_more;
    } else {
      piece.grow(static_cast<std::size_t>(count));
      co_await loop::yield();
    }
    cancel_.throw_if_requested();
  }
  co_return true;
}

void Streams::Open::try_to_widen() {
  std::size_t& own = streams_.by_owner_[owner_].wide;
  if (wide_ || own == kMaxWideStreamsEach || streams_.wide_count_ == kMaxWideStreams) return;
  wide_ = true;
  ++own;
  ++streams_.wide_count_;
}

}  // namespace pinfold::supervisor
