// Absolute paths, as text and as they resolve.
#pragma once

#include <array>
#include <cstdlib>
#include <optional>
#include <string>

#include <climits>

#include "base/files.hpp"

namespace pinfold::launcher {

inline std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }
inline std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// `path`, counted from `folder` if it is relative, with no "." or "..". Nothing is looked up.
inline std::string normalised(const std::string& folder, const std::string& path) {
  std::string normal = path.starts_with('/') ? "" : folder;
  for (const std::string& name : base::split(path, '/')) {
    if (name == "..") {
      normal = parent_of(normal);
    } else if (name != ".") {
      normal.append("/").append(name);
    }
  }
  return normal;
}

/// Follows every link, with the current ids. Nothing if there is no such file.
inline std::optional<std::string> resolved(const std::string& path) {
  std::array<char, PATH_MAX> real{};
  return ::realpath(path.c_str(), real.data()) != nullptr ? std::optional<std::string>(real.data())
                                                          : std::nullopt;
}

inline bool same_file(int first, int second) {
  const struct stat one = base::status_of(first);
  const struct stat other = base::status_of(second);
  return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/// Where an open file is now.
inline std::string real_path_of(int proc, int fd) {
  return base::read_link(proc, "self/fd/" + std::to_string(fd));
}

}  // namespace pinfold::launcher
