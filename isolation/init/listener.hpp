#pragma once

#include <cstdint>

namespace pinfold::init {

/// Sends the supervisor a listener on the loopback, and keeps no copy; or says why it cannot.
void offer_listener(int channel, std::uint16_t port);

}  // namespace pinfold::init
