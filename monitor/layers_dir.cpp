#include "monitor/layers_dir.hpp"

#include <sys/file.h>

#include <cstdio>
#include <cstdlib>

#include "base/error.hpp"
#include "base/files.hpp"
#include "isolation/layers_messages.hpp"

namespace pinfold::monitor {
namespace {

constexpr const char* kLayersFormat = "1";
constexpr const char* kPrivatePrefix = "private-";

/// Layers can hold set-id files of any owner, so a folder that others could enter is closed.
void make_closed_folder(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) throw base::Failure(errno, "mkdir", path);
  } else if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid()) {
    throw base::Failure(base::Cause::kDenied, path + " must be a folder of this user's own: move it away");
  } else if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    base::check(::chmod(path.c_str(), 0700), "chmod", path);
  }
}

/// False if none is stated yet.
bool check_layers_format(const std::string& folder) {
  if (base::is_absent(folder + "/format")) return false;
  const std::string format = base::read_link(AT_FDCWD, folder + "/format");
  if (format == kLayersFormat) return true;
  throw base::Failure(base::Cause::kInvalid,
                      "the layers in " + folder + " have format " + format +
                          ", and this Pinfold knows only " + kLayersFormat +
                          ": use the Pinfold that wrote them, or another state folder");
}

}  // namespace

LayersDir::LayersDir(const std::string& state_dir, bool is_private) : parent_(state_dir + "/layers") {
  const bool has_format = check_layers_format(parent_);
  try {
    make_closed_folder(parent_);
    make_closed_folder(state_dir + "/changes");
    if (!has_format && ::symlink(kLayersFormat, (parent_ + "/format").c_str()) != 0 && errno != EEXIST)
      throw base::Failure(errno, "make", parent_ + "/format");
    if (is_private) {
      make_private_folder();
    } else {
      make_closed_folder(parent_ + "/kept");
      path_ = parent_ + "/kept";
    }
  } catch (const base::Failure& failure) {
    // Commands can still run on a full disk, with their scratch folders in memory.
    if (failure.os_error() != ENOSPC && failure.os_error() != EDQUOT) throw;
  }
}

void LayersDir::make_private_folder() {
  // Until it is locked, another daemon may take it for a leftover.
  constexpr int kTries = 100;
  for (int tries = 0; tries < kTries; ++tries) {
    std::string path = parent_ + "/" + kPrivatePrefix + "XXXXXX";
    if (::mkdtemp(path.data()) == nullptr) throw base::Failure(errno, "make a folder in", parent_);
    lock_.reset(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (lock_ && ::flock(lock_.get(), LOCK_SH | LOCK_NB) == 0 &&
        base::leads_to(AT_FDCWD, path, lock_.get())) {
      path_ = std::move(path);
      return;
    }
    ::rmdir(path.c_str());
  }
}

void LayersDir::adopt_leftovers() const noexcept try {
  if (path_.empty()) return;
  const base::Fd all = base::open_at(AT_FDCWD, parent_, O_RDONLY | O_DIRECTORY);
  for (const std::string& name : base::list_folder(all.get())) {
    if (!name.starts_with(kPrivatePrefix) || path_.ends_with(name)) continue;
    const base::Fd other(::openat(all.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!other || ::flock(other.get(), LOCK_EX | LOCK_NB) != 0) continue;
    // If neither works, it is left for the next daemon.
    if (::unlinkat(all.get(), name.c_str(), AT_REMOVEDIR) != 0)
      (void)::renameat(all.get(), name.c_str(), AT_FDCWD,
                       (path_ + "/" + layers::kTrashPrefix + name).c_str());
  }
} catch (const std::exception& error) {
  base::log_error(error.what());
}

}  // namespace pinfold::monitor
