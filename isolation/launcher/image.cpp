#include "isolation/launcher/image.hpp"

#include <linux/openat2.h>

#include "base/files.hpp"
#include "isolation/launcher/mounts.hpp"
#include "isolation/launcher/names.hpp"
#include "isolation/launcher/root.hpp"
#include "isolation/launcher/users.hpp"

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

}  // namespace

base::Fd mount_image(const Launch& launch, int folder, const std::string& image, const std::string& scratch) {
  const std::string upper = scratch + "/upper";
  const std::string work = scratch + "/work";
  // Under a user's daemon they stay that user's, like the files of an image that it can change.
  const auto give = [&](const std::string& path) {
    if (launch.shared.privileged) give_to(launch, 0, folder, path);
  };
  // Put in the upper layer beforehand, these replace whatever the image has there, links included. The name
  // files are then ordinary files, which the sandbox's root can change.
  check(::mkdirat(folder, work.c_str(), 0700), "mkdir", work);
  for (const char* path :
       {"", "/dev", "/etc", "/home", kHome, "/proc", "/sys", "/tmp", "/var", "/var/tmp", kWorkspace}) {
    check(::mkdirat(folder, (upper + path).c_str(), 0755), "mkdir", path);
    give(upper + path);
  }
  const base::Fd lower = open_under(folder, image);
  for (const auto& [path, content] :
       name_files(launch, read_from(lower.get(), "etc/passwd"), read_from(lower.get(), "etc/group"))) {
    base::write_all(base::open_at(folder, upper + path, O_WRONLY | O_CREAT | O_EXCL, 0644).get(), content,
                    path);
    give(upper + path);
  }
  check(::fchdir(folder), "fchdir");
  try {
    std::vector<MountOption> options{
        {"source", base::kRootSource}, {"lowerdir", image}, {"upperdir", upper}, {"workdir", work}};
    if (launch.shared.privileged) {
      // Without redirects an image's folder cannot be renamed. The kernel allows them only to root.
      options.insert(options.end(), {{"redirect_dir", "on"}, {"metacopy", "off"}});
    } else {
      options.emplace_back("userxattr", "");
    }
    return new_file_system("overlay", options, kNoSuid | kNoDev);
  } catch (const base::Failure& failure) {
    throw failure.with_remedy("An image needs overlayfs, and under a root daemon Linux 5.19 or later");
  }
}

}  // namespace pinfold::launcher
