// The table of each struct's fields, and the codec's entry points for it.
#include <array>
#include <utility>

#include "protocol/codec.hpp"
#include "protocol/field.hpp"

namespace pinfold::protocol {

template <class T>
struct Table;

template <class T>
Fields fields_of() {
  return Table<T>::kFields;
}

template <class T>
T read_params(Json params) {
  T value;
  parse_struct(fields_of<T>(), params, &value, nullptr);
  return value;
}

template <class T>
T read_message(const Json& json) {
  T value;
  read_struct(fields_of<T>(), json, &value);
  return value;
}

template <class T>
Json to_json(T value) {
  return write_struct(fields_of<T>(), &value, Take::kMove);
}

#define PINFOLD_FIELD(Struct, member, ...)                                                             \
  Field {                                                                                              \
    .type = &kType<decltype(std::declval<Struct>().member)>,                                           \
    .locate = [](void* object) -> void* { return &static_cast<Struct*>(object)->member; }, __VA_ARGS__ \
  }

#define PINFOLD_MESSAGE(Struct)                          \
  template <>                                            \
  struct Table<Struct> {                                 \
    static constexpr Fields kFields = kFieldsOf##Struct; \
  };                                                     \
  template Fields fields_of<Struct>();                   \
  template Struct read_message<Struct>(const Json&);     \
  template Json to_json<Struct>(Struct);

#define PINFOLD_PARAMS(Struct) \
  PINFOLD_MESSAGE(Struct)      \
  template Struct read_params<Struct>(Json);

// BEGIN GENERATED tables: edit protocol/protocol.toml, and run protocol/generate.py.
// clang-format off
constexpr std::array<Field, 6> kFieldsOfLimits{{
    PINFOLD_FIELD(Limits, cpus, .name = "cpus"),
    PINFOLD_FIELD(Limits, memory_bytes, .name = "memory_bytes"),
    PINFOLD_FIELD(Limits, pids, .name = "pids"),
    PINFOLD_FIELD(Limits, scratch_bytes, .name = "scratch_bytes"),
    PINFOLD_FIELD(Limits, file_bytes, .name = "file_bytes"),
    PINFOLD_FIELD(Limits, disk_bytes, .name = "disk_bytes"),
}};
PINFOLD_PARAMS(Limits)

constexpr std::array<Field, 3> kFieldsOfCaptureLimits{{
    PINFOLD_FIELD(CaptureLimits, head_bytes, .name = "head_bytes", .omit = true),
    PINFOLD_FIELD(CaptureLimits, tail_bytes, .name = "tail_bytes", .omit = true),
    PINFOLD_FIELD(CaptureLimits, save_bytes, .name = "save_bytes", .omit = true),
}};
PINFOLD_PARAMS(CaptureLimits)

constexpr std::array<Field, 2> kFieldsOfBodyLimits{{
    PINFOLD_FIELD(BodyLimits, max_chars, .name = "max_chars", .omit = true),
    PINFOLD_FIELD(BodyLimits, preview_chars, .name = "preview_chars", .omit = true),
}};
PINFOLD_PARAMS(BodyLimits)

constexpr std::array<Field, 2> kFieldsOfTtySize{{
    PINFOLD_FIELD(TtySize, rows, .name = "rows", .required = true, .least = 1, .most = 65535),
    PINFOLD_FIELD(TtySize, columns, .name = "columns", .required = true, .least = 1, .most = 65535),
}};
PINFOLD_PARAMS(TtySize)

constexpr std::array<Field, 3> kFieldsOfTool{{
    PINFOLD_FIELD(Tool, name, .name = "name", .required = true),
    PINFOLD_FIELD(Tool, description, .name = "description", .omit = true),
    PINFOLD_FIELD(Tool, input_schema, .name = "input_schema", .form = Form::kJsonText, .omit = true),
}};
PINFOLD_PARAMS(Tool)

constexpr std::array<Field, 10> kFieldsOfCallerTools{{
    PINFOLD_FIELD(CallerTools, roots, .name = "roots", .omit = true),
    PINFOLD_FIELD(CallerTools, credential_files, .name = "credential_files", .omit = true),
    PINFOLD_FIELD(CallerTools, path, .name = "path", .omit = true),
    PINFOLD_FIELD(CallerTools, env, .name = "env", .omit = true),
    PINFOLD_FIELD(CallerTools, git_name, .name = "git_name", .omit = true),
    PINFOLD_FIELD(CallerTools, git_email, .name = "git_email", .omit = true),
    PINFOLD_FIELD(CallerTools, umask, .name = "umask", .omit = true),
    PINFOLD_FIELD(CallerTools, left_out, .name = "left_out", .omit = true),
    PINFOLD_FIELD(CallerTools, git_ignore, .name = "git_ignore", .omit = true),
    PINFOLD_FIELD(CallerTools, workspace_alias, .name = "workspace_alias", .omit = true),
}};
PINFOLD_PARAMS(CallerTools)

constexpr std::array<Field, 39> kFieldsOfExecRequest{{
    PINFOLD_FIELD(ExecRequest, command, .name = "command", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, argv, .name = "argv", .omit = true, .if_empty = "it must name a program", .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, code, .name = "code", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, language, .name = "language", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, interpreter, .name = "interpreter", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, tools, .name = "tools", .omit = true, .log = Log::kNames, .approver = true),
    PINFOLD_FIELD(ExecRequest, max_tool_calls, .name = "max_tool_calls", .omit = true),
    PINFOLD_FIELD(ExecRequest, context, .name = "context", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, reset_context, .name = "reset_context", .omit = true),
    PINFOLD_FIELD(ExecRequest, sandbox, .name = "sandbox", .omit = true, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(ExecRequest, backend, .name = "backend", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, profile, .name = "profile", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, image, .name = "image", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, workspace, .name = "workspace", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, read_only_paths, .name = "read_only_paths", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, network, .name = "network", .form = Form::kNetwork, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(ExecRequest, allow_hosts, .name = "allow", .form = Form::kHosts, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(ExecRequest, limits, .name = "limits", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(ExecRequest, user, .name = "user", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, cwd, .name = "cwd", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, env, .name = "env", .omit = true, .scope = Scope::kProcess, .log = Log::kNames, .log_as = "env_names", .approver = true),
    PINFOLD_FIELD(ExecRequest, stdin_data, .name = "stdin_base64", .text_name = "stdin", .form = Form::kBase64, .omit = true, .log = Log::kSize, .log_as = "stdin_bytes", .approver = true),
    PINFOLD_FIELD(ExecRequest, stdin_open, .name = "stdin_open", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, tty, .name = "tty", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, tty_size, .name = "tty_size", .omit = true),
    PINFOLD_FIELD(ExecRequest, timeout_seconds, .name = "timeout_seconds", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, deadline_unix, .name = "deadline_unix", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(ExecRequest, capture, .name = "capture", .omit = true),
    PINFOLD_FIELD(ExecRequest, body_limits, .name = "body_limits", .omit = true),
    PINFOLD_FIELD(ExecRequest, merge_streams, .name = "merge_streams", .omit = true, .scope = Scope::kProcess),
    PINFOLD_FIELD(ExecRequest, exact_bytes, .name = "exact_bytes", .omit = true),
    PINFOLD_FIELD(ExecRequest, labels, .name = "labels", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, shell, .name = "shell", .omit = true, .log = Log::kValue, .log_unless = "/bin/sh", .approver = true),
    PINFOLD_FIELD(ExecRequest, permit, .name = "permit", .omit = true, .scope = Scope::kSandbox, .repeatable = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, home, .name = "home", .omit = true, .scope = Scope::kSandbox),
    PINFOLD_FIELD(ExecRequest, writable_paths, .name = "writable_paths", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecRequest, caller_tools, .name = "caller_tools", .omit = true, .scope = Scope::kSandbox, .approver = true),
    PINFOLD_FIELD(ExecRequest, workspace_mode, .name = "workspace_mode", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .log_unless = "direct", .approver = true),
    PINFOLD_FIELD(ExecRequest, outputs, .name = "outputs", .omit = true),
}};
PINFOLD_PARAMS(ExecRequest)

constexpr std::array<Field, 23> kFieldsOfSandboxRequest{{
    PINFOLD_FIELD(SandboxRequest, backend, .name = "backend", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, profile, .name = "profile", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, image, .name = "image", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, workspace, .name = "workspace", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, read_only_paths, .name = "read_only_paths", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, network, .name = "network", .form = Form::kNetwork, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(SandboxRequest, allow_hosts, .name = "allow", .form = Form::kHosts, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(SandboxRequest, limits, .name = "limits", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(SandboxRequest, command_timeout_seconds, .name = "command_timeout_seconds", .omit = true),
    PINFOLD_FIELD(SandboxRequest, idle_timeout_seconds, .name = "idle_timeout_seconds", .omit = true),
    PINFOLD_FIELD(SandboxRequest, labels, .name = "labels", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, close_on_disconnect, .name = "close_on_disconnect", .omit = true),
    PINFOLD_FIELD(SandboxRequest, shell, .name = "shell", .omit = true, .log = Log::kValue, .log_unless = "/bin/sh", .approver = true),
    PINFOLD_FIELD(SandboxRequest, permit, .name = "permit", .omit = true, .scope = Scope::kSandbox, .repeatable = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, home, .name = "home", .omit = true, .scope = Scope::kSandbox),
    PINFOLD_FIELD(SandboxRequest, writable_paths, .name = "writable_paths", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, caller_tools, .name = "caller_tools", .omit = true, .scope = Scope::kSandbox, .approver = true),
    PINFOLD_FIELD(SandboxRequest, env, .name = "env", .omit = true, .scope = Scope::kProcess, .log = Log::kNames, .log_as = "env_names", .approver = true),
    PINFOLD_FIELD(SandboxRequest, cwd, .name = "cwd", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, user, .name = "user", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(SandboxRequest, workspace_mode, .name = "workspace_mode", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .log_unless = "direct", .approver = true),
    PINFOLD_FIELD(SandboxRequest, snapshot, .name = "snapshot", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(SandboxRequest, second_home, .name = "second_home", .omit = true),
}};
PINFOLD_PARAMS(SandboxRequest)

constexpr std::array<Field, 3> kFieldsOfBorrowRequest{{
    PINFOLD_FIELD(BorrowRequest, cwd, .name = "cwd", .omit = true),
    PINFOLD_FIELD(BorrowRequest, writes, .name = "writes", .omit = true),
    PINFOLD_FIELD(BorrowRequest, command_timeout_seconds, .name = "command_timeout_seconds", .omit = true),
}};
PINFOLD_PARAMS(BorrowRequest)

constexpr std::array<Field, 6> kFieldsOfArtifact{{
    PINFOLD_FIELD(Artifact, id, .name = "id", .log = Log::kValue),
    PINFOLD_FIELD(Artifact, bytes, .name = "bytes", .log = Log::kValue),
    PINFOLD_FIELD(Artifact, sha256, .name = "sha256", .log = Log::kValue),
    PINFOLD_FIELD(Artifact, name, .name = "name"),
    PINFOLD_FIELD(Artifact, media_type, .name = "media_type"),
    PINFOLD_FIELD(Artifact, expires_unix, .name = "expires_unix"),
}};
PINFOLD_MESSAGE(Artifact)

constexpr std::array<Field, 9> kFieldsOfStreamResult{{
    PINFOLD_FIELD(StreamResult, text, .name = "text"),
    PINFOLD_FIELD(StreamResult, bytes, .name = "bytes", .log = Log::kValue),
    PINFOLD_FIELD(StreamResult, dropped_bytes, .name = "dropped_bytes"),
    PINFOLD_FIELD(StreamResult, lossy, .name = "lossy"),
    PINFOLD_FIELD(StreamResult, sha256, .name = "sha256", .log = Log::kValue),
    PINFOLD_FIELD(StreamResult, data, .name = "base64", .form = Form::kBase64, .omit = true),
    PINFOLD_FIELD(StreamResult, tail_data, .name = "tail_base64", .form = Form::kBase64, .omit = true),
    PINFOLD_FIELD(StreamResult, artifact, .name = "artifact", .log = Log::kValue),
    PINFOLD_FIELD(StreamResult, artifact_error, .name = "artifact_error"),
}};
PINFOLD_MESSAGE(StreamResult)

constexpr std::array<Field, 2> kFieldsOfUsage{{
    PINFOLD_FIELD(Usage, cpu_seconds, .name = "cpu_seconds", .log = Log::kValue),
    PINFOLD_FIELD(Usage, peak_memory_bytes, .name = "peak_memory_bytes", .log = Log::kValue),
}};
PINFOLD_MESSAGE(Usage)

constexpr std::array<Field, 8> kFieldsOfEnforced{{
    PINFOLD_FIELD(Enforced, network, .name = "network"),
    PINFOLD_FIELD(Enforced, limits.cpus, .name = "cpus"),
    PINFOLD_FIELD(Enforced, limits.memory_bytes, .name = "memory_bytes"),
    PINFOLD_FIELD(Enforced, limits.pids, .name = "pids"),
    PINFOLD_FIELD(Enforced, limits.scratch_bytes, .name = "scratch_bytes"),
    PINFOLD_FIELD(Enforced, limits.file_bytes, .name = "file_bytes"),
    PINFOLD_FIELD(Enforced, limits.disk_bytes, .name = "disk_bytes"),
    PINFOLD_FIELD(Enforced, allow_hosts, .name = "allow", .form = Form::kHosts, .omit = true),
}};
PINFOLD_MESSAGE(Enforced)

constexpr std::array<Field, 3> kFieldsOfNetworkRefusal{{
    PINFOLD_FIELD(NetworkRefusal, host, .name = "host"),
    PINFOLD_FIELD(NetworkRefusal, port, .name = "port"),
    PINFOLD_FIELD(NetworkRefusal, reason, .name = "reason"),
}};
PINFOLD_MESSAGE(NetworkRefusal)

constexpr std::array<Field, 3> kFieldsOfException{{
    PINFOLD_FIELD(Exception, type, .name = "type", .log = Log::kValue),
    PINFOLD_FIELD(Exception, message, .name = "message"),
    PINFOLD_FIELD(Exception, line, .name = "line"),
}};
PINFOLD_MESSAGE(Exception)

constexpr std::array<Field, 10> kFieldsOfCodeOutput{{
    PINFOLD_FIELD(CodeOutput, type, .name = "type"),
    PINFOLD_FIELD(CodeOutput, text, .name = "text"),
    PINFOLD_FIELD(CodeOutput, trailing, .name = "trailing"),
    PINFOLD_FIELD(CodeOutput, columns, .name = "columns"),
    PINFOLD_FIELD(CodeOutput, rows, .name = "rows", .form = Form::kJsonText),
    PINFOLD_FIELD(CodeOutput, total_rows, .name = "total_rows"),
    PINFOLD_FIELD(CodeOutput, media_type, .name = "media_type"),
    PINFOLD_FIELD(CodeOutput, data, .name = "base64", .form = Form::kBase64, .omit = true),
    PINFOLD_FIELD(CodeOutput, artifact, .name = "artifact"),
    PINFOLD_FIELD(CodeOutput, artifact_error, .name = "artifact_error"),
}};
PINFOLD_MESSAGE(CodeOutput)

constexpr std::array<Field, 3> kFieldsOfContextInfo{{
    PINFOLD_FIELD(ContextInfo, name, .name = "name"),
    PINFOLD_FIELD(ContextInfo, fresh, .name = "fresh"),
    PINFOLD_FIELD(ContextInfo, lost, .name = "lost", .log = Log::kValue),
}};
PINFOLD_MESSAGE(ContextInfo)

constexpr std::array<Field, 5> kFieldsOfChanges{{
    PINFOLD_FIELD(Changes, id, .name = "id", .log = Log::kValue),
    PINFOLD_FIELD(Changes, state, .name = "state", .log = Log::kValue),
    PINFOLD_FIELD(Changes, added, .name = "added", .log = Log::kValue),
    PINFOLD_FIELD(Changes, modified, .name = "modified", .log = Log::kValue),
    PINFOLD_FIELD(Changes, deleted, .name = "deleted", .log = Log::kValue),
}};
PINFOLD_MESSAGE(Changes)

constexpr std::array<Field, 11> kFieldsOfChangeSetInfo{{
    PINFOLD_FIELD(ChangeSetInfo, changes.id, .name = "id", .log = Log::kValue),
    PINFOLD_FIELD(ChangeSetInfo, changes.state, .name = "state", .log = Log::kValue),
    PINFOLD_FIELD(ChangeSetInfo, changes.added, .name = "added", .log = Log::kValue),
    PINFOLD_FIELD(ChangeSetInfo, changes.modified, .name = "modified", .log = Log::kValue),
    PINFOLD_FIELD(ChangeSetInfo, changes.deleted, .name = "deleted", .log = Log::kValue),
    PINFOLD_FIELD(ChangeSetInfo, workspace, .name = "workspace"),
    PINFOLD_FIELD(ChangeSetInfo, sandbox, .name = "sandbox"),
    PINFOLD_FIELD(ChangeSetInfo, profile, .name = "profile"),
    PINFOLD_FIELD(ChangeSetInfo, created_unix, .name = "created_unix"),
    PINFOLD_FIELD(ChangeSetInfo, bytes, .name = "bytes"),
    PINFOLD_FIELD(ChangeSetInfo, notices, .name = "notices"),
}};
PINFOLD_MESSAGE(ChangeSetInfo)

constexpr std::array<Field, 9> kFieldsOfChangedFile{{
    PINFOLD_FIELD(ChangedFile, path, .name = "path"),
    PINFOLD_FIELD(ChangedFile, exact_path, .name = "path_base64", .form = Form::kBase64, .omit = true),
    PINFOLD_FIELD(ChangedFile, change, .name = "change"),
    PINFOLD_FIELD(ChangedFile, type, .name = "type"),
    PINFOLD_FIELD(ChangedFile, mode, .name = "mode"),
    PINFOLD_FIELD(ChangedFile, bytes, .name = "bytes"),
    PINFOLD_FIELD(ChangedFile, sha256_before, .name = "sha256_before"),
    PINFOLD_FIELD(ChangedFile, sha256_after, .name = "sha256_after"),
    PINFOLD_FIELD(ChangedFile, state, .name = "state"),
}};
PINFOLD_MESSAGE(ChangedFile)

constexpr std::array<Field, 7> kFieldsOfSnapshotInfo{{
    PINFOLD_FIELD(SnapshotInfo, id, .name = "snapshot"),
    PINFOLD_FIELD(SnapshotInfo, sandbox, .name = "sandbox"),
    PINFOLD_FIELD(SnapshotInfo, created_unix, .name = "created_unix"),
    PINFOLD_FIELD(SnapshotInfo, workspace, .name = "workspace"),
    PINFOLD_FIELD(SnapshotInfo, image, .name = "image"),
    PINFOLD_FIELD(SnapshotInfo, bytes, .name = "bytes"),
    PINFOLD_FIELD(SnapshotInfo, damaged, .name = "damaged"),
}};
PINFOLD_MESSAGE(SnapshotInfo)

constexpr std::array<Field, 13> kFieldsOfImageInfo{{
    PINFOLD_FIELD(ImageInfo, name, .name = "name"),
    PINFOLD_FIELD(ImageInfo, digest, .name = "digest"),
    PINFOLD_FIELD(ImageInfo, shared, .name = "shared"),
    PINFOLD_FIELD(ImageInfo, bytes, .name = "bytes"),
    PINFOLD_FIELD(ImageInfo, layers, .name = "layers"),
    PINFOLD_FIELD(ImageInfo, added_unix, .name = "added_unix"),
    PINFOLD_FIELD(ImageInfo, in_use, .name = "in_use"),
    PINFOLD_FIELD(ImageInfo, env, .name = "env"),
    PINFOLD_FIELD(ImageInfo, workdir, .name = "workdir"),
    PINFOLD_FIELD(ImageInfo, user, .name = "user"),
    PINFOLD_FIELD(ImageInfo, entrypoint, .name = "entrypoint"),
    PINFOLD_FIELD(ImageInfo, cmd, .name = "cmd"),
    PINFOLD_FIELD(ImageInfo, notices, .name = "notices"),
}};
PINFOLD_MESSAGE(ImageInfo)

constexpr std::array<Field, 2> kFieldsOfRemovedImages{{
    PINFOLD_FIELD(RemovedImages, digests, .name = "digests"),
    PINFOLD_FIELD(RemovedImages, freed_bytes, .name = "freed_bytes"),
}};
PINFOLD_MESSAGE(RemovedImages)

constexpr std::array<Field, 30> kFieldsOfExecResult{{
    PINFOLD_FIELD(ExecResult, id, .name = "id"),
    PINFOLD_FIELD(ExecResult, backend, .name = "backend"),
    PINFOLD_FIELD(ExecResult, generation, .name = "generation", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, status, .name = "status", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, started, .name = "started", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, exit_code, .name = "exit_code", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, signal, .name = "signal", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, os_error, .name = "os_error", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, error_code, .name = "error_code", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, duration_seconds, .name = "duration_seconds", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, deadline_source, .name = "deadline_source", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, stdout_stream, .name = "stdout", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, stderr_stream, .name = "stderr", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, body, .name = "body"),
    PINFOLD_FIELD(ExecResult, artifact, .name = "artifact", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, artifact_error, .name = "artifact_error"),
    PINFOLD_FIELD(ExecResult, usage, .name = "usage", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, limits_hit, .name = "limits_hit", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, network_refusals, .name = "network_refusals"),
    PINFOLD_FIELD(ExecResult, enforced, .name = "enforced"),
    PINFOLD_FIELD(ExecResult, warnings, .name = "warnings"),
    PINFOLD_FIELD(ExecResult, stock, .name = "stock", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, result, .name = "result", .form = Form::kJsonText, .log = Log::kSize, .logged_apart = true),
    PINFOLD_FIELD(ExecResult, result_error, .name = "result_error"),
    PINFOLD_FIELD(ExecResult, exception, .name = "exception", .log = Log::kValue, .log_member = "type"),
    PINFOLD_FIELD(ExecResult, context, .name = "context", .log = Log::kValue, .log_as = "context_lost", .log_member = "lost"),
    PINFOLD_FIELD(ExecResult, notices, .name = "notices", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, changes, .name = "changes", .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, image_digest, .name = "image_digest", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(ExecResult, outputs, .name = "outputs"),
}};
PINFOLD_MESSAGE(ExecResult)

constexpr std::array<Field, 12> kFieldsOfSandboxInfo{{
    PINFOLD_FIELD(SandboxInfo, id, .name = "sandbox"),
    PINFOLD_FIELD(SandboxInfo, backend, .name = "backend"),
    PINFOLD_FIELD(SandboxInfo, state, .name = "state"),
    PINFOLD_FIELD(SandboxInfo, generation, .name = "generation"),
    PINFOLD_FIELD(SandboxInfo, workspace, .name = "workspace"),
    PINFOLD_FIELD(SandboxInfo, image, .name = "image"),
    PINFOLD_FIELD(SandboxInfo, enforced, .name = "enforced"),
    PINFOLD_FIELD(SandboxInfo, labels, .name = "labels"),
    PINFOLD_FIELD(SandboxInfo, warnings, .name = "warnings"),
    PINFOLD_FIELD(SandboxInfo, writable_paths, .name = "writable_paths"),
    PINFOLD_FIELD(SandboxInfo, workspace_mode, .name = "workspace_mode"),
    PINFOLD_FIELD(SandboxInfo, image_digest, .name = "image_digest", .omit = true),
}};
PINFOLD_MESSAGE(SandboxInfo)

constexpr std::array<Field, 5> kFieldsOfFolderResult{{
    PINFOLD_FIELD(FolderResult, entries, .name = "entries"),
    PINFOLD_FIELD(FolderResult, file_bytes, .name = "file_bytes"),
    PINFOLD_FIELD(FolderResult, bytes, .name = "bytes"),
    PINFOLD_FIELD(FolderResult, notices, .name = "notices"),
    PINFOLD_FIELD(FolderResult, changes, .name = "changes", .omit = true),
}};
PINFOLD_MESSAGE(FolderResult)

constexpr std::array<Field, 3> kFieldsOfLiveUsage{{
    PINFOLD_FIELD(LiveUsage, cpu_seconds, .name = "cpu_seconds"),
    PINFOLD_FIELD(LiveUsage, memory_bytes, .name = "memory_bytes"),
    PINFOLD_FIELD(LiveUsage, disk_bytes, .name = "disk_bytes"),
}};
PINFOLD_MESSAGE(LiveUsage)

constexpr std::array<Field, 5> kFieldsOfTotalStatus{{
    PINFOLD_FIELD(TotalStatus, caller_uid, .name = "caller_uid"),
    PINFOLD_FIELD(TotalStatus, usage, .name = "usage"),
    PINFOLD_FIELD(TotalStatus, max_cpus, .name = "max_cpus"),
    PINFOLD_FIELD(TotalStatus, max_memory_bytes, .name = "max_memory_bytes"),
    PINFOLD_FIELD(TotalStatus, max_disk_bytes, .name = "max_disk_bytes"),
}};
PINFOLD_MESSAGE(TotalStatus)

constexpr std::array<Field, 10> kFieldsOfCommandStatus{{
    PINFOLD_FIELD(CommandStatus, id, .name = "id"),
    PINFOLD_FIELD(CommandStatus, caller_uid, .name = "caller_uid"),
    PINFOLD_FIELD(CommandStatus, state, .name = "state"),
    PINFOLD_FIELD(CommandStatus, backend, .name = "backend"),
    PINFOLD_FIELD(CommandStatus, profile, .name = "profile"),
    PINFOLD_FIELD(CommandStatus, sandbox, .name = "sandbox"),
    PINFOLD_FIELD(CommandStatus, age_seconds, .name = "age_seconds"),
    PINFOLD_FIELD(CommandStatus, summary, .name = "summary"),
    PINFOLD_FIELD(CommandStatus, labels, .name = "labels"),
    PINFOLD_FIELD(CommandStatus, usage, .name = "usage"),
}};
PINFOLD_MESSAGE(CommandStatus)

constexpr std::array<Field, 17> kFieldsOfSandboxStatus{{
    PINFOLD_FIELD(SandboxStatus, info.id, .name = "sandbox"),
    PINFOLD_FIELD(SandboxStatus, info.backend, .name = "backend"),
    PINFOLD_FIELD(SandboxStatus, info.state, .name = "state"),
    PINFOLD_FIELD(SandboxStatus, info.generation, .name = "generation"),
    PINFOLD_FIELD(SandboxStatus, info.workspace, .name = "workspace"),
    PINFOLD_FIELD(SandboxStatus, info.image, .name = "image"),
    PINFOLD_FIELD(SandboxStatus, info.enforced, .name = "enforced"),
    PINFOLD_FIELD(SandboxStatus, info.labels, .name = "labels"),
    PINFOLD_FIELD(SandboxStatus, info.warnings, .name = "warnings"),
    PINFOLD_FIELD(SandboxStatus, info.writable_paths, .name = "writable_paths"),
    PINFOLD_FIELD(SandboxStatus, info.workspace_mode, .name = "workspace_mode"),
    PINFOLD_FIELD(SandboxStatus, info.image_digest, .name = "image_digest", .omit = true),
    PINFOLD_FIELD(SandboxStatus, caller_uid, .name = "caller_uid"),
    PINFOLD_FIELD(SandboxStatus, profile, .name = "profile"),
    PINFOLD_FIELD(SandboxStatus, age_seconds, .name = "age_seconds"),
    PINFOLD_FIELD(SandboxStatus, services, .name = "services"),
    PINFOLD_FIELD(SandboxStatus, usage, .name = "usage"),
}};
PINFOLD_MESSAGE(SandboxStatus)

constexpr std::array<Field, 9> kFieldsOfServerStatus{{
    PINFOLD_FIELD(ServerStatus, commands, .name = "commands"),
    PINFOLD_FIELD(ServerStatus, sandboxes, .name = "sandboxes"),
    PINFOLD_FIELD(ServerStatus, running, .name = "running"),
    PINFOLD_FIELD(ServerStatus, max_running, .name = "max_running"),
    PINFOLD_FIELD(ServerStatus, queued, .name = "queued"),
    PINFOLD_FIELD(ServerStatus, max_queued, .name = "max_queued"),
    PINFOLD_FIELD(ServerStatus, stock, .name = "stock"),
    PINFOLD_FIELD(ServerStatus, max_stock, .name = "max_stock"),
    PINFOLD_FIELD(ServerStatus, totals, .name = "totals"),
}};
PINFOLD_MESSAGE(ServerStatus)

constexpr std::array<Field, 7> kFieldsOfServerInfo{{
    PINFOLD_FIELD(ServerInfo, version, .name = "version"),
    PINFOLD_FIELD(ServerInfo, protocol, .name = "protocol"),
    PINFOLD_FIELD(ServerInfo, features, .name = "features"),
    PINFOLD_FIELD(ServerInfo, cgroup, .name = "cgroup"),
    PINFOLD_FIELD(ServerInfo, warnings, .name = "warnings"),
    PINFOLD_FIELD(ServerInfo, policy, .name = "policy"),
    PINFOLD_FIELD(ServerInfo, writable_paths, .name = "writable_paths"),
}};
PINFOLD_MESSAGE(ServerInfo)

constexpr std::array<Field, 2> kFieldsOfMessage{{
    PINFOLD_FIELD(Message, role, .name = "role"),
    PINFOLD_FIELD(Message, content, .name = "content"),
}};
PINFOLD_MESSAGE(Message)

constexpr std::array<Field, 32> kFieldsOfCodeActRequest{{
    PINFOLD_FIELD(CodeActRequest, task, .name = "task", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(CodeActRequest, tools, .name = "tools", .omit = true, .log = Log::kNames, .approver = true),
    PINFOLD_FIELD(CodeActRequest, react, .name = "react", .omit = true),
    PINFOLD_FIELD(CodeActRequest, max_steps, .name = "max_steps", .omit = true),
    PINFOLD_FIELD(CodeActRequest, command_timeout_seconds, .name = "command_timeout_seconds", .omit = true),
    PINFOLD_FIELD(CodeActRequest, place.deadline_unix, .name = "deadline_unix", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(CodeActRequest, deadline_unix, .name = "deadline_unix", .omit = true),
    PINFOLD_FIELD(CodeActRequest, instructions, .name = "instructions", .omit = true),
    PINFOLD_FIELD(CodeActRequest, system_prompt, .name = "system_prompt", .omit = true),
    PINFOLD_FIELD(CodeActRequest, interpreters, .name = "interpreters", .omit = true),
    PINFOLD_FIELD(CodeActRequest, place.max_tool_calls, .name = "max_tool_calls", .omit = true),
    PINFOLD_FIELD(CodeActRequest, place.context, .name = "context", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.sandbox, .name = "sandbox", .omit = true, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.backend, .name = "backend", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.profile, .name = "profile", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.image, .name = "image", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.workspace, .name = "workspace", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.read_only_paths, .name = "read_only_paths", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.network, .name = "network", .form = Form::kNetwork, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.allow_hosts, .name = "allow", .form = Form::kHosts, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.limits, .name = "limits", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.user, .name = "user", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.cwd, .name = "cwd", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.env, .name = "env", .omit = true, .scope = Scope::kProcess, .log = Log::kNames, .log_as = "env_names", .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.capture, .name = "capture", .omit = true),
    PINFOLD_FIELD(CodeActRequest, place.body_limits, .name = "body_limits", .omit = true),
    PINFOLD_FIELD(CodeActRequest, place.labels, .name = "labels", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.permit, .name = "permit", .omit = true, .scope = Scope::kSandbox, .repeatable = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.home, .name = "home", .omit = true, .scope = Scope::kSandbox),
    PINFOLD_FIELD(CodeActRequest, place.writable_paths, .name = "writable_paths", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.caller_tools, .name = "caller_tools", .omit = true, .scope = Scope::kSandbox, .approver = true),
    PINFOLD_FIELD(CodeActRequest, place.workspace_mode, .name = "workspace_mode", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .log_unless = "direct", .approver = true),
}};
PINFOLD_PARAMS(CodeActRequest)

constexpr std::array<Field, 7> kFieldsOfCodeActResult{{
    PINFOLD_FIELD(CodeActResult, id, .name = "id"),
    PINFOLD_FIELD(CodeActResult, status, .name = "status"),
    PINFOLD_FIELD(CodeActResult, output, .name = "output"),
    PINFOLD_FIELD(CodeActResult, result, .name = "result", .form = Form::kJsonText),
    PINFOLD_FIELD(CodeActResult, steps, .name = "steps"),
    PINFOLD_FIELD(CodeActResult, error, .name = "error"),
    PINFOLD_FIELD(CodeActResult, warnings, .name = "warnings"),
}};
PINFOLD_MESSAGE(CodeActResult)

constexpr std::array<Field, 0> kFieldsOfEmpty{{
}};
PINFOLD_PARAMS(Empty)

constexpr std::array<Field, 1> kFieldsOfExecDetached{{
    PINFOLD_FIELD(ExecDetached, id, .name = "id"),
}};
PINFOLD_MESSAGE(ExecDetached)

constexpr std::array<Field, 4> kFieldsOfCaller{{
    PINFOLD_FIELD(Caller, uid, .name = "uid"),
    PINFOLD_FIELD(Caller, gid, .name = "gid"),
    PINFOLD_FIELD(Caller, pid, .name = "pid"),
    PINFOLD_FIELD(Caller, program, .name = "program"),
}};
PINFOLD_MESSAGE(Caller)

constexpr std::array<Field, 3> kFieldsOfErrorData{{
    PINFOLD_FIELD(ErrorData, error_code, .name = "error_code"),
    PINFOLD_FIELD(ErrorData, os_error, .name = "os_error", .omit = true),
    PINFOLD_FIELD(ErrorData, number, .name = "errno", .omit = true),
}};
PINFOLD_MESSAGE(ErrorData)

constexpr std::array<Field, 3> kFieldsOfErrorReply{{
    PINFOLD_FIELD(ErrorReply, code, .name = "code"),
    PINFOLD_FIELD(ErrorReply, message, .name = "message"),
    PINFOLD_FIELD(ErrorReply, data, .name = "data"),
}};
PINFOLD_MESSAGE(ErrorReply)

constexpr std::array<Field, 1> kFieldsOfServerKillParams{{
    PINFOLD_FIELD(ServerKillParams, id, .name = "id", .required = true),
}};
PINFOLD_PARAMS(ServerKillParams)

constexpr std::array<Field, 1> kFieldsOfServerMetricsResult{{
    PINFOLD_FIELD(ServerMetricsResult, text, .name = "text"),
}};
PINFOLD_MESSAGE(ServerMetricsResult)

constexpr std::array<Field, 41> kFieldsOfExecParams{{
    PINFOLD_FIELD(ExecParams, request.command, .name = "command", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.argv, .name = "argv", .omit = true, .if_empty = "it must name a program", .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.code, .name = "code", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.language, .name = "language", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.interpreter, .name = "interpreter", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.tools, .name = "tools", .omit = true, .log = Log::kNames, .approver = true),
    PINFOLD_FIELD(ExecParams, request.max_tool_calls, .name = "max_tool_calls", .omit = true),
    PINFOLD_FIELD(ExecParams, request.context, .name = "context", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.reset_context, .name = "reset_context", .omit = true),
    PINFOLD_FIELD(ExecParams, request.sandbox, .name = "sandbox", .omit = true, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(ExecParams, request.backend, .name = "backend", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.profile, .name = "profile", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.image, .name = "image", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.workspace, .name = "workspace", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.read_only_paths, .name = "read_only_paths", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.network, .name = "network", .form = Form::kNetwork, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(ExecParams, request.allow_hosts, .name = "allow", .form = Form::kHosts, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(ExecParams, request.limits, .name = "limits", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(ExecParams, request.user, .name = "user", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.cwd, .name = "cwd", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.env, .name = "env", .omit = true, .scope = Scope::kProcess, .log = Log::kNames, .log_as = "env_names", .approver = true),
    PINFOLD_FIELD(ExecParams, request.stdin_data, .name = "stdin_base64", .text_name = "stdin", .form = Form::kBase64, .omit = true, .log = Log::kSize, .log_as = "stdin_bytes", .approver = true),
    PINFOLD_FIELD(ExecParams, request.stdin_open, .name = "stdin_open", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.tty, .name = "tty", .omit = true, .scope = Scope::kProcess, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.tty_size, .name = "tty_size", .omit = true),
    PINFOLD_FIELD(ExecParams, request.timeout_seconds, .name = "timeout_seconds", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.deadline_unix, .name = "deadline_unix", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(ExecParams, request.capture, .name = "capture", .omit = true),
    PINFOLD_FIELD(ExecParams, request.body_limits, .name = "body_limits", .omit = true),
    PINFOLD_FIELD(ExecParams, request.merge_streams, .name = "merge_streams", .omit = true, .scope = Scope::kProcess),
    PINFOLD_FIELD(ExecParams, request.exact_bytes, .name = "exact_bytes", .omit = true),
    PINFOLD_FIELD(ExecParams, request.labels, .name = "labels", .omit = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.shell, .name = "shell", .omit = true, .log = Log::kValue, .log_unless = "/bin/sh", .approver = true),
    PINFOLD_FIELD(ExecParams, request.permit, .name = "permit", .omit = true, .scope = Scope::kSandbox, .repeatable = true, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.home, .name = "home", .omit = true, .scope = Scope::kSandbox),
    PINFOLD_FIELD(ExecParams, request.writable_paths, .name = "writable_paths", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .approver = true),
    PINFOLD_FIELD(ExecParams, request.caller_tools, .name = "caller_tools", .omit = true, .scope = Scope::kSandbox, .approver = true),
    PINFOLD_FIELD(ExecParams, request.workspace_mode, .name = "workspace_mode", .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .log_unless = "direct", .approver = true),
    PINFOLD_FIELD(ExecParams, request.outputs, .name = "outputs", .omit = true),
    PINFOLD_FIELD(ExecParams, live_output, .name = "live_output", .omit = true),
    PINFOLD_FIELD(ExecParams, detach, .name = "detach", .omit = true),
}};
PINFOLD_PARAMS(ExecParams)

constexpr std::array<Field, 4> kFieldsOfExecStdinParams{{
    PINFOLD_FIELD(ExecStdinParams, request, .name = "request", .omit = true),
    PINFOLD_FIELD(ExecStdinParams, execution, .name = "execution", .omit = true),
    PINFOLD_FIELD(ExecStdinParams, data, .name = "base64", .text_name = "text", .form = Form::kBase64, .omit = true),
    PINFOLD_FIELD(ExecStdinParams, eof, .name = "eof", .omit = true),
}};
PINFOLD_PARAMS(ExecStdinParams)

constexpr std::array<Field, 1> kFieldsOfExecStdinResult{{
    PINFOLD_FIELD(ExecStdinResult, written, .name = "written"),
}};
PINFOLD_MESSAGE(ExecStdinResult)

constexpr std::array<Field, 4> kFieldsOfExecResizeParams{{
    PINFOLD_FIELD(ExecResizeParams, request, .name = "request", .omit = true),
    PINFOLD_FIELD(ExecResizeParams, execution, .name = "execution", .omit = true),
    PINFOLD_FIELD(ExecResizeParams, rows, .name = "rows", .required = true, .least = 1, .most = 65535),
    PINFOLD_FIELD(ExecResizeParams, columns, .name = "columns", .required = true, .least = 1, .most = 65535),
}};
PINFOLD_PARAMS(ExecResizeParams)

constexpr std::array<Field, 3> kFieldsOfExecSignalParams{{
    PINFOLD_FIELD(ExecSignalParams, request, .name = "request", .omit = true),
    PINFOLD_FIELD(ExecSignalParams, execution, .name = "execution", .omit = true),
    PINFOLD_FIELD(ExecSignalParams, signal, .name = "signal"),
}};
PINFOLD_PARAMS(ExecSignalParams)

constexpr std::array<Field, 1> kFieldsOfExecSignalResult{{
    PINFOLD_FIELD(ExecSignalResult, sent, .name = "sent"),
}};
PINFOLD_MESSAGE(ExecSignalResult)

constexpr std::array<Field, 7> kFieldsOfExecReadParams{{
    PINFOLD_FIELD(ExecReadParams, execution, .name = "execution", .required = true),
    PINFOLD_FIELD(ExecReadParams, stream, .name = "stream", .omit = true),
    PINFOLD_FIELD(ExecReadParams, offset, .name = "offset", .omit = true),
    PINFOLD_FIELD(ExecReadParams, max_bytes, .name = "max_bytes", .omit = true),
    PINFOLD_FIELD(ExecReadParams, wait_seconds, .name = "wait_seconds", .omit = true),
    PINFOLD_FIELD(ExecReadParams, exact_bytes, .name = "exact_bytes", .omit = true),
    PINFOLD_FIELD(ExecReadParams, plain_text, .name = "plain_text", .omit = true),
}};
PINFOLD_PARAMS(ExecReadParams)

constexpr std::array<Field, 5> kFieldsOfExecReadResult{{
    PINFOLD_FIELD(ExecReadResult, text, .name = "text", .omit = true),
    PINFOLD_FIELD(ExecReadResult, data, .name = "base64", .form = Form::kBase64, .omit = true),
    PINFOLD_FIELD(ExecReadResult, offset, .name = "offset"),
    PINFOLD_FIELD(ExecReadResult, next_offset, .name = "next_offset"),
    PINFOLD_FIELD(ExecReadResult, eof, .name = "eof"),
}};
PINFOLD_MESSAGE(ExecReadResult)

constexpr std::array<Field, 2> kFieldsOfExecWaitParams{{
    PINFOLD_FIELD(ExecWaitParams, execution, .name = "execution", .required = true),
    PINFOLD_FIELD(ExecWaitParams, wait_seconds, .name = "wait_seconds", .omit = true),
}};
PINFOLD_PARAMS(ExecWaitParams)

constexpr std::array<Field, 1> kFieldsOfExecWaitResult{{
    PINFOLD_FIELD(ExecWaitResult, result, .name = "result"),
}};
PINFOLD_MESSAGE(ExecWaitResult)

constexpr std::array<Field, 1> kFieldsOfExecListResult{{
    PINFOLD_FIELD(ExecListResult, executions, .name = "executions"),
}};
PINFOLD_MESSAGE(ExecListResult)

constexpr std::array<Field, 2> kFieldsOfCancelParams{{
    PINFOLD_FIELD(CancelParams, request, .name = "request", .omit = true),
    PINFOLD_FIELD(CancelParams, execution, .name = "execution", .omit = true),
}};
PINFOLD_PARAMS(CancelParams)

constexpr std::array<Field, 1> kFieldsOfCancelResult{{
    PINFOLD_FIELD(CancelResult, cancelled, .name = "cancelled"),
}};
PINFOLD_MESSAGE(CancelResult)

constexpr std::array<Field, 1> kFieldsOfSandboxListResult{{
    PINFOLD_FIELD(SandboxListResult, sandboxes, .name = "sandboxes"),
}};
PINFOLD_MESSAGE(SandboxListResult)

constexpr std::array<Field, 4> kFieldsOfSandboxBorrowParams{{
    PINFOLD_FIELD(SandboxBorrowParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(SandboxBorrowParams, cwd, .name = "cwd", .omit = true),
    PINFOLD_FIELD(SandboxBorrowParams, writes, .name = "writes", .omit = true),
    PINFOLD_FIELD(SandboxBorrowParams, command_timeout_seconds, .name = "command_timeout_seconds", .omit = true),
}};
PINFOLD_PARAMS(SandboxBorrowParams)

constexpr std::array<Field, 1> kFieldsOfSandboxBorrowResult{{
    PINFOLD_FIELD(SandboxBorrowResult, sandbox, .name = "sandbox"),
}};
PINFOLD_MESSAGE(SandboxBorrowResult)

constexpr std::array<Field, 1> kFieldsOfSandboxTieParams{{
    PINFOLD_FIELD(SandboxTieParams, sandbox, .name = "sandbox", .required = true),
}};
PINFOLD_PARAMS(SandboxTieParams)

constexpr std::array<Field, 2> kFieldsOfSandboxStopParams{{
    PINFOLD_FIELD(SandboxStopParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(SandboxStopParams, generation, .name = "generation", .omit = true),
}};
PINFOLD_PARAMS(SandboxStopParams)

constexpr std::array<Field, 1> kFieldsOfSandboxCloseParams{{
    PINFOLD_FIELD(SandboxCloseParams, sandbox, .name = "sandbox", .required = true),
}};
PINFOLD_PARAMS(SandboxCloseParams)

constexpr std::array<Field, 3> kFieldsOfSandboxNetworkParams{{
    PINFOLD_FIELD(SandboxNetworkParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(SandboxNetworkParams, network, .name = "network", .form = Form::kNetwork, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
    PINFOLD_FIELD(SandboxNetworkParams, allow_hosts, .name = "allow", .form = Form::kHosts, .omit = true, .scope = Scope::kSandbox, .log = Log::kValue, .logged_apart = true, .approver = true),
}};
PINFOLD_PARAMS(SandboxNetworkParams)

constexpr std::array<Field, 3> kFieldsOfPortOpenParams{{
    PINFOLD_FIELD(PortOpenParams, sandbox, .name = "sandbox", .omit = true),
    PINFOLD_FIELD(PortOpenParams, request, .name = "request", .omit = true),
    PINFOLD_FIELD(PortOpenParams, port, .name = "port", .required = true, .least = 1, .most = 65535, .log = Log::kValue),
}};
PINFOLD_PARAMS(PortOpenParams)

constexpr std::array<Field, 1> kFieldsOfSandboxSnapshotParams{{
    PINFOLD_FIELD(SandboxSnapshotParams, sandbox, .name = "sandbox", .required = true),
}};
PINFOLD_PARAMS(SandboxSnapshotParams)

constexpr std::array<Field, 2> kFieldsOfSandboxRestoreParams{{
    PINFOLD_FIELD(SandboxRestoreParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(SandboxRestoreParams, snapshot, .name = "snapshot", .required = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(SandboxRestoreParams)

constexpr std::array<Field, 1> kFieldsOfSnapshotListResult{{
    PINFOLD_FIELD(SnapshotListResult, snapshots, .name = "snapshots"),
}};
PINFOLD_MESSAGE(SnapshotListResult)

constexpr std::array<Field, 1> kFieldsOfSnapshotDeleteParams{{
    PINFOLD_FIELD(SnapshotDeleteParams, snapshot, .name = "snapshot", .required = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(SnapshotDeleteParams)

constexpr std::array<Field, 5> kFieldsOfImageImportParams{{
    PINFOLD_FIELD(ImageImportParams, name, .name = "name", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ImageImportParams, stream, .name = "stream", .omit = true),
    PINFOLD_FIELD(ImageImportParams, shared, .name = "shared", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(ImageImportParams, profile, .name = "profile", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(ImageImportParams, source, .name = "source", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(ImageImportParams)

constexpr std::array<Field, 3> kFieldsOfImageSaveParams{{
    PINFOLD_FIELD(ImageSaveParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(ImageSaveParams, name, .name = "name", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ImageSaveParams, shared, .name = "shared", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(ImageSaveParams)

constexpr std::array<Field, 4> kFieldsOfImageExportParams{{
    PINFOLD_FIELD(ImageExportParams, name, .name = "name", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ImageExportParams, stream, .name = "stream", .omit = true),
    PINFOLD_FIELD(ImageExportParams, shared, .name = "shared", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(ImageExportParams, profile, .name = "profile", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(ImageExportParams)

constexpr std::array<Field, 1> kFieldsOfImageExportResult{{
    PINFOLD_FIELD(ImageExportResult, bytes, .name = "bytes"),
}};
PINFOLD_MESSAGE(ImageExportResult)

constexpr std::array<Field, 1> kFieldsOfImageListParams{{
    PINFOLD_FIELD(ImageListParams, profile, .name = "profile", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(ImageListParams)

constexpr std::array<Field, 1> kFieldsOfImageListResult{{
    PINFOLD_FIELD(ImageListResult, images, .name = "images"),
}};
PINFOLD_MESSAGE(ImageListResult)

constexpr std::array<Field, 3> kFieldsOfImageRemoveParams{{
    PINFOLD_FIELD(ImageRemoveParams, name, .name = "name", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ImageRemoveParams, shared, .name = "shared", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(ImageRemoveParams, profile, .name = "profile", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(ImageRemoveParams)

constexpr std::array<Field, 3> kFieldsOfImagePruneParams{{
    PINFOLD_FIELD(ImagePruneParams, all, .name = "all", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(ImagePruneParams, shared, .name = "shared", .omit = true, .log = Log::kValue),
    PINFOLD_FIELD(ImagePruneParams, profile, .name = "profile", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(ImagePruneParams)

constexpr std::array<Field, 3> kFieldsOfChangesSetsParams{{
    PINFOLD_FIELD(ChangesSetsParams, workspace, .name = "workspace", .omit = true),
    PINFOLD_FIELD(ChangesSetsParams, sandbox, .name = "sandbox", .omit = true),
    PINFOLD_FIELD(ChangesSetsParams, max_sets, .name = "max_sets", .omit = true),
}};
PINFOLD_PARAMS(ChangesSetsParams)

constexpr std::array<Field, 1> kFieldsOfChangesSetsResult{{
    PINFOLD_FIELD(ChangesSetsResult, sets, .name = "sets"),
}};
PINFOLD_MESSAGE(ChangesSetsResult)

constexpr std::array<Field, 3> kFieldsOfChangesListParams{{
    PINFOLD_FIELD(ChangesListParams, changes, .name = "changes", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ChangesListParams, offset, .name = "offset", .omit = true),
    PINFOLD_FIELD(ChangesListParams, max_files, .name = "max_files", .omit = true),
}};
PINFOLD_PARAMS(ChangesListParams)

constexpr std::array<Field, 4> kFieldsOfChangesListResult{{
    PINFOLD_FIELD(ChangesListResult, set, .name = "set"),
    PINFOLD_FIELD(ChangesListResult, files, .name = "files"),
    PINFOLD_FIELD(ChangesListResult, next_offset, .name = "next_offset"),
    PINFOLD_FIELD(ChangesListResult, eof, .name = "eof"),
}};
PINFOLD_MESSAGE(ChangesListResult)

constexpr std::array<Field, 4> kFieldsOfChangesDiffParams{{
    PINFOLD_FIELD(ChangesDiffParams, changes, .name = "changes", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ChangesDiffParams, paths, .name = "paths", .omit = true),
    PINFOLD_FIELD(ChangesDiffParams, offset, .name = "offset", .omit = true),
    PINFOLD_FIELD(ChangesDiffParams, max_bytes, .name = "max_bytes", .omit = true),
}};
PINFOLD_PARAMS(ChangesDiffParams)

constexpr std::array<Field, 3> kFieldsOfChangesDiffResult{{
    PINFOLD_FIELD(ChangesDiffResult, text, .name = "text"),
    PINFOLD_FIELD(ChangesDiffResult, next_offset, .name = "next_offset"),
    PINFOLD_FIELD(ChangesDiffResult, eof, .name = "eof"),
}};
PINFOLD_MESSAGE(ChangesDiffResult)

constexpr std::array<Field, 2> kFieldsOfChangesApplyParams{{
    PINFOLD_FIELD(ChangesApplyParams, changes, .name = "changes", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ChangesApplyParams, paths, .name = "paths", .omit = true, .if_empty = "leave it out to apply every path"),
}};
PINFOLD_PARAMS(ChangesApplyParams)

constexpr std::array<Field, 2> kFieldsOfChangesUndoParams{{
    PINFOLD_FIELD(ChangesUndoParams, changes, .name = "changes", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ChangesUndoParams, paths, .name = "paths", .omit = true, .if_empty = "leave it out to undo every path"),
}};
PINFOLD_PARAMS(ChangesUndoParams)

constexpr std::array<Field, 1> kFieldsOfChangesDiscardParams{{
    PINFOLD_FIELD(ChangesDiscardParams, changes, .name = "changes", .required = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(ChangesDiscardParams)

constexpr std::array<Field, 6> kFieldsOfFileReadParams{{
    PINFOLD_FIELD(FileReadParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(FileReadParams, path, .name = "path", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(FileReadParams, offset, .name = "offset", .omit = true),
    PINFOLD_FIELD(FileReadParams, max_bytes, .name = "max_bytes", .omit = true),
    PINFOLD_FIELD(FileReadParams, stream, .name = "stream", .omit = true),
    PINFOLD_FIELD(FileReadParams, user, .name = "user", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(FileReadParams)

constexpr std::array<Field, 4> kFieldsOfFileReadResult{{
    PINFOLD_FIELD(FileReadResult, data, .name = "base64", .form = Form::kBase64, .omit = true),
    PINFOLD_FIELD(FileReadResult, bytes, .name = "bytes", .omit = true),
    PINFOLD_FIELD(FileReadResult, eof, .name = "eof"),
    PINFOLD_FIELD(FileReadResult, file_bytes, .name = "file_bytes"),
}};
PINFOLD_MESSAGE(FileReadResult)

constexpr std::array<Field, 11> kFieldsOfFileWriteParams{{
    PINFOLD_FIELD(FileWriteParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(FileWriteParams, path, .name = "path", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(FileWriteParams, data, .name = "base64", .text_name = "text", .form = Form::kBase64, .omit = true),
    PINFOLD_FIELD(FileWriteParams, offset, .name = "offset", .omit = true),
    PINFOLD_FIELD(FileWriteParams, append, .name = "append", .omit = true),
    PINFOLD_FIELD(FileWriteParams, mode, .name = "mode", .omit = true),
    PINFOLD_FIELD(FileWriteParams, more, .name = "more", .omit = true),
    PINFOLD_FIELD(FileWriteParams, upload, .name = "upload", .omit = true),
    PINFOLD_FIELD(FileWriteParams, abort, .name = "abort", .omit = true),
    PINFOLD_FIELD(FileWriteParams, stream, .name = "stream", .omit = true),
    PINFOLD_FIELD(FileWriteParams, user, .name = "user", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(FileWriteParams)

constexpr std::array<Field, 3> kFieldsOfFileWriteResult{{
    PINFOLD_FIELD(FileWriteResult, file_bytes, .name = "file_bytes"),
    PINFOLD_FIELD(FileWriteResult, notices, .name = "notices", .omit = true),
    PINFOLD_FIELD(FileWriteResult, changes, .name = "changes", .omit = true),
}};
PINFOLD_MESSAGE(FileWriteResult)

constexpr std::array<Field, 4> kFieldsOfFolderReadParams{{
    PINFOLD_FIELD(FolderReadParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(FolderReadParams, path, .name = "path", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(FolderReadParams, stream, .name = "stream", .omit = true),
    PINFOLD_FIELD(FolderReadParams, user, .name = "user", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(FolderReadParams)

constexpr std::array<Field, 4> kFieldsOfFolderWriteParams{{
    PINFOLD_FIELD(FolderWriteParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(FolderWriteParams, path, .name = "path", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(FolderWriteParams, stream, .name = "stream", .omit = true),
    PINFOLD_FIELD(FolderWriteParams, user, .name = "user", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(FolderWriteParams)

constexpr std::array<Field, 5> kFieldsOfArtifactPublishParams{{
    PINFOLD_FIELD(ArtifactPublishParams, sandbox, .name = "sandbox", .required = true),
    PINFOLD_FIELD(ArtifactPublishParams, path, .name = "path", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ArtifactPublishParams, name, .name = "name", .omit = true),
    PINFOLD_FIELD(ArtifactPublishParams, media_type, .name = "media_type", .omit = true),
    PINFOLD_FIELD(ArtifactPublishParams, user, .name = "user", .omit = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(ArtifactPublishParams)

constexpr std::array<Field, 4> kFieldsOfArtifactReadParams{{
    PINFOLD_FIELD(ArtifactReadParams, artifact, .name = "artifact", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ArtifactReadParams, offset, .name = "offset", .omit = true),
    PINFOLD_FIELD(ArtifactReadParams, max_bytes, .name = "max_bytes", .omit = true),
    PINFOLD_FIELD(ArtifactReadParams, stream, .name = "stream", .omit = true),
}};
PINFOLD_PARAMS(ArtifactReadParams)

constexpr std::array<Field, 3> kFieldsOfArtifactReadResult{{
    PINFOLD_FIELD(ArtifactReadResult, data, .name = "base64", .form = Form::kBase64, .omit = true),
    PINFOLD_FIELD(ArtifactReadResult, bytes, .name = "bytes", .omit = true),
    PINFOLD_FIELD(ArtifactReadResult, eof, .name = "eof"),
}};
PINFOLD_MESSAGE(ArtifactReadResult)

constexpr std::array<Field, 1> kFieldsOfArtifactListResult{{
    PINFOLD_FIELD(ArtifactListResult, artifacts, .name = "artifacts"),
}};
PINFOLD_MESSAGE(ArtifactListResult)

constexpr std::array<Field, 1> kFieldsOfArtifactDeleteParams{{
    PINFOLD_FIELD(ArtifactDeleteParams, artifact, .name = "artifact", .required = true, .log = Log::kValue),
}};
PINFOLD_PARAMS(ArtifactDeleteParams)

constexpr std::array<Field, 2> kFieldsOfApprovalListResult{{
    PINFOLD_FIELD(ApprovalListResult, approvals, .name = "approvals"),
    PINFOLD_FIELD(ApprovalListResult, more, .name = "more"),
}};
PINFOLD_MESSAGE(ApprovalListResult)

constexpr std::array<Field, 3> kFieldsOfApprovalAnswerParams{{
    PINFOLD_FIELD(ApprovalAnswerParams, approval, .name = "approval", .required = true, .log = Log::kValue),
    PINFOLD_FIELD(ApprovalAnswerParams, decision, .name = "decision", .required = true),
    PINFOLD_FIELD(ApprovalAnswerParams, reason, .name = "reason", .omit = true),
}};
PINFOLD_PARAMS(ApprovalAnswerParams)

constexpr std::array<Field, 2> kFieldsOfApprovalRequestResult{{
    PINFOLD_FIELD(ApprovalRequestResult, decision, .name = "decision"),
    PINFOLD_FIELD(ApprovalRequestResult, reason, .name = "reason", .omit = true),
}};
PINFOLD_MESSAGE(ApprovalRequestResult)

constexpr std::array<Field, 4> kFieldsOfApprovalPendingParams{{
    PINFOLD_FIELD(ApprovalPendingParams, request, .name = "request"),
    PINFOLD_FIELD(ApprovalPendingParams, approval, .name = "approval"),
    PINFOLD_FIELD(ApprovalPendingParams, rule, .name = "rule"),
    PINFOLD_FIELD(ApprovalPendingParams, expires_unix, .name = "expires_unix"),
}};
PINFOLD_MESSAGE(ApprovalPendingParams)

constexpr std::array<Field, 4> kFieldsOfExecOutputParams{{
    PINFOLD_FIELD(ExecOutputParams, request, .name = "request"),
    PINFOLD_FIELD(ExecOutputParams, stream, .name = "stream"),
    PINFOLD_FIELD(ExecOutputParams, text, .name = "text", .omit = true),
    PINFOLD_FIELD(ExecOutputParams, data, .name = "base64", .form = Form::kBase64, .omit = true),
}};
PINFOLD_MESSAGE(ExecOutputParams)

constexpr std::array<Field, 1> kFieldsOfStreamOpenParams{{
    PINFOLD_FIELD(StreamOpenParams, request, .name = "request"),
}};
PINFOLD_MESSAGE(StreamOpenParams)

constexpr std::array<Field, 3> kFieldsOfImageProgressParams{{
    PINFOLD_FIELD(ImageProgressParams, request, .name = "request"),
    PINFOLD_FIELD(ImageProgressParams, done_bytes, .name = "done_bytes"),
    PINFOLD_FIELD(ImageProgressParams, total_bytes, .name = "total_bytes"),
}};
PINFOLD_MESSAGE(ImageProgressParams)

constexpr std::array<Field, 4> kFieldsOfToolCallParams{{
    PINFOLD_FIELD(ToolCallParams, request, .name = "request"),
    PINFOLD_FIELD(ToolCallParams, id, .name = "id"),
    PINFOLD_FIELD(ToolCallParams, name, .name = "name"),
    PINFOLD_FIELD(ToolCallParams, arguments, .name = "arguments"),
}};
PINFOLD_MESSAGE(ToolCallParams)

constexpr std::array<Field, 2> kFieldsOfModelCompleteParams{{
    PINFOLD_FIELD(ModelCompleteParams, request, .name = "request"),
    PINFOLD_FIELD(ModelCompleteParams, messages, .name = "messages"),
}};
PINFOLD_MESSAGE(ModelCompleteParams)

constexpr std::array<Field, 1> kFieldsOfModelCompleteResult{{
    PINFOLD_FIELD(ModelCompleteResult, text, .name = "text"),
}};
PINFOLD_MESSAGE(ModelCompleteResult)

constexpr std::array<Field, 14> kFieldsOfCodeactEventParams{{
    PINFOLD_FIELD(CodeactEventParams, request, .name = "request"),
    PINFOLD_FIELD(CodeactEventParams, step, .name = "step"),
    PINFOLD_FIELD(CodeactEventParams, type, .name = "type"),
    PINFOLD_FIELD(CodeactEventParams, text, .name = "text", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, language, .name = "language", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, code, .name = "code", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, id, .name = "id", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, name, .name = "name", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, arguments, .name = "arguments", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, result, .name = "result", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, error, .name = "error", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, execution, .name = "execution", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, feedback, .name = "feedback", .omit = true),
    PINFOLD_FIELD(CodeactEventParams, output, .name = "output", .omit = true),
}};
PINFOLD_MESSAGE(CodeactEventParams)

constexpr std::array kLoggedParams{
    &kFieldsOfExecParams[0],  // command
    &kFieldsOfExecParams[1],  // argv
    &kFieldsOfExecParams[2],  // code
    &kFieldsOfExecParams[3],  // language
    &kFieldsOfExecParams[4],  // interpreter
    &kFieldsOfExecParams[5],  // tools
    &kFieldsOfExecParams[7],  // context
    &kFieldsOfExecParams[9],  // sandbox
    &kFieldsOfExecParams[10],  // backend
    &kFieldsOfExecParams[11],  // profile
    &kFieldsOfExecParams[12],  // image
    &kFieldsOfExecParams[13],  // workspace
    &kFieldsOfExecParams[14],  // read_only_paths
    &kFieldsOfExecParams[15],  // network
    &kFieldsOfExecParams[17],  // limits
    &kFieldsOfExecParams[18],  // user
    &kFieldsOfExecParams[19],  // cwd
    &kFieldsOfExecParams[20],  // env
    &kFieldsOfExecParams[22],  // stdin_open
    &kFieldsOfExecParams[23],  // tty
    &kFieldsOfExecParams[25],  // timeout_seconds
    &kFieldsOfExecParams[26],  // deadline_unix
    &kFieldsOfExecParams[31],  // labels
    &kFieldsOfExecParams[32],  // shell
    &kFieldsOfExecParams[33],  // permit
    &kFieldsOfExecParams[35],  // writable_paths
    &kFieldsOfExecParams[37],  // workspace_mode
    &kFieldsOfCodeActRequest[0],  // task
    &kFieldsOfSandboxRequest[21],  // snapshot
    &kFieldsOfPortOpenParams[2],  // port
    &kFieldsOfImageImportParams[0],  // name
    &kFieldsOfImageImportParams[2],  // shared
    &kFieldsOfImageImportParams[4],  // source
    &kFieldsOfImagePruneParams[0],  // all
    &kFieldsOfChangesListParams[0],  // changes
    &kFieldsOfFileReadParams[1],  // path
    &kFieldsOfArtifactReadParams[0],  // artifact
    &kFieldsOfApprovalAnswerParams[0],  // approval
};
inline constexpr auto kRedacted = detail::list(
    "arguments", "code", "command", "message", "reason", "source", "task");
// clang-format on
// END GENERATED

std::span<const Field* const> logged_params() { return kLoggedParams; }

bool is_redacted(std::string_view record_key) { return std::ranges::count(kRedacted, record_key) > 0; }

}  // namespace pinfold::protocol
