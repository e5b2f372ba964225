// How a sandbox's own network leads connections to the proxy, for programs that know nothing of one.
//
// Every address is made local, so no packet leaves. A fixed set of nftables rules then looks at each new
// connection that none of the sandbox's own sockets would take. It changes no packet and tracks no
// connection, which a user namespace may not do, or could do only at the cost of the host's tables.
//
//   - One to an address and port that are open is given to the proxy's listener, by TPROXY.
//   - Any other is reset, and a raw socket hears that.
//   - A datagram to port 53 is given to the proxy too, which answers through the raw socket.
//
// The proxy has no privilege, so it opens an address and a port by sending them a datagram, a knock. A
// command can knock too, and gains nothing: the proxy judges each connection that reaches it.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::redirect {

inline constexpr std::uint16_t kDnsPort = 53;
/// A connection whose packets have this limit on hops is never led to the proxy. Init uses it for a forwarded
/// port.
inline constexpr std::uint8_t kInwardHops = 7;

/// A knock's one byte. The last two are about every address but the sandbox's own.
enum class Knock : std::uint8_t { kClose, kOpen, kCloseAll, kOpenAll };

/// The sockets come in this order for IPv4, and again for IPv6 if the sandbox has that.
enum Socket : std::uint8_t { kListener, kDatagrams, kRefusals, kSocketsOfAFamily };

/// Sets up the network namespace that this process is in, which takes CAP_NET_ADMIN and CAP_NET_RAW there.
std::vector<base::Fd> lead_to_proxy();

/// Netlink messages that make the rules. redirect/generate.cpp compiles them during the build.
std::string_view rules_v4();
std::string_view rules_v6();

}  // namespace pinfold::redirect
