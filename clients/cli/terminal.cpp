#include "clients/cli/terminal.hpp"

#include <poll.h>
#include <unistd.h>

#include <initializer_list>

#include "base/error.hpp"
#include "base/utf8.hpp"

namespace pinfold::cli {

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
    if (signal != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&cancelling, signal);  // As under nohup.
  }
  sigset_t blocked = cancelling;
  sigaddset(&blocked, SIGPIPE);
  sigaddset(&blocked, SIGTTIN);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  return cancelling;
}

}  // namespace pinfold::cli
