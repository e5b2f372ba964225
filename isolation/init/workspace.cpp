#include "isolation/init/workspace.hpp"

#include <linux/openat2.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include <climits>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::init {
namespace {

/// Where a sandbox also shows a workspace that is at its host path.
constexpr const char* kSecondView = "/workspace";

std::string home_of(const std::optional<User>& user) {
  constexpr std::string_view kVariable = "HOME=";
  for (const std::string& entry : user ? user->env : std::vector<std::string>()) {
    if (entry.starts_with(kVariable)) return entry.substr(kVariable.size());
  }
  const char* const own = std::getenv("HOME");
  return own != nullptr ? own : "";
}

/// What follows the absolute `folder` in `path`, if that starts with it. Nothing is looked up.
std::optional<std::string_view> rest_after(const std::string& folder, std::string_view path) {
  for (const std::string& part : base::split(folder, '/')) {
    while (path.starts_with("//") || path.starts_with("/./")) path.remove_prefix(path.find('/', 1));
    if (!base::is_within(path, "/" + part)) return std::nullopt;
    path.remove_prefix(1 + part.size());
  }
  return path;
}

std::string current_folder() {
  std::array<char, PATH_MAX> path{};
  if (::getcwd(path.data(), path.size()) == nullptr) throw base::Failure(errno, "getcwd").blaming_caller();
  return path.data();
}

/// Follows no link and crosses no mount. Read-only folders, which package managers leave, are no obstacle.
void remove_tree(int parent, const std::string& name) {
  if (::unlinkat(parent, name.c_str(), 0) == 0) return;
  const base::Fd folder =
      base::open_resolving(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW, RESOLVE_NO_XDEV, "remove");
  ::chmod(("/proc/self/fd/" + std::to_string(folder.get())).c_str(), S_IRWXU);
  for (const std::string& entry : base::list_folder(folder.get())) {
    remove_tree(folder.get(), entry);
  }
  base::check(::unlinkat(parent, name.c_str(), AT_REMOVEDIR), "remove", name);
}

}  // namespace

std::string nearest_existing(std::string path) {
  std::array<char, PATH_MAX> resolved{};
  while (::realpath(path.c_str(), resolved.data()) == nullptr) {
    const std::size_t slash = path.rfind('/');
    if (slash == std::string::npos) return current_folder();
    if (slash == 0) return "/";
    path.resize(slash);
  }
  return resolved.data();
}

std::string path_of(int fd) { return base::read_link(AT_FDCWD, "/proc/self/fd/" + std::to_string(fd)); }

Bound::Bound(bool to_workspace) {
  if (!to_workspace) return;
  folders_.push_back(current_folder());
  struct stat own{};
  struct stat other{};
  if (::stat(".", &own) == 0 && ::lstat(kSecondView, &other) == 0 && own.st_dev == other.st_dev &&
      own.st_ino == other.st_ino)
    folders_.emplace_back(kSecondView);
}

bool Bound::holds(const std::string& real_path) const {
  return folders_.empty() || std::ranges::any_of(folders_, [&](const std::string& folder) {
           return base::is_within(real_path, folder);
         });
}

void Bound::check(const std::string& real_path, const std::string& path) const {
  if (!holds(real_path))
    throw base::Failure(base::Cause::kOutsideWorkspace, path + " is outside the workspace");
}

CallersPaths::CallersPaths(const TaskLocation& location, const std::optional<User>& user)
    : location_(location), home_(location.home ? *location.home : home_of(user)) {
  std::array<char, PATH_MAX> path{};
  if (::getcwd(path.data(), path.size()) != nullptr) workspace_ = path.data();
}

std::string CallersPaths::resolve(const std::string& path) const {
  if (path == "~" || path.starts_with("~/"))
    return home_ + (path == "~" && home_.empty() ? "." : path.substr(1));
  const std::string& on_host = location_.host_workspace;
  if (on_host.empty() || workspace_.empty()) return path;
  const auto rest = rest_after(on_host, path);
  // The whole folder has one meaning or the other, so that a file is never read in one and written in the
  // other.
  if (!rest || base::exists_at(AT_FDCWD, on_host)) return path;
  return workspace_ + std::string(*rest);
}

void CallersPaths::enter_cwd() const {
  if (location_.cwd.empty()) return;
  const Bound bound(location_.native);
  const std::string cwd = resolve(location_.cwd);
  const int os_error = ::chdir(cwd.c_str()) == 0 ? 0 : errno;
  // Judged by where the kernel has put us, so that no link can be swapped after the check.
  if (bound && !bound.holds(os_error == 0 ? current_folder() : nearest_existing(cwd))) {
    throw base::Failure(base::Cause::kOutsideWorkspace,
                        "cwd " + cwd + " is outside the workspace " + workspace_);
  }
  if (os_error != 0) throw base::Failure(os_error, "enter cwd", cwd).blaming_caller();
}

TemporaryWorkspace::TemporaryWorkspace() {
  if (::mkdtemp(path_.data()) == nullptr) throw base::Failure(errno, "make a scratch workspace in /tmp");
  base::check(::chdir(path_.c_str()), "enter", path_);
}

TemporaryWorkspace::~TemporaryWorkspace() {
  try {
    remove_tree(base::open_at(AT_FDCWD, "/tmp", O_PATH).get(), path_.substr(path_.rfind('/') + 1));
  } catch (const base::Failure& failure) {
    base::log_error(failure.what());
  }
}

}  // namespace pinfold::init
