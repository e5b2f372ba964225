// What the supervisor and a sandbox's init say to each other. The supervisor believes init only about that
// sandbox.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "base/error.hpp"

namespace pinfold::init {

/// Between TERM and KILL.
inline constexpr int kGraceMs = 500;
/// How long init waits for killed processes to go.
inline constexpr int kReapMs = 1000;

/// Travels in a memfd, as it may be larger than a packet.
struct Program {
  std::vector<std::string> argv;
  /// NAME=value; these replace their namesakes in the environment that init was given.
  std::vector<std::string> env;
  std::string cwd;
  /// Refuse a `cwd` that leads out of the workspace.
  bool confine_cwd = false;
  /// Make an empty workspace, and remove it at the end.
  bool temporary_workspace = false;
  static auto fields(auto& m) { return std::tie(m.argv, m.env, m.cwd, m.confine_cwd, m.temporary_workspace); }
};

/// Descriptors: the `Program`, stdout, stderr, then stdin and the script if flagged. The script becomes 3.
struct Spawn {
  bool has_stdin = false;
  bool has_script = false;
  static auto fields(auto& m) { return std::tie(m.has_stdin, m.has_script); }
};

/// TERM to the command's whole tree, then KILL.
struct Stop {};

using Request = std::variant<Spawn, Stop>;

struct Ready {};

/// The sandbox could not be built, or the command's place in it is wrong. Nothing was run.
struct Failed {
  base::Cause cause = base::Cause::kHost;
  std::string message;
  static auto fields(auto& m) { return std::tie(m.cause, m.message); }
};

struct Started {};

struct StartFailed {
  std::int32_t os_error = 0;
  static auto fields(auto& m) { return std::tie(m.os_error); }
};

struct Ended {
  /// As `waitpid` gives it. Means nothing if `stopped`.
  std::int32_t wait_status = 0;
  /// The main process was still running when `Stop` came.
  bool stopped = false;
  /// Every descendant is gone.
  bool clean = false;
  std::uint64_t nanoseconds = 0;
  static auto fields(auto& m) { return std::tie(m.wait_status, m.stopped, m.clean, m.nanoseconds); }
};

using Event = std::variant<Ready, Failed, Started, StartFailed, Ended>;

}  // namespace pinfold::init
