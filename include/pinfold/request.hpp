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

struct Limits {
  std::optional<double> cpus{};
  std::optional<std::uint64_t> memory_bytes{};
  std::optional<std::uint64_t> pids{};
  std::optional<std::uint64_t> scratch_bytes{};
  /// For each file that a command writes.
  std::optional<std::uint64_t> file_bytes{};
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
  std::string name;
  std::string description{};
  /// JSON Schema, as text. Empty: any object.
  std::string input_schema{};
  /// From the arguments to the result, both as JSON text. What it throws is raised in the code. Calls run on
  /// threads of the client's, several at once; one that outlasts its command is waited for by ~Client.
  std::function<std::string(const std::string&)> call{};
};

struct ExecRequest {
  /// Exactly one of these three: text for the `shell`, a program and its arguments, or source.
  std::optional<std::string> command{};
  std::vector<std::string> argv{};
  std::optional<std::string> code{};

  // These go with `code`.
  /// Unset: Python.
  std::optional<Language> language{};
  /// A program in the sandbox, such as a venv's Python.
  std::optional<std::string> interpreter{};
  std::vector<Tool> tools{};
  std::optional<std::uint64_t> max_tool_calls{};
  /// In a lasting sandbox: an interpreter of this name, whose variables last between calls.
  std::optional<std::string> context{};
  /// End that interpreter first, and start anew.
  bool reset_context = false;

  /// Run in this lasting sandbox. The members from here to `limits` describe a fresh one, and must then be
  /// unset.
  std::optional<std::string> sandbox{};
  std::optional<Backend> backend{};
  std::optional<std::string> profile{};
  /// A Docker image; for the namespace back end, a root file system of that name in the daemon's image
  /// folder.
  std::optional<std::string> image{};
  /// An absolute path on the host. Unset: an empty scratch folder.
  std::optional<std::string> workspace{};
  /// Absolute host paths that appear, read-only, at the same place in the sandbox.
  std::vector<std::string> read_only_paths{};
  std::optional<Network> network{};
  /// Such as "example.org:443" or "*.example.org". Any entry implies `Network::kAllow`.
  std::vector<std::string> allow_hosts{};
  Limits limits{};

  /// With an image: a name or uid in it. Unset: the sandbox's own user.
  std::optional<std::string> user{};
  std::optional<std::string> cwd{};
  std::map<std::string, std::string> env{};
  /// Any bytes. Unset, and without `stdin_open`: /dev/null.
  std::optional<std::string> stdin_data{};
  /// Keep stdin open for `Execution::write_stdin`.
  bool stdin_open = false;
  /// Give it a new pseudo-terminal for all three streams. What that shows comes as stdout.
  bool tty = false;
  /// Unset: 24 by 80.
  std::optional<TtySize> tty_size{};

  std::optional<double> timeout_seconds{};
  std::optional<double> deadline_unix{};

  CaptureLimits capture{};
  BodyLimits body_limits{};
  /// Send stderr to stdout, in the order written.
  bool merge_streams = false;
  /// Return the exact bytes beside the text.
  bool exact_bytes = false;
  std::map<std::string, std::string> labels{};

  /// The program that runs `command`; or "auto", for bash where the sandbox has it. Unset: the sandbox's,
  /// else the profile's, else /bin/sh.
  std::optional<std::string> shell{};
  /// The safe defaults to widen. With `sandbox`, only those that it was made with.
  std::vector<Permit> permit{};
  /// A folder to guard as a home, besides those of accounts. Unset: $HOME, if a shared folder holds that.
  std::optional<std::string> home{};
};

/// For a lasting sandbox. The members up to `limits` mean what they do in `ExecRequest`.
struct SandboxRequest {
  std::optional<Backend> backend{};
  std::optional<std::string> profile{};
  std::optional<std::string> image{};
  std::optional<std::string> workspace{};
  std::vector<std::string> read_only_paths{};
  std::optional<Network> network{};
  std::vector<std::string> allow_hosts{};
  Limits limits{};
  /// Both the default and the most that one command gets.
  std::optional<double> command_timeout_seconds{};
  /// Close it once no call has used it for this long.
  std::optional<double> idle_timeout_seconds{};
  std::map<std::string, std::string> labels{};
  /// Close it when the connection that made it closes, even by a crash.
  bool close_on_disconnect = false;
  /// These three mean what they do in `ExecRequest`.
  std::optional<std::string> shell{};
  std::vector<Permit> permit{};
  std::optional<std::string> home{};
};

/// A narrower handle on a sandbox. What is unset stays as the lender has it.
struct BorrowRequest {
  std::optional<std::string> cwd{};
  std::optional<Writes> writes{};
  std::optional<double> command_timeout_seconds{};
};

/// The daemon's question before it does something that the policy wants confirmed.
struct ApprovalRequest {
  /// What would run, and where, with the policy's defaults filled in.
  ExecRequest request;
  std::string rule;
  /// The question's id.
  std::string approval;
  /// "exec", "sandbox.create", "file.write" or "tool.call".
  std::string method;
  std::uint32_t caller_uid = 0;
  std::string caller_program;
  double expires_unix = 0;

  /// For "file.write". With no `offset` it appends.
  std::string path;
  std::string content;
  std::optional<std::uint64_t> offset;
  std::optional<std::uint32_t> mode;

  /// For "tool.call": its name, and its arguments as JSON text.
  std::string tool;
  std::string arguments;
  /// As it came over the wire, with any fields that this library does not know.
  std::string json;
};

/// For a detached command's output.
struct ReadOptions {
  Stream stream = Stream::kStdout;
  std::uint64_t offset = 0;
  /// How long to wait if there is nothing new.
  double wait_seconds = 0;
};

struct WriteOptions {
  bool append = false;
  /// Permission bits, such as 0755.
  std::optional<std::uint32_t> mode{};
  /// As in `ExecCallbacks`. Where writes need confirming, each chunk of 512 KiB is asked about.
  std::function<bool(const ApprovalRequest&)> on_approval{};
  std::function<void(const ApprovalRequest&)> on_approval_pending{};
};

struct PublishOptions {
  /// Unset: the file's own.
  std::optional<std::string> name{};
  /// Unset: by the name's ending.
  std::optional<std::string> media_type{};
};

}  // namespace pinfold
