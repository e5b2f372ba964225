// Gives a sandbox of a user's daemon its other users, from that user's ranges in /etc/subuid and /etc/subgid.
// A root daemon never uses any of this.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/fd.hpp"
#include "isolation/launcher/child.hpp"

namespace pinfold::launcher {

/// Only the set-uid programs newuidmap and newgidmap can map such a range, and only from outside the new user
/// namespace. So this is made before the clone, and used on both sides of it.
class SubordinateIds {
 public:
  explicit SubordinateIds(const Launch& launch);
  /// The daemon's user is to have the ids `inside`. Unset: no other users are needed.
  SubordinateIds(const Shared& shared, std::optional<Ids> inside);

  /// False if the request needs no other users, or the daemon's user has no ranges.
  [[nodiscard]] bool exist() const { return !uid_map_.empty(); }

  /// Takes what clone returned. The parent maps the ids, and the child waits for that. If it fails, the child
  /// finds its maps empty, and makes do with one id.
  void map(pid_t child);

 private:
  std::string uid_map_;
  std::string gid_map_;
  /// The child waits until the parent closes its end.
  base::Fd childs_end_;
  base::Fd parents_end_;
};

}  // namespace pinfold::launcher
