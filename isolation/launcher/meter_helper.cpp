#include "isolation/launcher/meter_helper.hpp"

namespace pinfold::launcher {
pid_t start_meter(const Launch&, int) { throw base::Failure(base::Cause::kInternal, "TODO"); }
}  // namespace pinfold::launcher
