// Sockets in the sandbox's network, which only a process inside it can make. Each function sends them on
// `channel` and keeps no copy, or says there why it cannot.
#pragma once

#include <cstdint>

namespace pinfold::init {

void offer_proxys_sockets(int channel);
void offer_connection(int channel, std::uint16_t port);

}  // namespace pinfold::init
