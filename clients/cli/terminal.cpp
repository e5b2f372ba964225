#include "clients/cli/terminal.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <initializer_list>
#include <utility>

#include "base/error.hpp"
#include "base/utf8.hpp"

namespace pinfold::cli {
namespace {

bool stdin_is_our_terminal() { return ::tcgetpgrp(STDIN_FILENO) == ::getpgrp(); }

}  // namespace

void write_fully(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      pollfd room{fd, POLLOUT, 0};
      ::poll(&room, 1, -1);
    } else {
      bytes.remove_prefix(static_cast<std::size_t>(base::check(count, "write the output")));
    }
  }
}

std::string read_stdin() {
  std::string bytes(256 << 10, '\0');
  ssize_t count = 0;
  while ((count = ::read(STDIN_FILENO, bytes.data(), bytes.size())) < 0 &&
         (errno == EAGAIN || errno == EINTR)) {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    ::poll(&input, 1, -1);
  }
  bytes.resize(static_cast<std::size_t>(base::check(count, "read stdin")));
  return bytes;
}

void say(std::string_view message) noexcept { base::log_error(base::printable(message)); }

sigset_t take_over_signals() {
  sigset_t cancelling{};
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    // A hang-up that is ignored, as under nohup, stays ignored.
    if (signal != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&cancelling, signal);
  }
  sigset_t blocked = cancelling;
  sigaddset(&blocked, SIGPIPE);
  sigaddset(&blocked, SIGTTIN);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  return cancelling;
}

std::optional<TtySize> own_terminals_size() {
  for (const int fd : {STDOUT_FILENO, STDIN_FILENO, STDERR_FILENO}) {
    winsize window{};
    if (::ioctl(fd, TIOCGWINSZ, &window) == 0 && window.ws_row > 0 && window.ws_col > 0)
      return TtySize{window.ws_row, window.ws_col};
  }
  return std::nullopt;
}

SharedInput::SharedInput() : taken_back_(base::check(::eventfd(0, EFD_CLOEXEC), "eventfd")) {}

std::string SharedInput::read() {
  if (!stdin_is_our_terminal()) return read_stdin();
  // A read cannot be called off, so none is begun until it has something to return.
  const std::scoped_lock lock(reading_);
  std::array<pollfd, 2> sources{{{STDIN_FILENO, POLLIN, 0}, {taken_back_.get(), POLLIN, 0}}};
  while (::poll(sources.data(), sources.size(), -1) < 0) {
    if (errno != EINTR) throw base::Failure(errno, "wait for stdin");
  }
  return sources[1].revents == 0 ? read_stdin() : "";
}

void SharedInput::take_back() {
  ::eventfd_write(taken_back_.get(), 1);
  if (!stdin_is_our_terminal()) return;
  const std::scoped_lock lock(reading_);
  ::tcflush(STDIN_FILENO, TCIFLUSH);
}

void RawMode::enter() {
  const std::scoped_lock lock(mutex_);
  termios modes{};
  // From the background, setting them would stop this process.
  if (left_ || !stdin_is_our_terminal() || ::tcgetattr(STDIN_FILENO, &modes) != 0) return;
  saved_ = modes;
  ::cfmakeraw(&modes);
  ::tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

void RawMode::on_output(std::string_view output) {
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
  // This restores the usual screen, plain text and the cursor, and ends the mouse, paste and keypad modes.
  std::string_view reset =
      "\x1B[?1049l\x1B[0m\x1B[?25h\x1B[?1000l\x1B[?1002l\x1B[?1003l\x1B[?1006l\x1B[?2004l\x1B[?1l\x1B>";
  if (!on_other_screen_) reset.remove_prefix(reset.find('l') + 1);
  if (::write(STDOUT_FILENO, reset.data(), reset.size()) < 0) return;
}

}  // namespace pinfold::cli
