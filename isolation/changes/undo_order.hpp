// Whether an undo gave back a tree that the host once had. If it did not, it may have put a file that one
// command wrote into a repository that another made, and so needs the guard's check as an apply does.
#pragma once

#include "isolation/changes/store.hpp"

namespace pinfold::changes {

/// For a set that has just been undone whole. True if, in these folders, all that was applied since it was
/// made has been undone too, and nothing older has.
bool was_undone_in_order(const Setup& setup, const Store& store, const OpenSet& set);

}  // namespace pinfold::changes
