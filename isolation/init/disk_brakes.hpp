// What the kernel can refuse outright, where measuring would come too late. Each holds for this thread and
// all that it starts.
#pragma once

#include <cstdint>

namespace pinfold::init {

/// One call of fallocate takes any amount of a disk in a moment. This makes one for more than `bytes` fail
/// with ENOSPC.
void cap_allocations(std::uint64_t bytes);

/// No file, folder or link can be made from now on. Without Landlock it does nothing.
void refuse_new_files();

}  // namespace pinfold::init
