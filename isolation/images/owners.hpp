// Which ids an image's files get on the disk.
//
// A root daemon maps each mount, so there they are the image's own. A user's daemon cannot. Its sandboxes
// have the user's subordinate ids, and the user's own id for one account, which is therefore the image's
// USER. launcher/subordinate_ids.cpp makes that map, and the helper's, in which the user is root.
#pragma once

#include <cstdint>
#include <string>

namespace pinfold::images {

struct Owners {
  static constexpr std::uint64_t kIds = 65536;
  static constexpr std::uint64_t kNobody = 65534;

  /// The image's ids that are 0 here.
  std::uint64_t uid = 0;
  std::uint64_t gid = 0;
  /// There are no others.
  bool only_one = false;

  bool operator==(const Owners&) const = default;

  [[nodiscard]] std::uint64_t to_disk(std::uint64_t id, std::uint64_t own) const {
    if (id >= kIds) id = kNobody;
    if (only_one || id == own) return 0;
    return id < own ? id + 1 : id;
  }

  static std::uint64_t from_disk(std::uint64_t id, std::uint64_t own) {
    if (id == 0) return own;
    return id <= own ? id - 1 : id;
  }

  /// Layers are shared only between images for which this is the same.
  [[nodiscard]] std::string text() const {
    return only_one ? "one" : std::to_string(uid) + ":" + std::to_string(gid);
  }
};

}  // namespace pinfold::images
