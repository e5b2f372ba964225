// A log that records nothing, for the benchmark's baseline. The product has no way to turn its log off.
#include "supervisor/audit/log.hpp"

namespace pinfold::supervisor {

Log::Log(base::Fd monitor, base::Fd lock, std::string daemon, std::string gap)
    : monitor_(std::move(monitor)), writer_(std::move(lock), std::move(daemon)), gap_(std::move(gap)) {}
void Log::use(const policy::Audit& /*settings*/) {}
void Log::require(std::string_view /*type*/, std::string_view /*id*/, const Members& /*members*/) {}
std::optional<std::string> Log::note(std::string_view /*type*/, std::string_view /*id*/,
                                     const Members& /*members*/) {
  return std::nullopt;
}
bool Log::catch_up() { return true; }
void Log::finish() {}

}  // namespace pinfold::supervisor
