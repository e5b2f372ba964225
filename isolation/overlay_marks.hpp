// Reads and sets the extended attributes by which overlayfs marks a folder. `prefix` is "trusted.overlay."
// under a root daemon, and "user.overlay." under a user's.
#pragma once

#include <sys/xattr.h>

#include <array>
#include <string>

#include <climits>

#include "isolation/layers_messages.hpp"

namespace pinfold::layers {

inline FolderMarks read_marks(int folder, const std::string& prefix) {
  const auto read = [&](const std::string& name) {
    std::array<char, PATH_MAX> value{};
    const ssize_t size = ::fgetxattr(folder, name.c_str(), value.data(), value.size());
    if (size < 0 && errno == ENODATA) return std::string();
    return std::string(value.data(), static_cast<std::size_t>(base::check(size, "read", name)));
  };
  FolderMarks marks{.opaque = read(prefix + "opaque") == "y"};
  // A user's overlay neither makes nor follows redirects, so one that is there is a command's invention.
  if (prefix.starts_with("trusted.")) marks.redirect = read(prefix + "redirect");
  return marks;
}

inline void write_marks(int folder, const std::string& prefix, const FolderMarks& marks) {
  const auto write = [&](const std::string& name, const std::string& value) {
    base::check(::fsetxattr(folder, name.c_str(), value.data(), value.size(), XATTR_CREATE), "set", name);
  };
  if (marks.opaque) write(prefix + "opaque", "y");
  if (!marks.redirect.empty()) write(prefix + "redirect", marks.redirect);
  if (marks.has_whiteouts) write(prefix + "origin", "");
}

}  // namespace pinfold::layers
