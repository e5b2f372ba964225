#include "isolation/meter/layer_walk.hpp"

#include <dirent.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/files.hpp"
#include "isolation/disk_room.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::meter {
namespace {

constexpr std::size_t kOpenForks = 64;
constexpr std::uint64_t kBlockBytes = 512;
/// A btrfs subvolume is a device of its own, whose inodes are numbered anew.
constexpr unsigned kDeviceShift = 44;
constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

/// The sandbox has removed or replaced it meanwhile.
bool has_gone(int os_error) { return os_error == ENOENT || os_error == ENOTDIR || os_error == ELOOP; }

}  // namespace

bool LayerWalk::count(std::uint64_t inode, std::uint64_t bytes) {
  const bool is_new = seen_.insert(inode).second;
  if (is_new) bytes_ += std::max(bytes, kLeastFileBytes);
  return is_new;
}

bool LayerWalk::advance(Clock::time_point until) {
  do {
    if (listing_) {
      list_some();
    } else if (!forks_.empty()) {
      enter_next();
    } else if (!layers_.empty()) {
      begin_layer(layers_.front().get());
      layers_ = layers_.subspan(1);
    } else {
      return true;
    }
  } while (Clock::now() < until);
  return false;
}

void LayerWalk::begin_layer(int layer) {
  device_ = base::status_of(layer).st_dev;
  enter(layer, layout::kParts, 0);
}

bool LayerWalk::enter(int parent, const std::string& name, std::size_t depth) {
  base::Fd folder(::openat(parent, name.c_str(), kFolderFlags));
  if (!folder && !has_gone(errno)) throw base::Failure(errno, "open one of its folders");
  if (!folder) return false;
  const ino_t inode = base::status_of(folder.get()).st_ino;
  current_ = {std::move(folder), inode, depth, {}};
  listing_ = true;
  return true;
}

void LayerWalk::list_some() {
  alignas(dirent64) static std::array<char, 8 << 10> buffer;
  const ssize_t size = ::getdents64(current_.folder.get(), buffer.data(), buffer.size());
  if (size < 0 && !has_gone(errno)) throw base::Failure(errno, "list one of its folders");
  for (ssize_t at = 0; at < size;) {
    const auto* entry = reinterpret_cast<const dirent64*>(&buffer.at(static_cast<std::size_t>(at)));
    at += entry->d_reclen;
    const std::string_view name = static_cast<const char*>(entry->d_name);
    if (name == "." || name == "..") continue;
    struct stat file{};
    if (::fstatat(current_.folder.get(), static_cast<const char*>(entry->d_name), &file,
                  AT_SYMLINK_NOFOLLOW) != 0) {
      if (!has_gone(errno)) throw base::Failure(errno, "look at one of its files");
      lost_track_ = true;
      continue;
    }
    const bool is_new = count(file.st_ino ^ ((file.st_dev ^ device_) << kDeviceShift),
                              static_cast<std::uint64_t>(file.st_blocks) * kBlockBytes);
    if (is_new && S_ISDIR(file.st_mode)) current_.subfolders.emplace_back(name, file.st_ino);
  }
  listing_ = size > 0;
  if (listing_ || current_.subfolders.empty()) return;
  base::Fd kept;
  if (forks_.size() < kOpenForks) kept = base::open_at(current_.folder.get(), ".", O_PATH);
  forks_.push_back({std::move(kept), current_.inode, current_.depth, std::exchange(current_.subfolders, {})});
}

void LayerWalk::enter_next() {
  Fork& fork = forks_.back();
  if (!fork.folder && !climb_to(fork)) {
    lost_track_ = true;
    return forks_.pop_back();
  }
  const auto& [name, inode] = fork.subfolders.back();
  if (!enter((fork.folder ? fork : current_).folder.get(), name, fork.depth + 1) || current_.inode != inode)
    lost_track_ = true;
  fork.subfolders.pop_back();
  if (fork.subfolders.empty()) forks_.pop_back();
}

/// The layer is the root of a mount of its own, so no climb can leave it.
bool LayerWalk::climb_to(const Fork& fork) {
  for (; current_.depth > fork.depth; --current_.depth) {
    base::Fd parent(::openat(current_.folder.get(), "..", O_PATH | O_CLOEXEC));
    if (!parent) return false;
    current_.folder = std::move(parent);
  }
  return base::status_of(current_.folder.get()).st_ino == fork.inode;
}

}  // namespace pinfold::meter
