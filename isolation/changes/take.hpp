// Stores what the index notes as changed, as a new set.
#pragma once

#include <optional>

#include "isolation/changes/index.hpp"
#include "isolation/changes/left_out.hpp"
#include "isolation/changes/store.hpp"

namespace pinfold::changes {

/// `set` has its id, its header and its chain, which is locked. Returns false if nothing has really changed.
/// If it fails, the changes stay noted for the next time. The `last` set of a view has no next time, and
/// so is kept even beyond the quota.
bool take_set(const Setup& setup, const Store& store, Index& index, const std::vector<std::string>& barred,
              OpenSet& set, LeftOut& left_out, bool last);

}  // namespace pinfold::changes
