#include "supervisor/calls/streams.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utility>

#include "base/error.hpp"
#include "base/shares.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kMaxStreams = 1024;
constexpr std::size_t kMaxStreamsEach = 128;

[[noreturn]] void throw_abandoned() { throw Error(ErrorCode::kCommandCancelled, "the client closed the stream before the reply"); }

}  // namespace

Streams::Open::Open(Streams& streams, Call& call, Direction direction, loop::Cancellation& cancel)
    : streams_(streams), owner_(call.caller().uid), direction_(direction), cancel_(cancel) {
  std::size_t& own = streams.by_owner_[owner_];
  if (own >= kMaxStreamsEach || !base::has_share(own, streams.count_, kMaxStreams))
    throw Error(ErrorCode::kBusy, fmt::format("you have {} streams open: close each when its reply has come", own));
  std::array<int, 2> ends{};
  base::check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  base::Fd theirs(ends[1]);
  socket_ = loop::Watch(base::Fd(ends[0]));
  call.pass_stream(std::move(theirs));
  ++own;
  ++streams.count_;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the loop itself fails, and then the daemon should end.
Streams::Open::~Open() {
  // Only the direction in use is shut, so that a hang-up still means that the client has acted.
  ::shutdown(socket_.fd(), direction_ == Direction::kToClient ? SHUT_WR : SHUT_RD);
  // A client that waits for room to write learns of the end only once there is some.
  static std::array<char, 64 << 10> unwanted;
  while (direction_ == Direction::kFromClient && ::read(socket_.fd(), unwanted.data(), unwanted.size()) > 0) {
  }
  const auto ended = streams_.ended_.insert(streams_.ended_.end(), std::move(socket_));
  ended->when(loop::Event::kHungUp, [&streams = streams_, ended, owner = owner_] {
    --streams.by_owner_[owner];
    --streams.count_;
    streams.ended_.erase(ended);
  });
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

loop::Task<std::string> Streams::Open::receive(std::size_t size) {
  static std::array<char, 256 << 10> buffer;
  // One byte more shows whether these are the last.
  while (!ended_ && received_.size() <= size) {
    const ssize_t count = ::read(socket_.fd(), buffer.data(), std::min(buffer.size(), size + 1 - received_.size()));
    if (count > 0) received_.append(buffer.data(), static_cast<std::size_t>(count));
    pollfd state{socket_.fd(), 0, 0};
    // A client that dies also seems to end its input, and what it sent must not pass for the whole.
    if ((count < 0 && errno != EAGAIN) || (count == 0 && ::poll(&state, 1, 0) > 0)) throw_abandoned();
    ended_ = count == 0;
    if (count < 0) co_await cancel_.wait_for(socket_, loop::Event::kReadable);
    cancel_.throw_if_requested();
  }
  std::string piece = std::exchange(received_, received_.substr(std::min(size, received_.size())));
  piece.resize(std::min(size, piece.size()));
  co_return piece;
}

}  // namespace pinfold::supervisor
