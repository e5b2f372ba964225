// Copies one file of any kind, with all that a command could notice about it but its inode and change time.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>

#include "isolation/layers/marks.hpp"

namespace pinfold::layers {

class FileCopier {
 public:
  /// It leaves `min_free_bytes` free on the disk of `store`. Unset: that goes by the disk's size.
  FileCopier(int store, std::optional<std::uint64_t> min_free_bytes, const Marks& marks)
      : store_(store), min_free_bytes_(min_free_bytes), marks_(marks) {}

  /// Throws unless the disk can take one more file, of this size.
  void check_room(std::uint64_t bytes) const;
  /// Copies anything but a folder from one folder to another. `status` is the original's.
  void copy(int from, int to, const std::string& name, const struct stat& status) const;
  /// The owner, extended attributes, mode and times of one open file or folder. Call it last.
  void copy_attributes(int from, int to, const struct stat& status) const;

 private:
  void copy_content(int from, int to, off_t size) const;
  void copy_special(int from, int to, const std::string& name, const struct stat& status) const;

  int store_;
  std::optional<std::uint64_t> min_free_bytes_;
  const Marks& marks_;
};

}  // namespace pinfold::layers
