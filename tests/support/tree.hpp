// Folders for the tests of transfers.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <functional>
#include <map>
#include <string>

#include <fmt/format.h>

#include "base/tar.hpp"
#include "tests/support/host.hpp"

namespace pinfold::test {

/// Each entry below `top`, with all that a transfer must keep of it.
inline std::map<std::string, std::string> tree_of(const fs::path& top, bool with_times = true) {
  std::map<std::string, std::string> tree;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(top)) {
    const fs::path& path = entry.path();
    struct stat status{};
    ::lstat(path.c_str(), &status);
    std::string& facts = tree[path.lexically_relative(top)] = fmt::format("{:o}", status.st_mode);
    if (with_times) facts += fmt::format(" at {}.{:09}", status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    if (S_ISLNK(status.st_mode)) facts += " to " + fs::read_symlink(path).native();
    if (S_ISREG(status.st_mode))
      facts += fmt::format(" {} links {}", status.st_nlink, std::hash<std::string>()(read_text(path)));
  }
  return tree;
}

/// Fills `top` with one of each thing that is easy to get wrong.
inline void make_awkward_tree(const fs::path& top) {
  const fs::path deep = top / std::string(200, 'd') / std::string(255, 'e');
  for (const fs::path& folder : {deep, top / "empty", top / "closed", top / "shared"})
    fs::create_directories(folder);
  for (const char* name : {"-rf", "new\nline", "not \xFF utf-8", "sp ace\\", "\xC3\xA9", "~", "closed/f"})
    write_text(top / name, name);
  write_text(top / "nothing", "");
  write_text(top / "block", std::string(512, 'b'));
  write_text(deep / "large \xFE", noise((2 << 20) + 7) + std::string(100'000, '\0'));
  fs::create_hard_link(deep / "large \xFE", top / "same");
  fs::create_symlink("/etc/passwd", top / "absolute");
  fs::create_symlink("../" + std::string(150, 't'), top / "dangling");
  fs::create_symlink("closed", top / "to folder");
  for (const auto& [name, mode] : std::map<std::string, mode_t>{
           {"-rf", 0755}, {"block", 0400}, {"nothing", 0666}, {"closed", 0555}, {"shared", 01777}})
    ::chmod((top / name).c_str(), mode);
  for (const auto& [name, time] : std::map<std::string, timespec>{{"block", {-1000, 5}},
                                                                  {"nothing", {0, 0}},
                                                                  {"empty", {1'000'000'000, 123'456'789}},
                                                                  {"absolute", {4'200'000'000, 0}}}) {
    const std::array times{time, time};
    ::utimensat(AT_FDCWD, (top / name).c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  }
}

/// One entry of an archive, whose name need not be a proper one.
inline std::string tar_file(const std::string& name, const std::string& content, std::uint32_t mode = 0644) {
  return base::tar_header({.name = name, .mode = mode, .size = content.size()}) + content +
         base::tar_padding(content.size());
}

inline std::string tar_other(base::TarEntry::Kind kind, const std::string& name,
                             const std::string& target = "", std::uint32_t mode = 0755) {
  return base::tar_header({.kind = kind, .name = name, .target = target, .mode = mode});
}

}  // namespace pinfold::test
