// Finds places in the host's folders or in the view. No link is followed and no mount is crossed.
//
// Throughout this program a path is absolute, and is the one that the file has or would have on the host.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "isolation/changes_messages.hpp"

namespace pinfold::changes {

/// Longer paths are left out. This leaves room below PATH_MAX for a temporary name.
inline constexpr std::size_t kLongestPath = 4000;

std::string parent_of(const std::string& path);
std::string name_of(const std::string& path);

/// In a sorted list, what is below `path` runs from the first of these up to the second.
inline std::string first_below(const std::string& path) { return path + '/'; }
inline std::string end_below(const std::string& path) { return path + static_cast<char>('/' + 1); }

/// The innermost of the helper's folders that holds `path`, or null.
const Setup::Folder* root_of(const Setup& setup, std::string_view path);

/// An O_PATH descriptor for the folder at `path`, in the tree `top` that stands for `root`. It is empty if
/// there is no folder there.
base::Fd open_folder(int top, const Setup::Folder& root, const std::string& path);

/// A name in a folder. The descriptor is borrowed, and is -1 if there is no such folder.
struct Spot {
  int folder = -1;
  std::string name;
  /// For messages.
  std::string path;
};

class Tree {
 public:
  static Tree host(const Setup& setup) { return {setup, &Setup::Folder::host}; }
  static Tree view(const Setup& setup) { return {setup, &Setup::Folder::view}; }

  [[nodiscard]] base::Fd folder(const std::string& path) const;
  /// The result is good until the next call. Neighbours share one look-up of their folder.
  Spot spot(const std::string& path);
  /// Removes whatever is at `path`, with all that it holds.
  void remove(const std::string& path);

 private:
  Tree(const Setup& setup, std::int32_t Setup::Folder::* top) : setup_(setup), top_(top) {}

  const Setup& setup_;
  std::int32_t Setup::Folder::* top_;
  std::string parent_path_;
  base::Fd parent_;
};

struct Name {
  std::string name;
  std::uint64_t inode = 0;
};

/// What a folder holds, sorted by name. Nothing if `folder` is -1.
std::vector<Name> list_names(int folder, const std::string& path);
/// The first few of them, at a cost that does not grow with the folder.
std::vector<Name> some_names(int folder, const std::string& path);

/// Whether a failure concerns one path, which is out of reach or has just changed, and not the whole disk.
bool concerns_one_path(const base::Failure& failure);

}  // namespace pinfold::changes
