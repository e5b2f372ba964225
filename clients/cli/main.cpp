// The `pinfold` command: its subcommands and their help.

#include <unistd.h>

#include <algorithm>

#include "base/locations.hpp"
#include "base/units.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/options.hpp"

namespace pinfold::cli {
namespace {

constexpr const char* kRunExamples = R"(Examples:
  pinfold run -- python3 -c 'print(6*7)'
  sort data.txt | pinfold run --cpus 0.5 --memory 256MiB -- uniq -c
  pinfold run --ro ~/venv -- ~/venv/bin/pytest
  pinfold run --json --timeout 2m -c 'make 2>&1'

Exits as the command did; 128+N for signal N, 124 for a deadline, 125 for Pinfold's own refusal or failure,
126 or 127 if the program could not start.)";

constexpr const char* kSandboxExamples = R"(Examples, with `pinfold serve` running:
  box=$(pinfold sandbox create --image pinfold-base:local --idle-timeout 1h)
  pinfold sandbox write $box app/server.py < server.py
  pinfold run --sandbox $box -c 'python3 app/server.py &'
  pinfold sandbox close $box)";

constexpr const char* kDetachedExamples = R"(Examples:
  job=$(pinfold run --sandbox $box --detach --timeout 1h -c 'make')
  pinfold detached read $job --follow
  pinfold kill $job)";

constexpr const char* kArtifactExamples = R"(Examples:
  pinfold artifact list
  pinfold artifact read ID > build.log)";

constexpr const char* kApprovalsExamples = R"(Examples, as one of a profile's approvers:
  pinfold approvals list
  pinfold approvals reject ID --reason 'use the staging database')";

/// Subcommands that another program serves, so that this one need not load their libraries.
struct Elsewhere {
  const char* name;
  const char* help;
  const char* program;
};

constexpr auto kElsewhere = std::to_array<Elsewhere>({
    {"codeact", "Have a model do a task by writing code that calls your tools", "pinfold-codeact"},
    {"mcp", "Serve a sandbox over this folder to an MCP host, on stdio", "pinfold-mcp"},
    {"policy", "Check a policy file, or explain what it permits", "pinfold-admin"},
    {"audit", "Verify, search or report on the log", "pinfold-admin"},
});

std::uint32_t parse_mode(const std::string& text) {
  if (text.empty() || text.size() > 4 || text.find_first_not_of("01234567") != std::string::npos) {
    throw base::Failure(base::Cause::kInvalid, "'" + text + "' is not an octal mode, such as 755");
  }
  return static_cast<std::uint32_t>(std::stoul(text, nullptr, 8));
}

/// Every subcommand, with what its options are parsed into.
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
    add_serve_command(root);
    add(
        root, "doctor", "Try each back end and control, and give the remedy for what fails",
        [this] { return doctor(where_); }, "Exits with 1 if anything fails.");
    add_operator_commands(root);
    add_sandbox_commands(
        add(root, "sandbox", "Create, use and close lasting sandboxes", {}, kSandboxExamples));
    add_detached_commands(
        add(root, "detached", "Read, write to or wait for a detached command", {}, kDetachedExamples));
    add_artifact_commands(
        add(root, "artifact", "Publish, list, read or delete saved files and output", {}, kArtifactExamples));
    add_approvals_commands(
        add(root, "approvals", "List and answer the calls that wait for you", {}, kApprovalsExamples));
    for (const Elsewhere& other : kElsewhere) root.add(other.name, other.help);
    return nullptr;
  }

 private:
  Command add(Command parent, const std::string& name, const std::string& help, Action action,
              const std::string& footer = "") {
    const Command subcommand = parent.add(name, help, std::move(action), footer);
    add_client_options(subcommand, where_);
    return subcommand;
  }

  Command with_sandbox(Command app) {
    app.argument("sandbox", "The sandbox, or a borrowed handle", id_);
    return app;
  }

  Command with_path(Command app) {
    with_sandbox(app).argument("path", "In the sandbox; relative to its workspace", path_);
    return app;
  }

  void add_yes(Command app) { app.flag("-y,--yes", "Confirm without asking", run_.yes); }

  void add_run_options(Command app) {
    add_exec_options(app, run_.request);
    app.value("--sandbox", "ID", "Run in this lasting sandbox, not a fresh one", run_.request.sandbox, as_is);
    app.value("--context", "NAME", "With --sandbox and --code: keep variables between calls",
              run_.request.context, as_is);
    app.flag("--merge-streams", "Send stderr to stdout, in the order written", run_.request.merge_streams);
    app.flag("-n,--no-stdin", "Leave stdin unread, and give the command /dev/null", run_.no_stdin);
    app.flag("-t,--tty", "Give it a terminal of its own, as a shell or a pager needs", run_.request.tty);
    app.flag("-d,--detach", "With --sandbox: start it, and print its id for `pinfold detached`", run_.detach);
    app.flag("--json", "Print the result as JSON in place of the output", run_.json);
    add_scratch_workspace(app);
    add_yes(app);
  }

  void add_scratch_workspace(Command app) {
    app.flag("--no-workspace", "Start in an empty scratch folder", no_workspace_);
  }

  /// A lasting sandbox would end with a private daemon.
  [[nodiscard]] ClientOptions daemon() const {
    ClientOptions running = where_;
    running.private_daemon = false;
    return running;
  }

  int run_command() {
    ExecRequest& request = run_.request;
    check_program_given(request);
    if (run_.detach) return run_detached(daemon(), run_);
    if (!request.sandbox) choose_workspace(request.workspace, no_workspace_);
    return run(request.sandbox ? daemon() : where_, run_);
  }

  void add_operator_commands(Command root) {
    add(root, "status", "Show the running commands, sandboxes, queue and stock", [this] {
      return show_status(daemon(), run_.json);
    }).flag("--json", "Print it as JSON", run_.json);
    add(root, "kill", "Cancel a command or close a sandbox", [this] {
      Client(daemon()).kill(id_);
      return 0;
    }).argument("id", "As `pinfold status` shows it", id_);
    add(root, "metrics", "Print the daemon's metrics in Prometheus's text format",
        [this] { return show_metrics(daemon()); });
  }

  void add_sandbox_commands(Command parent) {
    Command create = add(parent, "create", "Create one, and print its id", [this] {
      choose_workspace(sandbox_.workspace, no_workspace_);
      return sandbox_create(daemon(), sandbox_, run_.yes);
    });
    add_sandbox_options(create, sandbox_);
    add_scratch_workspace(create);
    add_yes(create);
    create.value("--timeout", "TIME", "The most that one command gets", sandbox_.command_timeout_seconds,
                 base::parse_seconds);
    create.value("--shell", "PROGRAM", "Runs its commands' text [/bin/sh]", sandbox_.shell, as_is);
    create.value("--idle-timeout", "TIME", "Close it after this long unused [never]",
                 sandbox_.idle_timeout_seconds, base::parse_seconds);
    add(parent, "list", "List yours", [this] { return sandbox_list(daemon()); });
    Command shell = with_sandbox(
        add(parent, "shell", "Open a shell in it, on a terminal", [this] { return open_shell(); }));
    shell.value("--user", "NAME", "With an image: as this user of it, such as root", run_.request.user,
                as_is);
    add_yes(shell);
    Command borrow = with_sandbox(add(parent, "borrow", "Print a narrower handle, for a child agent",
                                      [this] { return sandbox_borrow(daemon(), id_, borrow_); }));
    borrow.value("--cwd", "DIR", "Where its commands start", borrow_.cwd, as_is);
    borrow.value("--writes", "NAME", "allow or deny", borrow_.writes, named<Writes>);
    borrow.value("--timeout", "TIME", "The most that one command gets", borrow_.command_timeout_seconds,
                 base::parse_seconds);
    with_path(add(parent, "read", "Write one of its files to stdout",
                  [this] { return sandbox_read(daemon(), id_, path_); }));
    Command write = with_path(add(parent, "write", "Write stdin to one of its files",
                                  [this] { return sandbox_write(daemon(), id_, path_, write_, run_.yes); }));
    add_yes(write);
    write.flag("--append", "Add to the file's end", write_.append);
    write.value("--mode", "OCTAL", "Such as 755", write_.mode, parse_mode);
    with_sandbox(add(parent, "stop", "End its processes and keep its files", [this] {
      Client(daemon()).stop_sandbox(id_);
      return 0;
    }));
    with_sandbox(add(parent, "close", "Remove all but its workspace and artifacts", [this] {
      Client(daemon()).close_sandbox(id_);
      return 0;
    }));
  }

  int open_shell() {
    ExecRequest& request = run_.request;
    request.sandbox = id_;
    request.command = "command -v bash >/dev/null && exec bash; exec sh";
    request.tty = true;
    request.timeout_seconds = 7 * 86400;  // The policy cuts it to its ceiling.
    return run(daemon(), run_);
  }

  void add_detached_commands(Command parent) {
    const auto add_one = [&](const std::string& name, const std::string& help, Action action) {
      Command app = add(parent, name, help, std::move(action));
      app.argument("id", "As `pinfold run --detach` printed it", id_);
      return app;
    };
    Command read = add_one("read", "Write its output so far to stdout",
                           [this] { return detached_read(daemon(), id_, read_, follow_); });
    read.value("--stream", "NAME", "stdout or stderr [stdout]", read_.stream, named<Stream>);
    read.value("--offset", "N", "Start at this byte [0]", read_.offset, base::parse_count);
    read.flag("-f,--follow", "Go on until it ends", follow_);
    add_one("write", "Pass stdin on to it", [this] {
      return detached_write(daemon(), id_, eof_);
    }).flag("--eof", "Then end its input", eof_);
    add_one("wait", "Wait for its end, and exit as it did", [this] {
      return detached_wait(daemon(), id_, run_.json);
    }).flag("--json", "Print the result", run_.json);
  }

  void add_artifact_commands(Command parent) {
    Command publish =
        with_path(add(parent, "publish", "Store a copy of a sandbox's workspace file, and print its id",
                      [this] { return artifact_publish(daemon(), id_, path_, publish_); }));
    publish.value("--name", "NAME", "[the file's]", publish_.name, as_is);
    publish.value("--media-type", "TYPE", "[by the name's ending]", publish_.media_type, as_is);
    add(parent, "list", "List your artifacts", [this] { return artifact_list(where_); });
    add(parent, "read", "Write an artifact to stdout", [this] {
      return artifact_read(where_, id_);
    }).argument("id", "The artifact", id_);
    add(parent, "delete", "Delete artifacts", [this] {
      return artifact_delete(where_, ids_);
    }).argument("id", "The artifacts", ids_);
  }

  void add_approvals_commands(Command parent) {
    add(parent, "list", "Show each call that you may answer for", [this] {
      return approvals_list(daemon(), run_.json);
    }).flag("--json", "One JSON object a line", run_.json);
    add(parent, "approve", "Let one call go ahead", [this] {
      Client(daemon()).approve(id_);
      return 0;
    }).argument("id", "The approval", id_);
    Command reject = add(parent, "reject", "Refuse one call", [this] {
      Client(daemon()).reject(id_, reason_);
      return 0;
    });
    reject.argument("id", "The approval", id_);
    reject.value("--reason", "TEXT", "What the caller is told", reason_, as_is);
  }

  ClientOptions where_;
  RunOptions run_;
  SandboxRequest sandbox_;
  BorrowRequest borrow_;
  WriteOptions write_;
  PublishOptions publish_;
  std::string id_;
  std::string path_;
  std::string reason_;
  ReadOptions read_;
  bool no_workspace_ = false;
  bool follow_ = false;
  bool eof_ = false;
  std::vector<std::string> ids_;
};

}  // namespace
}  // namespace pinfold::cli

int main(int argc, char** argv) {
  using namespace pinfold;
  const std::string_view wanted = argc > 1 ? argv[1] : "";
  cli::CommandLine command_line;
  return cli::run_program({argv + 1, argv + argc}, [&](cli::Command root) {
    for (const cli::Elsewhere& other : cli::kElsewhere) {
      if (wanted != other.name) continue;
      const std::string program = base::own_program_dir() + "/" + other.program;
      base::check(::execv(program.c_str(), argv), "start", program);
    }
    return command_line.define(root, wanted);
  });
}
