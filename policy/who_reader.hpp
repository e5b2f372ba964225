#pragma once

#include "policy/toml_reader.hpp"

namespace pinfold::policy {

/// One user or group of a list in `table`.
void add_to(base::Who& who, const Node& node, const Host& host, TableReader& table);

}  // namespace pinfold::policy
