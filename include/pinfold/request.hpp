// The parameters of calls. What is left unset takes the policy's default; docs/protocol.md has each one.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pinfold/names.hpp"

namespace pinfold {

// BEGIN GENERATED structs: edit protocol/protocol.toml, and run protocol/generate.py.
// clang-format off
struct Limits {
  std::optional<double> cpus{};
  std::optional<std::uint64_t> memory_bytes{};
  std::optional<std::uint64_t> pids{};
  std::optional<std::uint64_t> scratch_bytes{};
  /// For each file that a command writes.
  std::optional<std::uint64_t> file_bytes{};
  /// All that a sandbox writes to its own layers.
  std::optional<std::uint64_t> disk_bytes{};
};

/// How much of each stream is kept. The middle is counted and hashed, and lost unless it is saved.
struct CaptureLimits {
  std::optional<std::uint64_t> head_bytes{};
  std::optional<std::uint64_t> tail_bytes{};
  /// Also save each raw stream as an artifact, up to this size.
  std::optional<std::uint64_t> save_bytes{};
};

/// A body longer than `max_chars` is saved whole as an artifact, and `preview_chars` of it are returned.
struct BodyLimits {
  std::optional<std::uint64_t> max_chars{};
  std::optional<std::uint64_t> preview_chars{};
};

struct TtySize {
  std::uint16_t rows = 24;
  std::uint16_t columns = 80;
};

/// A function on the host that `code` can call.
struct Tool {
  std::string name{};
  std::string description{};
  /// JSON Schema, as text. Empty: any object.
  std::string input_schema{};
  /// From the arguments to the result, both as JSON text. What it throws is raised in the code. Calls run on
  /// threads of the client's, several at once; one that outlasts its command is waited for by ~Client.
  std::function<std::string(const std::string&)> call{};
};

/// What makes a sandbox like its caller's shell. A client finds it, with `find_caller_tools` or `pinfold
/// tools`.
struct CallerTools {
  /// Toolchains' folders, to be shown read-only where the policy allows.
  std::vector<std::string> roots{};
  /// Files in those folders that may hold a token. They show as empty.
  std::vector<std::string> credential_files{};
  /// The folders of the caller's `PATH`. Those that the sandbox can see come first in its own.
  std::vector<std::string> path{};
  /// Variables by which the toolchains find themselves.
  std::map<std::string, std::string> env{};
  std::optional<std::string> git_name{};
  std::optional<std::string> git_email{};
  std::optional<std::uint16_t> umask{};
  /// Programs that the caller would run from a folder that is no known toolchain.
  std::vector<std::string> left_out{};
  /// The patterns that git ignores in all of the caller's repositories.
  std::optional<std::string> git_ignore{};
  /// The path, through a link, by which the caller's shell knows the workspace.
  std::optional<std::string> workspace_alias{};
};

struct ExecRequest {
  /// Text for the `shell`, of any length. Give exactly one of `command`, `argv` and `code`.
  std::optional<std::string> command{};
  /// A program and its arguments.
  std::vector<std::string> argv{};
  /// Source, for an interpreter.
  std::optional<std::string> code{};
  /// With `code`: `python` or `javascript`. Unset: `python`.
  std::optional<Language> language{};
  /// With `code`: a program in the sandbox, such as a venv's Python. Unset: the profile's.
  std::optional<std::string> interpreter{};
  /// With `code`: the functions on the host that it can call.
  std::vector<Tool> tools{};
  /// With `code`: how often it may call them. Unset: the profile's.
  std::optional<std::uint64_t> max_tool_calls{};
  /// With `code`, in a lasting sandbox: an interpreter of this name, whose variables last between calls.
  std::optional<std::string> context{};
  /// End that interpreter first, and start anew.
  bool reset_context = false;
  /// Run in this lasting sandbox. The fields from `backend` to `limits`, `home`, `writable_paths`,
  /// `caller_tools` and `workspace_mode` describe a fresh one, and are then refused. Unset: a fresh one.
  std::optional<std::string> sandbox{};
  /// `namespace`, `docker` or `native`. Unset: `namespace`.
  std::optional<Backend> backend{};
  /// One of the policy's. Unset: the caller's first.
  std::optional<std::string> profile{};
  /// An image, by name or digest. On the Docker back end it is one of the engine's. Unset: the host's system
  /// folders; docker: `pinfold-base:local`.
  std::optional<std::string> image{};
  /// An absolute path on the host. Unset: an empty scratch folder.
  std::optional<std::string> workspace{};
  /// Up to 64 absolute host paths, shown read-only at the same place.
  std::vector<std::string> read_only_paths{};
  /// `kBridge` is for Docker only. Unset: `none`; native: `host`.
  std::optional<Network> network{};
  /// Such as "example.org:443" or "*.example.org". Any entry implies `Network::kAllow`.
  std::vector<std::string> allow_hosts{};
  /// `cpus` (from 0.01), `memory_bytes` (from 4 MiB), `pids`, `scratch_bytes`, `file_bytes`, `disk_bytes`.
  /// Unset: 2, 1 GiB, 512, scratch on disk, none, 10 GiB.
  Limits limits{};
  /// With an image: a user in it, by name or uid, or as `USER:GROUP`. Unset: the sandbox's; the image's;
  /// `sandbox`.
  std::optional<std::string> user{};
  /// A path in the sandbox. A relative one starts at the workspace, which native must stay inside. Unset: the
  /// sandbox's; the image's; the workspace.
  std::optional<std::string> cwd{};
  /// Variables, laid over the base environment.
  std::map<std::string, std::string> env{};
  /// Any bytes. Unset: `/dev/null`, unless `stdin_open`.
  std::optional<std::string> stdin_data{};
  /// Keep stdin open for `Execution::write_stdin`.
  bool stdin_open = false;
  /// Give it a new pseudo-terminal for all three streams. What that shows comes as stdout.
  bool tty = false;
  /// With `tty`: its `rows` and `columns`. Unset: 24 by 80.
  std::optional<TtySize> tty_size{};
  /// Counted from the spawn, so waiting in the queue or for approval spends none. Unset: 120.
  std::optional<double> timeout_seconds{};
  /// The end of the caller's whole task, in seconds. It also bounds that waiting.
  std::optional<double> deadline_unix{};
  /// How much output is kept: `head_bytes`, `tail_bytes`, `save_bytes`. Unset: 256 KiB, 256 KiB, 0.
  CaptureLimits capture{};
  /// How long the body may be: `max_chars`, `preview_chars`. Unset: 50,000, 8,000.
  BodyLimits body_limits{};
  /// Send stderr to stdout, in the order written.
  bool merge_streams = false;
  /// Return the exact bytes beside the text.
  bool exact_bytes = false;
  /// Strings by name, 16 KiB in all. They are for the log, and shown with a request for approval.
  std::map<std::string, std::string> labels{};
  /// The program that runs `command`. `auto` is the sandbox's or the profile's if one is named, else bash if
  /// it is there, else `/bin/sh`. Unset: the sandbox's; the profile's; `/bin/sh`.
  std::optional<std::string> shell{};
  /// The safe defaults to widen. With `sandbox`, only those that it was made with.
  std::vector<Permit> permit{};
  /// A folder to guard as a home, besides those of accounts. Unset: $HOME, if a shared folder holds that.
  std::optional<std::string> home{};
  /// Up to 16 more folders of the host's, which commands may change at the same place.
  std::vector<std::string> writable_paths{};
  /// The caller's toolchains, git identity and umask.
  std::optional<CallerTools> caller_tools{};
  /// `direct`: writes go straight to the host. `staged`: they wait to be applied. `tracked`: they are applied
  /// as each command ends, if the policy agrees, and can be undone. Unset: the profile's; `direct`.
  std::optional<WorkspaceMode> workspace_mode{};
  /// With `code`: return its last expression, its tables and its figures as outputs. Unset: true in a
  /// `context`.
  std::optional<bool> outputs{};
};

/// For a lasting sandbox.
struct SandboxRequest {
  /// `namespace`, `docker` or `native`. Unset: `namespace`.
  std::optional<Backend> backend{};
  /// One of the policy's. Unset: the caller's first.
  std::optional<std::string> profile{};
  /// An image, by name or digest. On the Docker back end it is one of the engine's. Unset: the host's system
  /// folders; docker: `pinfold-base:local`.
  std::optional<std::string> image{};
  /// An absolute path on the host. Unset: an empty scratch folder.
  std::optional<std::string> workspace{};
  /// Up to 64 absolute host paths, shown read-only at the same place.
  std::vector<std::string> read_only_paths{};
  /// `kBridge` is for Docker only. Unset: `none`; native: `host`.
  std::optional<Network> network{};
  /// Such as "example.org:443" or "*.example.org". Any entry implies `Network::kAllow`.
  std::vector<std::string> allow_hosts{};
  /// `cpus` (from 0.01), `memory_bytes` (from 4 MiB), `pids`, `scratch_bytes`, `file_bytes`, `disk_bytes`.
  /// Unset: 2, 1 GiB, 512, scratch on disk, none, 10 GiB.
  Limits limits{};
  /// Both the default and the most that one command gets.
  std::optional<double> command_timeout_seconds{};
  /// Close it once no call has used it for this long.
  std::optional<double> idle_timeout_seconds{};
  /// Strings by name, 16 KiB in all. They are for the log, and shown with a request for approval.
  std::map<std::string, std::string> labels{};
  /// Close it when the connection that made it closes, even by a crash.
  bool close_on_disconnect = false;
  /// For its commands that name none. Unset: the profile's.
  std::optional<std::string> shell{};
  /// The safe defaults to widen.
  std::vector<Permit> permit{};
  /// A folder to guard as a home, besides those of accounts. Unset: $HOME, if a shared folder holds that.
  std::optional<std::string> home{};
  /// Up to 16 more folders of the host's, which commands may change at the same place.
  std::vector<std::string> writable_paths{};
  /// The caller's toolchains, git identity and umask.
  std::optional<CallerTools> caller_tools{};
  /// Variables for its commands, which their own `env` overrides.
  std::map<std::string, std::string> env{};
  /// Where its commands start and its file calls count from, unless they say. Unset: the workspace.
  std::optional<std::string> cwd{};
  /// With an image: who runs its commands and file calls, unless they say. Unset: `sandbox`.
  std::optional<std::string> user{};
  /// `direct`: writes go straight to the host. `staged`: they wait to be applied. `tracked`: they are applied
  /// as each command ends, if the policy agrees, and can be undone. Unset: the profile's; `direct`.
  std::optional<WorkspaceMode> workspace_mode{};
  /// Fork this snapshot. What is left out is then as its sandbox had it.
  std::optional<std::string> snapshot{};
  /// A folder such as `/home/user`, for programs that expect one.
  std::optional<std::string> second_home{};
};

/// A narrower handle on a sandbox. What is unset stays as the lender has it.
struct BorrowRequest {
  std::optional<std::string> cwd{};
  std::optional<Writes> writes{};
  std::optional<double> command_timeout_seconds{};
};
// clang-format on
// END GENERATED

/// The daemon's question before it does something that the policy wants confirmed.
struct ApprovalRequest {
  /// What would run, and where, with the policy's defaults filled in.
  ExecRequest request;
  std::string rule;
  /// The question's id.
  std::string approval;
  /// "exec", "sandbox.create", "file.write", "folder.write", "tool.call", "changes.apply", "changes.undo",
  /// "sandbox.network" or "network.open".
  std::string method;
  std::uint32_t caller_uid = 0;
  std::string caller_program;
  double expires_unix = 0;

  /// For "file.write", which with no `offset` appends. For "folder.write", `content` is a piece of a tar
  /// archive.
  std::string path;
  std::string content;
  std::optional<std::uint64_t> offset;
  std::optional<std::uint32_t> mode;

  /// For "tool.call": its name, and its arguments as JSON text.
  std::string tool;
  std::string arguments;
  /// As it came over the wire, with any fields that this library does not know.
  std::string json;
  /// For "folder.write": the entries that `content` has, or has a part of.
  std::vector<std::string> names{};
  /// For "network.open": a server that is not on the allow-list.
  std::string to_host{};
  std::uint16_t to_port = 0;
};

/// For a detached command's output.
struct ReadOptions {
  Stream stream = Stream::kStdout;
  std::uint64_t offset = 0;
  /// How long to wait if there is nothing new.
  double wait_seconds = 0;
};

struct ReadFileOptions {
  /// With an image: who opens it. Unset: the sandbox's.
  std::optional<std::string> user{};
};

struct WriteOptions {
  bool append = false;
  /// Permission bits, such as 0755.
  std::optional<std::uint32_t> mode{};
  /// As in `ExecCallbacks`. Where writes need confirming, each chunk of 512 KiB is asked about.
  std::function<bool(const ApprovalRequest&)> on_approval{};
  std::function<void(const ApprovalRequest&)> on_approval_pending{};
  /// With an image: who writes it. Unset: the sandbox's.
  std::optional<std::string> user{};
};

struct ReadFolderOptions {
  /// With an image: who reads it. Unset: the sandbox's.
  std::optional<std::string> user{};
  /// A folder with more than these is refused, as a sandbox can make one of any size at no cost.
  std::uint64_t max_bytes = std::uint64_t{16} << 30;
  std::uint64_t max_entries = 1'000'000;
};

struct WriteFolderOptions {
  /// With an image: who writes it. Unset: the sandbox's.
  std::optional<std::string> user{};
  /// As in `ExecCallbacks`. Where writes need confirming, each 512 KiB of the archive is asked about.
  std::function<bool(const ApprovalRequest&)> on_approval{};
  std::function<void(const ApprovalRequest&)> on_approval_pending{};
};

struct PublishOptions {
  /// Unset: the file's own.
  std::optional<std::string> name{};
  /// Unset: by the name's ending.
  std::optional<std::string> media_type{};
  /// With an image: who opens it. Unset: the sandbox's.
  std::optional<std::string> user{};
};

}  // namespace pinfold
