// Why a failed command could not change or find a file. The kernel tells that to the command alone, so the
// paths in its messages are looked up among the sandbox's mounts.
#pragma once

#include <string>

#include "supervisor/run/classify.hpp"
#include "supervisor/run/error_lines.hpp"

namespace pinfold::supervisor {

/// It is empty unless the output shows that a change of git's settings or hooks was refused.
std::string git_settings_notice(const Observed& observed);

/// For the log: the hidden, protected and guarded paths that the output's end names as read-only, however the
/// command ended. No other word of the output is returned.
std::vector<std::string> protected_paths_met(const policy::Plan& plan, const Observed& observed);

/// Each function that returns a notice returns "" if it has none.
class FileObstacles {
 public:
  FileObstacles(const policy::Plan& plan, const Observed& observed, const ErrorLines& errors)
      : plan_(plan), observed_(observed), errors_(errors) {}

  /// The one that is most certain.
  [[nodiscard]] std::string notice(const ExecResult& result) const;
  [[nodiscard]] bool is_scratch(const std::string& path) const;

 private:
  /// Makes a path absolute. A relative one is taken to count from where the command started.
  [[nodiscard]] std::string absolute(const std::string& path) const;
  /// The innermost mount that holds the path. Its own path is empty if none is known.
  [[nodiscard]] init::MountPoint mount_of(const std::string& path) const;
  /// The host's name for a path in the sandbox.
  [[nodiscard]] std::string on_host(const std::string& path) const;
  [[nodiscard]] bool is_in_workspace(const std::string& path) const;

  [[nodiscard]] std::string why_hidden(const init::MountPoint& mount) const;
  /// For a mount that the policy or the request made read-only.
  [[nodiscard]] std::string why_read_only(const init::MountPoint& mount) const;
  [[nodiscard]] std::string what_is_writable() const;

  [[nodiscard]] std::string missing_git_folder() const;
  [[nodiscard]] std::string named_read_only_path() const;
  [[nodiscard]] std::string other_read_only_path() const;
  [[nodiscard]] std::string denied_write() const;
  [[nodiscard]] std::string hidden_path() const;

  const policy::Plan& plan_;
  const Observed& observed_;
  const ErrorLines& errors_;
};

}  // namespace pinfold::supervisor
