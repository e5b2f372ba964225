// The enumerations of the protocol and their names on the wire. New values are only ever appended.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace pinfold {

namespace detail {

template <class... Text>
constexpr auto list(Text... text) {
  return std::array<std::string_view, sizeof...(Text)>{text...};
}

}  // namespace detail

// BEGIN GENERATED enums: edit protocol/protocol.toml, and run protocol/generate.py.
// clang-format off
enum class Backend : std::uint8_t {
  kNamespace,
  kNative,
  kDocker,
};

enum class Network : std::uint8_t {
  kNone,
  kHost,
  kBridge,
  kAllow,
};

enum class Stream : std::uint8_t {
  kStdout,
  kStderr,
};

enum class Writes : std::uint8_t {
  kAllow,
  kDeny,
};

enum class Language : std::uint8_t {
  kPython,
  kJavascript,
};

enum class DeadlineSource : std::uint8_t {
  kPolicy,
  kSandbox,
  kRequest,
  kDeadlineUnix,
};

/// Each widens one safe default. docs/defaults.md says what it gives up.
enum class Permit : std::uint8_t {
  kGit,
  kSetId,
  kSockets,
  kCredentials,
  kGroupFiles,
  kToolsInPlace,
  kModelKey,
};

/// When a command's writes reach the host's folders, from the least strict to the strictest.
enum class WorkspaceMode : std::uint8_t {
  kDirect,
  kTracked,
  kStaged,
};

enum class Status : std::uint8_t {
  /// Sent by a newer daemon; `ExecResult::json` has its name.
  kUnrecognised,
  /// The only status with an `exit_code`. A real 124 or 137 is just that. `error_code` is `COMMAND_FAILED`
  /// unless that is 0 and its changes were kept.
  kExited,
  /// `signal` is its number. `error_code` is `COMMAND_FAILED`.
  kSignalled,
  /// `os_error` names the cause, such as `ENOENT`. `error_code` is `COMMAND_FAILED`.
  kStartFailed,
  /// The output so far is kept, as it is for the statuses below. `error_code` is `COMMAND_TIMEOUT`.
  kTimedOut,
  /// The main process died of SIGKILL, and the kernel killed one of its processes for memory. If the limit
  /// was not its own, `limits_hit` is empty and `notices` says so. `error_code` is `COMMAND_OUT_OF_MEMORY`.
  kOutOfMemory,
  /// `error_code` is `COMMAND_CANCELLED`.
  kCancelled,
  /// Its sandbox was stopped or lost. `error_code` is `COMMAND_ENVIRONMENT_INTERRUPTED`.
  kEnvironmentInterrupted,
  /// It was handed to the sandbox and never confirmed, and is never replayed. `error_code` is
  /// `COMMAND_OUTCOME_UNKNOWN`.
  kOutcomeUnknown,
};

enum class CodeActStatus : std::uint8_t {
  /// Sent by a newer daemon.
  kUnrecognised,
  kCompleted,
  kMaxSteps,
  kTimedOut,
  kCancelled,
  kEnvironmentInterrupted,
  kRejected,
  kModelFailed,
  kFailed,
};

enum class ErrorCode : std::uint8_t {
  /// Sent by a newer daemon.
  kUnrecognised,
  /// Malformed JSON, a wrong type, an unknown or repeated key, NUL, a value out of range, too deep a nesting.
  kInvalidRequest,
  /// The policy does not allow it, or the caller may not open the path.
  kPolicyDenied,
  /// Approval was refused, expired, or could not be asked for.
  kUserRejected,
  /// A native `cwd` or file, or a file to publish, lies outside the workspace.
  kPathOutsideWorkspace,
  /// This host or back end cannot do what was asked, or the log cannot be written. The message has the
  /// remedy.
  kCommandUnavailable,
  /// No such workspace, read-only path, `cwd`, user, sandbox, file or artifact.
  kNotFound,
  /// The queue is full, or another bound on what is held at once was reached.
  kBusy,
  /// A bound on size was passed.
  kTooLarge,
  kCommandFailed,
  kCommandTimeout,
  kCommandOutOfMemory,
  kCommandCancelled,
  kCommandEnvironmentInterrupted,
  kCommandOutcomeUnknown,
  /// A bug of Pinfold's own. Neither the request nor the host is at fault.
  kInternalError,
  /// A host file that a change set touches has changed since. The message names it, and nothing was written.
  kConflict,
};

namespace detail {

constexpr auto names(Backend /*tag*/) {
  return list("namespace", "native", "docker");
}
constexpr auto names(Network /*tag*/) {
  return list("none", "host", "bridge", "allow");
}
constexpr auto names(Stream /*tag*/) {
  return list("stdout", "stderr");
}
constexpr auto names(Writes /*tag*/) {
  return list("allow", "deny");
}
constexpr auto names(Language /*tag*/) {
  return list("python", "javascript");
}
constexpr auto names(DeadlineSource /*tag*/) {
  return list("policy", "sandbox", "request", "deadline_unix");
}
constexpr auto names(Permit /*tag*/) {
  return list("git", "set_id", "sockets", "credentials", "group_files", "tools_in_place", "model_key");
}
constexpr auto names(WorkspaceMode /*tag*/) {
  return list("direct", "tracked", "staged");
}
constexpr auto names(Status /*tag*/) {
  return list("unrecognised", "exited", "signalled", "start_failed", "timed_out", "out_of_memory",
  "cancelled", "environment_interrupted", "outcome_unknown");
}
constexpr auto names(CodeActStatus /*tag*/) {
  return list("unrecognised", "completed", "max_steps", "timed_out", "cancelled", "environment_interrupted",
  "rejected", "model_failed", "failed");
}
constexpr auto names(ErrorCode /*tag*/) {
  return list("UNRECOGNISED", "INVALID_REQUEST", "POLICY_DENIED", "USER_REJECTED", "PATH_OUTSIDE_WORKSPACE",
  "COMMAND_UNAVAILABLE", "NOT_FOUND", "BUSY", "TOO_LARGE", "COMMAND_FAILED", "COMMAND_TIMEOUT",
  "COMMAND_OUT_OF_MEMORY", "COMMAND_CANCELLED", "COMMAND_ENVIRONMENT_INTERRUPTED", "COMMAND_OUTCOME_UNKNOWN",
  "INTERNAL_ERROR", "CONFLICT");
}

}  // namespace detail
// clang-format on
// END GENERATED

/// Every wire name of `Enum`, in the order of its values.
template <class Enum>
inline constexpr auto kNames = detail::names(Enum{});

template <class Enum>
constexpr std::string_view name_of(Enum value) {
  return kNames<Enum>.at(static_cast<std::size_t>(value));
}

template <class Enum>
constexpr std::optional<Enum> from_name(std::string_view name) {
  for (std::size_t index = 0; index < kNames<Enum>.size(); ++index) {
    if (kNames<Enum>[index] == name) return static_cast<Enum>(index);
  }
  return std::nullopt;
}

/// Also takes "py" and "js".
constexpr std::optional<Language> language_named(std::string_view name) {
  if (name == "py") return Language::kPython;
  return name == "js" ? Language::kJavascript : from_name<Language>(name);
}

}  // namespace pinfold
