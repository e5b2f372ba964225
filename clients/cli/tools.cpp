// `pinfold tools`: shows what of the caller's own a sandbox is given. Clients in other languages run it too.

#include <unistd.h>

#include <memory>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/utf8.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/terminal.hpp"
#include "pinfold/caller_tools.hpp"

namespace pinfold::cli {
namespace {

std::string table_of(const CallerTools& tools) {
  std::string text;
  const auto add = [&text](std::string_view name, const std::string& value) {
    text += fmt::format("{:<10} {}\n", name, base::printable(value));
  };
  for (const std::string& root : tools.roots) add("read-only", root);
  for (const std::string& file : tools.credential_files) add("hidden", file);
  for (const std::string& program : tools.left_out) add("left out", program);
  add("variable", fmt::format("PATH={}", fmt::join(tools.path, ":")));
  for (const auto& [name, value] : tools.env) add("variable", fmt::format("{}={}", name, value));
  if (tools.git_name || tools.git_email)
    add("git", fmt::format("{} <{}>", tools.git_name.value_or(""), tools.git_email.value_or("")));
  if (tools.git_ignore)
    add("git", fmt::format("{} lines of patterns to ignore", base::split(*tools.git_ignore, '\n').size()));
  if (tools.workspace_alias) add("link", *tools.workspace_alias);
  if (tools.umask) add("umask", fmt::format("{:03o}", *tools.umask));
  return text;
}

struct ToolsOptions {
  std::string workspace = ".";
  bool no_workspace = false;
  bool json = false;
};

}  // namespace

void add_tools_command(Command root) {
  const auto options = std::make_shared<ToolsOptions>();
  Command app =
      root.add("tools", "Show the toolchains of yours that a sandbox for this folder gets", [options] {
        const CallerTools tools =
            find_caller_tools(options->no_workspace ? std::nullopt : std::optional(options->workspace));
        write_fully(STDOUT_FILENO, options->json ? to_json(tools) + "\n" : table_of(tools));
        return 0;
      });
  app.value("--workspace", "DIR", "The project's folder [.]", options->workspace, as_is);
  app.flag("--no-workspace", "For a sandbox with an empty scratch folder", options->no_workspace);
  app.flag("--json", "Print the value for a request's caller_tools", options->json);
}

}  // namespace pinfold::cli
