#include "isolation/guard/host_files.hpp"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/random.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "base/error.hpp"
#include "base/files.hpp"
#include "isolation/guard/presence.hpp"

namespace pinfold::guard {
namespace {

constexpr std::size_t kMaxEntries = 4096;
/// In bytes of paths that are looked up, each with a fixed charge: a few seconds' worth.
constexpr std::size_t kMaxWork = 50'000'000;
constexpr std::size_t kLookUpWork = 100;
/// Files' times move in steps of up to this.
constexpr std::int64_t kTickNanoseconds = 20'000'000;

std::int64_t nanoseconds_of(const statx_timestamp& time) {
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string below(const Root& root, const std::string& path) {
  return path == root.path ? "." : path.substr(root.path.size() + 1);
}

/// A name beside `name` that no command could have taken beforehand.
std::string unguessable(const std::string& name, const char* mark) {
  std::uint32_t number = 0;
  base::check(::getrandom(&number, sizeof number, 0), "getrandom");
  return name.substr(0, 200) + mark + std::to_string(number);
}

bool rename_to_new(int folder, const std::string& from, const std::string& to) {
  if (::renameat2(folder, from.c_str(), folder, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  // NFS and others know no flags.
  return errno == EINVAL && !base::exists_at(folder, to) &&
         ::renameat(folder, from.c_str(), folder, to.c_str()) == 0;
}

}  // namespace

HostFiles::HostFiles(std::vector<Root> roots) : roots_(std::move(roots)) {
  find_roots();
  for (Root& root : roots_) root.first_path = root.path;
}

void HostFiles::find_roots() {
  for (Root& root : roots_)
    root.path = base::read_link(AT_FDCWD, "/proc/self/fd/" + std::to_string(root.folder.get()));
}

const Root* HostFiles::root_of(const std::string& path) const {
  const auto found =
      std::ranges::find_if(roots_, [&](const Root& root) { return base::is_within(path, root.path); });
  return found == roots_.end() ? nullptr : &*found;
}

bool HostFiles::is_root(const std::string& path) const {
  return std::ranges::count(roots_, path, &Root::path) > 0;
}

bool HostFiles::leads_to_root(const std::string& path) const {
  return std::ranges::any_of(roots_, [&](const Root& root) { return base::is_within(root.path, path); });
}

std::string HostFiles::name_for(const std::string& path) const {
  const Root* const root = root_of(path);
  if (root == nullptr) return path;
  return root->is_workspace ? below(*root, path) : root->first_path + path.substr(root->path.size());
}

std::string HostFiles::path_for(const std::string& name) const {
  if (!name.starts_with('/')) return roots_.front().path + "/" + name;
  const auto root = std::ranges::find_if(
      roots_, [&](const Root& each) { return !each.is_workspace && base::is_within(name, each.first_path); });
  return root == roots_.end() ? name : root->path + name.substr(root->first_path.size());
}

bool HostFiles::overworked() const { return work_ > kMaxWork; }

base::Fd HostFiles::open_with(const std::string& path, int flags, bool insist) const {
  flags |= O_NOFOLLOW | O_CLOEXEC;
  work_ += kLookUpWork + path.size();
  const Root* const root = root_of(path);
  if (root == nullptr) return base::Fd(::open(path.empty() ? "/" : path.c_str(), flags));
  const open_how how{.flags = static_cast<unsigned>(flags), .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
  base::Fd file(static_cast<int>(
      ::syscall(SYS_openat2, root->folder.get(), below(*root, path).c_str(), &how, sizeof how)));
  if (file || errno != EACCES || !insist) return file;
  open_up((flags & O_PATH) != 0 ? parent_of(path) : path);
  return open_with(path, flags, false);
}

void HostFiles::open_up(const std::string& path, mode_t more) const {
  const Root* const root = root_of(path);
  if (root == nullptr || look_only_) return;
  for (std::size_t end = root->path.size();; end = std::min(path.find('/', end + 1), path.size())) {
    const bool at_root = end == root->path.size();
    const base::Fd opened = at_root ? base::Fd() : open_with(path.substr(0, end), O_PATH, false);
    const int file = at_root ? root->folder.get() : opened.get();
    struct stat found{};
    if (file < 0 || ::fstat(file, &found) != 0 || S_ISLNK(found.st_mode)) return;
    const bool folder = S_ISDIR(found.st_mode);
    const mode_t needed = S_IRUSR | (folder ? S_IXUSR : 0) | (end == path.size() ? more : 0);
    if ((found.st_mode & needed) != needed)
      ::chmod(("/proc/self/fd/" + std::to_string(file)).c_str(),
              (found.st_mode & (folder ? ALLPERMS : ACCESSPERMS)) | needed);
    if (end == path.size()) return;
  }
}

std::optional<Status> HostFiles::status(const std::string& path, bool insist) const {
  constexpr unsigned kWanted = STATX_BASIC_STATS | STATX_BTIME;
  struct statx found{};
  if (holds(path)) {
    const base::Fd file = open_with(path, O_PATH, insist);
    if (!file || ::statx(file.get(), "", AT_EMPTY_PATH, kWanted, &found) != 0) return std::nullopt;
  } else {
    // Outside the workspace the way there needs no checking, so one call does.
    work_ += kLookUpWork + path.size();
    if (::statx(AT_FDCWD, path.empty() ? "/" : path.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, kWanted,
                &found) != 0)
      return std::nullopt;
  }
  const std::int64_t changed = nanoseconds_of(found.stx_ctime);
  const std::int64_t born = (found.stx_mask & STATX_BTIME) != 0 ? nanoseconds_of(found.stx_btime) : changed;
  Status status{.mode = found.stx_mode,
                .identity = std::to_string(found.stx_dev_minor) + " " + std::to_string(found.stx_ino) + " " +
                            std::to_string(born),
                .size = found.stx_size,
                .linked = S_ISREG(found.stx_mode) && found.stx_nlink > 1};
  // A time of whole seconds comes from a file system that has no finer ones.
  const std::int64_t tick = found.stx_ctime.tv_nsec == 0 ? 100 * kTickNanoseconds : kTickNanoseconds;
  status.changed_before = changed + tick;
  if (nanoseconds_now() > status.changed_before)
    status.version = status.identity + " " + std::to_string(changed);
  return status;
}

base::Fd HostFiles::open(const std::string& path) const {
  base::Fd file = open_with(path, O_RDONLY | O_NONBLOCK | O_NOCTTY, true);
  return file && S_ISREG(base::status_of(file.get()).st_mode) ? std::move(file) : base::Fd();
}

std::optional<std::string> HostFiles::content(const std::string& path, const Status& status,
                                              std::size_t most) const try {
  if (S_ISLNK(status.mode)) return base::read_link(open_with(path, O_PATH, true).get(), "");
  if (!S_ISREG(status.mode) || status.size > most) return std::nullopt;
  const base::Fd file = open(path);
  return file ? std::optional(base::read_all(file.get(), path, most)) : std::nullopt;
} catch (const base::Failure&) {
  return std::nullopt;  // It is being changed.
}

HostFiles::Listing HostFiles::list(const std::string& path, bool insist) const {
  base::Fd folder = open_with(path, O_RDONLY | O_DIRECTORY, insist);
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(folder ? ::fdopendir(folder.get()) : nullptr, ::closedir);
  if (!stream) return {};
  (void)folder.release();
  Listing listing;
  std::size_t count = 0;
  while (const dirent* entry = ::readdir(stream.get())) {
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    if (++count > kMaxEntries) {
      listing.whole = false;
      break;
    }
    (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN ? listing.folders : listing.others)
        .emplace_back(name);
  }
  return listing;
}

std::optional<std::string> HostFiles::move_aside(const std::string& path) const {
  if (look_only_ || !holds(parent_of(path))) return std::nullopt;
  open_up(parent_of(path), S_IWUSR);
  const base::Fd folder = open_with(parent_of(path), O_PATH | O_DIRECTORY, false);
  const std::string aside = unguessable(name_of(path), ".pinfold-aside-");
  if (!rename_to_new(folder.get(), name_of(path), aside)) return std::nullopt;
  return parent_of(path) + "/" + aside;
}

void HostFiles::make(const std::string& path, mode_t mode, const std::string& content, bool replace) const {
  if (look_only_ || !holds(parent_of(path))) return;
  const base::Fd folder = open_with(parent_of(path), O_PATH | O_DIRECTORY, false);
  if (!folder) return;
  const std::string name = name_of(path);
  if (S_ISDIR(mode)) return (void)::mkdirat(folder.get(), name.c_str(), mode & ACCESSPERMS);
  if (S_ISLNK(mode)) {
    [[maybe_unused]] const int made = ::symlinkat(content.c_str(), folder.get(), name.c_str());
    return;
  }
  // Git dies at a pointer that it finds half written.
  const std::string draft = unguessable(name, ".pinfold-draft-");
  const base::Fd file(::openat(folder.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return;
  const bool whole =
      ::write(file.get(), content.data(), content.size()) == static_cast<ssize_t>(content.size()) &&
      ::fchmod(file.get(), mode & ACCESSPERMS) == 0;
  const bool placed =
      whole && (replace ? ::renameat(folder.get(), draft.c_str(), folder.get(), name.c_str()) == 0
                        : rename_to_new(folder.get(), draft, name));
  if (!placed) ::unlinkat(folder.get(), draft.c_str(), 0);
}

void HostFiles::remove(const std::string& path) const {
  if (look_only_ || !holds(parent_of(path))) return;
  const base::Fd folder = open_with(parent_of(path), O_PATH | O_DIRECTORY, false);
  if (folder) ::unlinkat(folder.get(), name_of(path).c_str(), 0);
}

}  // namespace pinfold::guard
