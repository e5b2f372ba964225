// What the proxy hears from the monitor and the supervisor, and what it reports.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/error.hpp"
#include "base/peer.hpp"

namespace pinfold::proxy {

// The monitor sends `Setup` once, then `Grants` in a memfd at the start and after each reload.

/// Descriptor: the channel to the supervisor.
struct Setup {
  std::string socket_path;
  std::uint32_t supervisor_uid = 0;
};

struct Route {
  std::string name;
  std::string host;
  std::uint16_t port = 0;
  std::string path;
  std::string header;
  /// The secret.
  std::string value;
  /// PEM. Empty: the system's.
  std::string certificates;
};

/// The most that one profile's callers may reach.
struct Grant {
  std::string profile;
  base::Who callers;
  /// They may have the host's network, and so any list.
  bool any_list = false;
  std::vector<std::string> allow;
  std::vector<Route> routes;
  std::uint64_t idle_ms = 0;
};

using Grants = std::vector<Grant>;

/// The supervisor sends this. Its descriptors are a channel for this sandbox's reports, this message in a
/// memfd, the sandbox's listener, and the client's connection. Anything said on that channel, or its end,
/// means finish.
struct Serve {
  std::string profile;
  std::vector<std::string> allow;
};

struct Serving {};

/// A refusal is reported before the sandbox hears of it, and an opening before the server is reached.
struct Traffic {
  enum class Kind : std::uint8_t { kRefused, kOpened, kClosed, kLast = kClosed };

  Kind kind = Kind::kRefused;
  /// Counts this sandbox's connections.
  std::uint64_t number = 0;
  std::string host;
  std::uint16_t port = 0;
  std::string route;
  /// This is the server's address that answered.
  std::string address;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
  /// Why it was refused, or failed.
  std::string message;
};

using Report = std::variant<Serving, base::Fault, Traffic>;

}  // namespace pinfold::proxy
