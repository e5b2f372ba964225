#include "clients/cli/image/scratch.hpp"

#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/locations.hpp"

namespace pinfold::image {
namespace {

constexpr std::string_view kScratchPrefix = "pinfold-image-";
/// A folder gets this file once it is locked, so that one which is still being made is never taken for left.
constexpr const char* kLockedMark = ".locked";

bool is_own_folder(const std::string& path) {
  struct stat status{};
  return path.starts_with('/') && ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && ::access(path.c_str(), W_OK) == 0;
}

bool is_writable_disk(const std::string& path) {
  struct statfs system{};
  // The tools take a colon in a path for the start of an image's name.
  return path.starts_with('/') && path.find(':') == std::string::npos &&
         ::access(path.c_str(), W_OK | X_OK) == 0 && ::statfs(path.c_str(), &system) == 0 &&
         system.f_type != TMPFS_MAGIC && system.f_type != RAMFS_MAGIC;
}

std::string scratch_parent() {
  for (const std::string& folder :
       {base::environment_value("TMPDIR").value_or(""), std::string("/var/tmp")}) {
    if (is_writable_disk(folder)) return folder;
  }
  return cache_folder();
}

void remove_abandoned(const std::string& parent) {
  const base::Fd folder(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return;
  for (const std::string& name : base::list_folder(folder.get())) {
    if (!name.starts_with(kScratchPrefix)) continue;
    const base::Fd other(
        ::openat(folder.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (other && base::status_of(other.get()).st_uid == ::geteuid() &&
        base::exists_at(other.get(), kLockedMark) && ::flock(other.get(), LOCK_EX | LOCK_NB) == 0)
      remove_tree(folder.get(), name);
  }
}

/// For a user with no home, such as `nobody`. Anyone could have made this path first.
std::string homeless_cache() {
  std::string path = "/var/tmp/pinfold-cache-" + std::to_string(::geteuid());
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) throw base::Failure(errno, "make", path);
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != ::geteuid())
    throw base::Failure(base::Cause::kHost, path + " is not yours: set XDG_CACHE_HOME to a folder that is");
  return path;
}

}  // namespace

Scratch::Scratch() {
  const std::string parent = scratch_parent();
  remove_abandoned(parent);
  path_ = parent + "/" + std::string(kScratchPrefix) + "XXXXXX";
  if (::mkdtemp(path_.data()) == nullptr) throw base::Failure(errno, "make a temporary folder in", parent);
  lock_ = base::open_at(AT_FDCWD, path_, O_RDONLY | O_DIRECTORY);
  if (::flock(lock_.get(), LOCK_EX) == 0) base::open_at(lock_.get(), kLockedMark, O_WRONLY | O_CREAT, 0600);
}

Scratch::~Scratch() { remove_tree(AT_FDCWD, path_); }

std::string Scratch::write(const std::string& name, const std::string& text) const {
  base::write_all(base::open_at(lock_.get(), name, O_WRONLY | O_CREAT | O_TRUNC, 0600).get(), text, name);
  return path_ + "/" + name;
}

std::string cache_folder() {
  const std::string home = base::environment_value("HOME").value_or("");
  for (const std::string& root : {base::environment_value("XDG_CACHE_HOME").value_or(""), home + "/.cache"}) {
    // Under sudo, these variables may name another user's folders.
    const bool is_missing = root.starts_with('/') && base::is_absent(root);
    if (!is_own_folder(is_missing ? std::filesystem::path(root).parent_path().string() : root) ||
        root == "/.cache")
      continue;
    std::string folder = root + "/pinfold";
    for (const std::string& each : {root, folder}) {
      if (::mkdir(each.c_str(), 0700) != 0 && errno != EEXIST) throw base::Failure(errno, "make", each);
    }
    return folder;
  }
  return homeless_cache();
}

void remove_tree(int parent, const std::string& name) noexcept try {
  if (::unlinkat(parent, name.c_str(), 0) == 0 || errno == ENOENT) return;
  // The top folder's own path may lead through links and mounts.
  const std::uint64_t resolve = parent == AT_FDCWD ? 0 : RESOLVE_NO_XDEV;
  const base::Fd folder =
      base::open_resolving(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, resolve, "open");
  ::fchmod(folder.get(), 0700);
  for (const std::string& entry : base::list_folder(folder.get())) remove_tree(folder.get(), entry);
  ::unlinkat(parent, name.c_str(), AT_REMOVEDIR);
} catch (const std::exception&) {
  // A folder that cannot be opened may yet be empty, as overlay's work folders are.
  ::unlinkat(parent, name.c_str(), AT_REMOVEDIR);
}

}  // namespace pinfold::image
