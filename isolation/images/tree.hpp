// The files of a stack of layers, in memory, as an overlay would show them.
//
// An image's paths are only ever looked up here, and never by the kernel, so none of its links can lead
// anywhere else. A layer changes copies of the folders that it touches, and so leaves the tree below it
// whole.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "isolation/images/tar.hpp"

namespace pinfold::images {

/// It bounds each recursion.
inline constexpr std::size_t kMaxDepth = 256;

/// Anything but a folder. Its hard links share it.
struct File {
  mode_t type = 0;
  /// Of a symbolic link.
  std::string target{};
  /// The index of the layer that holds it.
  std::size_t layer = 0;
  /// Together these tell it from any copy. They are known only for a layer that was read from the disk.
  ino_t inode = 0;
  timespec changed{};
  /// While its layer is being made: where it is in the draft.
  std::string draft_path{};
};

struct Node {
  /// Null for a folder.
  std::shared_ptr<File> file{};
  /// A folder's.
  Attributes attributes{};
  std::map<std::string, std::shared_ptr<Node>> children{};
  /// The index of the last layer that made or changed it.
  std::size_t layer = 0;
  /// That layer has an entry for it or for something in it, which the same layer's whiteouts leave alone.
  bool has_entry = false;

  /// Null if there is none.
  [[nodiscard]] const Node* child(const std::string& name) const;
};

/// The names from the root down.
using Path = std::vector<std::string>;

std::string path_text(const Path& path);
Attributes attributes_of(const struct stat& status, int opened);

class Tree {
 public:
  /// Lays a finished layer's files on top.
  void add_layer(base::Fd files);

  /// Where `text` leads if the image is the root. Every link is followed, and what is missing is kept as it
  /// is.
  [[nodiscard]] Path resolve(std::string_view text) const;
  /// Null if there is none. No link is followed.
  [[nodiscard]] const Node* find(const Path& path) const;
  /// The content of a small regular file. Empty if there is none.
  [[nodiscard]] std::string read(std::string_view text) const;

  std::shared_ptr<Node> root = std::make_shared<Node>();
  /// The folder of each layer's files, the oldest first.
  std::vector<base::Fd> layers;
};

}  // namespace pinfold::images
