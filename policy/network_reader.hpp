#pragma once

#include "policy/toml_reader.hpp"

namespace pinfold::policy {

/// A profile's `network` and `routes`. `path_of` reads an absolute path.
void read_network(TableReader& table, Profile& profile,
                  const std::function<std::string(const Node&)>& path_of);

}  // namespace pinfold::policy
