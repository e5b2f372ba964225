// The subcommands that show and change what a daemon holds: its lasting sandboxes, snapshots,
// detached commands, artifacts and approvals.

#include <unistd.h>

#include <fmt/format.h>

#include "base/units.hpp"
#include "base/utf8.hpp"
#include "clients/cli/change_text.hpp"
#include "clients/cli/commands.hpp"
#include "clients/cli/json_lines.hpp"
#include "clients/cli/listings.hpp"
#include "clients/cli/options.hpp"
#include "clients/cli/status.hpp"
#include "clients/cli/terminal.hpp"

namespace pinfold::cli {
namespace {

constexpr const char* kSandboxExamples = R"(Examples, with `pinfold serve` running:
  box=$(pinfold sandbox create --image pinfold-base:local --idle-timeout 1h)
  pinfold sandbox write $box app/server.py < server.py
  pinfold sandbox write-folder $box app/static ./static
  pinfold run --sandbox $box -c 'python3 app/server.py &'
  pinfold sandbox close $box)";

constexpr const char* kSnapshotExamples = R"(Examples, with `pinfold serve` running:
  base=$(pinfold sandbox snapshot $box)
  fork=$(pinfold sandbox create --snapshot $base)
  pinfold sandbox restore $box $base
  pinfold snapshot delete $base)";

constexpr const char* kDetachedExamples = R"(Examples:
  job=$(pinfold run --sandbox $box --detach --timeout 1h -c 'make')
  pinfold detached read $job --follow
  pinfold kill $job)";

constexpr const char* kArtifactExamples = R"(Examples:
  pinfold artifact list
  pinfold artifact read ID > build.log)";

constexpr const char* kApprovalsExamples = R"(Examples, as one of a profile's approvers:
  pinfold approvals list
  pinfold approvals approve ID --reason 'release 4.2, as agreed'
  pinfold approvals reject ID --reason 'use the staging database')";

std::uint32_t parse_mode(const std::string& text) {
  if (text.empty() || text.size() > 4 || text.find_first_not_of("01234567") != std::string::npos) {
    throw base::Failure(base::Cause::kInvalid, "'" + text + "' is not an octal mode, such as 755");
  }
  return static_cast<std::uint32_t>(std::stoul(text, nullptr, 8));
}

/// Returns the exit code for success.
int print(std::string_view bytes) {
  write_fully(STDOUT_FILENO, bytes);
  return 0;
}

int list_sandboxes(const ClientOptions& where, bool json) {
  if (json) return print(list_as_json(where, Listed::kSandbox));
  constexpr std::string_view kRow = "{:<32}  {:<9}  {:<8}  {:<20}  {:<7}  {}\n";
  std::string table = fmt::format(kRow, "ID", "BACKEND", "STATE", "IMAGE", "MODE", "WORKSPACE");
  for (const SandboxInfo& info : Client(where).list_sandboxes()) {
    table += fmt::format(kRow, info.id, name_of(info.backend), info.state, info.image.value_or("-"),
                         name_of(info.workspace_mode), base::printable(info.workspace.value_or("-")));
  }
  return print(table);
}

int list_snapshots(const ClientOptions& where, bool json) {
  if (json) return print(list_as_json(where, Listed::kSnapshot));
  constexpr std::string_view kRow = "{:<32}  {:<32}  {:<20}  {:<7}  {:>10}  {}\n";
  std::string table = fmt::format(kRow, "ID", "SANDBOX", "CREATED", "STATE", "SIZE", "WORKSPACE");
  for (const SnapshotInfo& info : Client(where).list_snapshots()) {
    table += fmt::format(
        kRow, info.id, info.sandbox, format_time(info.created_unix), info.damaged ? "damaged" : "whole",
        info.bytes ? base::format_size(*info.bytes) : "-", base::printable(info.workspace.value_or("-")));
  }
  return print(table);
}

int list_artifacts(const ClientOptions& where, bool json) {
  if (json) return print(list_as_json(where, Listed::kArtifact));
  constexpr std::string_view kRow = "{:<32}  {:>12}  {:<20}  {}\n";
  std::string table = fmt::format(kRow, "ID", "BYTES", "EXPIRES", "NAME");
  for (const Artifact& artifact : Client(where).list_artifacts()) {
    table += fmt::format(kRow, artifact.id, artifact.bytes, format_time(artifact.expires_unix),
                         base::printable(artifact.name));
  }
  return print(table);
}

/// A write that was held is neither on the host nor in the sandbox, and so has failed.
int show_notices(const std::optional<Changes>& changes, const std::vector<std::string>& notices,
                 const ClientOptions& where) {
  for (const std::string& notice : notices) say(notice);
  say_changes(changes, std::nullopt, where, notices);
  return was_held(changes, notices) ? kOwnFailure : 0;
}

int show_notices(const FolderResult& result, const ClientOptions& where) {
  return show_notices(result.changes, result.notices, where);
}

int read_detached(const ClientOptions& where, const std::string& id, ReadOptions options, bool follow) {
  Client client(where);
  Detached command = client.attach(id);
  options.wait_seconds = follow ? 3600 : 0;
  for (;;) {
    const OutputChunk chunk = command.read(options);
    if (chunk.offset > options.offset)
      say(fmt::format("{} bytes are no longer kept", chunk.offset - options.offset));
    print(chunk.bytes);
    if (chunk.eof || (chunk.bytes.empty() && !follow)) return 0;
    options.offset = chunk.next_offset;
  }
}

int write_detached(const ClientOptions& where, const std::string& id, bool eof) {
  Client client(where);
  Detached command = client.attach(id);
  for (std::string bytes; !(bytes = read_stdin()).empty();) {
    if (!command.write_stdin(bytes))
      throw Error(ErrorCode::kCommandFailed, "the command has ended, or has closed its stdin");
  }
  if (eof) command.close_stdin();
  return 0;
}

/// Defines the subcommands, and holds what their options are parsed into.
class Management {
 public:
  void define(Command root) {
    add_operator_commands(root);
    add_sandbox_commands(
        add(root, "sandbox", "Create, use and close lasting sandboxes", {}, kSandboxExamples));
    add_snapshot_commands(
        add(root, "snapshot", "List or delete the snapshots of lasting sandboxes", {}, kSnapshotExamples));
    add_detached_commands(
        add(root, "detached", "Read, write to or wait for a detached command", {}, kDetachedExamples));
    add_artifact_commands(
        add(root, "artifact", "Publish, list, read or delete saved files and output", {}, kArtifactExamples));
    add_approvals_commands(
        add(root, "approvals", "List and answer the calls that wait for you", {}, kApprovalsExamples));
  }

 private:
  Command add(Command parent, const std::string& name, const std::string& help, Action action,
              const std::string& footer = "") {
    const Command subcommand = parent.add(name, help, std::move(action), footer);
    add_client_options(subcommand, where_);
    return subcommand;
  }

  Command with_sandbox(Command app) {
    app.argument("sandbox", "Its id or the start of that, or a borrowed handle", id_);
    return app;
  }

  Command with_path(Command app) {
    with_sandbox(app).argument("path", "In the sandbox; relative to where its commands start", path_);
    app.value("--user", "NAME", "With an image: as this user of it, such as root", user_, as_is);
    return app;
  }

  [[nodiscard]] ClientOptions daemon() const { return running_daemon(where_); }

  /// Returns the id that was given, in full.
  [[nodiscard]] std::string id_of(Listed kind) const { return whole_id(daemon(), kind, id_); }
  [[nodiscard]] std::string sandbox_id() const { return id_of(Listed::kSandbox); }

  void add_listing(Command parent, const std::string& help, Action action) {
    add(parent, "list", help, std::move(action)).flag("--json", "One JSON object a line", run_.json);
  }

  void add_operator_commands(Command root) {
    Command status = add(root, "status", "Show the commands and sandboxes, and what they use",
                         [this] { return show_status(daemon(), {.json = run_.json, .watch = follow_}); });
    status.flag("--json", "Print it as JSON", run_.json);
    status.flag("--watch", "Show it again every second, until Ctrl-C", follow_);
    add(root, "kill", "Cancel a command or close a sandbox", [this] {
      Client(daemon()).kill(id_of(Listed::kRunning));
      return 0;
    }).argument("id", "As `pinfold status` shows it", id_);
    add(root, "metrics", "Print the daemon's metrics in Prometheus's text format",
        [this] { return print(Client(daemon()).metrics()); });
  }

  void add_sandbox_commands(Command parent) {
    Command create =
        add(parent, "create", "Create one, and print its id", [this] { return create_sandbox(); });
    add_process_options(create, sandbox_);
    add_sharing_flags(create, sharing_);
    add_yes_flag(create, run_.yes);
    create.value("--timeout", "TIME", "The most that one command gets", sandbox_.command_timeout_seconds,
                 base::parse_seconds);
    create.value("--shell", "PROGRAM", "Runs its commands' text [/bin/sh]", sandbox_.shell, as_is);
    create.value("--idle-timeout", "TIME", "Close it after this long unused [never]",
                 sandbox_.idle_timeout_seconds, base::parse_seconds);
    create.value("--snapshot", "ID", "Fork this snapshot; what is left out is as its sandbox had it",
                 sandbox_.snapshot, as_is);
    create.flag("--json", "Print its description as JSON", run_.json);
    add_listing(parent, "List yours", [this] { return list_sandboxes(daemon(), run_.json); });
    Command shell = with_sandbox(
        add(parent, "shell", "Open a shell in it, on a terminal", [this] { return open_shell(); }));
    shell.value("--user", "NAME", "With an image: as this user of it, such as root", run_.request.user,
                as_is);
    add_yes_flag(shell, run_.yes);
    Command borrow = with_sandbox(add(parent, "borrow", "Print a narrower handle, for a child agent", [this] {
      return print(Client(daemon()).borrow_sandbox(sandbox_id(), borrow_) + "\n");
    }));
    borrow.value("--cwd", "DIR", "Where its commands start", borrow_.cwd, as_is);
    borrow.value("--writes", "NAME", "allow or deny", borrow_.writes, named<Writes>);
    borrow.value("--timeout", "TIME", "The most that one command gets", borrow_.command_timeout_seconds,
                 base::parse_seconds);
    add_transfer_commands(parent);
    add_network_commands(parent);
    with_sandbox(add(parent, "snapshot", "Keep its files as they are now, and print the snapshot's id",
                     [this] {
                       const SnapshotInfo info = Client(daemon()).snapshot_sandbox(sandbox_id());
                       if (!run_.json) return print(info.id + "\n");
                       print_json(info);
                       return 0;
                     }))
        .flag("--json", "Print the snapshot's description as JSON", run_.json);
    with_sandbox(add(parent, "restore", "End its processes, and give it a snapshot's files", [this] {
      Client(daemon()).restore_sandbox(sandbox_id(), whole_id(daemon(), Listed::kSnapshot, snapshot_));
      return 0;
    })).argument("snapshot", "Its id or the start of that", snapshot_);
    with_sandbox(add(parent, "stop", "End its processes and keep its files", [this] {
      Client(daemon()).stop_sandbox(sandbox_id());
      return 0;
    }));
    with_sandbox(add(parent, "close", "Remove all but its workspace and artifacts", [this] {
      Client(daemon()).close_sandbox(sandbox_id());
      return 0;
    }));
  }

  void add_network_commands(Command parent) {
    Command network =
        with_sandbox(add(parent, "network", "Give it another allow-list, or no network", [this] {
          const bool is_none = words_ == std::vector<std::string>{"none"};
          const SandboxInfo info = Client(daemon()).set_network(
              sandbox_id(), is_none ? std::nullopt : std::optional(words_), approval_callbacks(run_.yes));
          for (const std::string& warning : info.warnings) say("warning: " + warning);
          return 0;
        }));
    network.argument("hosts", "Each HOST[:PORT] that it may reach from now on, or: none", words_);
    add_yes_flag(network, run_.yes);
    with_sandbox(add(parent, "forward", "Listen on 127.0.0.1, and lead each connection to a port in it",
                     [this] {
                       for (const std::string& word : words_) run_.ports.push_back(parse_port_mapping(word));
                       return forward_ports(daemon(), sandbox_id(), run_.ports);
                     }))
        .argument("ports", "Each as LOCAL:PORT, or ADDRESS:LOCAL:PORT to listen elsewhere", words_);
  }

  int create_sandbox() {
    if (!sandbox_.snapshot) {
      choose_shared(sandbox_, sharing_);
    } else if (sharing_.no_workspace || sharing_.no_caller_tools) {
      throw Error(ErrorCode::kInvalidRequest,
                  "a fork has its snapshot's workspace and tools, so it takes neither --no-workspace nor "
                  "--no-caller-tools");
    } else {
      sandbox_.snapshot = whole_id(daemon(), Listed::kSnapshot, *sandbox_.snapshot);
    }
    const SandboxInfo info = Client(daemon()).create_sandbox(sandbox_, approval_callbacks(run_.yes));
    for (const std::string& warning : info.warnings) say("warning: " + warning);
    if (!run_.json) return print(info.id + "\n");
    print_json(info);
    return 0;
  }

  void add_transfer_commands(Command parent) {
    with_path(add(parent, "read", "Write one of its files to stdout", [this] {
      Client(daemon()).read_file(sandbox_id(), path_, print, {.user = user_});
      return 0;
    }));
    Command write = with_path(add(parent, "write", "Write stdin to one of its files", [this] {
      std::vector<std::string> notices;
      const auto changes =
          Client(daemon()).write_file(sandbox_id(), path_, read_stdin, for_writing(write_), &notices);
      return show_notices(changes, notices, where_);
    }));
    add_yes_flag(write, run_.yes);
    write.flag("--append", "Add to the file's end", write_.append);
    write.value("--mode", "OCTAL", "Such as 755", write_.mode, parse_mode);
    Command out =
        with_path(add(parent, "read-folder", "Copy what is in one of its folders to the host", [this] {
          read_folder_.user = user_;
          return show_notices(Client(daemon()).read_folder(sandbox_id(), path_, folder_, read_folder_),
                              where_);
        }));
    out.argument("to", "The host's folder, which is made if it is missing", folder_);
    out.value("--max-size", "SIZE", "Refuse a folder that holds more [16G]", read_folder_.max_bytes,
              base::parse_size);
    out.value("--max-entries", "N", "Refuse one with more files, links and folders [1000000]",
              read_folder_.max_entries, base::parse_count);
    Command in =
        with_path(add(parent, "write-folder", "Copy what is in a host's folder to one of its own", [this] {
          return show_notices(
              Client(daemon()).write_folder(sandbox_id(), path_, folder_, for_writing(WriteFolderOptions{})),
              where_);
        }));
    in.argument("from", "The host's folder", folder_);
    add_yes_flag(in, run_.yes);
  }

  /// Adds the user, and the callbacks that ask for approval.
  template <class Options>
  [[nodiscard]] Options for_writing(Options options) const {
    const ExecCallbacks callbacks = approval_callbacks(run_.yes);
    options.on_approval = callbacks.on_approval;
    options.on_approval_pending = callbacks.on_approval_pending;
    options.user = user_;
    return options;
  }

  int open_shell() {
    ExecRequest& request = run_.request;
    request.sandbox = sandbox_id();
    request.command = "command -v bash >/dev/null && exec bash; exec sh";
    request.tty = true;
    request.timeout_seconds = 7 * 86400;  // The policy cuts it to its ceiling.
    return run(daemon(), run_);
  }

  void add_snapshot_commands(Command parent) {
    add_listing(parent, "List yours, oldest first", [this] { return list_snapshots(daemon(), run_.json); });
    add(parent, "delete", "Delete snapshots; their forks keep their files", [this] {
      // A mistake in any id must be found before the first is deleted.
      for (std::string& id : ids_) id = whole_id(daemon(), Listed::kSnapshot, id);
      Client client(daemon());
      for (const std::string& id : ids_) client.delete_snapshot(id);
      return 0;
    }).argument("id", "The snapshots", ids_);
  }

  void add_detached_commands(Command parent) {
    const auto add_one = [&](const std::string& name, const std::string& help, Action action) {
      Command app = add(parent, name, help, std::move(action));
      app.argument("id", "As `pinfold run --detach` printed it", id_);
      return app;
    };
    Command read = add_one("read", "Write its output so far to stdout", [this] {
      return read_detached(daemon(), id_of(Listed::kDetached), read_, follow_);
    });
    read.value("--stream", "NAME", "stdout or stderr [stdout]", read_.stream, named<Stream>);
    read.value("--offset", "N", "Start at this byte [0]", read_.offset, base::parse_count);
    read.flag("-f,--follow", "Go on until it ends", follow_);
    add_one("write", "Pass stdin on to it", [this] {
      return write_detached(daemon(), id_of(Listed::kDetached), eof_);
    }).flag("--eof", "Then end its input", eof_);
    add_one("wait", "Wait for its end, and exit as it did", [this] {
      return report(Client(daemon()).attach(id_of(Listed::kDetached)).wait().value(), where_, run_);
    }).flag("--json", "Print the result", run_.json);
  }

  void add_artifact_commands(Command parent) {
    Command publish = with_path(
        add(parent, "publish", "Store a copy of a sandbox's workspace file, and print its id", [this] {
          publish_.user = user_;
          return print(Client(daemon()).publish_artifact(sandbox_id(), path_, publish_).id + "\n");
        }));
    publish.value("--name", "NAME", "[the file's]", publish_.name, as_is);
    publish.value("--media-type", "TYPE", "[by the name's ending]", publish_.media_type, as_is);
    add_listing(parent, "List your artifacts", [this] { return list_artifacts(where_, run_.json); });
    add(parent, "read", "Write an artifact to stdout", [this] {
      const std::string id = whole_id(where_, Listed::kArtifact, id_);
      Client(where_).read_artifact(id, print);
      return 0;
    }).argument("id", "The artifact", id_);
    add(parent, "delete", "Delete artifacts", [this] {
      // A mistake in any id must be found before the first is deleted.
      for (std::string& id : ids_) id = whole_id(where_, Listed::kArtifact, id);
      Client client(where_);
      for (const std::string& id : ids_) client.delete_artifact(id);
      return 0;
    }).argument("id", "The artifacts", ids_);
  }

  void add_approvals_commands(Command parent) {
    add_listing(parent, "Show each call that you may answer for",
                [this] { return list_approvals(daemon(), run_.json); });
    Command approve = add(parent, "approve", "Let one call go ahead", [this] {
      Client(daemon()).approve(id_of(Listed::kApproval), reason_);
      return 0;
    });
    approve.argument("id", "The approval", id_);
    approve.value("--reason", "TEXT", "Why, for the log", reason_, as_is);
    Command reject = add(parent, "reject", "Refuse one call", [this] {
      Client(daemon()).reject(id_of(Listed::kApproval), reason_);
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
  ReadFolderOptions read_folder_;
  PublishOptions publish_;
  ReadOptions read_;
  std::string id_;
  std::vector<std::string> words_;
  std::vector<std::string> ids_;
  std::string snapshot_;
  std::string path_;
  std::string folder_;
  std::optional<std::string> user_;
  std::string reason_;
  Sharing sharing_;
  bool follow_ = false;
  bool eof_ = false;
};

}  // namespace

void add_management_commands(Command root) {
  static Management management;  // The parser keeps pointers into it until the program ends.
  management.define(root);
}

}  // namespace pinfold::cli
