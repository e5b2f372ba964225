#include "isolation/launcher/root.hpp"

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "isolation/launcher/covers.hpp"
#include "isolation/launcher/image.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"
#include "isolation/launcher/users.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

constexpr std::array kDevices{"/dev/null",   "/dev/zero",    "/dev/full",
                              "/dev/random", "/dev/urandom", "/dev/tty"};
constexpr std::array kScratchFolders{"/tmp", "/var/tmp", "/dev/shm", kHome};
/// Holds the sources of small mounts. It is covered before the sandbox starts.
constexpr const char* kStaging = "/proc";

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }
std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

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
  }

  void add_system_folder(const std::string& folder) {
    struct stat status{};
    if (::lstat(folder.c_str(), &status) != 0) return;
    if (S_ISLNK(status.st_mode)) return make_link(folder, base::read_link(AT_FDCWD, folder));
    share(clone_tree(AT_FDCWD, folder, kReadOnly | kNoSuid | kNoDev), folder, folder);
  }

  /// One file system for all that the sandbox can write in memory, so that one size bounds it.
  void make_scratch() {
    const std::uint64_t bytes = launch_.request.scratch_bytes;
    const std::string files = std::to_string(std::max<std::uint64_t>(bytes / 4096, 256));
    scratch_ =
        new_file_system("tmpfs", {{"size", std::to_string(bytes)}, {"nr_inodes", files}}, kNoSuid | kNoDev);
    mount(scratch_, std::string(kStaging) + "/scratch");
  }

  /// From here on the root is an overlay of the image, with its changes in scratch space.
  void use_image(const base::Fd& image) {
    mount(image, std::string(kStaging) + "/image");
    root_ = mount_image(launch_, open_under(root_.get(), kStaging).get(), "image", "scratch");
    attach(root_.get(), base::open_at(AT_FDCWD, "/", O_PATH).get(), "/");
    mount_scratch("dev", 0755, 0, "/dev");  // What the image has there would be in the way of our devices.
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

  void add_scratch() {
    // Programs that run as the sandbox's root distrust a shared folder that is another user's.
    mount_scratch("tmp", 01777, 0, "/tmp");
    mount_scratch("var-tmp", 01777, 0, "/var/tmp");
    mount_scratch("shm", 01777, 0, "/dev/shm");
    mount_scratch("home", 0700, kSandboxId, kHome);
    if (!launch_.request.workspace) {
      mount_scratch("workspace", 0755, kSandboxId, kWorkspace,
                    launch_.grant.read_only_workspace ? kReadOnly : 0);
    }
  }

  void add_read_only(const HostTree& host, bool in_workspace) {
    if (in_workspace && base::is_within(host.real_path, kWorkspace)) return;  // `protect` puts it in place.
    const auto covers = [&](const char* own) { return base::is_within(own, host.real_path); };
    if (base::is_within(host.real_path, kWorkspace) || std::ranges::any_of(kScratchFolders, covers)) {
      throw base::Failure(
          base::Cause::kInvalid,
          "the read-only path " + host.real_path +
              " would cover the sandbox's own workspace, home or /tmp: name a folder within it or elsewhere");
    }
    share(host.tree, host.real_path, host.real_path);
    // If a link led there, it is also shown where the caller expects it. A venv's scripts hold the path they
    // were made under.
    std::string given;
    for (const std::string& part : base::split(host.given_path, '/')) {
      if (part == "..") return;
      if (part != ".") given.append("/").append(part);
    }
    if (given == host.real_path || base::is_within(given, kWorkspace)) return;
    try {
      make_link(given, host.real_path);
    } catch (const base::Failure& failure) {
      // These mean that the link, or one on the way to it, is in the sandbox already.
      if (failure.os_error() != EEXIST && failure.os_error() != ELOOP && failure.os_error() != ENOTDIR) throw;
    }
  }

  /// The sandbox's own users and hosts, in place of the host's.
  void add_names() {
    for (const auto& [path, content] : name_files(launch_, "", "")) covers_.replace(path, content);
  }

  /// After every step that makes a mount point, so that none is ever made in the workspace.
  void add_workspace(const HostTree& host) {
    share(host.tree, host.real_path, kWorkspace);
    covers_.protect_workspace(launch_.grant, host.real_path);
  }

  [[nodiscard]] base::Fd clone_workspace() const {
    return clone_tree(open_under(root_.get(), kWorkspace).get(), "", 0);
  }

  /// A read-only path that is also part of the workspace must be read-only there too.
  void protect(const std::string& rest) { covers_.protect(rest); }

  void finish(int proc) {
    const base::Fd empty = stage(S_IFREG, "");
    attach(proc, open_under(root_.get(), kStaging).get(), kStaging);
    // This would list the keys of a user's own session.
    if (const base::Fd keys = find_under(proc, "keys")) attach(empty.get(), keys.get(), "/proc/keys");
    if (!launch_.request.image) make_read_only(root_.get());
    pivot_into(root_.get());
  }

 private:
  /// Opens `path`, making it and its parents if they are missing.
  base::Fd make_folder(const std::string& path) {
    base::Fd folder = find_under(root_.get(), path);
    return folder ? std::move(folder) : make_node(path, true);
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

  /// Mounts a new folder of the scratch space. `user` is the sandbox's id for its owner, if it has several.
  void mount_scratch(const char* name, mode_t mode, uid_t user, const char* path,
                     std::uint64_t attributes = 0) {
    check(::mkdirat(scratch_.get(), name, 0), "mkdir", path);
    check(::fchmodat(scratch_.get(), name, mode, 0), "chmod", path);
    give_to(launch_, user, scratch_.get(), name);
    mount(clone_tree(scratch_.get(), name, attributes), path);
  }

  base::Fd stage(mode_t type, const std::string& content) {
    // The name is not a bare number, because an image copied from a running system has those here.
    return stage_file(root_.get(), std::string(kStaging).substr(1) + "/staged-" + std::to_string(++staged_),
                      type, content);
  }

  /// Mounts at `path` what is `real_path` on the host, and masks whatever is hidden within it.
  void share(const base::Fd& tree, const std::string& real_path, const std::string& path) {
    mount(tree, path);
    covers_.hide_within(real_path, path);
  }

  const Launch& launch_;
  base::Fd root_;
  Covers covers_;
  base::Fd scratch_;
  int staged_ = 0;
};

}  // namespace

base::Fd masked_workspace(const Launch& launch, HostTrees trees) {
  NewRoot root(launch, std::move(trees.hidden));
  root.add_workspace(trees.workspace.value());
  return root.clone_workspace();
}

void enter_new_root(const Launch& launch, HostTrees trees, int proc) {
  NewRoot root(launch, std::move(trees.hidden));
  root.make_scratch();
  if (trees.image) {
    root.use_image(trees.image);
  } else {
    for (const char* folder : kSystemFolders) root.add_system_folder(folder);
  }
  root.add_system_folder("/sys/devices/system/cpu");
  root.add_devices();
  if (launch.request.lasting) root.add_message_queues();
  root.add_scratch();
  std::vector<std::string> in_workspace;
  for (const HostTree& host : trees.read_only) {
    const bool within = trees.workspace && base::is_within(host.real_path, trees.workspace->real_path);
    if (within) in_workspace.push_back(host.real_path.substr(trees.workspace->real_path.size()));
    root.add_read_only(host, within);
  }
  if (!trees.image) root.add_names();
  if (trees.workspace) root.add_workspace(*trees.workspace);
  for (const std::string& rest : in_workspace) root.protect(rest);
  root.finish(proc);
}

}  // namespace pinfold::launcher
