#include "isolation/launcher/root.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/files.hpp"
#include "isolation/launcher/covers.hpp"
#include "isolation/launcher/image.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/staged_view.hpp"
#include "isolation/launcher/system_files.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

constexpr std::array kDevices{"/dev/null",   "/dev/zero",    "/dev/full",
                              "/dev/random", "/dev/urandom", "/dev/tty"};
constexpr std::array kScratchFolders{"/tmp", "/var/tmp", "/dev/shm", kHome};
/// Holds the sources of small mounts. It is covered before the sandbox starts.
constexpr const char* kStaging = "/proc";

constexpr std::uint64_t kKernelFiles = kReadOnly | kNoSuid | kNoDev | kNoExec;
constexpr const char* kCpuFolder = "/sys/devices/system/cpu";

/// What a sandbox with no image gets of the host's system. It is read before the new root is attached, since
/// after that a relative link such as "../run/resolv.conf" leads into the new root.
struct HostSystem {
  std::vector<HostTree> folders;
  std::vector<HostTree> link_targets;
  std::map<std::string, std::string> own_files;
};

/// Paths here are as the sandbox will see them. No step follows a link, so a shared folder cannot redirect
/// one.
class NewRoot {
 public:
  NewRoot(const Launch& launch, std::vector<Hidden> hidden)
      : launch_(launch),
        root_(new_file_system("tmpfs", {{"source", base::kRootSource}, {"mode", "755"}, {"size", "1m"}},
                              kNoSuid | kNoDev)),
        covers_(
            root_, std::move(hidden),
            [this](mode_t type, const std::string& content) { return stage(type, content); }, false) {
    // It is attached over "/". Absolute paths go on meaning the host's, as lookups start beneath the new
    // mount.
    attach(root_.get(), base::open_at(AT_FDCWD, "/", O_PATH).get(), "/");
    for (const char* folder : {kStaging, "/run"}) make_node(folder, true);
    staging_ = open_under(root_.get(), kStaging);
  }

  void add_system(const HostSystem& system) {
    for (const HostTree& host : system.folders) {
      if (host.tree) {
        share(host, host.real_path);
      } else {
        make_link(host.given_path, host.real_path);
      }
    }
    for (const HostTree& host : system.link_targets) {
      if (!find_under(root_.get(), host.real_path)) share(host, host.real_path);
      link_given_path(host);
    }
  }

  /// Runtimes size their heaps by the cgroup's files, and their pools by the cores that are online.
  void show_limits() {
    if (base::exists_at(AT_FDCWD, kCpuFolder))
      mount(clone_tree(AT_FDCWD, kCpuFolder, kKernelFiles), kCpuFolder);
    std::string online;
    for (const std::size_t core : std::set(launch_.cores.begin(), launch_.cores.end()))
      online.append(online.empty() ? "" : ",").append(std::to_string(core));
    if (!online.empty()) covers_.replace(std::string(kCpuFolder) + "/online", online + "\n");
    for (const CgroupView& view : launch_.cgroup.views) {
      mount(clone_tree(AT_FDCWD, view.host_path, kKernelFiles), view.path);
      if (!view.own) mount(new_file_system("tmpfs", {{"mode", "555"}}, kKernelFiles), view.path);
    }
  }

  /// From here on the root is this overlay of the image.
  void use_image(base::Fd overlay) {
    root_ = std::move(overlay);
    attach(root_.get(), base::open_at(AT_FDCWD, "/", O_PATH).get(), "/");
    // What the image has there would be in the way of our devices.
    mount(new_file_system("tmpfs", {{"mode", "755"}, {"size", "1m"}, {"nr_inodes", "1k"}}, kNoSuid | kNoDev),
          "/dev");
  }

  void add_devices() {
    for (const std::string device : kDevices)
      mount(clone_tree(AT_FDCWD, device, kReadOnly | kNoSuid), device);
    mount(
        new_file_system("devpts", {{"ptmxmode", "666"}, {"mode", "620"}, {"max", "256"}}, kNoSuid | kNoExec),
        "/dev/pts");
    make_link("/dev/ptmx", "pts/ptmx");
    make_link("/dev/fd", "/proc/self/fd");
    make_link("/dev/stdin", "/proc/self/fd/0");
    make_link("/dev/stdout", "/proc/self/fd/1");
    make_link("/dev/stderr", "/proc/self/fd/2");
  }

  /// Init lists the POSIX message queues here, to remove them at a stop.
  void add_message_queues() try {
    mount(new_file_system("mqueue", {}, kReadOnly | kNoSuid | kNoDev | kNoExec), "/dev/mqueue");
  } catch (const base::Failure& failure) {
    if (failure.os_error() != ENODEV) throw;  // A kernel without that file system has no such queues.
  }

  void add_scratch(int scratch) {
    for (const layout::ScratchFolder& folder : layout::kScratchFolders) {
      const bool is_workspace = folder.path == std::string_view(kWorkspace);
      if (is_workspace && launch_.request.workspace) continue;
      const bool read_only = launch_.request.rescue || (is_workspace && launch_.grant.read_only_workspace);
      mount(clone_tree(scratch, folder.name, read_only ? kReadOnly : 0), folder.path);
    }
  }

  void add_rescued_workspace(const base::Fd& tree) { mount(tree, kWorkspace); }

  /// Shows a folder or a file of the caller's at its host path.
  void add_callers_path(const HostTree& host, const char* kind) {
    if (!has_room_at(host.real_path)) {
      throw base::Failure(
          base::Cause::kInvalid,
          std::string("the ") + kind + " path " + host.real_path +
              " would cover the sandbox's own workspace, home or /tmp: name a folder within it or elsewhere");
    }
    make_way_to(host.real_path);
    share(host, host.real_path);
  }

  /// If a link led to it, it is also shown where the caller expects it. A venv's scripts hold the path they
  /// were made under.
  void link_given_path(const HostTree& host) {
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

  /// The sandbox's own users and hosts, and the like, in place of the host's.
  void add_own_files(const std::map<std::string, std::string>& files) {
    for (const auto& [path, content] : files) covers_.replace(path, content);
  }

  void add_writable(const HostTrees& trees, const HostTree& host) {
    add_callers_path(host, "writable");
    covers_.protect_within(trees, host.real_path, host.real_path);
  }

  void add_workspace(const HostTrees& trees, const HostTree& host) {
    share(host, kWorkspace);
    covers_.protect_within(trees, host.real_path, kWorkspace);
  }

  /// Shows /workspace at `path` too. Later covers are made in /workspace alone, and the kernel repeats them
  /// here. `outer` is the writable folder that holds that path, or is empty.
  void add_second_view(const std::string& path, const std::string& outer) {
    const base::Fd workspace = open_under(root_.get(), kWorkspace);
    if (outer.empty()) make_way_to(path);
    const base::Fd target =
        outer.empty() ? make_folder(path) : covers_.open_pinned(outer, path.substr(outer.size()));
    // Otherwise the workspace would be somewhere else in that folder, without its covers.
    if (!outer.empty() && !same_file(target.get(), workspace.get()))
      throw base::Failure(base::Cause::kHost, path + " moved while the sandbox was being built");
    attach(linked_view(workspace.get()).get(), target.get(), path);
  }

  [[nodiscard]] base::Fd clone_workspace() const {
    return clone_tree(open_under(root_.get(), kWorkspace).get(), "", 0);
  }

  void finish(int proc) {
    const base::Fd empty = stage(S_IFREG, "");
    attach(proc, open_under(root_.get(), kStaging).get(), kStaging);
    // This would list the keys of a user's own session.
    if (const base::Fd keys = find_under(proc, "keys")) attach(empty.get(), keys.get(), "/proc/keys");
    for (const base::Fd& way : ways_) make_read_only(way.get());
    if (!launch_.request.image || launch_.request.rescue) make_read_only(root_.get());
    pivot_into(root_.get());
  }

 private:
  /// Opens `path`, making it and its parents if they are missing.
  base::Fd make_folder(const std::string& path) {
    base::Fd folder = find_under(root_.get(), path);
    return folder ? std::move(folder) : make_node(path, true);
  }

  /// In scratch space, the folders on the way to a host's path become a mount of their own, and at the end
  /// read-only. So they cannot be renamed, as later covers must find that path; and what is written beside a
  /// workspace is refused, and not silently lost.
  void make_way_to(const std::string& path) {
    for (const std::string scratch : kScratchFolders) {
      const std::size_t end =
          base::is_within(path, scratch) ? path.find('/', scratch.size() + 1) : std::string::npos;
      const base::Fd top = end != std::string::npos ? make_folder(path.substr(0, end)) : base::Fd();
      if (!top || is_mount_point(top.get())) continue;
      attach(ways_.emplace_back(clone_tree(top.get(), "", 0)).get(), top.get(), path);
    }
  }

  base::Fd make_node(const std::string& path, bool is_folder) {
    const std::string above = parent_of(path);
    const base::Fd opened = above.empty() ? base::Fd() : make_folder(above);
    const int parent = opened ? opened.get() : root_.get();
    const std::string name = name_of(path);
    const int made =
        is_folder ? ::mkdirat(parent, name.c_str(), 0755) : ::mknodat(parent, name.c_str(), S_IFREG, 0);
    if (made != 0 && errno != EEXIST) throw base::Failure(errno, "make the mount point", path);
    return open_under(parent, name);
  }

  void make_link(const std::string& path, const std::string& target) {
    check(::symlinkat(target.c_str(), make_folder(parent_of(path)).get(), name_of(path).c_str()), "symlink",
          path);
  }

  /// Attaches `tree`, first making a mount point of the right kind if there is none.
  void mount(const base::Fd& tree, const std::string& path) {
    attach(tree.get(), make_node(path, S_ISDIR(base::status_of(tree.get()).st_mode)).get(), path);
  }

  base::Fd stage(mode_t type, const std::string& content) {
    return stage_file(launch_, staging_.get(), std::to_string(++staged_), type, content);
  }

  /// Mounts it at `path`, and masks whatever is hidden within it.
  void share(const HostTree& host, const std::string& path) {
    mount(host.tree, path);
    covers_.hide_within(host.real_path, path, host.staged);
  }

  const Launch& launch_;
  base::Fd root_;
  /// It stays in memory when an image takes the place of the root.
  base::Fd staging_;
  Covers covers_;
  std::vector<base::Fd> ways_;
  int staged_ = 0;
};

/// Links come before the writable folders, so that none is ever made in one.
void add_read_only_paths(NewRoot& root, const HostTrees& trees, const std::optional<std::string>& alias) {
  for (const HostTree& host : trees.read_only) {
    const bool in_workspace = trees.workspace && base::is_within(host.real_path, trees.workspace->real_path);
    if (in_workspace && base::is_within(host.real_path, kWorkspace)) continue;  // Its cover puts it in place.
    root.add_callers_path(host, "read-only");
  }
  for (const auto* list : {&trees.read_only, &trees.writable}) {
    for (const HostTree& host : *list) {
      if (has_room_at(host.real_path)) root.link_given_path(host);
    }
  }
  if (trees.image || !trees.workspace || !has_room_at(trees.workspace->real_path)) return;
  root.link_given_path(*trees.workspace);
  if (alias) root.link_given_path({{}, trees.workspace->real_path, *alias});
}

/// Returns the folder that commands start in.
std::string add_writable_folders(NewRoot& root, const HostTrees& trees) {
  for (const HostTree& host : trees.writable) root.add_writable(trees, host);
  if (!trees.workspace) return kWorkspace;
  root.add_workspace(trees, *trees.workspace);
  if (trees.image || !has_room_at(trees.workspace->real_path)) return kWorkspace;
  const std::string& path = trees.workspace->real_path;
  const auto holds_it = [&path](const HostTree& outer) { return base::is_within(path, outer.real_path); };
  const auto outer = std::ranges::find_if(trees.writable, holds_it);
  root.add_second_view(path, outer != trees.writable.end() ? outer->real_path : "");
  return path;
}

}  // namespace

bool has_room_at(const std::string& path) {
  return !base::is_within(path, kWorkspace) &&
         std::ranges::none_of(kScratchFolders, [&](const char* own) { return base::is_within(own, path); });
}

base::Fd masked_workspace(const Launch& launch, HostTrees trees) {
  NewRoot root(launch, std::move(trees.hidden));
  root.add_workspace(trees, trees.workspace.value());
  return root.clone_workspace();
}

std::string enter_new_root(const Launch& launch, HostTrees trees, int proc, int users) {
  HostSystem system;
  if (!trees.image)
    system = {clone_system_folders(trees.hidden), clone_link_targets(trees.hidden),
              own_files(launch, proc, trees.hidden)};
  MountShelf shelf(proc);
  if (launch.request.staged()) stage_folders(launch, proc, shelf, trees);
  const base::Fd rescued = rescue_staged_files(launch, proc, shelf);
  const LayerStack layers = own_layers(launch, shelf, users);
  const uid_t first_id = launch.shared.privileged ? launch.first_host_id : 0;
  if (trees.image) trees.image = shelf.keep(std::move(trees.image));
  const MakingFilesAs sandboxes_root(launch, first_id);
  NewRoot root(launch, std::move(trees.hidden));
  if (trees.image) root.use_image(mount_image(launch, layers, trees.image.get()));
  root.add_system(system);
  root.add_devices();
  if (launch.request.lasting) root.add_message_queues();
  root.add_scratch(mount_scratch(layers, first_id, first_id + kSandboxId).get());
  if (rescued) root.add_rescued_workspace(rescued);
  root.show_limits();
  add_read_only_paths(root, trees, launch.request.workspace_alias);
  root.add_own_files(system.own_files);
  std::string start = add_writable_folders(root, trees);
  root.finish(proc);
  return start;
}

}  // namespace pinfold::launcher
