#include "monitor/state.hpp"

#include <pwd.h>
#include <sys/file.h>

#include <cstdlib>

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
    // Only what an earlier supervisor can have made: a second link could lead anywhere.
    struct stat status{};
    if (::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 || status.st_nlink != 1) continue;
    check(::fchownat(folder, name.c_str(), account.uid, account.gid, AT_SYMLINK_NOFOLLOW), "chown", name);
  }
  check(::fchown(folder, account.uid, account.gid), "give the artifacts' folder to the supervisor");
}

State open_folder(const Options& options, const std::optional<supervisor::Account>& account) {
  const std::string& path = options.state_dir;
  if (path.empty()) throw Failure(Cause::kInvalid, "there is no state folder: set HOME or PINFOLD_STATE_DIR");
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
  return {.lock = std::move(folder), .artifacts = std::move(artifacts), .log = std::move(log)};
}

/// The supervisor still needs a root. Nothing can be made in a folder that has been removed.
base::Fd removed_folder() {
  std::string path = "/tmp/pinfold-XXXXXX";
  if (::mkdtemp(path.data()) == nullptr) throw Failure(errno, "make a folder in /tmp");
  base::Fd folder = base::open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
  check(::rmdir(path.c_str()), "rmdir", path);
  return folder;
}

}  // namespace

std::optional<supervisor::Account> supervisor_account() {
  if (::geteuid() != 0) return std::nullopt;
  const passwd* service = ::getpwnam("pinfold");
  if (service != nullptr && service->pw_uid != 0 && service->pw_gid != 0)
    return {{service->pw_uid, service->pw_gid}};
  return {{base::kFirstOwnId, base::kFirstOwnId}};
}

State open_state(const Options& options, const std::optional<supervisor::Account>& account) {
  try {
    return open_folder(options, account);
  } catch (const Failure& failure) {
    if (!options.is_private()) throw;
    return {.artifacts = removed_folder(),
            .gap = std::string(failure.what()) + ". Set PINFOLD_STATE_DIR to a folder that you can write"};
  }
}

std::optional<std::string> missing_part(const State& state, const std::string& path) {
  if (!state.log) return std::nullopt;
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

}  // namespace pinfold::monitor
