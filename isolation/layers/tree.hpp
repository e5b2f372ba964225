// Walks over trees that a sandbox wrote. They may be of any depth, and no walk follows a link or enters a
// mount.
#pragma once

#include <cstdint>
#include <string>

#include "base/fd.hpp"

namespace pinfold::layers {

/// Opens a folder by a relative path, to read it. Empty if there is no such name.
base::Fd find_folder(int parent, const std::string& path);
base::Fd open_folder(int parent, const std::string& path);

/// Removes all that it can of `name`, and throws if anything is left. It is no failure if there is none.
void remove_tree(int parent, const std::string& name);

/// What the folder `name` takes on the disk. A file with several links in it counts once.
std::uint64_t measure_tree(int parent, const std::string& name);

}  // namespace pinfold::layers
