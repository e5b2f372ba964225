#include "isolation/layers/file_copy.hpp"

#include <linux/limits.h>
#include <linux/openat2.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::layers {
namespace {

using base::check;
using base::Failure;

constexpr std::uint64_t kMiB = 1 << 20;
/// The room on the disk is looked at again after this much, as others are writing too.
constexpr off_t kChunkBytes = 8 * kMiB;

using Attributes = std::vector<std::pair<std::string, std::string>>;

template <class List, class Get>
Attributes read_attributes(const Marks& marks, List list, Get get) {
  Attributes attributes;
  if (check(list(nullptr, 0), "list extended attributes") == 0) return attributes;
  std::string buffer(XATTR_LIST_MAX, '\0');
  const auto filled = [&buffer](ssize_t size) {
    return buffer.substr(0, static_cast<std::size_t>(check(size, "read extended attributes")));
  };
  for (const std::string& name : base::split(filled(list(buffer.data(), buffer.size())), '\0')) {
    if (!marks.is_overlays(name))
      attributes.emplace_back(name, filled(get(name.c_str(), buffer.data(), buffer.size())));
  }
  return attributes;
}

/// A security module labels new files by its own rules, and may not let the label be set.
void check_attribute_set(int result, const std::string& name) {
  const bool is_label = name.starts_with("security.") && name != "security.capability";
  if (result != 0 && !(is_label && (errno == EPERM || errno == EACCES)))
    throw Failure(errno, "set the extended attribute", name);
}

/// A FIFO, a socket or a link cannot be opened for its attributes, and the calls that take its name take no
/// folder. So threads take turns with the working directory, which nothing else here uses.
void copy_attributes_by_name(const Marks& marks, int from, int to, const char* name) {
  static std::mutex working_directory;
  const std::scoped_lock lock(working_directory);
  check(::fchdir(from), "enter a folder");
  const Attributes attributes = read_attributes(
      marks, [name](char* list, std::size_t size) { return ::llistxattr(name, list, size); },
      [name](const char* key, char* value, std::size_t size) { return ::lgetxattr(name, key, value, size); });
  check(::fchdir(to), "enter a folder");
  for (const auto& [key, value] : attributes)
    check_attribute_set(::lsetxattr(name, key.c_str(), value.data(), value.size(), 0), key);
}

/// An id that the helper's user namespace lacks can only be a group that the state folder hands down, to the
/// copy as it did to the original.
void check_owner_set(int result) {
  if (result != 0 && errno != EINVAL) throw Failure(errno, "set a file's owner");
}

}  // namespace

void FileCopier::check_room(std::uint64_t bytes) const {
  constexpr std::uint64_t kUsualFloor = 1024 * kMiB;
  constexpr std::uint64_t kShareOfSmallDisk = 20;
  // A name and an inode may each take a block, and a tree of them a few more.
  constexpr std::uint64_t kSpareBlocks = 8;
  struct statfs disk{};
  check(::fstatfs(store_, &disk), "look at the disk");
  const auto block = static_cast<std::uint64_t>(disk.f_frsize);
  const std::uint64_t floor =
      min_free_bytes_.value_or(std::min(kUsualFloor, disk.f_blocks * block / kShareOfSmallDisk));
  const std::uint64_t free = disk.f_bavail * block;
  if (free >= floor && free - floor >= bytes + kSpareBlocks * block) return;
  throw Failure(base::Cause::kHost,
                "a copy of the sandbox's files would leave less than " + std::to_string(floor / kMiB) +
                    " MiB free on the state folder's disk: free some space, or delete snapshots");
}

void FileCopier::copy(int from, int to, const std::string& name, const struct stat& status) const {
  check_room(static_cast<std::uint64_t>(status.st_blocks) * S_BLKSIZE);
  if (!S_ISREG(status.st_mode)) return copy_special(from, to, name, status);
  const base::Fd original = base::open_resolving(from, name, O_RDONLY | O_NONBLOCK | O_NOATIME,
                                                 RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV, "open");
  const base::Fd copy = base::open_at(to, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
  copy_content(original.get(), copy.get(), status.st_size);
  copy_attributes(original.get(), copy.get(), status);
}

void FileCopier::copy_content(int from, int to, off_t size) const {
  off_t at = 0;
  while (at < size) {
    const off_t data = ::lseek(from, at, SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    at = check(data, "find a file's data");
    const off_t end = std::min({check(::lseek(from, at, SEEK_HOLE), "find a hole"), size, at + kChunkBytes});
    if (end <= at) break;
    const auto count = static_cast<std::size_t>(end - at);
    check_room(count);
    off_t written_at = at;
    if (check(::copy_file_range(from, &at, to, &written_at, count, 0), "copy a file") == 0) break;
  }
  if (base::status_of(to).st_size != size) check(::ftruncate(to, size), "set a file's size");
}

void FileCopier::copy_attributes(int from, int to, const struct stat& status) const {
  // A change of owner clears set-id bits and capabilities, so it comes first.
  check_owner_set(::fchown(to, status.st_uid, status.st_gid));
  const Attributes attributes = read_attributes(
      marks_, [from](char* list, std::size_t size) { return ::flistxattr(from, list, size); },
      [from](const char* key, char* value, std::size_t size) { return ::fgetxattr(from, key, value, size); });
  for (const auto& [key, value] : attributes)
    check_attribute_set(::fsetxattr(to, key.c_str(), value.data(), value.size(), 0), key);
  check(::fchmod(to, status.st_mode & ALLPERMS), "set a file's mode");
  check(::futimens(to, std::array{status.st_atim, status.st_mtim}.data()), "set a file's times");
}

void FileCopier::copy_special(int from, int to, const std::string& name, const struct stat& status) const {
  const bool is_link = S_ISLNK(status.st_mode);
  // The helper lacks CAP_MKNOD, so the only device that it can make is a whiteout.
  check(is_link ? ::symlinkat(base::read_link(from, name).c_str(), to, name.c_str())
                : ::mknodat(to, name.c_str(), (status.st_mode & S_IFMT) | 0600, status.st_rdev),
        "make", name);
  check_owner_set(::fchownat(to, name.c_str(), status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW));
  copy_attributes_by_name(marks_, from, to, name.c_str());
  if (!is_link) check(::fchmodat(to, name.c_str(), status.st_mode & ALLPERMS, 0), "set the mode of", name);
  check(::utimensat(to, name.c_str(), std::array{status.st_atim, status.st_mtim}.data(), AT_SYMLINK_NOFOLLOW),
        "set the times of", name);
}

}  // namespace pinfold::layers
