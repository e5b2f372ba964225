#include <unistd.h>

#include <fmt/format.h>

#include "clients/cli/commands.hpp"
#include "clients/cli/outcome.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {

int run_detached(const ClientOptions& where, RunOptions options) {
  options.request.stdin_open = !options.no_stdin;
  write_fully(STDOUT_FILENO,
              Client(where).detach(options.request, approval_callbacks(options.yes)).id() + "\n");
  return 0;
}

int detached_read(const ClientOptions& where, const std::string& id, ReadOptions options, bool follow) {
  Client client(where);
  Detached command = client.attach(id);
  options.wait_seconds = follow ? 3600 : 0;
  for (;;) {
    const OutputChunk chunk = command.read(options);
    if (chunk.offset > options.offset)
      say(fmt::format("{} bytes are no longer kept", chunk.offset - options.offset));
    write_fully(STDOUT_FILENO, chunk.bytes);
    if (chunk.eof || (chunk.bytes.empty() && !follow)) return 0;
    options.offset = chunk.next_offset;
  }
}

int detached_write(const ClientOptions& where, const std::string& id, bool eof) {
  Client client(where);
  Detached command = client.attach(id);
  for (std::string bytes; !(bytes = read_stdin()).empty();) {
    if (!command.write_stdin(bytes))
      throw Error(ErrorCode::kCommandFailed, "the command has ended, or has closed its stdin");
  }
  if (eof) command.close_stdin();
  return 0;
}

int detached_wait(const ClientOptions& where, const std::string& id, bool json) {
  Client client(where);
  const ExecResult result = client.attach(id).wait().value();
  if (json) {
    write_fully(STDOUT_FILENO, result.json + "\n");
  } else {
    explain(result, "the program");
  }
  return exit_code_of(result);
}

}  // namespace pinfold::cli
