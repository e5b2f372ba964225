// Reads the policy file's [totals].
#pragma once

#include "policy/toml_reader.hpp"

namespace pinfold::policy {

void read_totals(TableReader& table, Totals& totals);

}  // namespace pinfold::policy
