#include "isolation/init/workspace.hpp"

#include <linux/openat2.h>

#include <array>
#include <cstdlib>

#include <climits>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::init {
namespace {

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

void enter_cwd(const std::string& cwd, bool confine) {
  if (cwd.empty()) return;
  const std::string workspace = confine ? current_folder() : "/";
  const int os_error = ::chdir(cwd.c_str()) == 0 ? 0 : errno;
  // Judged by where the kernel has put us, so that no link can be swapped after the check.
  if (confine && !base::is_within(os_error == 0 ? current_folder() : nearest_existing(cwd), workspace)) {
    throw base::Failure(base::Cause::kOutsideWorkspace,
                        "cwd " + cwd + " is outside the workspace " + workspace);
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
