// Applies, undoes and discards sets, and deals with the journal of a helper that was killed.
#pragma once

#include "isolation/changes/store.hpp"

namespace pinfold::changes {

Reply write_set(const Setup& setup, Store& store, const Write& request);
Written discard_set(const Setup& setup, Store& store, const std::string& id);

/// Finishes or rolls back whatever was interrupted in this helper's folders. With nothing to do, it costs one
/// system call for each folder.
void recover(const Setup& setup, Store& store);
/// The same for one chain, which the caller has locked. It fails if this helper lacks the folders.
void finish_journal(const Setup& setup, Chain& chain);

}  // namespace pinfold::changes
