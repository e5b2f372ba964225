#include "isolation/init/draft.hpp"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/folder_draft.hpp"

namespace pinfold::init {
namespace {

using base::check;
using base::Failure;

std::uint64_t size_of(int file) { return static_cast<std::uint64_t>(base::status_of(file).st_size); }

/// The bytes of `from` from `start` up to `end`, to where `to` stands.
void copy_range(int from, std::uint64_t start, std::uint64_t end, int to, const std::string& name) {
  static std::array<char, 256 << 10> buffer;
  while (start < end) {
    const auto count = static_cast<std::size_t>(
        check(::pread(from, buffer.data(), std::min<std::uint64_t>(buffer.size(), end - start),
                      static_cast<off_t>(start)),
              "read the bytes for", name));
    if (count == 0) throw Failure(EIO, "read the bytes for", name);
    base::write_all(to, {buffer.data(), count}, name);
    start += count;
  }
}

/// Ext4 writes a third faster to blocks that it has allocated in one go. Other file systems gain nothing, and
/// Btrfs would not compress them. If this fails, the write either succeeds anyway or gives the reason.
void allocate_ahead(int file, std::uint64_t offset, std::uint64_t bytes) {
  constexpr std::uint64_t kLeastBytes = 1 << 20;
  struct statfs system{};
  if (bytes >= kLeastBytes && ::fstatfs(file, &system) == 0 && system.f_type == EXT4_SUPER_MAGIC)
    (void)::fallocate(file, 0, static_cast<off_t>(offset), static_cast<off_t>(bytes));
}

/// Such as an access list. Those of a security module are given to a new file too.
bool has_own_attributes(int file) {
  std::string names(4096, '\0');
  const ssize_t size = ::flistxattr(file, names.data(), names.size());
  if (size < 0) return errno == ERANGE;
  names.resize(static_cast<std::size_t>(size));
  return std::ranges::any_of(base::split(names, '\0'),
                             [](const std::string& name) { return !name.starts_with("security."); });
}

}  // namespace

Draft::Draft(base::Fd folder, std::string name, base::Fd existing)
    : folder_(std::move(folder)), name_(std::move(name)), existing_(std::move(existing)) {
  const mode_t mode = existing_ ? 0600 : 0666;
  const int unnamed = ::openat(folder_.get(), ".", O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (unnamed >= 0) {
    file_ = base::Fd(unnamed);
  } else if (errno == EOPNOTSUPP) {
    const std::string own_name = base::unused_draft_name();
    file_ = base::Fd(::openat(folder_.get(), own_name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
    if (file_) own_name_ = own_name;
  }
  if (file_) return;
  // A file may be writable in a folder that is not.
  if (!existing_) throw Failure(errno, "open", name_);
  in_folder_ = false;
  file_ = base::memory_file("");
}

Draft::~Draft() {
  unmap();
  if (!own_name_.empty()) ::unlinkat(folder_.get(), own_name_.c_str(), 0);
}

bool Draft::map(int source) {
  const struct stat status = base::status_of(source);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (status.st_ino == mapped_inode_ && size == mapped_.size()) return true;
  unmap();
  const void* const address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, source, 0);
  if (address == MAP_FAILED) return false;
  mapped_ = {static_cast<const char*>(address), size};
  mapped_inode_ = status.st_ino;
  return true;
}

void Draft::unmap() {
  if (!mapped_.empty()) ::munmap(const_cast<char*>(mapped_.data()), mapped_.size());
  mapped_ = {};
}

std::uint64_t Draft::add(int source) {
  const std::uint64_t more = size_of(source);
  // At a rename over an old file, ext4 first writes out what it has not yet allocated, so that a power cut
  // leaves one of the two whole. A replacement must keep that.
  if (!existing_) allocate_ahead(file_.get(), bytes_, more);
  // The supervisor seals only a file that it will use again.
  if (const int seals = ::fcntl(source, F_GET_SEALS);
      seals > 0 && (seals & F_SEAL_SHRINK) != 0 && map(source)) {
    base::write_all(file_.get(), mapped_, name_);
  } else {
    copy_range(source, 0, more, file_.get(), name_);
  }
  return bytes_ += more;
}

std::uint64_t Draft::commit(std::optional<std::uint64_t> offset, std::optional<std::uint32_t> mode) {
  if (mode) *mode &= ACCESSPERMS;
  if (offset == 0U && rename_into_place(mode)) return bytes_;
  if (!existing_)
    existing_ = base::open_at(folder_.get(), name_, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0666);
  // This changes nothing, and shows before any byte is written whether the mode can be set.
  if (mode)
    check(::fchmod(existing_.get(), base::status_of(existing_.get()).st_mode & ACCESSPERMS), "chmod", name_);
  write_in_place(offset);
  if (mode) check(::fchmod(existing_.get(), *mode), "chmod", name_);
  return size_of(existing_.get());
}

bool Draft::rename_into_place(std::optional<std::uint32_t> mode) {
  if (existing_) {
    const struct stat old = base::status_of(existing_.get());
    const struct stat own = base::status_of(file_.get());
    if (!in_folder_ || old.st_nlink > 1 || old.st_uid != own.st_uid || has_own_attributes(existing_.get()) ||
        (old.st_gid != own.st_gid && ::fchown(file_.get(), own.st_uid, old.st_gid) != 0))
      return false;
    mode = mode.value_or(old.st_mode & ACCESSPERMS);
  }
  if (mode) check(::fchmod(file_.get(), *mode), "chmod", name_);
  if (own_name_.empty()) {
    const std::string own_name = base::unused_draft_name();
    check(::linkat(AT_FDCWD, ("/proc/self/fd/" + std::to_string(file_.get())).c_str(), folder_.get(),
                   own_name.c_str(), AT_SYMLINK_FOLLOW),
          "write", name_);
    own_name_ = own_name;
  } else {
    check(::fsync(file_.get()), "write",
          name_);  // Such a file system, as NFS is, may report a full disk only now.
  }
  if (::renameat(folder_.get(), own_name_.c_str(), folder_.get(), name_.c_str()) != 0) {
    if (existing_ && errno == EBUSY) return false;  // The file is a mount point.
    throw Failure(errno, "replace", name_);
  }
  own_name_.clear();
  return true;
}

/// What can fail for want of room comes first, and is taken back: only then is any old byte written over.
void Draft::write_in_place(std::optional<std::uint64_t> offset) {
  const int target = existing_.get();
  const std::uint64_t old_bytes = size_of(target);
  const std::uint64_t start = offset.value_or(old_bytes);
  const std::uint64_t overlap = std::min(bytes_, old_bytes - std::min(old_bytes, start));
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && (bytes_ > limit.rlim_cur || start > limit.rlim_cur - bytes_))
    throw Failure(EFBIG, "write", name_);
  // The old bytes may be a hole.
  if (overlap > 0 &&
      ::fallocate(target, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(start), static_cast<off_t>(overlap)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT))
    throw Failure(errno, "write", name_);
  const auto write_part = [&](std::uint64_t from, std::uint64_t to) {
    check(::lseek(target, static_cast<off_t>(start + from), SEEK_SET), "seek in", name_);
    copy_range(file_.get(), from, to, target, name_);
  };
  try {
    if (!offset) check(::fcntl(target, F_SETFL, O_APPEND), "append to", name_);
    write_part(overlap, bytes_);
  } catch (const Failure&) {
    check(::ftruncate(target, static_cast<off_t>(old_bytes)), "take back a failed write to", name_);
    throw;
  }
  write_part(0, overlap);
  if (offset == 0U) check(::ftruncate(target, static_cast<off_t>(bytes_)), "truncate", name_);
}

}  // namespace pinfold::init
