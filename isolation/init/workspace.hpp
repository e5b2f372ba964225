// The command's place. Init starts in the workspace, and does this as the sandbox's user.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "isolation/init/user.hpp"
#include "isolation/init_messages.hpp"

namespace pinfold::init {

/// The real path of `path`, or of the longest start of it that exists: this tells "../missing" from
/// "missing".
std::string nearest_existing(std::string path);
/// Returns where an open file is now.
std::string path_of(int fd);

/// Where a task's files must lie. Make it while the workspace is the current folder.
class Bound {
 public:
  /// Without `to_workspace`, they may lie anywhere.
  explicit Bound(bool to_workspace);

  explicit operator bool() const { return !folders_.empty(); }
  [[nodiscard]] bool holds(const std::string& real_path) const;
  /// Throws unless it holds `real_path`, which is where `path` has led.
  void check(const std::string& real_path, const std::string& path) const;

 private:
  /// The workspace may be mounted at two paths.
  std::vector<std::string> folders_;
};

/// Turns "~" and the workspace's host path into paths that the kernel knows. Make it while the workspace is
/// the current folder, and after taking the task's user.
class CallersPaths {
 public:
  CallersPaths(const TaskLocation& location, const std::optional<User>& user);

  [[nodiscard]] std::string resolve(const std::string& path) const;
  /// Changes to the task's `cwd`. A native one must lie within the workspace.
  void enter_cwd() const;

 private:
  const TaskLocation& location_;
  std::string home_;
  /// It is empty if the workspace has been removed.
  std::string workspace_;
};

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
