// Stores what the index notes as changed, as a new set.
#pragma once

#include <optional>

#include "isolation/changes/index.hpp"
#include "isolation/changes/left_out.hpp"
#include "isolation/changes/store.hpp"

namespace pinfold::changes {

/// `set` has its id, its header and its chain, which is locked. Returns false if nothing has really changed.
/// If it fails, the changes stay noted for the next time.
bool take_set(const Setup& setup, const Store& store, Index& index, const std::vector<std::string>& barred,
              OpenSet& set, LeftOut& left_out);

}  // namespace pinfold::changes
