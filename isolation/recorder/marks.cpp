#include "isolation/recorder/marks.hpp"

#include <sys/fanotify.h>
#include <unistd.h>

#include <algorithm>

#include "isolation/layer_layout.hpp"
#include "isolation/mount_table.hpp"

namespace pinfold::recorder {
namespace {

constexpr std::string_view kWorkspace = "/workspace";

bool is_kernels(const MountEntry& mount) {
  return base::is_within_any(mount.point, {"/proc", "/sys"}) || mount.type == "devpts" ||
         mount.type == "mqueue";
}

/// Whether it is a folder of the host's that commands may change.
bool is_writable_path(const MountEntry& mount) {
  const auto is_there = [&mount](const layout::ScratchFolder& folder) { return mount.point == folder.path; };
  return !mount.read_only && mount.point != "/" && mount.type != "tmpfs" &&
         std::ranges::none_of(layout::kScratchFolders, is_there) &&
         !base::is_within_any(mount.point,
                              {"/dev", "/proc", "/sys", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"});
}

}  // namespace

void Marks::update(const Watch& wanted) {
  const std::vector<MountEntry> table = read_mount_table(std::to_string(::getpid()) + "/mountinfo", proc_);
  const auto workspace = std::ranges::find(table, kWorkspace, &MountEntry::point);
  std::vector<std::string> shared{std::string(kWorkspace)};
  for (const MountEntry& mount : table) {
    const bool is_twin = workspace != table.end() && mount.device == workspace->device &&
                         mount.root == workspace->root && mount.point != kWorkspace;
    if (is_twin && host_path_.empty()) host_path_ = mount.point;
    if (is_twin || is_writable_path(mount)) shared.push_back(mount.point);
  }
  masks_.clear();
  for (const MountEntry& mount : table) {
    const bool is_shared = base::is_within_any(mount.point, shared);
    if (is_shared && mount.read_only && mount.type == "tmpfs" && workspace != table.end() &&
        mount.device != workspace->device)
      masks_.insert(mount.point);
    const std::uint64_t events =
        (wanted.programs ? FAN_OPEN_EXEC_PERM : 0) | (wanted.reads && is_shared ? FAN_OPEN_PERM : 0);
    if (events == 0 || is_kernels(mount)) continue;
    // One that lies under another mount cannot be reached by the sandbox either.
    if (::fanotify_mark(group_, FAN_MARK_ADD | FAN_MARK_MOUNT | FAN_MARK_DONT_FOLLOW, events, AT_FDCWD,
                        mount.point.c_str()) != 0 &&
        errno != ENOENT && errno != ENOTDIR && errno != EACCES)
      throw base::Failure(errno, "watch", mount.point);
  }
}

Opened Marks::read_of(const std::string& path) const {
  Opened read{.kind = masks_.contains(path) ? Opened::Kind::kHiddenRead : Opened::Kind::kRead, .path = path};
  for (const std::string_view folder : {std::string_view(host_path_), kWorkspace}) {
    if (folder.empty() || path.size() <= folder.size() || !base::is_within(path, folder)) continue;
    read.path.erase(0, folder.size() + 1);
    break;
  }
  return read;
}

}  // namespace pinfold::recorder
