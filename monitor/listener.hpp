#pragma once

#include <sys/types.h>

#include <string>

#include "base/fd.hpp"

namespace pinfold::monitor {

/// The daemon's socket, which is removed when this is destroyed.
class Listener {
 public:
  /// Replaces a stale socket; refuses one that a daemon answers on, and anything that is no socket.
  explicit Listener(std::string path);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  /// Gives the socket up for the supervisor. The monitor keeps no copy.
  base::Fd take() { return std::move(socket_); }
  [[nodiscard]] bool is_in_place() const;

 private:
  std::string path_;
  base::Fd socket_;
  /// The socket's file is kept open, to tell it from a successor's at the same path.
  base::Fd file_;
};

}  // namespace pinfold::monitor
