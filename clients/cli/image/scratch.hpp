// A temporary folder for what the tools write.
#pragma once

#include <string>

#include "base/fd.hpp"

namespace pinfold::image {

/// It is on a disk, as an image may be larger than memory: in $TMPDIR unless that is a tmpfs, else in
/// /var/tmp. Making one also removes those of this user's that a killed process has left.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Makes a file in it, and returns that file's path.
  [[nodiscard]] std::string write(const std::string& name, const std::string& text) const;

 private:
  std::string path_;
  base::Fd lock_;
};

/// Returns the folder for what this user's builds keep from one to the next, and makes it if it is missing.
std::string cache_folder();

/// Removes as much of a tree as it can. It follows no link, and enters no mount that a build has left.
void remove_tree(int parent, const std::string& name) noexcept;

}  // namespace pinfold::image
