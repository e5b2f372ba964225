#pragma once

#include <sys/random.h>

#include <array>
#include <cstdint>
#include <string>

#include <fmt/format.h>

#include "base/error.hpp"

namespace pinfold::supervisor {

inline constexpr std::size_t kIdLength = 32;

/// 128 random bits as 32 lower-case hex digits.
inline std::string random_id() {
  std::array<std::uint64_t, 2> bits{};
  base::check(::getrandom(bits.data(), sizeof bits, 0), "getrandom");
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

}  // namespace pinfold::supervisor
