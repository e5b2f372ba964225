#include "monitor/run_dir.hpp"

#include <sys/file.h>
#include <sys/mount.h>

#include <cstdio>
#include <cstdlib>

#include "base/error.hpp"
#include "base/files.hpp"
#include "monitor/state.hpp"

namespace pinfold::monitor {
namespace {

/// Never recursive, as an entry may be somebody's workspace.
void remove_run_dir(const std::string& path, int folder) noexcept try {
  for (const std::string& name : base::list_folder(folder)) {
    const std::string entry = std::string(path).append("/").append(name);
    ::umount2(entry.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
    (void)std::remove(entry.c_str());
  }
  ::rmdir(path.c_str());
} catch (const base::Failure& failure) {
  base::log_error(failure.what());
}

}  // namespace

RunDir::RunDir(const std::string& state_dir) {
  if (::geteuid() != 0 && state_dir.empty()) return;
  const std::string parent = ::geteuid() == 0 ? kRootRunDirs : state_dir + "/docker";
  try {
    make_folders(parent, 0700);
    // Held until ours is locked, so that no other daemon takes it for a leftover.
    const base::Fd all = base::open_at(AT_FDCWD, parent, O_RDONLY | O_DIRECTORY);
    base::check(::flock(all.get(), LOCK_EX), "lock", parent);
    for (const std::string& name : base::list_folder(all.get())) {
      const base::Fd other(
          ::openat(all.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
      if (other && ::flock(other.get(), LOCK_EX | LOCK_NB) == 0)
        remove_run_dir(std::string(parent).append("/").append(name), other.get());
    }
    std::string path = parent + "/XXXXXX";
    if (::mkdtemp(path.data()) == nullptr) return;
    lock_ = base::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    base::check(::flock(lock_.get(), LOCK_EX), "lock", path);
    path_ = path;
  } catch (const base::Failure&) {
    return;  // All but Docker works without it, and a request for Docker says so.
  }
}

RunDir::~RunDir() {
  if (!path_.empty()) remove_run_dir(path_, lock_.get());
}

}  // namespace pinfold::monitor
