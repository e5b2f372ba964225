// Which ids stand for the caller's groups in a root daemon's sandbox. The launcher maps them on the mounts of
// the caller's folders, and the launcher or the broker gives them to init.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/peer.hpp"
#include "isolation/launcher_messages.hpp"

namespace pinfold::launcher {

/// An alias is an id of the sandbox's own block, from a range that distributions leave unused. Unlike a
/// host's id it can be named inside, so a command can give a file that group.
inline constexpr gid_t kFirstGroupAlias = 65100;
/// The kernel takes an id map of one page at most, and each alias adds two lines to it.
inline constexpr std::size_t kMaxGroupAliases = 64;
/// An engine takes no id from here up. Nor can one be shifted.
inline constexpr gid_t kUpperHalf = 0x8000'0000;

/// The highest first, as only an alias can stand for those. The primary group is left out, because the
/// sandbox's own stands for it. A root caller acts as a folder's owner, so there it is root's group that is.
inline std::vector<gid_t> other_groups(const base::Caller& caller) {
  std::vector<gid_t> groups = caller.groups;
  groups.push_back(caller.gid);
  std::erase(groups, caller.uid == 0 ? 0 : caller.gid);
  std::ranges::sort(groups, std::greater());
  groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
  return groups;
}

/// What is added to a group that has no alias, both in the sandbox's processes and on the mounts of the
/// caller's paths. It then counts there, and not in the system folders, which are not mapped.
inline gid_t group_shift_for(const Create& request) {
  return request.kind == Kind::kNamespace && !request.permits.group_files ? kUpperHalf : 0;
}

struct HeldGroup {
  gid_t on_disk = 0;
  /// This is the host's id that the sandbox's processes hold for it.
  gid_t held = 0;
};

inline std::vector<HeldGroup> held_groups(const base::Caller& caller, const Create& request,
                                          gid_t first_host_id) {
  std::vector<HeldGroup> groups;
  for (const gid_t gid : other_groups(caller)) {
    // A container has no user namespace, so it can name any id that the engine takes.
    if (groups.size() < kMaxGroupAliases && (request.kind == Kind::kNamespace || gid >= kUpperHalf)) {
      groups.push_back({gid, first_host_id + kFirstGroupAlias + static_cast<gid_t>(groups.size())});
    } else if (gid < kUpperHalf - 1) {
      groups.push_back({gid, gid + group_shift_for(request)});
    }
  }
  return groups;
}

}  // namespace pinfold::launcher
