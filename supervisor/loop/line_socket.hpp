// Lines in and out of one socket. Both directions are bounded, and neither keeps the loop for long.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "supervisor/loop/workers.hpp"

namespace pinfold::supervisor::loop {

class LineSocket;

/// The memory that all connections share for long lines, from a line's first bytes until its call is
/// admitted.
class LineBudget {
 public:
  /// Gives its bytes back when it is destroyed.
  using Claim = std::shared_ptr<const void>;

  explicit LineBudget(std::size_t bytes) : capacity_(bytes) {}

 private:
  friend class LineSocket;

  /// Drops unfinished lines until the rest fit: each time the one that has waited longest for more, of the
  /// owner who holds most.
  void enforce();
  Claim claim(std::uint32_t owner, std::size_t bytes);

  std::size_t capacity_;
  std::size_t used_ = 0;
  std::map<std::uint32_t, std::size_t> by_owner_;
  /// The sockets with a long unfinished line, in the order that they last got bytes.
  std::list<LineSocket*> unfinished_;
};

struct Line {
  enum class Kind : std::uint8_t { kWhole, kTooLong, kNoRoom };

  Kind kind = Kind::kWhole;
  /// Unless the line is whole, this is only its start, and the rest is skipped.
  std::string text;
  LineBudget::Claim claim{};
};

class LineSocket {
 public:
  explicit LineSocket(base::Fd socket);
  LineSocket(const LineSocket&) = delete;
  LineSocket& operator=(const LineSocket&) = delete;
  ~LineSocket();

  /// Sets the bounds on lines, and whose the work on them is. `budget` may be null.
  void limit(std::size_t max_line_bytes, std::uint32_t owner, LineBudget* budget);
  /// The next line, or nothing once the input has ended or `cancel` is requested. Lines that nobody asks for
  /// stay in the socket, so that the other side's writes come to block.
  Task<std::optional<Line>> read_line(Cancellation& cancel);
  /// Reads what has arrived by now, for `buffered_line` to give out.
  void read_waiting();
  std::optional<Line> buffered_line();

  /// Lines leave in the order of these calls. `render` makes one, of about `bytes`; if that is long, it does
  /// so on a worker, so it must own what it uses. `attached` goes with the line's first byte.
  void send(std::size_t bytes, std::function<std::string()> render, base::Fd attached = {});
  void close();

  [[nodiscard]] int fd() const { return socket_.fd(); }
  /// It is false too once the other side has closed, which is more than ending its input.
  [[nodiscard]] bool open() const { return static_cast<bool>(socket_); }
  /// About how many bytes the other side has yet to take.
  [[nodiscard]] std::size_t backlog() const { return backlog_; }

  /// The backlog has shrunk, or the other side has closed. This is never notified from within `send`.
  Signal changed;

 private:
  friend class LineBudget;

  struct Outgoing {
    std::string text;
    base::Fd attached;
    /// What it adds to the backlog.
    std::size_t counted = 0;
    bool ready = false;
  };

  void receive(std::size_t most);
  void count_unfinished();
  /// Gives up on the unfinished line.
  void skip_line(Line::Kind reason);
  void hang_up();
  void take_rendered(Outgoing& line);
  void flush();

  Watch socket_;
  Timer hang_up_;
  std::uint32_t owner_ = 0;

  std::size_t max_line_bytes_ = 0;
  LineBudget* budget_ = nullptr;
  LineBudget::Claim claim_;
  Signal input_changed_;
  std::string input_;
  /// Where the next line starts in `input_`, and how far that is known to hold no newline.
  std::size_t start_ = 0;
  std::size_t scanned_ = 0;
  std::optional<Line> skipped_;
  bool skipping_ = false;
  bool readable_ = true;
  bool input_ended_ = false;
  Clock::time_point turn_ends_;

  std::deque<std::shared_ptr<Outgoing>> outbox_;
  std::size_t written_ = 0;
  std::size_t backlog_ = 0;
};

}  // namespace pinfold::supervisor::loop
