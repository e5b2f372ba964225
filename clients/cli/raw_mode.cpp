#include "clients/cli/raw_mode.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <string>
#include <utility>

namespace pinfold::cli {

std::optional<TtySize> own_terminals_size() {
  for (const int fd : {STDOUT_FILENO, STDIN_FILENO, STDERR_FILENO}) {
    winsize window{};
    if (::ioctl(fd, TIOCGWINSZ, &window) == 0 && window.ws_row > 0 && window.ws_col > 0)
      return TtySize{window.ws_row, window.ws_col};
  }
  return std::nullopt;
}

void RawMode::enter() {
  const std::scoped_lock lock(mutex_);
  termios modes{};
  // From the background, setting them would stop this process.
  if (left_ || ::tcgetpgrp(STDIN_FILENO) != ::getpgrp() || ::tcgetattr(STDIN_FILENO, &modes) != 0) return;
  saved_ = modes;
  ::cfmakeraw(&modes);
  ::tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

void RawMode::follow(std::string_view output) {
  constexpr std::string_view kScreen = "\x1B[?1049";
  const std::scoped_lock lock(mutex_);
  shown_ = true;
  if (const std::size_t at = output.rfind(kScreen); at != std::string_view::npos)
    on_other_screen_ = output.substr(at + kScreen.size()).starts_with('h');
}

void RawMode::leave(bool cut_short) noexcept {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(left_, true)) return;
  if (saved_) ::tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
  if (!cut_short || !shown_ || ::isatty(STDOUT_FILENO) != 1) return;
  // The usual screen; then plain text, a cursor, and no mouse, bracketed paste or keypad mode.
  std::string_view reset =
      "\x1B[?1049l\x1B[0m\x1B[?25h\x1B[?1000l\x1B[?1002l\x1B[?1003l\x1B[?1006l\x1B[?2004l\x1B[?1l\x1B>";
  if (!on_other_screen_) reset.remove_prefix(reset.find('l') + 1);
  if (::write(STDOUT_FILENO, reset.data(), reset.size()) < 0) return;
}

}  // namespace pinfold::cli
