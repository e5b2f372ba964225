// The `pinfold` command: its subcommands and their help.

#include <unistd.h>

#include <algorithm>

#include "base/locations.hpp"
#include "base/units.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/listings.hpp"
#include "clients/cli/options.hpp"

namespace pinfold::cli {
namespace {

constexpr const char* kRunExamples = R"(Examples:
  pinfold run -- python3 -c 'print(6*7)'
  sort data.txt | pinfold run --cpus 0.5 --memory 256MiB -- uniq -c
  pinfold run --ro ~/venv -- ~/venv/bin/pytest
  pinfold run --staged -c 'make format' && pinfold changes diff
  pinfold run --json --timeout 2m -c 'make 2>&1'

Exits as the command did; 128+N for signal N, 124 for a deadline, 125 for Pinfold's own refusal or failure,
126 or 127 if the program could not start.)";

/// A subcommand that another program serves, so that this one need not load its libraries.
struct ExternalSubcommand {
  const char* name;
  const char* help;
  const char* program;
};

constexpr auto kExternalSubcommands = std::to_array<ExternalSubcommand>({
    {"image", "Pull, import, build, list or remove images", "pinfold-image-cli"},
    {"codeact", "Have a model do a task by writing code that calls your tools", "pinfold-codeact"},
    {"mcp", "Serve a sandbox over this folder to an MCP host, on stdio", "pinfold-mcp"},
    {"policy", "Check a policy file, or explain what it permits", "pinfold-admin"},
    {"audit", "Verify, search or report on the log", "pinfold-admin"},
});

/// Defines the subcommands, and holds what their options are parsed into.
class CommandLine {
 public:
  /// Only `wanted` is defined in full, as defining all would take a good part of a run's time.
  std::vector<std::string>* define(Command root, std::string_view wanted) {
    const Command run_app = add(
        root, "run", "Run a command: pinfold run [OPTIONS] -- PROGRAM ARG..., or -c SCRIPT",
        [this] { return run_command(); }, kRunExamples);
    if (wanted == "run") {
      add_run_options(run_app);
      return &run_.request.argv;
    }
    add_changes_command(root);
    add_serve_command(root);
    add(
        root, "doctor", "Try each back end and control, and give the remedy for what fails",
        [this] { return doctor(where_, run_.json); }, "Exits with 1 if anything fails.")
        .flag("--json", "One JSON object a line", run_.json);
    add_management_commands(root);
    add_tools_command(root);
    add_connect_command(root);
    for (const ExternalSubcommand& other : kExternalSubcommands) root.add(other.name, other.help);
    return nullptr;
  }

 private:
  Command add(Command parent, const std::string& name, const std::string& help, Action action,
              const std::string& footer = "") {
    const Command subcommand = parent.add(name, help, std::move(action), footer);
    add_client_options(subcommand, where_);
    return subcommand;
  }

  void add_run_options(Command app) {
    add_exec_options(app, run_.request);
    app.value("--sandbox", "ID", "Run in this lasting sandbox, not a fresh one", run_.request.sandbox, as_is);
    app.value("--context", "NAME", "With --sandbox and --code: keep variables between calls",
              run_.request.context, as_is);
    app.flag("--merge-streams", "Send stderr to stdout, in the order written", run_.request.merge_streams);
    app.flag("-n,--no-stdin", "Leave stdin unread, and give the command /dev/null", run_.no_stdin);
    app.flag("-t,--tty", "Give it a terminal of its own, as a shell or a pager needs", run_.request.tty);
    app.flag("-d,--detach", "With --sandbox: start it, and print its id for `pinfold detached`", run_.detach);
    app.option("-p,--port", "LOCAL:PORT",
               "While it runs, lead this port on 127.0.0.1 to that one inside; repeatable",
               [this](const std::string& text) { run_.ports.push_back(parse_port_mapping(text)); });
    app.flag("--json", "Print the result as JSON in place of the output", run_.json);
    add_sharing_flags(app, sharing_);
    add_yes_flag(app, run_.yes);
  }

  int run_command() {
    ExecRequest& request = run_.request;
    check_program_given(request);
    if (request.sandbox)
      request.sandbox = whole_id(running_daemon(where_), Listed::kSandbox, *request.sandbox);
    if (run_.detach && !run_.ports.empty())
      throw Error(ErrorCode::kInvalidRequest,
                  "--port needs this program to go on running: with --detach, use `pinfold sandbox forward`");
    if (run_.detach) return run_detached(running_daemon(where_), run_);
    if (!request.sandbox) choose_shared(request, sharing_);
    return run(request.sandbox ? running_daemon(where_) : where_, run_);
  }

  ClientOptions where_;
  RunOptions run_;
  Sharing sharing_;
};

}  // namespace
}  // namespace pinfold::cli

int main(int argc, char** argv) {
  using namespace pinfold;
  const std::string_view wanted = argc > 1 ? argv[1] : "";
  std::vector<std::string> words(argv + 1, argv + argc);
  for (std::string& word : words) {
    // CLI11 would read a path such as "[id]" as its own syntax for a list.
    if (wanted == "changes" && word.starts_with('[')) word.insert(0, "./");
  }
  cli::CommandLine command_line;
  return cli::run_program(std::move(words), [&](cli::Command root) {
    for (const cli::ExternalSubcommand& other : cli::kExternalSubcommands) {
      if (wanted != other.name) continue;
      const std::string program = base::own_program_dir() + "/" + other.program;
      base::check(::execv(program.c_str(), argv), "start", program);
    }
    return command_line.define(root, wanted);
  });
}
