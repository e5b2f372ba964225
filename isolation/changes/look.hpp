// Finds what has changed in the view since the last look, and notes it in the index.
//
// The marks by which overlay knows a replaced or a renamed folder cannot be read here. So the layers serve
// only as the list of places to look at, and what counts is how the view differs from the host.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "isolation/changes/host_folders.hpp"
#include "isolation/changes/index.hpp"
#include "isolation/changes/left_out.hpp"

namespace pinfold::changes {

struct Sighting {
  LeftOut left_out;
  /// Folders of the view that show what the host has under another name.
  std::set<std::string> renamed;
  /// What is left out because the policy hides it, there or under its old name.
  std::set<std::string> hidden;
  /// Paths whose deletion is pending, but at which an apply of an earlier set has put a file back in view.
  std::set<std::string> reappeared;
  std::uint64_t layer_files = 0;
  std::uint64_t layer_bytes = 0;
};

Sighting look(const Setup& setup, Index& index, HostFolders& host_folders);

}  // namespace pinfold::changes
