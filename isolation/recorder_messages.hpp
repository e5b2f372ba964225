// What the supervisor and a sandbox's pinfold-recorder say to each other.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"

namespace pinfold::recorder {

/// Before each command: watch the mounts that the sandbox has now.
struct Watch {
  bool programs = false;
  bool reads = false;
};

/// Send what has been seen so far.
struct Flush {};

/// Each is answered by a `Report`.
using Request = std::variant<Watch, Flush>;

/// Of a program's arguments, no more than this is read.
inline constexpr std::size_t kMaxArgvBytes = 4096;

struct Opened {
  enum class Kind : std::uint8_t {
    kRead,
    /// It read a mask, which is empty.
    kHiddenRead,
    kProgram,
    /// The same exec went on to this: a script's interpreter, or a program's loader.
    kInterpreter,
    kLast = kInterpreter
  };

  Kind kind = Kind::kRead;
  /// The pid, in the sandbox, of the child of init that the process descends from.
  std::int32_t ancestor = 0;
  /// As the sandbox sees it, with every link resolved. A read in the workspace is relative to that.
  std::string path;
  std::vector<std::string> argv{};
  bool argv_is_cut = false;
  /// What a program's stdin is, such as "pipe:[123]".
  std::string input{};
};

struct Report {
  std::vector<Opened> opened;
  bool is_answer = false;
  /// In an answer: the workspace's real path on the host, if the sandbox has it there too.
  std::string workspace{};
};

/// In the order of `init::Event`, so that a recorder which could not be started is reported as an init is.
using Event = std::variant<Report, base::Fault>;

}  // namespace pinfold::recorder
