#include "isolation/meter/disks.hpp"

#include <linux/magic.h>

#include <algorithm>

#include "base/files.hpp"
#include "isolation/layer_layout.hpp"
#include "isolation/mount_table.hpp"

namespace pinfold::meter {
namespace {

/// A message must have room for the name of each disk.
constexpr std::size_t kLongestFolder = 512;

/// Any other may never answer, or have no true figures to give.
bool is_local(const std::string& type) {
  return base::matches_any(type, {"ext*", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs", "overlay",
                                  "vfat", "exfat", "ntfs3"});
}

bool counts_pages(int file) {
  struct statfs disk{};
  return ::fstatfs(file, &disk) == 0 && (disk.f_type == EXT4_SUPER_MAGIC || disk.f_type == XFS_SUPER_MAGIC ||
                                         disk.f_type == BTRFS_SUPER_MAGIC || disk.f_type == F2FS_SUPER_MAGIC);
}

std::optional<std::uint64_t> mount_of(const std::string& path) {
  struct statx status{};
  if (::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_MNT_ID, &status) != 0) return std::nullopt;
  return status.stx_mnt_id;
}

}  // namespace

Disks::Disks(std::span<const base::Fd> layers, const std::vector<std::string>& host_folders)
    : has_layers_(!layers.empty()) {
  if (has_layers_) add("", base::open_at(layers.front().get(), ".", O_PATH), "");
  list_mounts();
  for (const std::string& folder : host_folders) add_mounts_of(folder);
  read_mounts();
}

void Disks::add(std::string folder, base::Fd file, std::string device) {
  const Room room = room_of(file.get());
  const bool counted = counts_pages(file.get());
  all.push_back({std::move(folder), std::move(file), std::move(device), counted, room});
}

/// The folder's own mount, and those that came with it.
void Disks::add_mounts_of(const std::string& host_folder) {
  const auto top = std::ranges::find(mounts_, mount_of(host_folder).value_or(0), &MountEntry::id);
  if (top == mounts_.end()) return;
  for (const MountEntry& mount : mounts_) {
    if (!base::is_within(mount.point, top->point) || !is_local(mount.type) || all.size() == kMaxDisks ||
        std::ranges::count(all, mount.device, &Disk::device) > 0)
      continue;
    if (base::Fd file(::open(mount.point.c_str(), O_PATH | O_CLOEXEC)); file)
      add(mount.point.substr(0, kLongestFolder), std::move(file), mount.device);
  }
}

void Disks::list_mounts() {
  mounts_ = read_mount_table("/proc/1/mountinfo");
  std::erase_if(mounts_, [](const MountEntry& mount) { return mount.read_only; });
}

void Disks::read_mounts() {
  const std::string scratch = std::string("/") + layout::kParts + "/" + layout::kScratchPart + "/";
  list_mounts();
  behind_.clear();
  for (const MountEntry& mount : mounts_) {
    const auto host = std::ranges::find(all, mount.device, &Disk::device);
    // Scratch with a single layer is plain folders, which may be on the same device as the workspace.
    const bool is_scratch = mount.root.find(scratch) != std::string::npos;
    if (has_layers_ && (is_scratch || (mount.type == "overlay" && host == all.end()))) {
      behind_[mount.id] = 0;
    } else if (host != all.end()) {
      behind_[mount.id] = static_cast<std::size_t>(host - all.begin());
    }
  }
}

std::optional<std::size_t> Disks::behind(std::uint64_t mount) const {
  const auto found = behind_.find(mount);
  return found != behind_.end() ? std::optional(found->second) : std::nullopt;
}

bool Disks::is_in_layer(std::string_view path) const {
  const MountEntry* closest = nullptr;
  for (const MountEntry& mount : mounts_) {
    if (base::is_within(path, mount.point) &&
        (closest == nullptr || mount.point.size() >= closest->point.size()))
      closest = &mount;
  }
  return closest != nullptr && is_layer(closest->id);
}

}  // namespace pinfold::meter
