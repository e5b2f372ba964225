// Bulk bytes between a client and the daemon, with no encoding. The daemon makes a socket pair and passes the
// client one end. It never takes a descriptor from a client, whose file could block whoever reads or closes
// it.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "supervisor/calls/call.hpp"
#include "supervisor/calls/pieces.hpp"

namespace pinfold::supervisor {

class Streams {
 public:
  enum class Direction : std::uint8_t { kToClient, kFromClient };

  /// It ends when it is destroyed.
  class Open {
   public:
    /// Passes the other end to `call`'s client. Make it straight after `await_room`.
    Open(Streams& streams, Call& call, Direction direction, loop::Cancellation& cancel);
    Open(const Open&) = delete;
    Open& operator=(const Open&) = delete;
    ~Open();

    // These two throw if the call is cancelled or the client has closed its end.

    loop::Task<void> send(std::string_view bytes);
    /// Fills `piece` up to `size` bytes, or to the stream's end. Returns false if the client sent nothing for
    /// `pause_seconds` before that.
    loop::Task<bool> receive(Piece& piece, std::size_t size, double pause_seconds);
    /// For a helper that is to read it in the supervisor's place.
    [[nodiscard]] int socket() const { return socket_.fd(); }
    /// Whether the last of the bytes has been received.
    [[nodiscard]] bool ended() const { return ended_; }

    /// Lets it hold two batches of pieces from now on, if the daemon has the memory to spare.
    void try_to_widen();
    /// How many pieces it may hold, and how many of them may go in one task.
    [[nodiscard]] std::size_t most_pieces() const { return wide_ ? 2 * kBatchPieces : 1; }
    [[nodiscard]] std::size_t batch_pieces() const { return wide_ ? kBatchPieces : 1; }

   private:
    loop::Task<bool> await_bytes(double seconds);

    Streams& streams_;
    std::uint32_t owner_;
    Direction direction_;
    loop::Cancellation& cancel_;
    loop::Watch socket_;
    /// The socket outlives this object, and may notify it late.
    std::shared_ptr<loop::Signal> readable_ = std::make_shared<loop::Signal>();
    /// The next piece's first byte, which showed that the piece before was not the last.
    std::optional<char> ahead_;
    bool ended_ = false;
    bool wide_ = false;
  };

  /// Waits until `owner` may open one more. Throws if the call is cancelled, or if that owner has left too
  /// many unclosed.
  loop::Task<void> await_room(std::uint32_t owner, loop::Cancellation& cancel);

 private:
  struct Counts {
    std::size_t open = 0;
    /// Of those, the ones that only wait for the client to close them.
    std::size_t ended = 0;
    std::size_t wide = 0;
  };

  loop::Signal changed_;
  std::map<std::uint32_t, Counts> by_owner_;
  std::size_t count_ = 0;
  std::size_t wide_count_ = 0;
  /// A stream counts until the client has closed its end. A descriptor that is never received counts against
  /// the daemon in the kernel, so nobody may pile those up.
  std::list<loop::Watch> ended_;
};

}  // namespace pinfold::supervisor
