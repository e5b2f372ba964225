#include "supervisor/loop/line_socket.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <exception>
#include <string_view>
#include <utility>

namespace pinfold::supervisor::loop {
namespace {

/// The most that one turn reads. An unfinished line that is no longer than this is outside the budget.
constexpr std::size_t kReadBytes = 64 << 10;
constexpr std::size_t kWriteBytes = 256 << 10;
/// Enough of a skipped line to find its id in.
constexpr std::size_t kStartBytes = 4096;
/// How long one socket's lines are served before the others get a turn.
constexpr auto kTurn = std::chrono::microseconds(200);

ssize_t write_with(int socket, std::string_view bytes, const base::Fd& attached) {
  if (!attached) return ::write(socket, bytes.data(), bytes.size());
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  const msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* const header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  const int fd = attached.get();
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  return ::sendmsg(socket, &message, MSG_NOSIGNAL);
}

}  // namespace

LineBudget::Claim LineBudget::claim(std::uint32_t owner, std::size_t bytes) {
  used_ += bytes;
  by_owner_[owner] += bytes;
  return {this, [this, owner, bytes](const void*) {
            used_ -= bytes;
            by_owner_[owner] -= bytes;
          }};
}

void LineBudget::enforce() {
  while (used_ > capacity_ && !unfinished_.empty()) {
    LineSocket* const victim = *std::ranges::max_element(
        unfinished_, {}, [this](const LineSocket* socket) { return by_owner_[socket->owner_]; });
    // Finished lines cannot be dropped, so an owner who holds little may go some way past the bound.
    if (by_owner_[victim->owner_] <= capacity_ / 10 && used_ <= capacity_ + (capacity_ / 4)) return;
    victim->skip_line(Line::Kind::kNoRoom);
  }
}

LineSocket::LineSocket(base::Fd socket) : socket_(std::move(socket)) {
  socket_.when(Event::kHungUp, [this] { hang_up(); });
}

LineSocket::~LineSocket() {
  if (claim_) budget_->unfinished_.remove(this);
}

void LineSocket::limit(std::size_t max_line_bytes, std::uint32_t owner, LineBudget* budget) {
  max_line_bytes_ = max_line_bytes;
  owner_ = owner;
  budget_ = budget;
}

Task<std::optional<Line>> LineSocket::read_line(Cancellation& cancel) {
  while (!cancel.requested()) {
    if (start_ < input_.size() && Clock::now() > turn_ends_) {
      co_await yield();
      turn_ends_ = Clock::now() + kTurn;
      if (cancel.requested()) break;
    }
    if (std::optional<Line> line = buffered_line()) co_return line;
    count_unfinished();
    if (input_ended_ || !open()) break;
    if (!readable_) {
      socket_.when(Event::kReadable, [this] {
        readable_ = true;
        input_changed_.notify();
      });
    }
    co_await cancel.wait(input_changed_, [this] { return readable_ || skipped_ || !open(); });
    if (open() && std::exchange(readable_, false)) receive(kReadBytes);
    turn_ends_ = Clock::now() + kTurn;
  }
  co_return std::nullopt;
}

void LineSocket::receive(std::size_t most) {
  static std::array<char, kReadBytes> buffer;
  const ssize_t count = ::read(fd(), buffer.data(), std::min(most, buffer.size()));
  if (count < 0 && errno == EAGAIN) return;
  // A close also reads as the end of the input, and must not pass for a half-close even for a moment.
  pollfd state{fd(), 0, 0};
  if (count < 0 || (count == 0 && ::poll(&state, 1, 0) > 0)) return hang_up();
  input_.erase(0, start_);
  scanned_ -= std::exchange(start_, 0);
  // Untouched pages cost nothing, whereas growing step by step would copy megabytes at a time.
  if (input_.size() > kWriteBytes) input_.reserve(max_line_bytes_ + (2 * kReadBytes));
  input_.append(buffer.data(), static_cast<std::size_t>(count));
  input_ended_ = count == 0;
  if (input_ended_ && !input_.empty()) input_ += '\n';  // The last line needs no newline.
}

void LineSocket::read_waiting() {
  int waiting = 0;
  if (open()) ::ioctl(fd(), FIONREAD, &waiting);
  for (auto left = static_cast<std::size_t>(waiting); left > 0 && open(); left -= std::min(left, kReadBytes))
    receive(left);
}

std::optional<Line> LineSocket::buffered_line() {
  while (!skipped_) {
    const std::size_t end = input_.find('\n', scanned_);
    const bool finished = end != std::string::npos;
    scanned_ = finished ? end : input_.size();
    if (skipping_) {
      start_ = scanned_ = finished ? end + 1 : scanned_;
      skipping_ = !finished;
      if (skipping_) return std::nullopt;
    } else if (scanned_ - start_ > max_line_bytes_) {
      skip_line(Line::Kind::kTooLong);
    } else if (!finished) {
      return std::nullopt;
    } else if (start_ > 0 || end < kReadBytes) {
      const std::size_t start = std::exchange(start_, ++scanned_);
      return Line{.text = input_.substr(start, end - start)};
    } else {
      // A long line takes the buffer with it.
      Line line{.text = std::exchange(input_, input_.substr(end + 1))};
      line.text.resize(end);
      scanned_ = 0;
      if (budget_ != nullptr) line.claim = budget_->claim(owner_, end);
      if (std::exchange(claim_, nullptr)) budget_->unfinished_.remove(this);
      return line;
    }
  }
  return std::exchange(skipped_, std::nullopt);
}

void LineSocket::count_unfinished() {
  if (std::exchange(claim_, nullptr)) budget_->unfinished_.remove(this);
  if (budget_ == nullptr || input_.size() - start_ <= kReadBytes) return;
  claim_ = budget_->claim(owner_, input_.size());
  budget_->unfinished_.push_back(this);
  budget_->enforce();
}

void LineSocket::skip_line(Line::Kind reason) {
  skipped_ = Line{reason, input_.substr(start_, kStartBytes)};
  skipping_ = true;
  std::string rest = input_.substr(scanned_);
  input_.swap(rest);  // Assigning a short string would keep the long one's memory.
  start_ = scanned_ = 0;
  if (std::exchange(claim_, nullptr)) budget_->unfinished_.remove(this);
  input_changed_.notify();
}

void LineSocket::send(std::size_t bytes, std::function<std::string()> render, base::Fd attached) {
  if (!open()) return;
  const auto line = outbox_.emplace_back(
      std::make_shared<Outgoing>(Outgoing{.attached = std::move(attached), .counted = bytes}));
  backlog_ += bytes;
  // Writing text out is quicker than most work on it.
  if (!Effort{owner_, bytes / 4}.heavy()) {
    line->text = render();
    return take_rendered(*line);
  }
  const auto text = std::make_shared<std::string>();
  workers().submit(
      owner_, [text, render = std::move(render)] { *text = render(); },
      [this, text, weak = std::weak_ptr(line)](const std::exception_ptr& error) {
        // The outbox owns the line, so this socket exists for as long as that does.
        const auto waiting = weak.lock();
        if (!waiting) return;
        if (error) return hang_up();
        waiting->text = std::move(*text);
        take_rendered(*waiting);
        changed.notify();
      });
}

void LineSocket::take_rendered(Outgoing& line) {
  backlog_ = backlog_ - line.counted + line.text.size();
  line.ready = true;
  if (outbox_.front().get() == &line) flush();
}

void LineSocket::flush() {
  for (std::size_t room = kWriteBytes; !outbox_.empty() && outbox_.front()->ready;) {
    Outgoing& line = *outbox_.front();
    const ssize_t count =
        room == 0 ? 0 : write_with(fd(), std::string_view(line.text).substr(written_, room), line.attached);
    if (count < 0 && errno != EAGAIN) return hang_up_.at(Clock::now(), [this] { hang_up(); });
    if (count <= 0) {
      return socket_.when(Event::kWritable, [this] {
        flush();
        changed.notify();
      });
    }
    const auto sent = static_cast<std::size_t>(count);
    line.attached.reset();
    room -= sent;
    backlog_ -= sent;
    written_ += sent;
    if (written_ < line.text.size()) continue;
    outbox_.pop_front();
    written_ = 0;
  }
}

void LineSocket::hang_up() {
  // What the other side wrote before it went can still be had from `buffered_line`.
  if (budget_ == nullptr && !input_ended_) {
    input_ended_ = true;
    read_waiting();
  }
  close();
  changed.notify();
}

void LineSocket::close() {
  // A sandbox may keep a copy of the descriptor, as proof of who its caller is.
  if (socket_) ::shutdown(socket_.fd(), SHUT_RDWR);
  socket_.close();
  outbox_.clear();
  backlog_ = 0;
  input_changed_.notify();
}

}  // namespace pinfold::supervisor::loop
