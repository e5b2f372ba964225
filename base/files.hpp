// Thin wrappers for files and paths. Every descriptor is close-on-exec.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::base {

Fd open_at(int dir, const std::string& path, int flags, mode_t mode = 0);
/// `openat2`. Failures are named "`step` `path`".
Fd open_resolving(int dir, const std::string& path, int flags, std::uint64_t resolve, std::string_view step);
struct stat status_of(int fd);
bool exists_at(int dir, const std::string& path);
/// False if `path` is gone, or is another file than the open one. True if it cannot be looked at.
bool leads_to(int dir, const std::string& path, int file);
/// Unlike `!exists_at`, false for a path that cannot be looked at.
bool is_absent(const std::string& path);

/// The whole file from offset 0, whatever the descriptor's position. Fails if it is longer than `most`.
std::string read_all(int fd, std::string_view name, std::size_t most = SIZE_MAX);
std::string read_file(int dir, const std::string& path);
void write_all(int fd, std::string_view bytes, std::string_view name);
Fd memory_file(std::string_view bytes);
/// Writes to a file that exists already, such as a kernel control file.
void write_file(int dir, const std::string& path, std::string_view bytes);
std::string read_link(int dir, const std::string& path);
/// The list leaves out "." and "..".
std::vector<std::string> list_folder(int dir);

/// An account file, such as /etc/passwd, with `line` in place of any line that has its name or its id.
/// Names that are numbers go too: an engine would take one for that id.
std::string with_account(std::string_view file, const std::string& line);

/// The non-empty pieces between separators.
std::vector<std::string> split(std::string_view text, char separator);
/// Whether `path` is `folder` or lies under it. Both are absolute and normal; nothing is looked up.
bool is_within(std::string_view path, std::string_view folder);

/// A folder that ends in "/" and "*" holds all that is below it, but not itself.
bool is_within_any(std::string_view path, const std::vector<std::string>& folders);
/// Whether `name` is one of `patterns`, in which a "*" at either end stands for any text.
bool matches_any(std::string_view name, const std::vector<std::string>& patterns);

/// Refuses the kernel's own file systems, which would give a sandbox the host's processes, devices or
/// cgroups.
void check_shareable(const std::string& real_path);

}  // namespace pinfold::base
