#include "client/cli/terminal.hpp"

#include <poll.h>
#include <unistd.h>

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

void say(std::string_view message) noexcept { base::complain(base::printable(message)); }

}  // namespace pinfold::cli
