// The contents of a uid_map or a gid_map. On an id-mapped mount, "inside" is the id on the disk.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace pinfold::launcher {

class IdMap {
 public:
  /// Whatever either range was mapped to before is no longer mapped, as a map is one to one.
  IdMap& map(std::uint64_t inside, std::uint64_t outside, std::uint64_t count = 1);
  void unmap_outside(std::uint64_t first, std::uint64_t count);

  /// Three numbers on each line.
  [[nodiscard]] std::string text() const;

 private:
  struct Extent {
    std::uint64_t inside;
    std::uint64_t outside;
    std::uint64_t count;
  };

  void cut(std::uint64_t Extent::* side, std::uint64_t first, std::uint64_t count);

  std::vector<Extent> extents_;
};

}  // namespace pinfold::launcher
