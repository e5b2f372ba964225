// What the proxy hears from the monitor and the supervisor, and what it reports.
#pragma once

#include <cstdint>
#include <optional>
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

/// An HTTP proxy through which the host reaches other networks.
struct Upstream {
  std::string host;
  std::uint16_t port = 0;
  /// The secret value of Proxy-Authorization, if it needs one.
  std::string authorization;
  std::vector<std::string> direct;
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
  std::optional<Upstream> upstream{};
  /// An approver may allow any public host.
  bool asks = false;
};

using Grants = std::vector<Grant>;

/// What one sandbox may reach, within its grant.
struct Access {
  std::vector<std::string> allow;
  /// False once its network has been taken away. It then has no routes, and nobody is asked.
  bool has_network = true;
};

/// The supervisor sends this. Its descriptors are a channel for this sandbox, this message in a memfd, and
/// the client's connection. The channel's first packet has the sandbox's sockets: a listener, or all that
/// redirect.hpp names.
struct Serve {
  std::string profile;
  Access access;
};

// The supervisor then sends these on that channel. Its end means the same as `Finish`.

struct Finish {};
/// Descriptor: an `Access` in a memfd. Answered by `Done` once nothing that it does not allow can pass.
struct Change {};
/// Answered by `Done` once every refusal so far has been reported. With `end_all`, the sandbox's processes
/// have gone.
struct Flush {
  bool end_all = false;
};
/// The answer to a report of `kAsking` or `kOpened`.
struct Verdict {
  std::uint64_t number = 0;
  /// Empty if it may go on.
  std::string refusal;
};

using Order = std::variant<Finish, Change, Flush, Verdict>;

/// It is also the answer to `Serve`.
struct Done {};

/// A refusal is reported before the sandbox hears of it, and an opening is recorded before its name is looked
/// up.
struct Traffic {
  enum class Kind : std::uint8_t { kRefused, kAsking, kOpened, kClosed, kLast = kClosed };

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
  /// The sandbox's kernel has refused it, and so counts it as a connection to a closed port.
  bool by_kernel = false;
};

using Report = std::variant<Done, base::Fault, Traffic>;

}  // namespace pinfold::proxy
