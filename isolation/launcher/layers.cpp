#include "isolation/launcher/layers.hpp"

#include <sys/mount.h>
#include <sys/random.h>

#include <algorithm>
#include <ranges>
#include <span>
#include <tuple>

#include "base/files.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::launcher {
namespace {

using base::check;
using base::Failure;

constexpr const char* kMemoryLayer = "memory";
constexpr const char* kOverlayRemedy =
    "Images, staged workspaces and snapshots need overlayfs, and under a root daemon Linux 5.19 or later";

/// No step follows a link, as others can write in the store.
void make_if_missing(int dir, const std::string& path, mode_t mode, uid_t uid, gid_t gid) {
  const base::Fd parent = open_under(dir, parent_of("/" + path));
  const std::string name = name_of(path);
  if (::mkdirat(parent.get(), name.c_str(), 0700) != 0) {
    if (errno == EEXIST) return;
    throw Failure(errno, "make a layer's folder in the daemon's state folder")
        .with_remedy("Make room there, or name limits.scratch_bytes to keep scratch folders in memory");
  }
  const base::Fd made = base::open_at(parent.get(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  // A user's namespace may lack the id, and then the folder stays that user's.
  if (::fchown(made.get(), uid, gid) != 0 && errno != EINVAL) throw Failure(errno, "chown", name);
  check(::fchmod(made.get(), mode), "chmod", name);
}

std::string part_path(const std::string& part) { return std::string(layout::kParts) + "/" + part; }

base::Fd open_layers(const Launch& launch) {
  return base::open_at(AT_FDCWD, launch.shared.setup.layers_dir, O_PATH | O_DIRECTORY | O_NOFOLLOW);
}

}  // namespace

MountShelf::MountShelf(int proc) : proc_(proc), shelf_(new_file_system("tmpfs", {}, kNoSuid | kNoDev)) {
  attach(shelf_.get(), base::open_at(AT_FDCWD, "/proc", O_PATH).get(), "/proc");
}

std::string MountShelf::make_mount_point() {
  const std::string name = std::to_string(++count_);
  check(::mkdirat(shelf_.get(), name.c_str(), 0700), "mkdir", name);
  return name;
}

std::string MountShelf::place(const base::Fd& tree) {
  const std::string path = "/" + make_mount_point();
  attach(tree.get(), open_under(shelf_.get(), path).get(), "the shelf");
  return path;
}

base::Fd MountShelf::keep(base::Fd tree) {
  place(tree);
  return tree;
}

base::Fd MountShelf::mount_overlay(const std::vector<int>& lower, int upper, int work,
                                   const std::string& options) {
  // The folders are named by their descriptors. Hundreds then fit in the page that mount(2) takes, and the
  // sandbox's mount table shows no path of the host's. The newer calls take no more than 256 bytes before
  // Linux 6.8.
  std::string text = options;
  if (upper >= 0) text += ",upperdir=" + std::to_string(upper) + ",workdir=" + std::to_string(work);
  text += ",lowerdir=";
  for (const int folder : lower) text += std::to_string(folder) + ":";
  text.pop_back();
  const std::string name = make_mount_point();
  check(::fchdir(base::open_at(proc_, "self/fd", O_PATH).get()), "fchdir");
  if (::mount(base::kRootSource, (std::to_string(shelf_.get()) + "/" + name).c_str(), "overlay",
              MS_NOSUID | MS_NODEV, text.c_str()) != 0)
    throw Failure(errno, "mount an overlay").with_remedy(kOverlayRemedy);
  base::Fd overlay = open_under(shelf_.get(), name);
  // The kernel falls back to this if it cannot use the work folder.
  if (upper >= 0 && is_read_only(overlay.get()))
    throw Failure(EROFS, "mount an overlay on the daemon's state folder");
  return overlay;
}

base::Fd MountShelf::mount_view(const std::vector<int>& lower, bool privileged) {
  if (lower.size() == 1) return open_under(lower[0], "");
  return mount_overlay(
      lower, -1, -1,
      std::string(privileged ? "redirect_dir=follow" : "userxattr") + ",metacopy=off,xino=off");
}

LayerStack::LayerStack(const Launch& launch, MountShelf& shelf, const std::vector<std::string>& names,
                       int users)
    : launch_(launch), shelf_(shelf), names_(names), plain_(open_layers(launch)) {
  for (const std::string& name : std::span(names).first(names.size() - 1)) {
    if (!base::exists_at(plain_.get(), name))
      throw Failure(base::Cause::kHost, "the layer " + name + " is missing from the daemon's state folder");
  }
  make_top();
  base::Fd copy = clone_tree(plain_.get(), "", kNoSuid | kNoDev);
  if (users >= 0 && !map_ids(copy.get(), users)) throw Failure(errno, "id-map the daemon's state folder");
  mapped_ = shelf.keep(std::move(copy));
}

LayerStack::LayerStack(const Launch& launch, MountShelf& shelf)
    : launch_(launch),
      shelf_(shelf),
      names_{kMemoryLayer},
      shift_(launch.shared.privileged ? launch.first_host_id : 0) {
  const std::uint64_t bytes = launch.request.scratch_bytes;
  const std::string files = std::to_string(std::max<std::uint64_t>(bytes / 4096, 256));
  plain_ = shelf.keep(
      new_file_system("tmpfs", {{"size", std::to_string(bytes)}, {"nr_inodes", files}}, kNoSuid | kNoDev));
  mapped_ = open_under(plain_.get(), "");
  make_top();
}

void LayerStack::make_top() const {
  for (const std::string& path : {names_.back(), in_top(layout::kParts)})
    make_if_missing(plain_.get(), path, 0755, ::geteuid(), ::getegid());
}

void LayerStack::make_folder(const std::string& path, mode_t mode, uid_t uid, gid_t gid) const {
  make_if_missing(plain_.get(), path, mode, uid + shift_, gid + shift_);
}

std::vector<base::Fd> LayerStack::find(const std::string& part) const {
  std::vector<base::Fd> found;
  for (const std::string& name : names_) {
    if (base::Fd folder = find_under(mapped_.get(), name + "/" + part_path(part)))
      found.push_back(std::move(folder));
  }
  return found;
}

std::vector<base::Fd> LayerStack::notes() const {
  // Their helper's ids differ from one build to the next.
  make_folder(in_top(layout::kNotes), 0777, ::geteuid(), ::getegid());
  std::vector<base::Fd> found;
  for (const std::string& name : names_) {
    if (base::Fd folder = find_under(plain_.get(), name + "/" + layout::kNotes))
      found.push_back(std::move(folder));
  }
  return found;
}

void LayerStack::add(const std::string& part, mode_t mode, uid_t uid, gid_t gid) const {
  for (const std::string& name : std::span(names_).first(names_.size() - 1)) {
    const base::Fd folder = find_under(plain_.get(), name + "/" + part_path(part));
    if (!folder) continue;
    const struct stat below = base::status_of(folder.get());
    std::tie(mode, uid, gid) = std::tuple(below.st_mode, below.st_uid, below.st_gid);
  }
  make_folder(in_top(part_path(part)), mode & ALLPERMS, uid, gid);
}

base::Fd LayerStack::mount(const std::string& part, const std::vector<int>& below, uid_t uid, gid_t gid,
                           bool redirects) const {
  std::vector<base::Fd> folders = find(part);
  base::Fd upper = std::move(folders.back());
  folders.pop_back();
  std::vector<int> lower;
  for (const base::Fd& folder : std::views::reverse(folders)) lower.push_back(folder.get());
  lower.insert(lower.end(), below.begin(), below.end());
  if (lower.empty()) return upper;

  // With `volatile` nothing waits for the disk, not even the unmount; but a work folder then serves only
  // once.
  std::uint64_t number = 0;
  check(::getrandom(&number, sizeof number, 0), "getrandom");
  const std::string work = in_top("work-" + std::to_string(number));
  make_folder(work, 0700, uid, gid);
  // Without redirects a lower folder cannot be renamed, and the kernel allows them only to root. Metacopy
  // would let what a sandbox wrote in a layer lead to other files' content.
  const char* const as_root = redirects ? "redirect_dir=on" : "redirect_dir=nofollow";
  const std::string options = launch_.shared.privileged ? as_root : "userxattr";
  return shelf_.mount_overlay(lower, upper.get(), open_under(mapped_.get(), work).get(),
                              options + ",volatile,metacopy=off,index=off,xino=off");
}

LayerStack own_layers(const Launch& launch, MountShelf& shelf, int users) {
  if (launch.request.own_layers.empty()) return {launch, shelf};
  return {launch, shelf, launch.request.own_layers, users};
}

bool uses_scratch_folder(const Create& request, const layout::ScratchFolder& folder) {
  return &folder != &layout::kScratchFolders.back() || !(request.workspace || request.awaits_workspace);
}

base::Fd mount_scratch(const Create& request, const LayerStack& layers, uid_t root, uid_t user,
                       const std::vector<std::string>& in_image) {
  layers.add(layout::kScratchPart, 0755, 0, 0);
  base::Fd scratch = layers.mount(layout::kScratchPart, {}, 0, 0);
  for (const layout::ScratchFolder& folder : layout::kScratchFolders) {
    if (!uses_scratch_folder(request, folder) || std::ranges::count(in_image, folder.path) > 0) continue;
    const uid_t owner = folder.is_users ? user : root;
    make_if_missing(scratch.get(), folder.name, folder.mode, owner, owner);
  }
  return scratch;
}

}  // namespace pinfold::launcher
