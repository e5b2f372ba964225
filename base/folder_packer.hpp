// From a folder to a tar archive, piece by piece and in bounded memory. It follows no link, even if the
// folder is changed meanwhile.
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.hpp"
#include "base/tar.hpp"

namespace pinfold::base {

class FolderPacker {
 public:
  /// `folder` is open for reading. `path` is what errors call it.
  FolderPacker(Fd folder, std::string path);

  /// Returns the next `size` bytes of the archive, or fewer at its end.
  std::string next(std::size_t size);
  [[nodiscard]] bool ended() const { return levels_.empty() && ready_.empty(); }
  /// How many sockets, FIFOs and devices it has passed over.
  [[nodiscard]] std::uint64_t left_out() const { return left_out_; }

 private:
  struct Level {
    std::unique_ptr<DIR, int (*)(DIR*)> listing;
    /// What the names of its entries start with.
    std::string prefix;
  };

  void add_next_entry();
  void add_entry(int folder, const std::string& own_name, const std::string& name);
  void add_folder(Fd folder, const std::string& name);
  void add_file(Fd file, const std::string& name);
  void add_content(std::size_t most);

  std::string path_;
  std::vector<Level> levels_;
  std::string ready_;
  /// The file whose content is being added.
  Fd file_;
  TarEntry entry_;
  std::uint64_t content_left_ = 0;
  /// The first names of files that have several, by device and inode.
  std::map<std::pair<dev_t, ino_t>, std::string> linked_;
  std::size_t linked_bytes_ = 0;
  std::uint64_t left_out_ = 0;
};

/// Says that a packer has passed over so many.
std::string left_out_notice(std::uint64_t count);

}  // namespace pinfold::base
