// The parameters of `exec`. What is left unset takes the policy's default; docs/protocol.md has each one.
#pragma once

#include <cstdint>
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

struct ExecRequest {
  /// Exactly one of these two: text for /bin/sh, or a program and its arguments.
  std::optional<std::string> command{};
  std::vector<std::string> argv{};

  std::optional<Backend> backend{};
  std::optional<std::string> profile{};
  /// An absolute path on the host. Unset: an empty scratch folder.
  std::optional<std::string> workspace{};
  /// Absolute host paths that appear, read-only, at the same place in the sandbox.
  std::vector<std::string> read_only_paths{};
  std::optional<Network> network{};
  Limits limits{};

  std::optional<std::string> cwd{};
  std::map<std::string, std::string> env{};
  /// Any bytes. Unset, and without `stdin_open`: /dev/null.
  std::optional<std::string> stdin_data{};
  /// Keep stdin open for `Execution::write_stdin`.
  bool stdin_open = false;

  std::optional<double> timeout_seconds{};
  std::optional<double> deadline_unix{};

  CaptureLimits capture{};
  BodyLimits body_limits{};
  /// Send stderr to stdout, in the order written.
  bool merge_streams = false;
  /// Return the exact bytes beside the text.
  bool exact_bytes = false;

  std::map<std::string, std::string> labels{};
};

}  // namespace pinfold
