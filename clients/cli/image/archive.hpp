// An image on its way to the daemon, as the one run of bytes that `image.import` takes.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::image {

class Archive {
 public:
  /// Takes a file, "-" for stdin, or a folder that is an OCI layout.
  static Archive at(const std::string& path);

  /// Appends all that can be read from `file`, as it is. `path` is what errors call it.
  void add_whole(base::Fd file, const std::string& path);
  /// These two append a member of a tar archive. A file is opened at once, so that it may then be removed.
  void add_text(const std::string& name, const std::string& text);
  void add_file(const std::string& name, const std::string& path);
  void end_members();

  /// Returns the next piece, or an empty one at the end.
  std::string next();
  /// It is unknown for a pipe.
  [[nodiscard]] std::optional<std::uint64_t> size() const { return size_; }

  /// Where it came from, for the log.
  std::string source;
  /// What the caller should know about how it was made.
  std::vector<std::string> notices;

 private:
  /// A part is `text`, or if it has a `path`, that file's content.
  struct Part {
    std::string text;
    std::string path;
    /// If this is empty, the file is opened when its turn comes.
    base::Fd file;
    std::optional<std::uint64_t> left;
  };

  void add_part(Part part);
  void add_member(const std::string& name, Part content);
  void add_layout(const std::string& folder);

  std::deque<Part> parts_;
  std::optional<std::uint64_t> size_ = 0;
};

}  // namespace pinfold::image
