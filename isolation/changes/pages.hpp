// Gives a set's list of files, and its diff, a page at a time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "isolation/changes/store.hpp"

namespace pinfold::changes {

class Pages {
 public:
  explicit Pages(Store& store) : store_(store) {}

  Files list(const List& request);
  Text diff(const Diff& request);

 private:
  /// What the last request selected. The next page most likely wants the same.
  struct Selection {
    OpenSet set;
    std::uint64_t revision = 0;
    std::vector<std::string> paths;
    Purpose purpose = Purpose::kShow;
    std::vector<Folded> files;
    Summary summary;
    std::string digest;
    /// The last file whose patch was made.
    std::optional<std::size_t> patched;
    std::string patch;
  };

  Selection& selection(const std::string& id, const std::vector<std::string>& paths, Purpose purpose);

  Store& store_;
  std::optional<Selection> last_;
};

}  // namespace pinfold::changes
