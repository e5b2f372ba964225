// Sockets in the sandbox's network, which only a process inside it can make. Each function sends them on
// `channel` and keeps no copy, or says there why it cannot.
#pragma once

#include <cstdint>

namespace pinfold::init {

/// For a container's init that was started as root to do this. It then gives up the capabilities that it
/// needed, and unless it `keeps_root` becomes `uid`.
void redirect_then_become(std::uint32_t uid, bool keeps_root);

/// Those from `redirect_then_become`, or else only a listener on the loopback.
void offer_proxys_sockets(int channel);
void offer_connection(int channel, std::uint16_t port);

}  // namespace pinfold::init
