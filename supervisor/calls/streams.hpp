// Bulk bytes between a client and the daemon, with no encoding. The daemon makes a socket pair and passes the
// client one end. It never takes a descriptor from a client, whose file could block whoever reads or closes
// it.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <string_view>

#include "supervisor/calls/call.hpp"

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
    /// Returns the next `size` bytes, or fewer if the client has ended the stream.
    loop::Task<std::string> receive(std::size_t size);
    /// Whether the last of the bytes has been received.
    [[nodiscard]] bool ended() const { return ended_ && received_.empty(); }

   private:
    Streams& streams_;
    std::uint32_t owner_;
    Direction direction_;
    loop::Cancellation& cancel_;
    loop::Watch socket_;
    std::string received_;
    bool ended_ = false;
  };

  /// Waits until `owner` may open one more. Throws if the call is cancelled, or if that owner has left too
  /// many unclosed.
  loop::Task<void> await_room(std::uint32_t owner, loop::Cancellation& cancel);

 private:
  struct Counts {
    std::size_t open = 0;
    /// Of those, the ones that only wait for the client to close them.
    std::size_t ended = 0;
  };

  loop::Signal changed_;
  std::map<std::uint32_t, Counts> by_owner_;
  std::size_t count_ = 0;
  /// A stream counts until the client has closed its end. A descriptor that is never received counts against
  /// the daemon in the kernel, so nobody may pile those up.
  std::list<loop::Watch> ended_;
};

}  // namespace pinfold::supervisor
