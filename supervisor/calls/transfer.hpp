// A file or a folder on its way into or out of a lasting sandbox. A reaper does the opening and
// the copying.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/calls/admission.hpp"
#include "supervisor/calls/change_methods.hpp"
#include "supervisor/calls/pieces.hpp"
#include "supervisor/calls/streams.hpp"

namespace pinfold::supervisor {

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
    /// Each gets a record of its own. There must be just one if an approver is to be asked.
    std::vector<Piece*> pieces;
    double seconds = kProgressSeconds;
  };

  /// Is shown each piece of a stream as it arrives, and whether it is the last. It may add to its `details`.
  using Inspect = std::function<loop::Task<void>(Piece&, bool)>;

  Transfers(Admission& admission, ChangeMethods& changes, Streams& streams, Log& log)
      : admission_(admission), changes_(changes), streams_(streams), log_(log) {}

  // Each fills in its request's location and path from `target`.

  /// Follow it with `record_read`. `kept` is the reaper of a folder's earlier piece.
  loop::Task<Read> read(Job& job, const Target& target, init::ReadFile request, Sink sink = nullptr,
                        base::Fd kept = {});
  /// `members` gives what the record says besides who read which file, and goes through `read`'s bytes.
  loop::Task<void> record_read(Job& job, const Read& read, std::string_view type, const Target& target,
                               Log::Members members);

  /// Sends the client at most `max_bytes` of a file from `offset` on, and records each piece first.
  loop::Task<protocol::FileReadResult> read_to_stream(Call& call, Job& job, const Target& target,
                                                      std::uint64_t offset, std::uint64_t max_bytes);

  /// Writes that have a place in the same `line` go one at a time, so that chunks need not wait for each
  /// other's replies.
  loop::Task<protocol::FileWriteResult> write(Job& job, const Target& target, Write batch, Chunk chunk,
                                              std::shared_ptr<loop::Turnstile> line, BatchFile& file);
  /// Writes all that the client sends as `upload`. Each batch begins as a copy of `pattern`, which `inspect`
  /// may change.
  loop::Task<protocol::FileWriteResult> write_from_stream(Call& call, Job& job, const Target& target,
                                                          const Write& pattern,
                                                          std::shared_ptr<Upload> upload,
                                                          Inspect inspect = nullptr);

 private:
  /// Takes the bytes from a reaper's pipe. Returns false if nothing came for too long.
  using Drain = std::function<loop::Task<bool>(loop::Watch&)>;

  loop::Task<Read> read_through(Job& job, const Target& target, init::ReadFile request, const Drain& drain,
                                base::Fd kept);
  /// Adds one task's pieces to `queue`, at least one, with their records but for the hashes.
  loop::Task<init::Transferred> read_batch(Job& job, const Target& target, init::ReadFile request,
                                           PieceQueue& queue);

  Admission& admission_;
  ChangeMethods& changes_;
  Streams& streams_;
  Log& log_;
};

}  // namespace pinfold::supervisor
