// Looking at the caller's files. Nothing here throws for one that is missing or closed.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace pinfold::detail {

namespace fs = std::filesystem;

/// Follows every link. Empty if there is no such file.
fs::path real_path(const fs::path& path);
/// The first few thousand entries of a folder. None if it cannot be read.
std::vector<fs::path> entries_in(const fs::path& folder);
bool is_present(const fs::path& path);
/// Whether any step on the way to `path`, within a link too, is below that real folder. An empty one holds
/// nothing.
bool passes_through(const fs::path& path, const fs::path& folder);
/// The start of a regular file, or nothing.
std::string start_of(const fs::path& path, std::size_t most = 8192);

}  // namespace pinfold::detail
