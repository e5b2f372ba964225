#pragma once

#include "policy/toml_reader.hpp"

namespace pinfold::policy {

/// Reads `workspace_mode` and `change_rules`, once the profile has its paths. `plain_path` gives the full
/// form of a path that has no pattern in it.
void read_change_rules(TableReader& table, Profile& profile, const Host& host,
                       const std::function<std::string(const std::string&)>& plain_path);

}  // namespace pinfold::policy
