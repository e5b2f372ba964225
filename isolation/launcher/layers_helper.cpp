#include "isolation/launcher/layers_helper.hpp"

namespace pinfold::launcher {
std::string probe_layers(const Shared&) { return ""; }
pid_t start_layers_helper(const Shared&, int) { throw base::Failure(base::Cause::kInternal, "TODO"); }
bool remove_untouched_layer(const Shared&, const std::string&) { return false; }
void remove_temporary_layers(const Shared&) {}
}  // namespace pinfold::launcher
