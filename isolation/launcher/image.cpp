#include "isolation/launcher/image.hpp"

#include <linux/openat2.h>

#include "base/files.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"
#include "isolation/launcher/paths.hpp"
#include "isolation/launcher/root.hpp"
#include "isolation/layer_layout.hpp"

namespace pinfold::launcher {
namespace {

using base::check;

/// Empty unless it is an ordinary file. The image's links are followed within the image.
std::string read_from(int image, const std::string& path) {
  try {
    const base::Fd file = base::open_resolving(image, path, O_RDONLY | O_NONBLOCK, RESOLVE_IN_ROOT, "open");
    return S_ISREG(base::status_of(file.get()).st_mode) ? base::read_all(file.get(), path) : "";
  } catch (const base::Failure& failure) {
    if (failure.os_error() != ENOENT) throw;
    return "";
  }
}

/// Put in the first layer beforehand, these replace whatever the image has there, links included. The name
/// files are then ordinary files, which the sandbox's root can change.
void add_own_files(const Launch& launch, int upper, int image) {
  // The supervisor could have another sandbox write in this layer meanwhile, so no link is followed.
  const auto folder_of = [upper](const std::string& path) { return open_under(upper, parent_of(path)); };
  for (const std::string path :
       {"/dev", "/etc", "/home", kHome, "/proc", "/sys", "/tmp", "/var", "/var/tmp", kWorkspace})
    check(::mkdirat(folder_of(path).get(), name_of(path).c_str(), 0755), "mkdir", path);
  for (const auto& [path, content] :
       name_files(launch, read_from(image, "etc/passwd"), read_from(image, "etc/group"))) {
    const base::Fd file =
        base::open_at(folder_of(path).get(), name_of(path), O_WRONLY | O_CREAT | O_EXCL, 0644);
    base::write_all(file.get(), content, path);
  }
}

}  // namespace

base::Fd mount_image(const Launch& launch, const LayerStack& layers, int image) {
  const std::string part = layout::part_for("image", launch.request.image.value_or(""));
  const bool is_new = layers.find(part).empty();
  if (is_new && launch.request.rescue)
    throw base::Failure(base::Cause::kDenied, "those layers were not made over that image");
  // Under a user's daemon they stay that user's, like the files of an image that it can change.
  const uid_t uid = launch.shared.privileged ? 0 : ::geteuid();
  const gid_t gid = launch.shared.privileged ? 0 : ::getegid();
  layers.add(part, 0755, uid, gid);
  if (is_new) add_own_files(launch, layers.find(part).back().get(), image);
  return clone_tree(layers.mount(part, image, uid, gid).get(), "", 0);
}

}  // namespace pinfold::launcher
