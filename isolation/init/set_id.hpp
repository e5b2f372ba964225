// Keeps commands from making a set-uid or set-gid file on the host. A nosuid mount does not stop the bit
// being set, and outside the file would run as its owner.
//
// A filter sees a mode, but no path or kind of file, so alone it would also break set-gid folders, packages
// and openat2. It therefore sends those rare calls to a thread of init's that is outside the filter.
//
// That thread also does a chown on the host's files, where the kernel's answer would break programs or, if a
// group is lost, go unreported.
#pragma once

#include <cstdint>

namespace pinfold::init {

/// Holds for the calling thread and all that it starts. Where no listener can be had, those calls are
/// refused.
void guard_set_id_bits();

/// How often a file on the host could not be given a group. Init's children see the count go on.
std::uint32_t count_refused_groups();
/// The same for making one set-id.
std::uint32_t count_refused_set_id();

}  // namespace pinfold::init
