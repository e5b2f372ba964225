#include "monitor/state.hpp"

#include <pwd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::monitor {
namespace {

using base::Cause;
using base::check;
using base::Failure;

void give_to(int folder, const supervisor::Account& account) {
  if (base::status_of(folder).st_uid == account.uid) return;
  for (const std::string& name : base::list_folder(folder)) {
    // It takes only what an earlier supervisor can have made, because a second link could lead anywhere.
    struct stat status{};
    if (::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 || status.st_nlink != 1) continue;
    check(::fchownat(folder, name.c_str(), account.uid, account.gid, AT_SYMLINK_NOFOLLOW), "chown", name);
  }
  check(::fchown(folder, account.uid, account.gid), "give the artifacts' folder to the supervisor");
}

/// Under root this is the service account "pinfold" if there is one, and otherwise an id that nothing uses.
std::optional<supervisor::Account> supervisor_account() {
  if (::geteuid() != 0) return std::nullopt;
  const passwd* service = ::getpwnam("pinfold");
  if (service != nullptr && service->pw_uid != 0 && service->pw_gid != 0)
    return {{service->pw_uid, service->pw_gid}};
  return {{base::kFirstOwnId, base::kFirstOwnId}};
}

State open_folder(const Options& options) {
  const auto account = supervisor_account();
  const std::string& path = options.state_dir;
  if (path.empty()) throw Failure(Cause::kInvalid, "there is no state folder, as HOME is not set");
  make_folders(path, 0700);
  base::Fd folder = base::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
  const struct stat status = base::status_of(folder.get());
  if (status.st_uid != ::geteuid() || (status.st_mode & S_IWOTH) != 0) {
    throw Failure(Cause::kDenied,
                  "the state folder " + path + " must be this user's own, and not writable by all");
  }
  if (!options.is_private() && ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0) {
    throw Failure(Cause::kBusy, "another daemon is using the state folder " + path);
  }
  if (::mkdirat(folder.get(), "artifacts", 0700) != 0 && errno != EEXIST) {
    throw Failure(errno, "mkdir", path + "/artifacts");
  }
  base::Fd artifacts = base::open_at(folder.get(), "artifacts", O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (account) give_to(artifacts.get(), *account);
  auto log = std::make_unique<LogService>(folder.get(), options.is_private());
  return {.account = account,
          .lock = std::move(folder),
          .artifacts = std::move(artifacts),
          .log = std::move(log)};
}

/// It never recurses, because an entry may be somebody's workspace.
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

State open_state(const Options& options) {
  try {
    return open_folder(options);
  } catch (const Failure& failure) {
    if (failure.cause() == Cause::kBusy) throw;
    throw failure.with_remedy("Set PINFOLD_STATE_DIR or --state-dir to a folder that you can write");
  }
}

std::optional<std::string> missing_part(const State& state, const std::string& path) {
  if (!base::leads_to(AT_FDCWD, path, state.lock.get())) return path;
  if (!base::leads_to(state.lock.get(), "artifacts", state.artifacts.get())) return path + "/artifacts";
  const auto name = state.log->log_owner().missing_from(state.lock.get());
  return name ? std::optional(path + "/" + *name) : std::nullopt;
}

void make_folders(const std::string& path, mode_t mode) {
  const std::vector<std::string> names = base::split(path, '/');
  std::string made;
  for (const std::string& name : names) {
    made.append("/").append(name);
    if (::mkdir(made.c_str(), &name == &names.back() ? mode : 0755) != 0 && errno != EEXIST) {
      throw Failure(errno, "mkdir", made);
    }
  }
}

RunDir::RunDir(const std::string& state_dir) {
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

base::Fd watch_folders(const std::vector<std::string>& folders) {
  base::Fd watch(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  for (const std::string& folder : folders) {
    std::uint32_t events = IN_DELETE | IN_MOVE | IN_MOVE_SELF;
    for (auto path = std::filesystem::absolute(folder); path.has_relative_path(); path = path.parent_path()) {
      // A folder that may only be passed through cannot be watched.
      if (::inotify_add_watch(watch.get(), path.c_str(), events | IN_MASK_ADD) < 0 && errno != EACCES)
        return {};
      events = IN_MOVE_SELF;
    }
  }
  return watch;
}

void drain_watch(int watch) {
  std::array<char, 4096> events{};
  while (::read(watch, events.data(), events.size()) > 0) {
  }
}

}  // namespace pinfold::monitor
