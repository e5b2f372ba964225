#include "clients/cli/image/build_cache.hpp"

#include <sys/file.h>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::image {
namespace {

std::string store_folder() { return cache_folder() + "/build-1"; }

/// With `one_id`, steps see every file as root's. Such layers are kept apart, as the user may get more ids
/// later.
Words store_options(const std::string& folder, const std::string& driver, bool one_id) {
  const std::string root = fmt::format("{}/{}{}", folder, driver, one_id ? "-one-id" : "");
  // Naming an option also drops those of the system's storage.conf, which may be for another driver.
  Words options{"--root=" + root, "--runroot=" + root + "-run", "--storage-driver=" + driver,
                fmt::format("--storage-opt={}.ignore_chown_errors={}", driver, one_id)};
  // Root's buildah would otherwise leave the store mounted on itself.
  if (driver == "overlay") options.emplace_back("--storage-opt=overlay.skip_mount_home=true");
  return options;
}

}  // namespace

BuildCache::BuildCache(std::string buildah, Tools& tools)
    : tools_(tools),
      folder_(store_folder()),
      lock_(base::open_at(AT_FDCWD, folder_ + ".lock", O_RDWR | O_CREAT, 0600)) {
  base::check(::flock(lock_.get(), LOCK_SH), "lock", folder_);
  // An image's set-id programs are in there, so no other user may enter.
  if (::mkdir(folder_.c_str(), 0700) != 0 && errno != EEXIST) throw base::Failure(errno, "make", folder_);
  tools_.stand_in_for_runtime_folder();
  const Words program{std::move(buildah)};
  ToolOutcome tried;
  // Overlay cannot be had on every file system, as in a container or on NFS. The other driver is only slower.
  for (const char* driver : {"overlay", "vfs"}) {
    const auto try_store = [&] {
      buildah_ = program + store_options(folder_, driver, has_one_id_);
      tried = tools_.run({buildah_ + Words{"containers", "--quiet"}});
    };
    try_store();
    if (tried.mentions({"Found no UID ranges"}) && !std::exchange(has_one_id_, true)) try_store();
    if (!tried.ok) continue;
    if (!tried.output.empty()) remove_containers();
    return;
  }
  throw tried.error(
      ErrorCode::kCommandUnavailable, "buildah cannot run as this user",
      "It needs an account in /etc/passwd, and a kernel that lets that account make user namespaces.");
}

/// A failed attempt gives up the shared lock too.
bool BuildCache::lock_alone() const { return ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0; }

void BuildCache::remove_containers() {
  if (lock_alone()) tools_.run({buildah_ + Words{"rm", "--all"}});
  base::check(::flock(lock_.get(), LOCK_SH), "lock", folder_);
}

void BuildCache::remove(Tools& tools) {
  if (base::is_absent(store_folder())) return;
  const BuildCache cache(need_tool("buildah", "emptying the build cache"), tools);
  if (!cache.lock_alone()) throw Error(ErrorCode::kBusy, "a build is using the build cache: try again later");
  // Only buildah can remove the files that belong to the caller's subordinate ids.
  for (const Words& words : {Words{"rm", "--all"}, Words{"rmi", "--all", "--force"}}) {
    const ToolOutcome removed = tools.run({cache.buildah_ + words});
    if (!removed.ok)
      throw removed.error(ErrorCode::kCommandFailed, "buildah could not empty the build cache");
  }
  remove_tree(AT_FDCWD, cache.folder_);
}

}  // namespace pinfold::image
