#include "isolation/launcher/fresh_layers.hpp"

#include <dirent.h>
#include <linux/openat2.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/files.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::launcher {
namespace {

constexpr std::size_t kMostEmptied = 16;
constexpr int kMostFilesRemoved = 40;

/// Gives up at anything large, or when it has met `budget` files. So it takes a few quick calls, whatever a
/// command has left there. A sandbox begins with a few files, such as the caller's name in a .gitconfig.
bool remove_small_tree(int parent, const char* name, int& budget) {
  // This holds for a folder too: one that once had many entries can stay large, and rmdir reads all of it.
  constexpr off_t kLargest = 16 << 10;
  struct stat status{};
  if (::fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return errno == ENOENT;
  if (std::max(status.st_size, status.st_blocks * S_BLKSIZE) > kLargest || --budget < 0) return false;
  if (!S_ISDIR(status.st_mode)) return ::unlinkat(parent, name, 0) == 0;
  if (status.st_nlink <= 2 && ::unlinkat(parent, name, AT_REMOVEDIR) == 0) return true;
  const base::Fd folder = base::open_resolving(parent, name, O_RDONLY | O_DIRECTORY,
                                               RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV, "open");
  alignas(dirent64) std::array<char, 1024> entries{};
  const ssize_t size = ::getdents64(folder.get(), entries.data(), entries.size());
  for (ssize_t at = 0; at < size;) {
    const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
    const std::string_view inner = entry->d_name;
    if (inner != "." && inner != ".." && !remove_small_tree(folder.get(), entry->d_name, budget))
      return false;
    at += entry->d_reclen;
  }
  return ::unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

bool remove_if_small(const std::string& layer) try {
  int budget = kMostFilesRemoved;
  return remove_small_tree(AT_FDCWD, layer.c_str(), budget);
} catch (const base::Failure&) {
  return false;
}

/// No step follows a link, as others can write in the store.
bool remove_scratch_folders(const std::string& layer) try {
  const base::Fd scratch =
      base::open_resolving(base::open_at(AT_FDCWD, layer, O_PATH | O_DIRECTORY | O_NOFOLLOW).get(),
                           std::string(layout::kParts) + "/" + layout::kScratchPart, O_PATH | O_DIRECTORY,
                           RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV, "open");
  int budget = kMostFilesRemoved;
  return std::ranges::all_of(layout::kScratchFolders, [&](const layout::ScratchFolder& folder) {
    return remove_small_tree(scratch.get(), folder.name, budget);
  });
} catch (const base::Failure&) {
  return false;
}

}  // namespace

void FreshLayers::provide(const Create& spare, uid_t caller) {
  const auto found = emptied_.find(caller);
  // With an image, a part for scratch folders is taken as a sign of an earlier build.
  if (found == emptied_.end() || spare.own_layers.size() != 1 || spare.image) return;
  const std::string layer = shared_.setup.layers_dir + "/" + spare.own_layers[0];
  if (::renameat2(AT_FDCWD, found->second.c_str(), AT_FDCWD, layer.c_str(), RENAME_NOREPLACE) == 0 ||
      errno == ENOENT)
    emptied_.erase(found);
}

bool FreshLayers::take_back(const Create& request, uid_t caller) {
  if (request.lasting || request.own_layers.size() != 1 || shared_.setup.layers_dir.empty()) return false;
  const std::string layer = shared_.setup.layers_dir + "/" + request.own_layers[0];
  // With an image, a layer has more than the scratch folders.
  if (request.image || emptied_.size() == kMostEmptied || !remove_scratch_folders(layer))
    return remove_if_small(layer);
  emptied_.emplace(caller, layer);
  return true;
}

void FreshLayers::remove_all() {
  for (const auto& [caller, layer] : std::exchange(emptied_, {})) remove_if_small(layer);
}

}  // namespace pinfold::launcher
