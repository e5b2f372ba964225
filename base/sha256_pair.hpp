// SHA-256 of two texts at once. Each round waits for the one before it, so a core that hashes one text leaves
// its SHA unit idle half of the time, and OpenSSL has no call that takes two.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace pinfold::base {

/// Returns what `sha256_of` does for each. It is faster only on x86 with SHA instructions, and for texts of
/// one size that is a multiple of 64.
std::array<std::string, 2> sha256_of_pair(std::string_view first, std::string_view second);

}  // namespace pinfold::base
