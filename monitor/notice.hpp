#pragma once

#include <string_view>

namespace pinfold::monitor {

/// Sends a line of sd_notify's protocol, such as "READY=1", if a service manager is listening.
void tell_service_manager(std::string_view state);

}  // namespace pinfold::monitor
