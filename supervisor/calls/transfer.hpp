// One piece of a file or a folder on its way into or out of a lasting sandbox. A reaper does the opening and
// the copying.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "supervisor/calls/admission.hpp"
#include "supervisor/calls/change_methods.hpp"

namespace pinfold::supervisor {

/// A stream goes in pieces of this size, each with its own record. It holds a turn only while a piece is in
/// the sandbox, so a slow client keeps nobody waiting.
inline constexpr std::size_t kPieceBytes = 1 << 20;
/// A transfer fails if the sandbox makes no progress for this long.
inline constexpr double kProgressSeconds = 60;

/// What a caller has named.
struct Target {
  /// Refuses what would make no sense in any sandbox.
  void check() const;

  /// The sandbox's id, or a handle.
  std::string sandbox;
  std::string path;
  std::optional<std::string> user;
};

/// Throws unless the sandbox that `job` has leased has the plan's `user`, and they can enter its `cwd`.
loop::Task<void> try_location(Job& job, const policy::Plan& plan);

class Transfers {
 public:
  /// Takes the bytes that have been read so far, so that they need not all be held.
  using Sink = std::function<loop::Task<void>(const std::string&)>;

  struct Read {
    Decision decision;
    /// Those that no sink has taken.
    std::string bytes;
    init::Transferred done;
    /// The channel of the reaper that has the rest of a folder.
    base::Fd reaper;
  };

  struct Write {
    init::WriteFile request;
    std::string bytes;
    /// More for the record and the approver.
    Json details = Json::object();
    double seconds = kProgressSeconds;
  };

  Transfers(Admission& admission, ChangeMethods& changes, Log& log)
      : admission_(admission), changes_(changes), log_(log) {}

  // Each fills in its request's location and path from `target`.

  /// Follow it with `record_read`. `kept` is the reaper of a folder's earlier piece.
  loop::Task<Read> read(Job& job, const Target& target, init::ReadFile request, Sink sink = nullptr,
                        base::Fd kept = {});
  /// `members` gives what the record says besides who read which file, and goes through `read`'s bytes.
  loop::Task<void> record_read(Job& job, const Read& read, std::string_view type, const Target& target,
                               Log::Members members);

  /// Writes that have a place in the same `line` go one at a time, so that chunks need not wait for each
  /// other's replies.
  loop::Task<protocol::FileWriteResult> write(Job& job, const Target& target, Write piece, Chunk chunk,
                                              std::shared_ptr<loop::Turnstile> line);

 private:
  Admission& admission_;
  ChangeMethods& changes_;
  Log& log_;
};

}  // namespace pinfold::supervisor
