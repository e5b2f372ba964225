#include "base/files.hpp"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <memory>

#include <climits>

#include "base/error.hpp"

namespace pinfold::base {

Fd open_at(int dir, const std::string& path, int flags, mode_t mode) {
  return Fd(check(::openat(dir, path.c_str(), flags | O_CLOEXEC, mode), "open", path));
}

Fd open_resolving(int dir, const std::string& path, int flags, std::uint64_t resolve, std::string_view step) {
  const open_how how{.flags = static_cast<unsigned>(flags | O_CLOEXEC), .mode = 0, .resolve = resolve};
  return Fd(static_cast<int>(check(::syscall(SYS_openat2, dir, path.c_str(), &how, sizeof how), step, path)));
}

struct stat status_of(int fd) {
  struct stat status{};
  check(::fstat(fd, &status), "fstat");
  return status;
}

bool exists_at(int dir, const std::string& path) {
  struct stat status{};
  return ::fstatat(dir, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
}

bool leads_to(int dir, const std::string& path, int file) {
  struct stat found{};
  if (::fstatat(dir, path.c_str(), &found, 0) != 0) return errno != ENOENT && errno != ENOTDIR;
  const struct stat open = status_of(file);
  return found.st_dev == open.st_dev && found.st_ino == open.st_ino;
}

bool is_absent(const std::string& path) {
  return !exists_at(AT_FDCWD, path) && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
}

std::string read_all(int fd, std::string_view name, std::size_t most) {
  std::string bytes;
  std::array<char, 4096> buffer{};
  while (const ssize_t count = check(
             ::pread(fd, buffer.data(), buffer.size(), static_cast<off_t>(bytes.size())), "read", name)) {
    bytes.append(buffer.data(), static_cast<std::size_t>(count));
    if (bytes.size() > most) throw Failure(EFBIG, "read", name);
  }
  return bytes;
}

std::string read_file(int dir, const std::string& path) {
  return read_all(open_at(dir, path, O_RDONLY).get(), path);
}

void write_all(int fd, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    bytes.remove_prefix(static_cast<std::size_t>(check(count, "write", name)));
  }
}

Fd memory_file(std::string_view bytes) {
  Fd file(check(::memfd_create("pinfold", MFD_CLOEXEC), "memfd_create"));
  write_all(file.get(), bytes, "a memory file");
  return file;
}

void write_file(int dir, const std::string& path, std::string_view bytes) {
  write_all(open_at(dir, path, O_WRONLY).get(), bytes, path);
}

std::string read_link(int dir, const std::string& path) {
  std::array<char, PATH_MAX> target{};
  const ssize_t size = check(::readlinkat(dir, path.c_str(), target.data(), target.size()), "readlink", path);
  return {target.data(), static_cast<std::size_t>(size)};
}

std::vector<std::string> list_folder(int dir) {
  Fd own = open_at(dir, ".", O_RDONLY | O_DIRECTORY);
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(own.get()), ::closedir);
  if (!stream) throw Failure(errno, "fdopendir");
  (void)own.release();
  std::vector<std::string> names;
  while (const dirent* entry = ::readdir(stream.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string with_account(std::string_view file, const std::string& line) {
  const std::vector<std::string> ours = split(line, ':');
  std::string merged;
  for (const std::string& other : split(file, '\n')) {
    const std::vector<std::string> theirs = split(other, ':');
    if (theirs.empty() || theirs[0].find_first_not_of(" 0123456789") == std::string::npos) continue;
    if (theirs.size() < 3 || (theirs[0] != ours.at(0) && theirs[2] != ours.at(2)))
      merged.append(other).append("\n");
  }
  return merged.append(line).append("\n");
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (folder == "/" || path.size() == folder.size() || path[folder.size()] == '/');
}

bool is_within_any(std::string_view path, const std::vector<std::string>& folders) {
  return std::ranges::any_of(folders, [&](std::string_view folder) {
    if (!folder.ends_with("/*")) return is_within(path, folder);
    folder.remove_suffix(1);
    return path.size() > folder.size() && path.starts_with(folder);
  });
}

bool matches_any(std::string_view name, const std::vector<std::string>& patterns) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    const bool any_start = pattern.starts_with('*');
    if (any_start) pattern.remove_prefix(1);
    if (!pattern.ends_with('*')) return any_start ? name.ends_with(pattern) : name == pattern;
    pattern.remove_suffix(1);
    return any_start ? name.find(pattern) != std::string_view::npos : name.starts_with(pattern);
  });
}

void check_shareable(const std::string& real_path) {
  if (real_path == "/" || is_within(real_path, "/proc") || is_within(real_path, "/sys") ||
      (is_within(real_path, "/dev") && !is_within(real_path, "/dev/shm"))) {
    throw Failure(Cause::kDenied, real_path + " cannot be shared with a sandbox: choose an ordinary folder");
  }
}

}  // namespace pinfold::base
