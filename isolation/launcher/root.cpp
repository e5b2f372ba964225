#include "isolation/launcher/root.hpp"

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "isolation/launcher/callers_folders.hpp"
#include "isolation/launcher/image.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/staged_view.hpp"
#include "isolation/launcher/stored_images.hpp"
#include "isolation/launcher/system_files.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::launcher {
namespace {

constexpr std::array kDevices{"/dev/null",   "/dev/zero",    "/dev/full",
                              "/dev/random", "/dev/urandom", "/dev/tty"};
/// Holds the sources of small mounts. It is covered before the sandbox starts.
constexpr const char* kStaging = "/proc";

constexpr const char* kCpuFolder = "/sys/devices/system/cpu";
constexpr const char* kOnlineCores = "/sys/devices/system/cpu/online";
constexpr std::uint64_t kKernelFiles = kReadOnly | kNoSuid | kNoDev | kNoExec;

/// What a sandbox with no image gets of the host's system. It is read before the new root is attached, since
/// after that a relative link such as "../run/resolv.conf" leads into the new root.
struct HostSystem {
  std::vector<HostTree> folders;
  std::vector<HostTree> link_targets;
  std::map<std::string, std::string> own_files;
};

/// Attaches it over "/". Absolute paths go on meaning the host's, as lookups start beneath the new mount.
SandboxRoot attach_root(base::Fd tree) {
  attach(tree.get(), base::open_at(AT_FDCWD, "/", O_PATH).get(), "/");
  return SandboxRoot(std::move(tree));
}

class NewRoot {
 public:
  NewRoot(const Launch& launch, std::vector<Hidden> hidden)
      : launch_(launch),
        root_(attach_root(new_file_system(
            "tmpfs", {{"source", base::kRootSource}, {"mode", "755"}, {"size", "1m"}}, kNoSuid | kNoDev))),
        staging_(root_.make_folder(kStaging)),
        covers_(
            root_.fd(), std::move(hidden),
            [this](mode_t type, const std::string& content) { return stage(type, content); }, false) {
    root_.make_folder("/run");
  }

  void add_system(const HostSystem& system) {
    for (const HostTree& host : system.folders) {
      if (host.tree) {
        share(host);
      } else {
        root_.make_link(host.given_path, host.real_path);
      }
    }
    for (const HostTree& host : system.link_targets) {
      if (!find_under(root_.fd().get(), host.real_path)) share(host);
      root_.link_given_path(host);
    }
    for (const auto& [path, content] : system.own_files) covers_.replace(path, content);
  }

  /// Runtimes size their heaps by the cgroup's files, and their pools by the cores that are online.
  void show_limits(const base::Fd& online_cores) {
    if (base::exists_at(AT_FDCWD, kCpuFolder))
      root_.mount(clone_tree(AT_FDCWD, kCpuFolder, kKernelFiles), kCpuFolder);
    if (const base::Fd listed = online_cores ? find_under(root_.fd().get(), kOnlineCores) : base::Fd())
      attach(online_cores.get(), listed.get(), kOnlineCores);
    for (const CgroupView& view : launch_.cgroup.views) {
      root_.mount(clone_tree(AT_FDCWD, view.host_path, kKernelFiles), view.path);
      if (!view.own) root_.mount(new_file_system("tmpfs", {{"mode", "555"}}, kKernelFiles), view.path);
    }
  }

  /// From here on the root is this overlay of the image.
  void use_image(base::Fd overlay) {
    root_ = attach_root(std::move(overlay));
    // What the image has there would be in the way of our devices.
    root_.mount(
        new_file_system("tmpfs", {{"mode", "755"}, {"size", "1m"}, {"nr_inodes", "1k"}}, kNoSuid | kNoDev),
        "/dev");
  }

  void add_devices() {
    for (const std::string device : kDevices)
      root_.mount(clone_tree(AT_FDCWD, device, kReadOnly | kNoSuid), device);
    root_.mount(
        new_file_system("devpts", {{"ptmxmode", "666"}, {"mode", "620"}, {"max", "256"}}, kNoSuid | kNoExec),
        "/dev/pts");
    root_.make_link("/dev/ptmx", "pts/ptmx");
    root_.make_link("/dev/fd", "/proc/self/fd");
    root_.make_link("/dev/stdin", "/proc/self/fd/0");
    root_.make_link("/dev/stdout", "/proc/self/fd/1");
    root_.make_link("/dev/stderr", "/proc/self/fd/2");
  }

  /// Init lists the POSIX message queues here, to remove them at a stop.
  void add_message_queues() try {
    root_.mount(new_file_system("mqueue", {}, kKernelFiles), "/dev/mqueue");
  } catch (const base::Failure& failure) {
    if (failure.os_error() != ENODEV) throw;  // A kernel without that file system has no such queues.
  }

  /// One that the image keeps needs no mount. But the workspace is always one, which cannot be moved away.
  void add_scratch(int scratch) {
    const Create& request = launch_.request;
    for (const layout::ScratchFolder& folder : layout::kScratchFolders) {
      if (!uses_scratch_folder(request, folder)) continue;
      const bool is_workspace = folder.path == std::string_view(kWorkspace);
      const bool read_only = request.rescue || (is_workspace && launch_.grant.read_only_workspace);
      base::Fd source = find_under(scratch, folder.name);
      if (!source && is_workspace) source = open_under(root_.fd().get(), folder.path);
      if (!source) continue;
      root_.mount(clone_tree(source.get(), "", read_only ? kReadOnly : 0), folder.path);
    }
  }

  /// Init tells by this folder's owner which of its users stands for the caller.
  void add_place_for_workspace() {
    root_.make_folder(kWorkspace);
    give_to(launch_, callers_ids(launch_.request), root_.fd().get(), std::string(".") + kWorkspace);
  }

  void add_rescued_workspace(const base::Fd& tree) { root_.mount(tree, kWorkspace); }

  std::string add_callers_folders(const HostTrees& trees,
                                  const std::map<std::string, std::string>& own_files) {
    return show_callers_folders(launch_, root_, covers_, trees, own_files);
  }

  /// An image gets a folder in its own layer. The host's root is read-only, so there the home shows twice.
  /// This comes after the caller's folders, so that none of those is mounted in what a command can change.
  void add_second_home(const std::string& path) {
    if (find_under(root_.fd().get(), path)) return;
    if (!launch_.request.image)
      return root_.mount(clone_tree(open_under(root_.fd().get(), kHome).get(), "", 0), path);
    root_.make_folder(path);
    give_to(launch_, callers_ids(launch_.request), root_.make_folder(parent_of(path)).get(), name_of(path));
  }

  void finish(int proc) {
    const base::Fd empty = stage(S_IFREG, "");
    attach(proc, open_under(root_.fd().get(), kStaging).get(), kStaging);
    // This would list the keys of a user's own session.
    if (const base::Fd keys = find_under(proc, "keys")) attach(empty.get(), keys.get(), "/proc/keys");
    if (!launch_.request.ahead) root_.seal(launch_.request);
    pivot_into(root_.fd().get());
  }

 private:
  base::Fd stage(mode_t type, const std::string& content) {
    return stage_file(launch_, staging_.get(), std::to_string(++staged_), type, content);
  }

  /// Mounts it at its host path, and masks whatever is hidden within it.
  void share(const HostTree& host) {
    root_.mount(host.tree, host.real_path);
    covers_.hide_within(host.real_path, host.real_path);
  }

  const Launch& launch_;
  SandboxRoot root_;
  /// It stays in memory when an image takes the place of the root.
  base::Fd staging_;
  Covers covers_;
  int staged_ = 0;
};

}  // namespace

std::string online_text(const cores::List& cores) {
  if (!cores.empty()) return cores::text_of(cores);
  return base::exists_at(AT_FDCWD, kOnlineCores) ? base::read_file(AT_FDCWD, kOnlineCores) : "";
}

EnteredRoot enter_new_root(const Launch& launch, HostTrees trees, int proc, int users) {
  HostSystem system;
  if (!launch.request.image)
    system = {clone_system_folders(trees.hidden), clone_link_targets(trees.hidden),
              own_files(launch, proc, trees.hidden)};
  const auto over_read_only_paths = own_files_within(launch, proc, trees);
  MountShelf shelf(proc);
  if (launch.request.staged()) stage_folders(launch, proc, shelf, trees);
  cover_trees(launch, shelf, trees);
  const base::Fd rescued = rescue_staged_files(launch, proc, shelf);
  const LayerStack layers = own_layers(launch, shelf, users);
  EnteredRoot entered;
  base::Fd online_cores;
  if (launch.request.ahead || !launch.cores.empty()) {
    // It is on the shelf, as a file that is open for writing would keep the root from being made read-only.
    online_cores = stage_file(launch, shelf.folder().get(), "online", S_IFREG, online_text(launch.cores));
    if (launch.request.ahead) entered.online_cores = base::open_at(shelf.folder().get(), "online", O_WRONLY);
  }
  const uid_t first_id = launch.shared.privileged ? launch.first_host_id : 0;
  std::optional<Image> image;
  if (launch.request.image) image.emplace(launch, shelf, users);
  if (launch.request.stored_image && launch.request.lasting && !launch.request.rescue) pin_image(launch);
  const MakingFilesAs sandboxes_root(launch, {first_id, first_id});
  NewRoot root(launch, std::move(trees.hidden));
  if (image) root.use_image(image->mount(layers));
  root.add_system(system);
  root.add_devices();
  if (launch.request.lasting) root.add_message_queues();
  root.add_scratch(mount_scratch(launch.request, layers, first_id, first_id + kSandboxId,
                                 image ? image->scratch_paths() : std::vector<std::string>())
                       .get());
  if (rescued) root.add_rescued_workspace(rescued);
  if (launch.request.awaits_workspace) root.add_place_for_workspace();
  root.show_limits(online_cores);
  entered.start_folder = root.add_callers_folders(trees, over_read_only_paths);
  if (launch.request.second_home) root.add_second_home(*launch.request.second_home);
  root.finish(proc);
  return entered;
}

}  // namespace pinfold::launcher
