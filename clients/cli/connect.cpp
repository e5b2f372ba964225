// `pinfold connect`: finds or starts a daemon for a client in another language, so that none has rules of its
// own for that. docs/protocol.md says how to use it.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "base/files.hpp"
#include "base/locations.hpp"
#include "base/units.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/options.hpp"
#include "clients/cli/terminal.hpp"
#include "clients/cpp/dial.hpp"

namespace pinfold::cli {
namespace {

struct ConnectOptions {
  ClientOptions where;
  std::uint64_t fd = STDIN_FILENO;
  bool always_private = false;
  bool never_private = false;
};

/// The client reads stdout to its end, which comes as this replaces that.
int become_private_daemon(const ConnectOptions& options) {
  const int connection = static_cast<int>(options.fd);
  if (!S_ISSOCK(base::status_of(connection).st_mode))
    throw Error(ErrorCode::kInvalidRequest, "a private daemon needs one end of a socket pair: see --fd");
  if (connection != STDIN_FILENO) {
    base::check(::dup2(connection, STDIN_FILENO), "dup2");
    ::close(connection);
  }
  write_fully(STDOUT_FILENO, "private\n");
  base::check(::dup2(base::open_at(AT_FDCWD, "/dev/null", O_WRONLY).get(), STDOUT_FILENO), "dup2");
  std::vector<std::string> words = detail::private_daemon_words(base::own_program_dir(), options.where);
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  return base::check(::execv(argv[0], argv.data()), "start", words[0]);
}

int connect_client(ConnectOptions options) {
  if (options.always_private && (options.never_private || options.where.socket))
    throw Error(ErrorCode::kInvalidRequest, "--private goes with neither --no-private nor --socket");
  options.where.private_daemon = !options.never_private;
  const auto running = options.always_private ? std::nullopt : detail::find_running(options.where);
  if (!running) return become_private_daemon(options);
  write_fully(STDOUT_FILENO, std::filesystem::absolute(running->path).string() + "\n");
  return 0;
}

}  // namespace

void add_connect_command(Command root) {
  const auto options = std::make_shared<ConnectOptions>();
  Command app = root.add(
      "connect", "For a client library: print a daemon's socket, or become a private daemon",
      [options] { return connect_client(*options); },
      "Prints an absolute path and exits; or prints `private`, and serves the connection until that closes.");
  add_client_options(app, options->where);
  app.value("--fd", "N", "The private daemon's connection, one end of a socket pair [0]", options->fd,
            base::parse_count);
  app.flag("--private", "Look for no daemon", options->always_private);
  app.flag("--no-private", "Fail if no daemon is running", options->never_private);
}

}  // namespace pinfold::cli
