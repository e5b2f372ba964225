// What the daemon answers. An empty optional is the wire's null: not applicable, or not known.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pinfold/names.hpp"
#include "pinfold/request.hpp"

namespace pinfold {

// BEGIN GENERATED structs: edit protocol/protocol.toml, and run protocol/generate.py.
// clang-format off
struct Artifact {
  std::string id{};
  std::uint64_t bytes = 0;
  std::string sha256{};
  /// `body`, `stdout`, `stderr`, or a published file's name.
  std::string name{};
  std::string media_type{};
  double expires_unix = 0;
};

/// What was kept of stdout or stderr. `bytes` and `sha256` cover the whole of it.
struct StreamResult {
  /// The whole stream, or its head, a marker and its tail. Always valid UTF-8.
  std::string text{};
  std::uint64_t bytes = 0;
  std::uint64_t dropped_bytes = 0;
  /// Whether invalid UTF-8 was replaced in `text`.
  bool lossy = false;
  std::string sha256{};
  /// With `exact_bytes`: the whole stream, or its head when bytes were dropped.
  std::optional<std::string> data{};
  /// With `exact_bytes`: what follows the dropped bytes.
  std::optional<std::string> tail_data{};
  /// With `capture.save_bytes`: the raw stream from its start.
  std::optional<Artifact> artifact{};
  /// Why `artifact` is missing, or holds only the start.
  std::optional<std::string> artifact_error{};
};

struct Usage {
  std::optional<double> cpu_seconds{};
  std::optional<std::uint64_t> peak_memory_bytes{};
};

/// What the kernel held the command to. A limit that is unset was not enforced.
struct Enforced {
  Network network = Network::kNone;
  Limits limits{};
  /// With `Network::kAllow`.
  std::vector<std::string> allow_hosts{};
};

/// A connection that the proxy would not make.
struct NetworkRefusal {
  /// Empty if the request could not be read.
  std::string host{};
  /// 0 if only its name was looked up.
  std::uint16_t port = 0;
  std::string reason{};

  bool operator==(const NetworkRefusal&) const = default;
};

/// What `code` raised and did not catch.
struct Exception {
  std::string type{};
  std::string message{};
  /// The innermost one in that code.
  std::optional<std::uint64_t> line{};
};

/// Something that `code` showed, as a notebook would.
struct CodeOutput {
  /// One of "text", "table", "image", "document".
  std::string type{};
  /// Its plain form, which every type has.
  std::string text{};
  /// It is the value of the last expression.
  bool trailing = false;
  /// Of a table. Its index comes first.
  std::vector<std::string> columns{};
  /// A table's first rows, each a list of values.
  std::optional<std::string> rows{};
  std::optional<std::uint64_t> total_rows{};
  /// That of the picture or the document; or of the whole, for a text or a table that was cut.
  std::optional<std::string> media_type{};
  /// That content, if it is small.
  std::optional<std::string> data{};
  /// That content, if it is large.
  std::optional<Artifact> artifact{};
  /// Why it could not be saved.
  std::optional<std::string> artifact_error{};
};

/// The lasting interpreter that `code` ran in.
struct ContextInfo {
  std::string name{};
  /// This call started it, and so had no earlier variables.
  bool fresh = false;
  /// It ended with this call.
  bool lost = false;
};

/// A change set: what a command did to the host's folders, in a staged or tracked workspace.
struct Changes {
  std::string id{};
  /// One of "staged", "applied", "undone", "discarded", "unknown".
  std::string state{};
  std::uint64_t added = 0;
  std::uint64_t modified = 0;
  std::uint64_t deleted = 0;
};

struct ChangeSetInfo {
  Changes changes{};
  std::string workspace{};
  /// The lasting one that it came from.
  std::optional<std::string> sandbox{};
  std::string profile{};
  double created_unix = 0;
  /// What it takes of the quota.
  std::uint64_t bytes = 0;
  /// What was left out, or moved aside.
  std::vector<std::string> notices{};
};

struct ChangedFile {
  /// From the workspace; absolute in another folder. A name that is not plain UTF-8 text is quoted as git
  /// quotes it.
  std::string path{};
  /// The bytes of a path that is quoted.
  std::optional<std::string> exact_path{};
  /// One of "added", "modified", "deleted".
  std::string change{};
  /// What it is now, or was if it is deleted. One of "file", "folder", "link", "pipe".
  std::string type{};
  std::uint32_t mode = 0;
  std::uint64_t bytes = 0;
  std::optional<std::string> sha256_before{};
  std::optional<std::string> sha256_after{};
  /// It differs from its set's once only some paths are applied or undone. One of "staged", "applied",
  /// "undone", "discarded".
  std::string state{};
};

struct SnapshotInfo {
  std::string id{};
  std::string sandbox{};
  double created_unix = 0;
  std::optional<std::string> workspace{};
  std::optional<std::string> image{};
  /// The size of its layers, which other snapshots and forks may share. Null until they are measured.
  std::optional<std::uint64_t> bytes{};
  /// The machine stopped before its files were on the disk.
  bool damaged = false;
};

/// An image in the daemon's store.
struct ImageInfo {
  /// Null if another image has taken its name.
  std::optional<std::string> name{};
  /// That of its configuration, which Docker calls its id.
  std::string digest{};
  /// It is for every caller, and not the caller's own.
  bool shared = false;
  /// The size of its layers, which other images may share.
  std::uint64_t bytes = 0;
  std::uint64_t layers = 0;
  double added_unix = 0;
  /// A sandbox or a snapshot has it.
  bool in_use = false;
  std::map<std::string, std::string> env{};
  std::optional<std::string> workdir{};
  std::optional<std::string> user{};
  /// This and `cmd` are only for the caller to know: the daemon runs neither.
  std::vector<std::string> entrypoint{};
  std::vector<std::string> cmd{};
  /// From the call that added it: what was left out or changed.
  std::vector<std::string> notices{};
};

struct RemovedImages {
  /// The images that are gone. One that has another name stays.
  std::vector<std::string> digests{};
  std::uint64_t freed_bytes = 0;
};

/// A command that was accepted, however it ended.
struct ExecResult {
  /// The execution's own id.
  std::string id{};
  /// Where it ran.
  Backend backend = Backend::kNamespace;
  /// In a lasting sandbox: which of its lives the command ran in.
  std::optional<std::uint64_t> generation{};
  /// How it ended.
  Status status = Status::kOutcomeUnknown;
  /// False if the call was cancelled, interrupted or out of time before its spawn, or the program could not
  /// start.
  bool started = false;
  /// With the status `exited`.
  std::optional<int> exit_code{};
  /// With the status `signalled`: its number.
  std::optional<int> signal{};
  /// With the status `start_failed`: the cause, such as `ENOENT`.
  std::optional<std::string> os_error{};
  /// Set unless it exited with 0, and any changes to a staged or tracked workspace were kept.
  std::optional<ErrorCode> error_code{};
  /// From the spawn to the end of the main process, or of the grace after TERM.
  double duration_seconds = 0;
  /// Which deadline was the earliest: `policy`, `sandbox`, `request` or `deadline_unix`.
  DeadlineSource deadline_source = DeadlineSource::kPolicy;
  /// What was kept of stdout.
  StreamResult stdout_stream{};
  /// What was kept of stderr.
  StreamResult stderr_stream{};
  /// The status and both streams as clean text for a model.
  std::string body{};
  /// The whole body, when `body` is only a preview.
  std::optional<Artifact> artifact{};
  /// Why the whole body could not be saved.
  std::optional<std::string> artifact_error{};
  /// That of a fresh sandbox's cgroup; less in a lasting one. Null if unknown.
  Usage usage{};
  /// `memory` if the kernel killed one of its processes for that limit; `pids` if it refused one a fork;
  /// `file_size` if that ended the main process; `disk` if it was ended for `disk_bytes`.
  std::vector<std::string> limits_hit{};
  /// What the proxy refused: the latest few, each once.
  std::vector<NetworkRefusal> network_refusals{};
  Enforced enforced{};
  /// Each default limit that this host cannot enforce, with the remedy.
  std::vector<std::string> warnings{};
  /// What was made ahead for it, if anything: `sandbox`, or `interpreter` for both.
  std::optional<std::string> stock{};
  /// The value of `code`, as JSON text.
  std::optional<std::string> result{};
  /// Why that value was dropped.
  std::optional<std::string> result_error{};
  /// What `code` raised and did not catch.
  std::optional<Exception> exception{};
  /// The lasting interpreter that `code` ran in.
  std::optional<ContextInfo> context{};
  /// The result as it came over the wire, with any fields that this library does not know.
  std::string json{};
  /// Sentences that are in the body too: a file was moved aside, the command met its sandbox, a tool of the
  /// caller's was left out, or the host or an outer limit ran out.
  std::vector<std::string> notices{};
  /// Its change set. Null if the workspace is direct, or nothing changed.
  std::optional<Changes> changes{};
  /// That of its image, if that is from the daemon's store.
  std::optional<std::string> image_digest{};
  /// What `code` showed, in order.
  std::vector<CodeOutput> outputs{};
};

struct SandboxInfo {
  std::string id{};
  Backend backend = Backend::kNamespace;
  /// One of "running", "stopping", "stopped", "lost", "damaged".
  std::string state{};
  /// Starts at 1, and goes up when a command restarts it after a stop.
  std::uint64_t generation = 0;
  std::optional<std::string> workspace{};
  std::optional<std::string> image{};
  Enforced enforced{};
  std::map<std::string, std::string> labels{};
  std::vector<std::string> warnings{};
  std::vector<std::string> writable_paths{};
  WorkspaceMode workspace_mode = WorkspaceMode::kDirect;
  std::optional<std::string> image_digest{};
};

/// A folder that was copied into or out of a sandbox.
struct FolderResult {
  /// Its files, links and folders, itself included.
  std::uint64_t entries = 0;
  /// The sizes of its files, added up.
  std::uint64_t file_bytes = 0;
  /// The size of the archive that carried it.
  std::uint64_t bytes = 0;
  /// What was left out, or moved aside.
  std::vector<std::string> notices{};
  std::optional<Changes> changes{};
};

/// What is in use now. Each is null where it is not known.
struct LiveUsage {
  /// So far. Two readings give the rate.
  std::optional<double> cpu_seconds{};
  /// Without the cache of files, which the kernel can take back.
  std::optional<std::uint64_t> memory_bytes{};
  /// In layers, as last measured.
  std::optional<std::uint64_t> disk_bytes{};
};

/// What all sandboxes use, or all of one caller's, and the policy's totals for that.
struct TotalStatus {
  /// Null for the whole host.
  std::optional<std::uint32_t> caller_uid{};
  LiveUsage usage{};
  std::optional<double> max_cpus{};
  std::optional<std::uint64_t> max_memory_bytes{};
  std::optional<std::uint64_t> max_disk_bytes{};
};

struct CommandStatus {
  std::string id{};
  std::uint32_t caller_uid = 0;
  /// One of "awaiting_approval", "queued", "running".
  std::string state{};
  Backend backend = Backend::kNamespace;
  std::string profile{};
  std::optional<std::string> sandbox{};
  double age_seconds = 0;
  /// The start of what it runs, redacted as in the log.
  std::string summary{};
  std::map<std::string, std::string> labels{};
  /// That of its fresh sandbox. A lasting sandbox's is in that sandbox's entry.
  LiveUsage usage{};
};

struct SandboxStatus {
  /// Its labels and its allow-list are left out only if all sandboxes' together pass 8 MiB.
  SandboxInfo info{};
  std::uint32_t caller_uid = 0;
  std::string profile{};
  /// Since it was made, or since the daemon found it as it started.
  double age_seconds = 0;
  /// Processes may be running that belong to no command.
  bool services = false;
  /// That of all its commands and services.
  LiveUsage usage{};
};

/// The lists hold the caller's own, and for an operator everybody's. The counts are the whole daemon's.
struct ServerStatus {
  std::vector<CommandStatus> commands{};
  std::vector<SandboxStatus> sandboxes{};
  std::uint64_t running = 0;
  std::uint64_t max_running = 0;
  std::uint64_t queued = 0;
  std::uint64_t max_queued = 0;
  std::uint64_t stock = 0;
  std::uint64_t max_stock = 0;
  /// As it came over the wire.
  std::string json{};
  /// The host's first, and then each caller's.
  std::vector<TotalStatus> totals{};
};

struct ServerInfo {
  std::string version{};
  int protocol = 0;
  std::vector<std::string> features{};
  /// One of "v1", "v2", "v1+v2", "none".
  std::string cgroup{};
  /// What this host lacks, with the remedy.
  std::vector<std::string> warnings{};
  /// The SHA-256 of the policy file in force, or `built-in`.
  std::string policy{};
  /// The folders that any of the caller's profiles makes writable unasked.
  std::vector<std::string> writable_paths{};
};
// clang-format on
// END GENERATED

struct OutputChunk {
  std::string bytes;
  /// Of the first byte. It is past the one asked for if that is no longer kept.
  std::uint64_t offset = 0;
  std::uint64_t next_offset = 0;
  /// The command has ended, and there is no more.
  bool eof = false;
};

}  // namespace pinfold
