#include <unistd.h>

#include <fmt/format.h>

#include "base/utf8.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {

int sandbox_create(const ClientOptions& where, const SandboxRequest& request, bool yes) {
  const SandboxInfo info = Client(where).create_sandbox(request, approval_callbacks(yes));
  for (const std::string& warning : info.warnings) say("warning: " + warning);
  write_fully(STDOUT_FILENO, info.id + "\n");
  return 0;
}

int sandbox_list(const ClientOptions& where) {
  constexpr std::string_view kRow = "{:<32}  {:<9}  {:<8}  {:<20}  {}\n";
  std::string table = fmt::format(kRow, "ID", "BACKEND", "STATE", "IMAGE", "WORKSPACE");
  for (const SandboxInfo& info : Client(where).list_sandboxes()) {
    table += fmt::format(kRow, info.id, name_of(info.backend), info.state, info.image.value_or("-"),
                         base::printable(info.workspace.value_or("-")));
  }
  write_fully(STDOUT_FILENO, table);
  return 0;
}

int sandbox_borrow(const ClientOptions& where, const std::string& sandbox, const BorrowRequest& request) {
  write_fully(STDOUT_FILENO, Client(where).borrow_sandbox(sandbox, request) + "\n");
  return 0;
}

int sandbox_read(const ClientOptions& where, const std::string& sandbox, const std::string& path) {
  Client(where).read_file(sandbox, path, [](std::string_view chunk) { write_fully(STDOUT_FILENO, chunk); });
  return 0;
}

int sandbox_write(const ClientOptions& where, const std::string& sandbox, const std::string& path,
                  WriteOptions options, bool yes) {
  const ExecCallbacks callbacks = approval_callbacks(yes);
  options.on_approval = callbacks.on_approval;
  options.on_approval_pending = callbacks.on_approval_pending;
  Client(where).write_file(sandbox, path, read_stdin, options);
  return 0;
}

}  // namespace pinfold::cli
