// How a sandbox's own network leads connections to the proxy, for programs that know nothing of one.
//
// Every address is made local, so no packet leaves. A fixed set of nftables rules, with no connection
// tracking, then changes the port of a packet that is not for one of the sandbox's own sockets:
//
//   - TCP to an address and port that are open goes to the proxy's port. So does UDP to port 53.
//   - A new TCP connection to any other goes to port 0, where the kernel refuses it and a raw socket hears
//   it.
//
// The port that was meant travels in the last two bytes of the source address, which is made to start with a
// mark, and one more rule undoes all that for replies. The proxy has no privilege, so it opens an address and
// a port by sending them a datagram, a knock. A command can knock too, and gains nothing: the proxy judges
// each connection that reaches it.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::redirect {

/// 127.251.0.0/16, and the discard prefix 100::/112.
inline constexpr std::array<std::uint8_t, 2> kMarkV4{127, 251};
inline constexpr std::array<std::uint8_t, 14> kMarkV6{1};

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
