// What the kernel can refuse outright, where measuring would come too late. Each holds for this thread and
// all that it starts.
#pragma once

#include <cerrno>
#include <cstdint>

namespace pinfold::init {

/// One call of fallocate takes any amount of a disk in a moment. This makes one for more than `bytes` fail
/// with `os_error`. At EOPNOTSUPP, glibc's posix_fallocate writes instead. Of two caps that a call is above,
/// the later one gives the error.
void cap_allocations(std::uint64_t bytes, int os_error = ENOSPC);

/// No file, folder or link can be made from now on. Without Landlock it does nothing.
void refuse_new_files();

}  // namespace pinfold::init
