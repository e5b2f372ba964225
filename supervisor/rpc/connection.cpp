#include "supervisor/rpc/connection.hpp"

#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kReadBytes = 64 << 10;
/// Enough of an over-long line to find its id in.
constexpr std::size_t kStartBytes = 4096;

}  // namespace

Connection::Connection(base::Fd socket, Handler& handler) : socket_(std::move(socket)), handler_(handler) {
  socket_.when(loop::Event::kHungUp, [this] { handler_.on_hang_up(); });
}

void Connection::start(std::size_t max_line_bytes) {
  max_line_bytes_ = max_line_bytes;
  socket_.when(loop::Event::kReadable, [this] { receive(); });
}

void Connection::resume() {
  if (!paused_ || !handler_.wants_lines()) return;
  paused_ = false;
  resumption_.at(loop::Clock::now(), [this] { receive(); });
}

void Connection::receive() {
  if (!deliver()) return;
  static std::array<char, kReadBytes> buffer;
  const ssize_t count = ::read(socket_.fd(), buffer.data(), buffer.size());
  if (count < 0 && errno != EAGAIN) return handler_.on_hang_up();
  if (count == 0) {
    // A close also reads as end of file, and must not pass for a half-close even for a moment.
    pollfd state{socket_.fd(), 0, 0};
    if (::poll(&state, 1, 0) > 0) return handler_.on_hang_up();
    scanned_ = 0;
    if (!input_.empty()) handler_.on_line(std::exchange(input_, {}));  // A last line needs no newline.
    return handler_.on_end_of_input();
  }
  if (count > 0) input_.append(buffer.data(), static_cast<std::size_t>(count));
  if (deliver()) socket_.when(loop::Event::kReadable, [this] { receive(); });
}

void Connection::drain() {
  int waiting = 0;
  ::ioctl(socket_.fd(), FIONREAD, &waiting);
  const std::size_t had = input_.size();
  input_.resize(had + static_cast<std::size_t>(waiting));
  const ssize_t count = waiting > 0 ? ::read(socket_.fd(), input_.data() + had, input_.size() - had) : 0;
  input_.resize(had + static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  if (deliver()) socket_.when(loop::Event::kReadable, [this] { receive(); });
}

bool Connection::deliver() {
  std::size_t start = 0;
  for (paused_ = false; open() && !(paused_ = !handler_.wants_lines());) {
    const std::size_t end = input_.find('\n', std::max(start, scanned_));
    const std::string_view line = std::string_view(input_).substr(start, end - start);
    if (!skipping_ && line.size() > max_line_bytes_) {
      skipping_ = true;
      handler_.on_overlong_line(line.substr(0, kStartBytes));
    }
    if (end == std::string::npos) {
      scanned_ = input_.size();
      if (skipping_) start = scanned_;
      break;
    }
    if (!std::exchange(skipping_, false)) handler_.on_line(line);
    scanned_ = start = end + 1;
  }
  input_.erase(0, start);
  scanned_ -= start;
  if (start > 0 && input_.capacity() > 4 * kReadBytes) input_.shrink_to_fit();
  return open() && !paused_;
}

void Connection::send(std::string line) {
  if (!open()) return;
  backlog_ += line.size();
  outbox_.push_back(std::move(line));
  if (outbox_.size() == 1) flush();
}

void Connection::flush() {
  while (!outbox_.empty()) {
    const std::string_view rest = std::string_view(outbox_.front()).substr(written_);
    const ssize_t count = ::write(socket_.fd(), rest.data(), rest.size());
    if (count < 0 && errno != EAGAIN) {
      return hang_up_.at(loop::Clock::now(), [this] { handler_.on_hang_up(); });
    }
    if (count < 0) {
      return socket_.when(loop::Event::kWritable, [this] {
        flush();
        handler_.on_backlog_shrunk();
      });
    }
    written_ += static_cast<std::size_t>(count);
    backlog_ -= static_cast<std::size_t>(count);
    if (written_ == outbox_.front().size()) {
      outbox_.pop_front();
      written_ = 0;
    }
  }
}

void Connection::close() {
  socket_.close();
  outbox_.clear();
  backlog_ = 0;
}

}  // namespace pinfold::supervisor
