// The command's place. Init starts in the workspace, and does this as the sandbox's user.
#pragma once

#include <string>

namespace pinfold::init {

/// The real path of `path`, or of the longest start of it that exists: this tells "../missing" from
/// "missing".
std::string nearest_existing(std::string path);
/// Returns where an open file is now.
std::string path_of(int fd);

/// Changes to `cwd`, which is relative to the current folder. With `confine`, it must lie within that folder.
void enter_cwd(const std::string& cwd, bool confine);

/// An empty private folder in /tmp, made the current one, for a native command that names no workspace.
class TemporaryWorkspace {
 public:
  TemporaryWorkspace();
  TemporaryWorkspace(const TemporaryWorkspace&) = delete;
  TemporaryWorkspace& operator=(const TemporaryWorkspace&) = delete;
  ~TemporaryWorkspace();

 private:
  std::string path_ = "/tmp/pinfold-workspace-XXXXXX";
};

}  // namespace pinfold::init
