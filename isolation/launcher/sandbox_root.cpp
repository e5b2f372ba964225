#include "isolation/launcher/sandbox_root.hpp"

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/paths.hpp"

namespace pinfold::launcher {
namespace {

constexpr std::array kScratchFolders{"/tmp", "/var/tmp", "/dev/shm", kHome};

/// The first folder on the way to `path` that lies in scratch space. Empty if there is none.
std::string start_of_way(const std::string& path) {
  for (const std::string scratch : kScratchFolders) {
    const std::size_t end =
        base::is_within(path, scratch) ? path.find('/', scratch.size() + 1) : std::string::npos;
    if (end != std::string::npos) return path.substr(0, end);
  }
  return "";
}

}  // namespace

bool has_room_at(const std::string& path) {
  return !base::is_within(path, kWorkspace) &&
         std::ranges::none_of(kScratchFolders, [&](const char* own) { return base::is_within(own, path); });
}

base::Fd SandboxRoot::make_folder(const std::string& path) {
  base::Fd folder = find_under(root_.get(), path);
  return folder ? std::move(folder) : make_node(path, true);
}

base::Fd SandboxRoot::make_node(const std::string& path, bool is_folder) {
  const std::string above = parent_of(path);
  const base::Fd opened = above.empty() ? base::Fd() : make_folder(above);
  const int parent = opened ? opened.get() : root_.get();
  const std::string name = name_of(path);
  const int made =
      is_folder ? ::mkdirat(parent, name.c_str(), 0755) : ::mknodat(parent, name.c_str(), S_IFREG, 0);
  if (made != 0 && errno != EEXIST) throw base::Failure(errno, "make the mount point", path);
  return open_under(parent, name);
}

void SandboxRoot::make_link(const std::string& path, const std::string& target) {
  base::check(::symlinkat(target.c_str(), make_folder(parent_of(path)).get(), name_of(path).c_str()),
              "symlink", path);
}

void SandboxRoot::link_given_path(const HostTree& host) {
  if (std::ranges::count(base::split(host.given_path, '/'), "..") > 0) return;
  const std::string given = normalised("", host.given_path);
  if (given.empty() || given == host.real_path || base::is_within(given, kWorkspace)) return;
  try {
    make_link(given, host.real_path);
  } catch (const base::Failure& failure) {
    // These mean that the link, or one on the way to it, is in the sandbox already, or has no room there.
    if (failure.os_error() != EEXIST && failure.os_error() != ELOOP && failure.os_error() != ENOTDIR &&
        failure.os_error() != EROFS)
      throw;
  }
}

void SandboxRoot::mount(const base::Fd& tree, const std::string& path) {
  attach(tree.get(), make_node(path, S_ISDIR(base::status_of(tree.get()).st_mode)).get(), path);
}

void SandboxRoot::make_way_to(const std::string& path) {
  const std::string start = start_of_way(path);
  const base::Fd top = start.empty() ? base::Fd() : make_folder(start);
  if (top && !is_mount_point(top.get()))
    attach(ways_.emplace_back(clone_tree(top.get(), "", 0)).get(), top.get(), path);
}

void SandboxRoot::adopt_way_to(const std::string& path) {
  if (const std::string start = start_of_way(path); !start.empty())
    ways_.push_back(open_under(root_.get(), start));
}

void SandboxRoot::seal(const Create& request) {
  for (const base::Fd& way : ways_) make_read_only(way.get());
  if (!request.image || request.rescue) make_read_only(root_.get());
}

}  // namespace pinfold::launcher
