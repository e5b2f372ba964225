// Lines in and out of one socket, with both directions bounded.
#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <string_view>

#include "supervisor/loop/loop.hpp"

namespace pinfold::supervisor {

class Connection {
 public:
  /// Called only from the loop, never from within a member of the connection's that the handler called.
  class Handler {
   public:
    Handler() = default;
    Handler(const Handler&) = delete;
    Handler& operator=(const Handler&) = delete;
    virtual ~Handler() = default;

    /// While false, lines are left in the socket, and the client's writes come to block.
    [[nodiscard]] virtual bool wants_lines() const = 0;
    virtual void on_line(std::string_view line) = 0;
    /// The rest of that line is skipped.
    virtual void on_overlong_line(std::string_view start) = 0;
    /// A half-close: the client still reads.
    virtual void on_end_of_input() = 0;
    virtual void on_backlog_shrunk() = 0;
    virtual void on_hang_up() = 0;
  };

  Connection(base::Fd socket, Handler& handler);

  /// Starts reading, with this bound on a line.
  void start(std::size_t max_line_bytes);
  /// Call when `wants_lines` may have become true.
  void resume();
  /// Delivers what has arrived by now, from within this call.
  void drain();
  void send(std::string line);
  void close();

  [[nodiscard]] int fd() const { return socket_.fd(); }
  [[nodiscard]] bool open() const { return static_cast<bool>(socket_); }
  /// Bytes that the client has yet to take.
  [[nodiscard]] std::size_t backlog() const { return backlog_; }

 private:
  void receive();
  /// False if it stopped because the handler wants no more.
  bool deliver();
  void flush();

  loop::Watch socket_;
  Handler& handler_;
  std::size_t max_line_bytes_ = 0;
  std::string input_;
  /// How much of `input_` is known to hold no newline.
  std::size_t scanned_ = 0;
  bool skipping_ = false;
  bool paused_ = false;
  loop::Timer resumption_;
  loop::Timer hang_up_;
  std::deque<std::string> outbox_;
  std::size_t written_ = 0;
  std::size_t backlog_ = 0;
};

}  // namespace pinfold::supervisor
