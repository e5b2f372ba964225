#include "isolation/changes/node.hpp"

#include <linux/limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/files.hpp"
#include "isolation/changes/git_index.hpp"
#include "isolation/changes/hash.hpp"

namespace pinfold::changes {
namespace {

/// Content is tested for zeros in blocks of this size, which the hash of a very sparse file depends on.
constexpr std::size_t kBlockBytes = 4096;
constexpr std::uint32_t kFileModeBits = S_ISVTX | ACCESSPERMS;
constexpr const char* kAccessAcl = "system.posix_acl_access";
constexpr const char* kDefaultAcl = "system.posix_acl_default";

std::int64_t nanoseconds_of(const timespec& time) {
  constexpr std::int64_t kMostSeconds = (INT64_MAX / kSecond) - 1;
  return (std::clamp<std::int64_t>(time.tv_sec, -kMostSeconds, kMostSeconds) * kSecond) + time.tv_nsec;
}

Node node_of(const struct stat& status, std::int64_t tick) {
  Node node{.version = {.kind = Kind::kOther, .mtime = nanoseconds_of(status.st_mtim)},
            .stamp = {status.st_ino, nanoseconds_of(status.st_ctim)},
            .links = status.st_nlink,
            .disk_bytes = static_cast<std::uint64_t>(status.st_blocks) * S_BLKSIZE};
  // Some file systems count in whole seconds, or in twos.
  node.stamp.is_reliable = node.stamp.ctime < tick - (status.st_ctim.tv_nsec == 0 ? 2 * kSecond : 0);
  Version& version = node.version;
  if (S_ISREG(status.st_mode)) {
    version.kind = Kind::kFile;
    version.mode = status.st_mode & kFileModeBits;
    version.size = static_cast<std::uint64_t>(status.st_size);
  } else if (S_ISDIR(status.st_mode)) {
    version.kind = Kind::kFolder;
    version.mode = status.st_mode & ALLPERMS;
  } else if (S_ISLNK(status.st_mode)) {
    version.kind = Kind::kLink;
    version.mode = ACCESSPERMS;
  } else if (S_ISFIFO(status.st_mode)) {
    version.kind = Kind::kPipe;
    version.mode = status.st_mode & kFileModeBits;
  }
  return node;
}

/// The caller has seen a file or a folder there. Should a pipe have taken its place, this does not wait.
base::Fd open_to_read(const Spot& spot, unsigned flags = 0) {
  const open_how how{.flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags,
                     .mode = 0,
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  return base::Fd(static_cast<int>(::syscall(SYS_openat2, spot.folder, spot.name.c_str(), &how, sizeof how)));
}

Node examine_giving_target(const Spot& spot, const Sink& sink) {
  if (spot.folder < 0) return {};
  const std::int64_t tick = now(CLOCK_REALTIME_COARSE);
  struct stat status{};
  if (::fstatat(spot.folder, spot.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    if (errno == ENOENT) return {};
    throw base::Failure(errno, "look at", spot.path);
  }
  Node node = node_of(status, tick);
  if (node.version.kind == Kind::kLink) {
    const std::string target = base::read_link(spot.folder, spot.name);
    node.version.size = target.size();
    node.version.hash = sha256_of(target);
    if (sink) sink(0, target);
  }
  return node;
}

bool is_all_zeros(std::string_view block) {
  return block.front() == '\0' && std::memcmp(block.data(), block.data() + 1, block.size() - 1) == 0;
}

/// Returns whether the last block was zeros.
bool give_data(std::uint64_t offset, std::string_view bytes, const Sink& sink) {
  std::size_t start = 0;
  for (std::size_t at = 0; at < bytes.size(); at += kBlockBytes) {
    if (!is_all_zeros(bytes.substr(at, kBlockBytes))) continue;
    if (at > start) sink(offset + start, bytes.substr(start, at - start));
    start = at + kBlockBytes;
  }
  if (start >= bytes.size()) return true;
  sink(offset + start, bytes.substr(start));
  return false;
}

void read_data(int file, std::uint64_t size, const Sink& sink, const std::string& path) {
  constexpr std::uint64_t kChunkBytes = 16 * kBlockBytes;
  for (std::uint64_t at = 0; at < size;) {
    const std::string chunk = read_at(file, at, std::min(kChunkBytes, size - at), path);
    const bool may_be_hole = give_data(at, chunk, sink);
    if (chunk.size() < kChunkBytes) return;
    at += kChunkBytes;
    if (!may_be_hole) continue;
    const off_t data = ::lseek(file, static_cast<off_t>(at), SEEK_DATA);
    if (data < 0 && errno == ENXIO) return;
    if (data > 0) at = std::max(at, static_cast<std::uint64_t>(data) / kBlockBytes * kBlockBytes);
  }
}

/// File capabilities are dropped, as set-id bits are.
bool is_kept_attribute(const std::string& name) {
  return name.starts_with("user.") || name == kAccessAcl || name == kDefaultAcl || name == "security.selinux";
}

void set_owners(const Spot& spot, const Attributes& attributes) {
  constexpr auto kAsItIs = static_cast<std::uint32_t>(-1);
  const auto change = [&](std::uint32_t owner, std::uint32_t group) {
    return ::fchownat(spot.folder, spot.name.c_str(), owner, group, AT_SYMLINK_NOFOLLOW) == 0;
  };
  const std::uint32_t group = attributes.group.value_or(::getegid());
  if (!attributes.owner || !change(*attributes.owner, group)) change(kAsItIs, group);
}

/// What the caller may not set is left out. A full disk is a failure.
void set_extended(int file, const Attributes& attributes, const std::string& path) {
  for (const char* inherited : {kAccessAcl, kDefaultAcl}) ::fremovexattr(file, inherited);
  for (const auto& [name, value] : attributes.extended) {
    if (::fsetxattr(file, name.c_str(), value.data(), value.size(), 0) == 0) continue;
    if (errno == ENOSPC || errno == EDQUOT) throw base::Failure(errno, "set the attributes of", path);
  }
}

base::Fd make_file(const Spot& spot, const Source& source) {
  base::Fd file(base::check(
      ::openat(spot.folder, spot.name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR),
      "write", spot.path));
  std::uint64_t end = 0;
  const Version written = source([&](std::uint64_t offset, std::string_view bytes) {
    write_at(file.get(), offset, bytes, spot.path);
    end = offset + bytes.size();
  });
  if (written.kind != Kind::kFile) throw base::Failure(ESTALE, "copy", spot.path);
  if (end != written.size)
    base::check(::ftruncate(file.get(), static_cast<off_t>(written.size)), "write", spot.path);
  return file;
}

void make_link(const Spot& spot, const Source& source) {
  std::string target;
  if (source([&](std::uint64_t, std::string_view bytes) { target = bytes; }).kind != Kind::kLink)
    throw base::Failure(ESTALE, "copy", spot.path);
  base::check(::symlinkat(target.c_str(), spot.folder, spot.name.c_str()), "make the link", spot.path);
}

}  // namespace

Node examine(const Spot& spot) { return examine_giving_target(spot, {}); }

Node read_node(const Spot& spot, const Sink& sink) {
  constexpr int kTries = 3;
  for (int tries = 0; tries < kTries; ++tries) {
    Node node = examine_giving_target(spot, sink);
    if (node.version.kind != Kind::kFile) return node;
    const base::Fd file = open_to_read(spot);
    if (!file && (errno == ENOENT || errno == ELOOP)) continue;
    base::check(file.get(), "read", spot.path);
    const std::int64_t tick = now(CLOCK_REALTIME_COARSE);
    node = node_of(base::status_of(file.get()), tick);
    if (node.version.kind != Kind::kFile) continue;
    ContentHash hash;
    const Sink both = [&](std::uint64_t offset, std::string_view bytes) {
      hash.add(offset, bytes);
      if (sink) sink(offset, bytes);
    };
    read_data(file.get(), node.version.size, both, spot.path);
    node.version.hash = hash.finish(node.version.size);
    if (is_git_index(spot))
      node.version.meaning = meaning_of_git_index(file.get(), node.version.size, spot.path);
    // A write during the reading shows in the stamp, which is then too new to be relied on.
    node.stamp = node_of(base::status_of(file.get()), tick).stamp;
    return node;
  }
  throw base::Failure(ESTALE, "read", spot.path);
}

Node read_if_alike(const Spot& spot, const Version& other) {
  Node node = examine(spot);
  if (node.version.is_unread() && (look_alike(node.version, other) || is_git_index(spot)))
    return read_node(spot);
  return node;
}

Attributes attributes_of(const Spot& spot) {
  struct stat status{};
  base::check(::fstatat(spot.folder, spot.name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "look at", spot.path);
  Attributes attributes{.mtime = nanoseconds_of(status.st_mtim)};
  if (status.st_uid != ::geteuid()) attributes.owner = status.st_uid;
  if (status.st_gid != ::getegid()) attributes.group = status.st_gid;
  if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) return attributes;
  const base::Fd file = open_to_read(spot);
  if (!file || ::flistxattr(file.get(), nullptr, 0) <= 0) return attributes;
  std::string buffer(XATTR_SIZE_MAX, '\0');
  const ssize_t listed = ::flistxattr(file.get(), buffer.data(), buffer.size());
  if (listed <= 0) return attributes;
  for (const std::string& name : base::split({buffer.data(), static_cast<std::size_t>(listed)}, '\0')) {
    if (!is_kept_attribute(name)) continue;
    const ssize_t size = ::fgetxattr(file.get(), name.c_str(), buffer.data(), buffer.size());
    if (size >= 0) attributes.extended.push_back({name, buffer.substr(0, static_cast<std::size_t>(size))});
  }
  return attributes;
}

base::Fd make_node(const Spot& spot, const Version& version, const Source& source,
                   const std::optional<Attributes>& attributes) {
  if (spot.folder < 0) throw base::Failure(ENOENT, "write", spot.path);
  base::Fd file;
  if (version.is_folder()) {
    base::check(::mkdirat(spot.folder, spot.name.c_str(), S_IRWXU), "make the folder", spot.path);
    return file;
  }
  if (version.kind == Kind::kFile) {
    file = make_file(spot, source);
  } else if (version.kind == Kind::kLink) {
    make_link(spot, source);
  } else {
    base::check(::mkfifoat(spot.folder, spot.name.c_str(), version.mode & kFileModeBits), "make the pipe",
                spot.path);
  }
  if (attributes) set_owners(spot, *attributes);
  if (attributes && file) set_extended(file.get(), *attributes, spot.path);
  if (file) base::check(::fchmod(file.get(), version.mode & kFileModeBits), "set the mode of", spot.path);
  set_mtime(spot, version.mtime);
  return file;
}

void finish_folder(const Spot& spot, const Version& version, const std::optional<Attributes>& attributes) {
  if (attributes) {
    set_owners(spot, *attributes);
    set_extended(open_to_read(spot, O_DIRECTORY).get(), *attributes, spot.path);
  }
  set_folder_mode(spot, version.mode);
  set_mtime(spot, version.mtime);
}

void set_folder_mode(const Spot& spot, std::uint32_t mode) {
  const base::Fd folder = open_to_read(spot, O_DIRECTORY);
  base::check(::fchmod(base::check(folder.get(), "open", spot.path), mode), "set the mode of", spot.path);
}

void set_mtime(const Spot& spot, std::int64_t mtime) {
  const std::int64_t fraction = ((mtime % kSecond) + kSecond) % kSecond;
  const std::array<timespec, 2> times{{{0, UTIME_OMIT}, {(mtime - fraction) / kSecond, fraction}}};
  base::check(::utimensat(spot.folder, spot.name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW),
              "set the time of", spot.path);
}

void write_at(int file, std::uint64_t offset, std::string_view bytes, std::string_view path) {
  while (!bytes.empty()) {
    const auto count = static_cast<std::size_t>(
        base::check(::pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset)), "write", path));
    bytes.remove_prefix(count);
    offset += count;
  }
}

std::string read_at(int file, std::uint64_t offset, std::size_t size, std::string_view path) {
  std::string bytes(size, '\0');
  std::size_t filled = 0;
  while (filled < size) {
    const ssize_t count =
        base::check(::pread(file, bytes.data() + filled, size - filled, static_cast<off_t>(offset + filled)),
                    "read", path);
    if (count == 0) break;
    filled += static_cast<std::size_t>(count);
  }
  bytes.resize(filled);
  return bytes;
}

}  // namespace pinfold::changes
