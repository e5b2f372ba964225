// Reading a process's mountinfo.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace pinfold {

struct MountEntry {
  std::uint64_t id = 0;
  /// As "major:minor".
  std::string device;
  /// The folder of its file system that it shows.
  std::string root;
  std::string point;
  bool read_only = false;
  std::string type;
};

inline std::vector<MountEntry> read_mount_table(const std::string& path, int dir = AT_FDCWD) {
  // The kernel writes a space and the like as a backslash and three octal digits.
  const auto unescaped = [](std::string text) {
    for (std::size_t at = 0; (at = text.find('\\', at)) != std::string::npos; ++at)
      text.replace(at, 4, 1, static_cast<char>(std::strtol(text.substr(at + 1, 3).c_str(), nullptr, 8)));
    return text;
  };
  std::vector<MountEntry> table;
  for (const std::string& line : base::split(base::read_file(dir, path), '\n')) {
    // id parent device root point options [tags] - type source options
    const std::vector<std::string> fields = base::split(line, ' ');
    const auto dash = static_cast<std::size_t>(std::ranges::find(fields, "-") - fields.begin());
    table.push_back({.id = std::stoull(fields.at(0)),
                     .device = fields.at(2),
                     .root = unescaped(fields.at(3)),
                     .point = unescaped(fields.at(4)),
                     .read_only = fields.at(5).starts_with("ro"),
                     .type = fields.at(dash + 1)});
  }
  return table;
}

}  // namespace pinfold
