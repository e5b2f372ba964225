#include "base/folder_packer.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>

#include <climits>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/folder_draft.hpp"
#include "base/utf8.hpp"

namespace pinfold::base {
namespace {

/// Once the names of hard-linked files take this much memory, further ones go as separate files.
constexpr std::size_t kMaxLinkedBytes = 8 << 20;
constexpr std::size_t kBytesForALink = 128;

TarEntry entry_for(TarEntry::Kind kind, const std::string& name, const struct stat& status) {
  return {.kind = kind,
          .name = name,
          .mode = status.st_mode & (ACCESSPERMS | S_ISVTX),
          .seconds = status.st_mtim.tv_sec,
          .nanoseconds = static_cast<std::uint32_t>(status.st_mtim.tv_nsec)};
}

/// Their files have no true size, and /proc/self would be the packer's own process.
bool is_the_kernels(int folder) {
  struct statfs system{};
  check(::fstatfs(folder, &system), "statfs");
  return system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC;
}

}  // namespace

FolderPacker::FolderPacker(Fd folder, std::string path) : path_(std::move(path)) {
  add_folder(std::move(folder), "");
}

std::string FolderPacker::next(std::size_t size) {
  while (ready_.size() < size && !levels_.empty()) {
    if (content_left_ > 0) {
      add_content(size - ready_.size());
    } else {
      add_next_entry();
    }
  }
  std::string piece = std::exchange(ready_, ready_.substr(std::min(size, ready_.size())));
  piece.resize(std::min(size, piece.size()));
  return piece;
}

void FolderPacker::add_next_entry() {
  const Level& level = levels_.back();
  errno = 0;
  const dirent* const found = ::readdir(level.listing.get());
  if (found == nullptr) {
    if (const int cause = errno; cause != 0)
      throw Failure(cause, "list", printable(path_ + "/" + level.prefix));
    levels_.pop_back();
    if (levels_.empty()) ready_ += tar_end();
    return;
  }
  const std::string own_name = found->d_name;
  if (own_name == "." || own_name == ".." || own_name.starts_with(kDraftPrefix)) return;
  const std::string name = level.prefix + own_name;
  try {
    if (name.size() >= PATH_MAX || levels_.size() > kMaxTarDepth) throw Failure(ENAMETOOLONG, "read");
    const int folder = ::dirfd(level.listing.get());
    if (folder < 0) throw Failure(errno, "read");
    add_entry(folder, own_name, name);
  } catch (const Failure& failure) {
    // What was removed since it was listed is no longer part of the folder.
    if (failure.os_error() != ENOENT)
      throw Failure(failure.os_error(), "read", printable(path_ + "/" + name));
  }
}

void FolderPacker::add_entry(int folder, const std::string& own_name, const std::string& name) {
  struct stat status{};
  check(::fstatat(folder, own_name.c_str(), &status, AT_SYMLINK_NOFOLLOW), "stat");
  if (S_ISDIR(status.st_mode)) {
    add_folder(open_at(folder, own_name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW), name);
  } else if (S_ISREG(status.st_mode)) {
    add_file(open_at(folder, own_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY), name);
  } else if (S_ISLNK(status.st_mode)) {
    TarEntry link = entry_for(TarEntry::Kind::kSymlink, name, status);
    link.target = read_link(folder, own_name);
    ready_ += tar_header(link);
  } else {
    ++left_out_;
  }
}

void FolderPacker::add_folder(Fd folder, const std::string& name) {
  ready_ += tar_header(entry_for(TarEntry::Kind::kFolder, name, status_of(folder.get())));
  if (is_the_kernels(folder.get())) {
    if (levels_.empty()) throw Failure(EINVAL, "read", path_).with_remedy("It is not an ordinary folder");
    return;
  }
  Level level{{::fdopendir(folder.get()), ::closedir}, name.empty() ? "" : name + "/"};
  if (!level.listing) throw Failure(errno, "list", path_);
  (void)folder.release();
  levels_.push_back(std::move(level));
}

void FolderPacker::add_file(Fd file, const std::string& name) {
  const struct stat status = status_of(file.get());
  if (!S_ISREG(status.st_mode)) {
    ++left_out_;
    return;
  }
  entry_ = entry_for(TarEntry::Kind::kFile, name, status);
  const std::pair inode(status.st_dev, status.st_ino);
  if (const auto first = linked_.find(inode); status.st_nlink > 1 && first != linked_.end()) {
    entry_.kind = TarEntry::Kind::kHardLink;
    entry_.target = first->second;
  } else {
    content_left_ = entry_.size = static_cast<std::uint64_t>(status.st_size);
    file_ = std::move(file);
    if (status.st_nlink > 1 && linked_bytes_ < kMaxLinkedBytes) {
      linked_.emplace(inode, name);
      linked_bytes_ += kBytesForALink + name.size();
    }
  }
  ready_ += tar_header(entry_);
}

/// Of a file that grows, it takes as much as there was when its header was made.
void FolderPacker::add_content(std::size_t most) {
  const std::size_t start = ready_.size();
  ready_.resize(start + std::min<std::uint64_t>(most, content_left_));
  const ssize_t count = ::read(file_.get(), &ready_[start], ready_.size() - start);
  if (const int cause = errno; count <= 0) {
    const std::string path = printable(path_ + "/" + entry_.name);
    if (count < 0) throw Failure(cause, "read", path);
    throw Failure(Cause::kBusy, path + " shrank while it was read: try again when nothing writes to it");
  }
  ready_.resize(start + static_cast<std::size_t>(count));
  content_left_ -= static_cast<std::uint64_t>(count);
  if (content_left_ == 0) ready_ += tar_padding(entry_.size);
}

std::string left_out_notice(std::uint64_t count) {
  return "Sockets, FIFOs and devices are not copied: the folder has " + std::to_string(count) + ".";
}

}  // namespace pinfold::base
