// This process's own standard streams, terminal and signals.
#pragma once

#include <termios.h>

#include <csignal>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.hpp"
#include "pinfold/request.hpp"

namespace pinfold::cli {

/// Writes all of it, even to a descriptor that someone has made non-blocking. Throws `base::Failure`.
void write_fully(int fd, std::string_view bytes);

/// Returns up to 256 KiB of stdin as soon as there is any, and nothing at its end. Throws `base::Failure`.
std::string read_stdin();

/// Writes "pinfold: message" to stderr. The message may quote anybody's text, so it is made printable.
void say(std::string_view message) noexcept;

/// Blocks, in this thread and all that it starts, the signals that should cancel. Returns those.
sigset_t take_over_signals();

/// Returns nothing if none of the three streams is a terminal that knows its size.
std::optional<TtySize> own_terminals_size();

/// Stdin, for a thread that passes it on to a command until a question needs the terminal.
class SharedInput {
 public:
  SharedInput();
  /// As `read_stdin`, but a terminal's input ends at `take_back`.
  std::string read();
  /// Also drops what has been typed and not read, as that was meant for the command.
  void take_back();

 private:
  base::Fd taken_back_;
  std::mutex reading_;
};

/// Holds the user's terminal while a command's own stands in for it. Any thread may use it.
class RawMode {
 public:
  /// Has every key passed on as it is typed. Does nothing if stdin is no terminal, or after `leave`.
  void enter();
  /// Notes what the command shows, so that `leave` knows what to undo.
  void on_output(std::string_view output);
  /// Restores the modes. With `cut_short`, it also undoes what a full-screen program had no time to.
  void leave(bool cut_short) noexcept;

 private:
  std::mutex mutex_;
  std::optional<termios> saved_;
  bool left_ = false;
  bool shown_ = false;
  bool on_other_screen_ = false;
};

}  // namespace pinfold::cli
