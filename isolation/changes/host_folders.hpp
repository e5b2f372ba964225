// Tells whether the host has put a folder in its place while the view was in use. The files in such a folder
// keep their old times, so nothing about them shows that a command cannot have seen them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "isolation/changes/node.hpp"

namespace pinfold::changes {

/// A folder of the host's, as one look finds it.
struct HostFolder {
  Node node;
  std::int64_t parent_ctime = 0;

  /// A rename, like the making of a folder, sets the ctime of both the folder and its parent.
  [[nodiscard]] bool may_have_come_since(std::int64_t time) const {
    return node.version.exists() && node.stamp.ctime >= time && parent_ctime >= time;
  }
};

/// This is not stored. Where it knows nothing, the times decide, and a doubt is a conflict.
class HostFolders {
 public:
  /// Forgets the folders that the last look did not visit.
  void start_look() { last_ = std::exchange(current_, {}); }

  [[nodiscard]] bool is_as_at_last_look(const std::string& path, const HostFolder& folder) const {
    const auto known = last_.find(path);
    return known != last_.end() && known->second.inode == folder.node.stamp.inode;
  }

  /// Notes the folder, and returns whether it came after `since`. With `is_closed`, nothing of the host's
  /// showed through there at the last look. With `is_in_view`, the view has merged this very folder.
  bool came_since(std::int64_t since, const std::string& path, const HostFolder& folder, bool is_closed,
                  bool is_in_view) {
    const Stamp& stamp = folder.node.stamp;
    const auto known = last_.find(path);
    std::int64_t came = 0;
    if (is_as_at_last_look(path, folder)) {
      came = known->second.came;
    } else if (known != last_.end() && known->second.inode != 0) {
      came = stamp.ctime;
    } else if (!is_closed && folder.may_have_come_since(since)) {
      // A new file in the folder sets both of its times alike, but so it does after a rename.
      const bool has_only_new_entries =
          stamp.ctime == folder.node.version.mtime && is_in_view && !has_dropped_caches;
      if (!has_only_new_entries) came = stamp.ctime;
    }
    current_[path] = {stamp.inode, came};
    return came >= since;
  }

  /// Then the folder that the view shows now need not be the one that a process saw.
  bool has_dropped_caches = false;

 private:
  struct Known {
    /// Zero if the host had no folder there.
    std::uint64_t inode = 0;
    /// The latest time at which it can have been put there, or zero.
    std::int64_t came = 0;
  };

  std::map<std::string, Known> last_;
  std::map<std::string, Known> current_;
};

}  // namespace pinfold::changes
