#include <unistd.h>

#include <fmt/format.h>

#include "base/utf8.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {

int show_status(const ClientOptions& where, bool json) {
  const ServerStatus status = Client(where).status();
  std::string text =
      fmt::format("{} of {} running, {} of {} queued, {} of {} in stock\n", status.running,
                  status.max_running, status.queued, status.max_queued, status.stock, status.max_stock);
  constexpr std::string_view kCommand = "{:<32}  {:>6}  {:<9}  {:<17}  {:>7}  {}\n";
  if (!status.commands.empty())
    text += "\n" + fmt::format(kCommand, "COMMAND", "UID", "BACKEND", "STATE", "AGE", "WHAT");
  for (const CommandStatus& command : status.commands) {
    text += fmt::format(kCommand, command.id, command.caller_uid, name_of(command.backend), command.state,
                        fmt::format("{:.1f}s", command.age_seconds), base::printable(command.summary));
  }
  constexpr std::string_view kSandbox = "{:<32}  {:>6}  {:<9}  {:<17}  {}\n";
  if (!status.sandboxes.empty())
    text += "\n" + fmt::format(kSandbox, "SANDBOX", "UID", "BACKEND", "STATE", "WORKSPACE");
  for (const auto& [info, uid] : status.sandboxes)
    text += fmt::format(kSandbox, info.id, uid, name_of(info.backend), info.state,
                        base::printable(info.workspace.value_or("-")));
  write_fully(STDOUT_FILENO, json ? status.json + "\n" : text);
  return 0;
}

int show_metrics(const ClientOptions& where) {
  write_fully(STDOUT_FILENO, Client(where).metrics());
  return 0;
}

}  // namespace pinfold::cli
