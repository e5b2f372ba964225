#include "isolation/launcher/image.hpp"

#include <linux/openat2.h>

#include <algorithm>
#include <ranges>

#include "base/files.hpp"
#include "isolation/image_layout.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/root.hpp"
#include "isolation/launcher/stored_images.hpp"
#include "isolation/launcher/users.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::launcher {
namespace {

using base::check;
using base::Failure;

/// Empty unless it is an ordinary file. The image's links are followed within the image.
std::string read_from(int image, const std::string& path) {
  constexpr std::size_t kMostBytes = 16 << 20;
  try {
    const base::Fd file = base::open_resolving(image, path, O_RDONLY | O_NONBLOCK, RESOLVE_IN_ROOT, "open");
    return S_ISREG(base::status_of(file.get()).st_mode) ? base::read_all(file.get(), path, kMostBytes) : "";
  } catch (const Failure& failure) {
    if (failure.os_error() != ENOENT && failure.os_error() != ENOTDIR) throw;
    return "";
  }
}

/// Empty unless the image has a folder there, with no link on the way.
base::Fd folder_in(int image, const std::string& path) try {
  return base::open_resolving(image, "." + path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS, "open");
} catch (const Failure& failure) {
  if (failure.os_error() != ENOENT && failure.os_error() != ENOTDIR && failure.os_error() != ELOOP) throw;
  return {};
}

bool has_files_in(int image, const std::string& path) {
  const base::Fd folder = folder_in(image, path);
  return folder && ::faccessat(folder.get(), ".", R_OK, AT_EACCESS) == 0 &&
         !base::list_folder(folder.get()).empty();
}

// An image is taken only by name from the operator's folder, because the mapping would give the sandbox's
// root any path's root-only files.
base::Fd open_operators_folder(const Launch& launch) {
  const std::string path = image_path(launch.shared, launch.request.image.value());
  if (!base::exists_at(AT_FDCWD, path)) {
    throw Failure(
        base::Cause::kHost,
        "there is no image " + launch.request.image.value() +
            " for this profile: add it with `pinfold image pull`, `import` or `build`. Nor is it a "
            "folder at " +
            path +
            " (--image-dir or PINFOLD_IMAGE_DIR); `./dev image` makes pinfold-base:local in build/images");
  }
  return base::open_resolving(AT_FDCWD, path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS,
                              "open, with no link, the image");
}

}  // namespace

std::string image_path(const Shared& shared, std::string name) {
  std::ranges::replace(name, '/', '+');
  return shared.setup.image_dir + "/" + name;
}

Image::Image(const Launch& launch, MountShelf& shelf, int users) : launch_(launch), shelf_(shelf) {
  const auto keep_mapped = [&](const base::Fd& folder) {
    base::Fd tree = clone_tree(folder.get(), "", kReadOnly | kNoSuid | kNoDev);
    if (users >= 0 && !map_ids(tree.get(), users))
      throw Failure(errno, "id-map the image", launch.request.image.value());
    return shelf.keep(std::move(tree));
  };
  const std::optional<InStore>& stored = launch.request.stored_image;
  if (!stored) {
    folders_.push_back(keep_mapped(open_operators_folder(launch)));
    return;
  }
  const std::vector<std::string> names = layers_of_image(launch);
  const base::Fd store = base::open_at(AT_FDCWD, store_path(launch.shared, launch.caller, stored->shared),
                                       O_PATH | O_DIRECTORY | O_NOFOLLOW);
  const auto open_folder = [](const base::Fd& parent, const std::string& path) {
    return base::open_resolving(parent.get(), path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS,
                                "open an image's layer");
  };
  const base::Fd all = keep_mapped(open_folder(store, layout::kImageLayers));
  for (const std::string& name : std::views::reverse(names))
    folders_.push_back(open_folder(all, name + "/files"));
}

std::string Image::part() const {
  const Create& request = launch_.request;
  return layout::part_for("image",
                          request.stored_image ? request.stored_image->digest : request.image.value());
}

std::vector<int> Image::folders() const {
  std::vector<int> numbers(folders_.size());
  std::ranges::transform(folders_, numbers.begin(), &base::Fd::get);
  return numbers;
}

/// A stored image keeps them all, as it would under an engine. An operator's folder keeps those in which it
/// has files, unless the sandbox's layers have a scratch folder for that already.
void Image::choose_scratch_paths(const LayerStack& layers) {
  const std::vector<base::Fd> earlier = layers.find(layout::kScratchPart);
  for (const layout::ScratchFolder& folder : layout::kScratchFolders) {
    if (base::is_within(folder.path, "/dev")) continue;
    const auto has_it = [&folder](const base::Fd& part) { return base::exists_at(part.get(), folder.name); };
    // The operator may have changed the folder since the sandbox's first build.
    if (launch_.request.stored_image || (earlier.empty() ? has_files_in(folders_[0].get(), folder.path)
                                                         : std::ranges::none_of(earlier, has_it)))
      scratch_paths_.emplace_back(folder.path);
  }
}

/// It has the mode and the owner of the image's folder, or else those of a scratch folder.
void Image::add_folder(int upper, int image, const std::string& path) const {
  const Create& request = launch_.request;
  // The supervisor could have another sandbox write in this layer meanwhile, so no link is followed.
  const base::Fd parent = open_under(upper, parent_of(path));
  check(::mkdirat(parent.get(), name_of(path).c_str(), 0755), "mkdir", path);
  const auto* const scratch = std::ranges::find(layout::kScratchFolders, path, &layout::ScratchFolder::path);
  const bool is_scratch = scratch != layout::kScratchFolders.end();
  if (!is_scratch && !request.stored_image) return;
  const base::Fd made = base::open_at(parent.get(), name_of(path), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  const bool is_published_workspace = path == kWorkspace && request.stored_image && request.other_users;
  if (const base::Fd own = !is_scratch || is_published_workspace ? folder_in(image, path) : base::Fd()) {
    const struct stat status = base::status_of(own.get());
    // These two mean that the sandbox has no id for that owner.
    if (::fchown(made.get(), status.st_uid, status.st_gid) != 0 && errno != EINVAL && errno != EOVERFLOW)
      throw Failure(errno, "chown", path);
    check(::fchmod(made.get(), status.st_mode & ALLPERMS), "chmod", path);
  } else if (is_published_workspace) {
    // Git distrusts a folder of another user's, and a borrowed handle has `sandbox` as its user.
    give_to(launch_, {callers_ids(request).uid, kSandboxId}, made.get(), ".");
    check(::fchmod(made.get(), 0775), "chmod", path);
  } else if (is_scratch) {
    if (scratch->is_users) give_to(launch_, {}, made.get(), ".");
    check(::fchmod(made.get(), scratch->mode), "chmod", path);
  }
}

/// Put in the first layer beforehand, these replace whatever else the image has there, links included. The
/// name files are then ordinary files, which the sandbox's root can change.
void Image::add_own_files(int upper, int image) const {
  for (const char* path :
       {"/dev", "/etc", "/home", kHome, "/proc", "/sys", "/tmp", "/var", "/var/tmp", kWorkspace})
    add_folder(upper, image, path);
  for (const auto& [path, content] :
       name_files(launch_, read_from(image, "etc/passwd"), read_from(image, "etc/group"))) {
    const base::Fd file = base::open_at(open_under(upper, parent_of(path)).get(), name_of(path),
                                        O_WRONLY | O_CREAT | O_EXCL, 0644);
    base::write_all(file.get(), content, path);
  }
}

base::Fd Image::mount(const LayerStack& layers) {
  const bool privileged = launch_.shared.privileged;
  const bool is_new = layers.find(part()).empty();
  if (is_new && launch_.request.rescue)
    throw Failure(base::Cause::kDenied, "those layers were not made over that image");
  choose_scratch_paths(layers);
  // Under a user's daemon they stay that user's, like the files of an image that it can change.
  const uid_t uid = privileged ? 0 : ::geteuid();
  const gid_t gid = privileged ? 0 : ::getegid();
  layers.add(part(), 0755, uid, gid);
  if (is_new) add_own_files(layers.find(part()).back().get(), shelf_.mount_view(folders(), privileged).get());
  return clone_tree(layers.mount(part(), folders(), uid, gid).get(), "", 0);
}

base::Fd Image::mount_to_read(const LayerStack& layers) const {
  const std::vector<base::Fd> own = layers.find(part());
  if (own.empty()) throw Failure(base::Cause::kDenied, "those layers were not made over that image");
  std::vector<int> lower = folders();
  for (const base::Fd& folder : own) lower.insert(lower.begin(), folder.get());
  return shelf_.mount_view(lower, launch_.shared.privileged);
}

}  // namespace pinfold::launcher
