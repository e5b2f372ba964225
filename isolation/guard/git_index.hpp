// The folders that git's index, as gitformat-index(5) lays it out, has git look into.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace pinfold::guard {

/// Paths are as the index has them, which may be anything.
struct IndexFolders {
  /// `git status` runs git in each of these, with that repository's settings.
  std::vector<std::string> submodules;
  /// A sparse index leaves out what these hold, and that may be a submodule.
  std::vector<std::string> sparse;
  /// It is split, and this file beside it has the rest.
  std::string shared;
  /// It makes a submodule of an entry whose name only the shared index has.
  bool renames_shared = false;
  /// False if there was more than could be read.
  bool whole = true;
  /// Where in the file the extensions start.
  std::size_t entries_end = 0;
};

struct IndexOptions {
  /// An object's id has 20 bytes with SHA-1, and 32 with SHA-256.
  std::size_t id_bytes = 20;
  /// Take every entry for a submodule.
  bool every_entry = false;
  /// If set, it gets each entry less its stat data, and no folders are noted. It returns false to give up.
  std::function<bool(std::string_view mode, std::string_view id_and_flags, std::string_view name)> on_entry{};
};

std::uint32_t big_endian(std::string_view bytes);

/// Reads at most `budget` bytes, and takes off what it read.
IndexFolders read_index(int file, const IndexOptions& options, std::size_t& budget);

}  // namespace pinfold::guard
