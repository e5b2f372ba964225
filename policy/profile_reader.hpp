#pragma once

#include "policy/toml_reader.hpp"

namespace pinfold::policy {

/// The table `name` of `profiles`, on top of each that it extends. A problem in one of those is reported
/// again.
Profile read_profile(const std::string& name, const toml::table& profiles, const Host& host,
                     std::vector<Problem>& problems);

}  // namespace pinfold::policy
