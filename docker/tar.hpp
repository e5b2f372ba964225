// The engine gives and takes single files as tar archives.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace pinfold::docker {

/// Both members are empty for anything but a regular file or a symbolic link.
struct ArchiveEntry {
  std::string content;
  std::string link;
};

ArchiveEntry first_entry_in(std::string_view archive);
/// Root's, with mode 644. Names are short.
std::string make_archive(const std::map<std::string, std::string>& files);

}  // namespace pinfold::docker
