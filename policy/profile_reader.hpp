#pragma once

#include "policy/toml_reader.hpp"

namespace pinfold::policy {

/// One `[profiles.NAME]` table.
Profile read_profile(const std::string& name, const Node& table, const Host& host,
                     std::vector<Problem>& problems);

}  // namespace pinfold::policy
