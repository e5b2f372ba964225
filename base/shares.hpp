#pragma once

#include <cstddef>

namespace pinfold::base {

/// Whether a caller who has `own` of the `used` may take `more`. The last eighth is kept for callers who have
/// little, so that no one caller can shut the others out.
constexpr bool has_share(std::size_t own, std::size_t used, std::size_t capacity, std::size_t more = 1) {
  const std::size_t kept = capacity / 8;
  return used + more <= (own + more <= (kept + 1) / 2 ? capacity : capacity - kept);
}

}  // namespace pinfold::base
