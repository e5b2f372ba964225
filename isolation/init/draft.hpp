// A file's new bytes, kept apart until all have come, so that a write which fails leaves the file as it was.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.hpp"

namespace pinfold::init {

class Draft {
 public:
  /// Starts a draft of the file `name` in `folder`. `existing` is that file, open for writing, if there is
  /// one.
  Draft(base::Fd folder, std::string name, base::Fd existing);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  /// Adds all of the file `source`, and returns how many bytes the draft has.
  std::uint64_t add(int source);
  /// At offset 0 it replaces the file, and with none it is appended. Returns the file's size.
  std::uint64_t commit(std::optional<std::uint64_t> offset, std::optional<std::uint32_t> mode);

 private:
  /// Returns false if `source` cannot be mapped.
  bool map(int source);
  void unmap();
  /// False if the new file could not be all that the old one is.
  bool rename_into_place(std::optional<std::uint32_t> mode);
  void write_in_place(std::optional<std::uint64_t> offset);

  base::Fd folder_;
  std::string name_;
  base::Fd existing_;
  base::Fd file_;
  /// Empty while it has no name, and so ends with this process.
  std::string own_name_;
  bool in_folder_ = true;
  std::uint64_t bytes_ = 0;
  /// A long write's batches all come in one memory file, and keeping it mapped saves a copy of each.
  std::string_view mapped_;
  std::uint64_t mapped_inode_ = 0;
};

}  // namespace pinfold::init
