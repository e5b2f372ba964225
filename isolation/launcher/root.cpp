#include "isolation/launcher/root.hpp"

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "isolation/grants.hpp"
#include "isolation/launcher/image.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

constexpr std::array kDevices{"/dev/null",   "/dev/zero",    "/dev/full",
                              "/dev/random", "/dev/urandom", "/dev/tty"};
constexpr std::array kScratchFolders{"/tmp", "/var/tmp", "/dev/shm", kHome};
/// Holds the sources of small mounts. It is covered before the sandbox starts.
constexpr const char* kStaging = "/proc";
constexpr int kMaxPinned = 1024;

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }
std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// Paths here are as the sandbox will see them. No step follows a link, so a shared folder cannot redirect
/// one.
class NewRoot {
 public:
  NewRoot(const Launch& launch, std::vector<Hidden> hidden)
      : launch_(launch),
        hidden_(std::move(hidden)),
        root_(new_file_system("tmpfs", {{"source", base::kRootSource}, {"mode", "755"}, {"size", "1m"}},
                              kNoSuid | kNoDev)) {
    // Over "/": absolute paths go on meaning the host's, as lookups start beneath the new mount.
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
    // Also where the caller expects it, if a link led there. A venv's scripts hold the path they were made
    // under.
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
    for (const auto& [path, content] : name_files(launch_, "", "")) cover(path, content);
  }

  /// After every step that makes a mount point, so that none is ever made in the workspace.
  void add_workspace(const HostTree& host) {
    share(host.tree, host.real_path, kWorkspace);
    const Grant& grant = launch_.grant;
    const auto from_above = anchored(grant, grant.protected_paths, parent_of(host.real_path));
    for (const std::string& path : protected_around(grant, host.real_path)) {
      if (!base::is_within(path, host.real_path)) continue;
      // If it starts above the workspace, then the workspace is as much of it as exists.
      if (!protect_nearest(path.substr(host.real_path.size())) && std::ranges::count(from_above, path) > 0)
        protect("");
    }
  }

  [[nodiscard]] base::Fd clone_workspace() const {
    return clone_tree(open_under(root_.get(), kWorkspace).get(), "", 0);
  }

  /// A read-only path that is also part of the workspace must be read-only there too.
  void protect(const std::string& rest) {
    const base::Fd target = open_pinned(kWorkspace, rest);
    attach(clone_tree(target.get(), "", kReadOnly).get(), target.get(), rest);
  }

  /// Protects as much of `path` as exists, so that the rest cannot be made: all of .git if it has no hooks,
  /// or is a worktree's file. If none of it does, nothing is: a mount point would stay in the workspace.
  bool protect_nearest(const std::string& path) {
    std::string rest;
    for (const std::string& name : base::split(path, '/')) {
      const base::Fd found =
          find_under(root_.get(), std::string(kWorkspace).append(rest).append("/").append(name));
      if (!found) break;
      rest.append("/").append(name);
      const mode_t mode = base::status_of(found.get()).st_mode;
      if (S_ISLNK(mode))
        throw base::Failure(
            base::Cause::kDenied,
            "the policy protects " + path + " in the workspace, which cannot be done through a link");
      if (!S_ISDIR(mode)) break;
    }
    if (!rest.empty()) protect(rest);
    return !rest.empty();
  }

  void finish(int proc) {
    const base::Fd empty = stage_file("");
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
    const uid_t owner = launch_.shared.privileged ? launch_.first_host_id + user : kSandboxId;
    check(::mkdirat(scratch_.get(), name, 0), "mkdir", path);
    check(::fchmodat(scratch_.get(), name, mode, 0), "chmod", path);
    check(::fchownat(scratch_.get(), name, owner, owner, 0), "chown", path);
    mount(clone_tree(scratch_.get(), name, attributes), path);
  }

  base::Fd stage_file(const std::string& content) {
    // Not a bare number: an image copied from a running system has those here.
    const std::string name = std::string(kStaging).substr(1) + "/staged-" + std::to_string(++staged_);
    base::write_all(base::open_at(root_.get(), name, O_WRONLY | O_CREAT | O_EXCL, 0644).get(), content, name);
    return clone_tree(root_.get(), name, kReadOnly);
  }

  void cover(const std::string& path, const std::string& content) {
    if (const base::Fd file = find_under(root_.get(), path))
      attach(stage_file(content).get(), file.get(), path);
  }

  /// Mounts at `path` what is `real_path` on the host, and masks whatever is hidden within it.
  void share(const base::Fd& tree, const std::string& real_path, const std::string& path) {
    mount(tree, path);
    for (const Hidden& hidden : hidden_) {
      if (base::is_within(hidden.real_path, real_path))
        mask(hidden, path, hidden.real_path.substr(real_path.size()));
    }
  }

  /// Opens `path` + `rest`, making each folder on the way a mount point, which cannot be renamed. Otherwise a
  /// command could move one, and the next sandbox would mask or protect the wrong place.
  base::Fd open_pinned(std::string path, const std::string& rest) {
    const std::string whole = path + rest;
    for (const std::string& name : base::split(parent_of(rest), '/')) {
      path.append("/").append(name);
      const base::Fd folder = open_under(root_.get(), path);
      if (is_mount_point(folder.get())) continue;  // Pinning it again would copy every mount below it.
      if (++pinned_ > kMaxPinned)
        throw base::Failure(base::Cause::kInvalid, "the paths to cover lie too deep");
      attach(clone_tree(folder.get(), "", 0).get(), folder.get(), path);
    }
    return open_under(root_.get(), whole);
  }

  void mask(const Hidden& hidden, const std::string& path, const std::string& rest) {
    const base::Fd target = open_pinned(path, rest);
    const struct stat found = base::status_of(target.get());
    if (found.st_dev != hidden.device || found.st_ino != hidden.inode) {
      throw base::Failure(base::Cause::kHost, hidden.real_path + " moved while the sandbox was being built");
    }
    const base::Fd blank = S_ISDIR(found.st_mode)
                               ? new_file_system("tmpfs", {{"mode", "555"}}, kReadOnly | kNoSuid | kNoDev)
                               : stage_file("");
    attach(blank.get(), target.get(), path);
  }

  const Launch& launch_;
  std::vector<Hidden> hidden_;
  base::Fd root_;
  base::Fd scratch_;
  int staged_ = 0;
  int pinned_ = 0;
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
