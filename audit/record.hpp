// One line of the log. docs/audit.md has the format.
//
// What the chain needs stands at fixed places at both ends of the line, so that neither the monitor, which is
// root, nor the verifier has to parse the JSON between them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace pinfold::audit {

inline constexpr std::string_view kCheckpoint = "checkpoint";
inline constexpr std::string_view kFileOpened = "log.open";
inline constexpr std::string_view kFileClosed = "log.close";
inline constexpr std::string_view kExecStart = "exec.start";
inline constexpr std::string_view kExecResult = "exec.result";
inline constexpr std::string_view kApprovalRequest = "approval.request";
inline constexpr std::string_view kApprovalAnswer = "approval.answer";
inline constexpr std::string_view kRefusal = "refusal";

/// Whether a later record with the same id is owed.
constexpr bool leaves_open(std::string_view type) {
  return type == kExecStart || type == kApprovalRequest || type == kApprovalAnswer;
}

struct Record {
  std::uint64_t seq = 0;
  std::string_view time;
  std::string_view daemon;
  std::string_view type;
  /// May be empty.
  std::string_view id;
  /// The type's own members, as JSON text without the braces. May be empty.
  std::string_view members;
  std::string_view prev;
  std::string_view hash;
  /// What `hash` should be the hash of.
  std::string_view hashed;
};

/// The last record of a chain.
struct Head {
  std::uint64_t seq = 0;
  std::string hash = std::string(64, '0');
};

/// `line` has no newline. Empty if it is not laid out as a record of version 1. Its hash is not checked.
std::optional<Record> parse_record(std::string_view line);
bool is_of_later_version(std::string_view line);

/// Returns the whole line, with its hash and a newline.
std::string format_record(const Record& record);
/// What a checkpoint's signature is of.
std::string signed_text(const Record& checkpoint);

/// UTC, to the microsecond: "2026-01-31T23:59:59.000000Z".
std::string format_time(double unix_seconds);
std::string time_now();

}  // namespace pinfold::audit
