#include "isolation/launcher/id_map.hpp"

#include <algorithm>
#include <utility>

namespace pinfold::launcher {

IdMap& IdMap::map(std::uint64_t inside, std::uint64_t outside, std::uint64_t count) {
  cut(&Extent::inside, inside, count);
  cut(&Extent::outside, outside, count);
  if (count > 0) extents_.push_back({inside, outside, count});
  return *this;
}

void IdMap::unmap_outside(std::uint64_t first, std::uint64_t count) { cut(&Extent::outside, first, count); }

std::string IdMap::text() const {
  std::string lines;
  for (const auto& [inside, outside, count] : extents_)
    lines += std::to_string(inside) + " " + std::to_string(outside) + " " + std::to_string(count) + "\n";
  return lines;
}

void IdMap::cut(std::uint64_t Extent::* side, std::uint64_t first, std::uint64_t count) {
  for (const Extent& old : std::exchange(extents_, {})) {
    const std::uint64_t start = old.*side;
    const std::uint64_t from = std::clamp(first, start, start + old.count) - start;
    const std::uint64_t to = std::clamp(first + count, start, start + old.count) - start;
    if (from > 0) extents_.push_back({old.inside, old.outside, from});
    if (to < old.count) extents_.push_back({old.inside + to, old.outside + to, old.count - to});
  }
}

}  // namespace pinfold::launcher
