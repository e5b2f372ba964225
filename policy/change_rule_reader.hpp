#pragma once

#include "policy/toml_reader.hpp"

namespace pinfold::policy {

/// Reads `workspace_mode` and `change_rules`, once the profile has its paths. `plain_path` gives the full
/// form of a path that has no pattern in it.
void read_change_rules(TableReader& table, Profile& profile, const Host& host,
                       const std::function<std::string(const std::string&)>& plain_path);

/// The `action` of a rule of either kind.
Permission rule_action_of(const Node& node);
/// A pattern that would not match what its writer meant would leave those files unguarded, so it is an error.
void check_pattern_syntax(const std::string& text);

}  // namespace pinfold::policy
