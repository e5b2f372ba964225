#pragma once

#include <string>

#include "supervisor/services.hpp"

namespace pinfold::supervisor {

/// In Prometheus's text format. No label holds anything that a caller wrote.
std::string metrics_text(const Services& services);

}  // namespace pinfold::supervisor
