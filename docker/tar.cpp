#include "docker/tar.hpp"

#include "base/error.hpp"
#include "base/tar.hpp"

namespace pinfold::docker {

ArchiveEntry first_entry_in(std::string_view archive) try {
  ArchiveEntry first;
  std::size_t entries = 0;
  base::TarReader().add(
      archive,
      [&](const base::TarEntry& entry) {
        if (++entries == 1 && entry.kind == base::TarEntry::Kind::kSymlink) first.link = entry.target;
      },
      [&](std::string_view content) {
        if (entries == 1) first.content += content;
      });
  return first;
} catch (const base::Failure&) {
  return {};  // It is a device, or the like.
}

std::string make_archive(const std::map<std::string, std::string>& files) {
  std::string archive;
  for (const auto& [name, content] : files) {
    archive.append(base::tar_header({.name = name, .mode = 0644, .size = content.size()}))
        .append(content)
        .append(base::tar_padding(content.size()));
  }
  return archive + base::tar_end();
}

}  // namespace pinfold::docker
