// The parameters and the result of every method. Those that are public are in include/pinfold.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include "pinfold/codeact.hpp"
#include "pinfold/request.hpp"
#include "pinfold/result.hpp"

namespace pinfold::protocol {

using Json = nlohmann::json;

// BEGIN GENERATED messages: edit protocol/protocol.toml, and run protocol/generate.py.
// clang-format off
/// No parameters, or no result.
struct Empty {
};

/// The result of `exec` with `detach`.
struct ExecDetached {
  std::string id{};
};

struct Caller {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  int pid = 0;
  std::optional<std::string> program{};
};

struct ErrorData {
  ErrorCode error_code = ErrorCode::kUnrecognised;
  std::optional<std::string> os_error{};
  std::optional<int> number{};
};

/// The `error` member of a JSON-RPC reply.
struct ErrorReply {
  int code = 0;
  std::string message{};
  ErrorData data{};
};

struct ServerKillParams {
  std::string id{};
};

struct ServerMetricsResult {
  std::string text{};
};

struct ExecParams {
  ExecRequest request{};
  /// Send `exec.output` notifications.
  bool live_output = false;
  /// Reply with its `id` once it has started, and leave it running.
  bool detach = false;
};

struct ExecStdinParams {
  Json request{};
  std::optional<std::string> execution{};
  std::optional<std::string> data{};
  bool eof = false;
};

struct ExecStdinResult {
  bool written = false;
};

struct ExecResizeParams {
  Json request{};
  std::optional<std::string> execution{};
  std::uint16_t rows = 24;
  std::uint16_t columns = 80;
};

struct ExecSignalParams {
  Json request{};
  std::optional<std::string> execution{};
  Json signal{};
};

struct ExecSignalResult {
  bool sent = false;
};

struct ExecReadParams {
  std::string execution{};
  std::optional<Stream> stream{};
  std::optional<std::uint64_t> offset{};
  std::optional<std::uint64_t> max_bytes{};
  std::optional<double> wait_seconds{};
  bool exact_bytes = false;
  bool plain_text = false;
};

struct ExecReadResult {
  std::optional<std::string> text{};
  /// In place of `text`, with `exact_bytes`.
  std::optional<std::string> data{};
  std::uint64_t offset = 0;
  std::uint64_t next_offset = 0;
  bool eof = false;
};

struct ExecWaitParams {
  std::string execution{};
  std::optional<double> wait_seconds{};
};

struct ExecWaitResult {
  std::optional<ExecResult> result{};
};

struct ExecListResult {
  std::vector<std::string> executions{};
};

struct CancelParams {
  Json request{};
  std::optional<std::string> execution{};
};

struct CancelResult {
  bool cancelled = false;
};

struct SandboxListResult {
  std::vector<SandboxInfo> sandboxes{};
};

struct SandboxBorrowParams {
  std::string sandbox{};
  std::optional<std::string> cwd{};
  std::optional<Writes> writes{};
  std::optional<double> command_timeout_seconds{};
};

struct SandboxBorrowResult {
  std::string sandbox{};
};

struct SandboxTieParams {
  std::string sandbox{};
};

struct SandboxStopParams {
  std::string sandbox{};
  std::optional<std::uint64_t> generation{};
};

struct SandboxCloseParams {
  std::string sandbox{};
};

struct SandboxNetworkParams {
  std::string sandbox{};
  /// `kBridge` is for Docker only. Unset: `none`; native: `host`.
  std::optional<Network> network{};
  /// Such as "example.org:443" or "*.example.org". Any entry implies `Network::kAllow`.
  std::vector<std::string> allow_hosts{};
};

struct PortOpenParams {
  std::optional<std::string> sandbox{};
  Json request{};
  std::uint16_t port = 0;
};

struct SandboxSnapshotParams {
  std::string sandbox{};
};

struct SandboxRestoreParams {
  std::string sandbox{};
  std::string snapshot{};
};

struct SnapshotListResult {
  std::vector<SnapshotInfo> snapshots{};
};

struct SnapshotDeleteParams {
  std::string snapshot{};
};

struct ImageImportParams {
  std::string name{};
  bool stream = false;
  /// For every caller.
  bool shared = false;
  std::optional<std::string> profile{};
  /// Where the client got it, for the log.
  std::optional<std::string> source{};
};

struct ImageSaveParams {
  std::string sandbox{};
  std::string name{};
  /// For every caller.
  bool shared = false;
};

struct ImageExportParams {
  std::string name{};
  bool stream = false;
  /// For every caller.
  bool shared = false;
  std::optional<std::string> profile{};
};

struct ImageExportResult {
  std::uint64_t bytes = 0;
};

struct ImageListParams {
  std::optional<std::string> profile{};
};

struct ImageListResult {
  std::vector<ImageInfo> images{};
};

struct ImageRemoveParams {
  std::string name{};
  /// For every caller.
  bool shared = false;
  std::optional<std::string> profile{};
};

struct ImagePruneParams {
  /// Those with a name too.
  bool all = false;
  /// For every caller.
  bool shared = false;
  std::optional<std::string> profile{};
};

struct ChangesSetsParams {
  /// Only those of this folder.
  std::optional<std::string> workspace{};
  /// Only those of this lasting sandbox.
  std::optional<std::string> sandbox{};
  /// Unset: 1,000.
  std::optional<std::uint64_t> max_sets{};
};

struct ChangesSetsResult {
  std::vector<ChangeSetInfo> sets{};
};

struct ChangesListParams {
  std::string changes{};
  std::optional<std::uint64_t> offset{};
  /// Unset: 1,000.
  std::optional<std::uint64_t> max_files{};
};

struct ChangesListResult {
  ChangeSetInfo set{};
  std::vector<ChangedFile> files{};
  std::uint64_t next_offset = 0;
  bool eof = false;
};

struct ChangesDiffParams {
  std::string changes{};
  /// Only these files, and what is in these folders.
  std::vector<std::string> paths{};
  std::optional<std::uint64_t> offset{};
  std::optional<std::uint64_t> max_bytes{};
};

struct ChangesDiffResult {
  std::string text{};
  std::uint64_t next_offset = 0;
  bool eof = false;
};

struct ChangesApplyParams {
  std::string changes{};
  std::vector<std::string> paths{};
};

struct ChangesUndoParams {
  std::string changes{};
  std::vector<std::string> paths{};
};

struct ChangesDiscardParams {
  std::string changes{};
};

struct FileReadParams {
  std::string sandbox{};
  std::string path{};
  std::optional<std::uint64_t> offset{};
  std::optional<std::uint64_t> max_bytes{};
  bool stream = false;
  std::optional<std::string> user{};
};

struct FileReadResult {
  std::optional<std::string> data{};
  /// With `stream`, in place of `data`: how many were sent.
  std::optional<std::uint64_t> bytes{};
  bool eof = false;
  std::uint64_t file_bytes = 0;
};

struct FileWriteParams {
  std::string sandbox{};
  std::string path{};
  std::optional<std::string> data{};
  std::optional<std::uint64_t> offset{};
  bool append = false;
  std::optional<std::uint64_t> mode{};
  bool more = false;
  std::optional<std::string> upload{};
  bool abort = false;
  bool stream = false;
  std::optional<std::string> user{};
};

struct FileWriteResult {
  std::uint64_t file_bytes = 0;
  std::vector<std::string> notices{};
  std::optional<Changes> changes{};
};

struct FolderReadParams {
  std::string sandbox{};
  std::string path{};
  bool stream = false;
  std::optional<std::string> user{};
};

struct FolderWriteParams {
  std::string sandbox{};
  std::string path{};
  bool stream = false;
  std::optional<std::string> user{};
};

struct ArtifactPublishParams {
  std::string sandbox{};
  std::string path{};
  std::optional<std::string> name{};
  std::optional<std::string> media_type{};
  std::optional<std::string> user{};
};

struct ArtifactReadParams {
  std::string artifact{};
  std::optional<std::uint64_t> offset{};
  std::optional<std::uint64_t> max_bytes{};
  bool stream = false;
};

struct ArtifactReadResult {
  std::optional<std::string> data{};
  /// With `stream`, in place of `data`: how many were sent.
  std::optional<std::uint64_t> bytes{};
  bool eof = false;
};

struct ArtifactListResult {
  std::vector<Artifact> artifacts{};
};

struct ArtifactDeleteParams {
  std::string artifact{};
};

struct ApprovalListResult {
  std::vector<Json> approvals{};
  std::uint64_t more = 0;
};

struct ApprovalAnswerParams {
  std::string approval{};
  /// One of "approve", "reject".
  std::string decision{};
  std::optional<std::string> reason{};
};

struct ApprovalRequestResult {
  /// One of "approve", "reject".
  std::string decision{};
  /// For the log.
  std::optional<std::string> reason{};
};

struct ApprovalPendingParams {
  Json request{};
  std::string approval{};
  std::string rule{};
  double expires_unix = 0;
};

struct ExecOutputParams {
  Json request{};
  Stream stream = Stream::kStdout;
  std::optional<std::string> text{};
  /// In place of `text`, with `exact_bytes`.
  std::optional<std::string> data{};
};

struct StreamOpenParams {
  Json request{};
};

struct ImageProgressParams {
  Json request{};
  std::uint64_t done_bytes = 0;
  std::uint64_t total_bytes = 0;
};

struct ToolCallParams {
  Json request{};
  std::string id{};
  std::string name{};
  Json arguments{};
};

struct ModelCompleteParams {
  Json request{};
  std::vector<Message> messages{};
};

struct ModelCompleteResult {
  std::string text{};
};

struct CodeactEventParams {
  Json request{};
  std::uint64_t step = 0;
  /// One of "step.start", "model.reply", "code", "tool.call", "tool.result", "step.end", "final".
  std::string type{};
  std::optional<std::string> text{};
  /// As the model spelt it.
  std::optional<std::string> language{};
  std::optional<std::string> code{};
  std::optional<std::string> id{};
  std::optional<std::string> name{};
  Json arguments{};
  Json result{};
  std::optional<std::string> error{};
  std::optional<ExecResult> execution{};
  std::optional<std::string> feedback{};
  std::optional<std::string> output{};
};

using ServerInfoParams = Empty;
using ServerInfoResult = ServerInfo;
using ServerStatusParams = Empty;
using ServerStatusResult = ServerStatus;
using ServerKillResult = Empty;
using ServerMetricsParams = Empty;
using ExecResizeResult = Empty;
using ExecListParams = Empty;
using CodeactRunParams = CodeActRequest;
using CodeactRunResult = CodeActResult;
using SandboxCreateParams = SandboxRequest;
using SandboxCreateResult = SandboxInfo;
using SandboxListParams = Empty;
using SandboxTieResult = Empty;
using SandboxStopResult = SandboxInfo;
using SandboxCloseResult = Empty;
using SandboxNetworkResult = SandboxInfo;
using PortOpenResult = Empty;
using SandboxSnapshotResult = SnapshotInfo;
using SandboxRestoreResult = SandboxInfo;
using SnapshotListParams = Empty;
using SnapshotDeleteResult = Empty;
using ImageImportResult = ImageInfo;
using ImageSaveResult = ImageInfo;
using ImageRemoveResult = RemovedImages;
using ImagePruneResult = RemovedImages;
using ChangesApplyResult = ChangeSetInfo;
using ChangesUndoResult = ChangeSetInfo;
using ChangesDiscardResult = ChangeSetInfo;
using FolderReadResult = FolderResult;
using FolderWriteResult = FolderResult;
using ArtifactPublishResult = Artifact;
using ArtifactListParams = Empty;
using ArtifactDeleteResult = Empty;
using ApprovalListParams = Empty;
using ApprovalAnswerResult = Empty;
using ApprovalRequestParams = Json;
using ToolCallResult = Json;

/// The methods that a client may call.
enum class Method : std::uint8_t {
  kServerInfo,
  kServerStatus,
  kServerKill,
  kServerMetrics,
  kExec,
  kExecStdin,
  kExecResize,
  kExecSignal,
  kExecRead,
  kExecWait,
  kExecList,
  kCancel,
  kCodeactRun,
  kSandboxCreate,
  kSandboxList,
  kSandboxBorrow,
  kSandboxTie,
  kSandboxStop,
  kSandboxClose,
  kSandboxNetwork,
  kPortOpen,
  kSandboxSnapshot,
  kSandboxRestore,
  kSnapshotList,
  kSnapshotDelete,
  kImageImport,
  kImageSave,
  kImageExport,
  kImageList,
  kImageRemove,
  kImagePrune,
  kChangesSets,
  kChangesList,
  kChangesDiff,
  kChangesApply,
  kChangesUndo,
  kChangesDiscard,
  kFileRead,
  kFileWrite,
  kFolderRead,
  kFolderWrite,
  kArtifactPublish,
  kArtifactRead,
  kArtifactList,
  kArtifactDelete,
  kApprovalList,
  kApprovalAnswer,
};

inline constexpr auto kMethodNames = detail::list(
    "server.info", "server.status", "server.kill", "server.metrics", "exec", "exec.stdin", "exec.resize",
    "exec.signal", "exec.read", "exec.wait", "exec.list", "cancel", "codeact.run", "sandbox.create",
    "sandbox.list", "sandbox.borrow", "sandbox.tie", "sandbox.stop", "sandbox.close", "sandbox.network",
    "port.open", "sandbox.snapshot", "sandbox.restore", "snapshot.list", "snapshot.delete", "image.import",
    "image.save", "image.export", "image.list", "image.remove", "image.prune", "changes.sets", "changes.list",
    "changes.diff", "changes.apply", "changes.undo", "changes.discard", "file.read", "file.write",
    "folder.read", "folder.write", "artifact.publish", "artifact.read", "artifact.list", "artifact.delete",
    "approval.list", "approval.answer");
inline constexpr auto kFeatures = detail::list(
    "exec", "namespace", "native", "docker", "live_output", "stdin_open", "artifacts", "sandboxes", "files",
    "images", "policy", "approvals", "audit", "code", "tools", "contexts", "codeact", "stock", "status",
    "metrics", "allow", "tty", "detach", "tie", "shell", "permit", "more", "streams", "caller_tools",
    "writable_paths", "folders", "disk", "changes", "snapshots", "image_store", "record", "totals",
    "set_network", "ports", "outputs", "second_home", "image_export");
// clang-format on
// END GENERATED

constexpr std::optional<Method> method_named(std::string_view name) {
  for (std::size_t index = 0; index < kMethodNames.size(); ++index) {
    if (kMethodNames[index] == name) return static_cast<Method>(index);
  }
  return std::nullopt;
}

}  // namespace pinfold::protocol
