// The host's files, as the guard sees them. Paths are absolute and have no link in them. One in a writable
// folder is opened from there and through no link, so a command that is still running cannot redirect it.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"

namespace pinfold::guard {

struct Status {
  mode_t mode = 0;
  /// Which file it is. An inode's number can be used again, so its birth counts too.
  std::string identity;
  /// Which file it is, and when it last changed. Empty if that was so lately that the next change might not
  /// show.
  std::string version;
  std::uint64_t size = 0;
  /// It was last changed before this time, in nanoseconds.
  std::int64_t changed_before = 0;
  /// A file with another name too, by which a command could write past a cover.
  bool linked = false;
};

inline std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

/// A folder that the sandbox can write.
struct Root {
  base::Fd folder;
  bool is_workspace = false;
  /// Where it is now, and where it was when the sandbox was built.
  std::string path{};
  std::string first_path{};
};

class HostFiles {
 public:
  /// A workspace comes first. It may lie within another root.
  explicit HostFiles(std::vector<Root> roots);

  /// The host may move them at any time.
  void find_roots();
  [[nodiscard]] const std::vector<Root>& roots() const { return roots_; }
  [[nodiscard]] bool holds(const std::string& path) const { return root_of(path) != nullptr; }
  [[nodiscard]] bool is_root(const std::string& path) const;
  /// Whether `path` is a root, or a folder on the way to one.
  [[nodiscard]] bool leads_to_root(const std::string& path) const;
  /// The name by which the launcher finds a path that is held: relative in the workspace, and else absolute.
  [[nodiscard]] std::string name_for(const std::string& path) const;
  [[nodiscard]] std::string path_for(const std::string& name) const;

  /// A command could lay out paths that take minutes to follow, so each inspection's work is counted.
  void reset_work() { work_ = 0; }
  [[nodiscard]] bool overworked() const;

  /// While this is set, nothing is changed, and nothing opened up.
  void set_look_only(bool look_only) { look_only_ = look_only; }

  // A command may have closed a file or a folder on the way to its owner, but not to a root who runs git.
  // With `insist`, which is the default, that is opened up again.

  /// Of a link itself. Nothing, with errno, if it cannot be had.
  [[nodiscard]] std::optional<Status> status(const std::string& path, bool insist = true) const;
  /// Empty unless it is a regular file.
  [[nodiscard]] base::Fd open(const std::string& path) const;
  /// A file's bytes or a link's target. Nothing if it is neither, or is longer than `most`.
  [[nodiscard]] std::optional<std::string> content(const std::string& path, const Status& status,
                                                   std::size_t most) const;

  struct Listing {
    std::vector<std::string> folders;
    std::vector<std::string> others;
    bool whole = true;
  };
  /// The names among its first few thousand entries.
  [[nodiscard]] Listing list(const std::string& path, bool insist = true) const;

  // These change only the roots.

  /// Returns its new path, or nothing.
  [[nodiscard]] std::optional<std::string> move_aside(const std::string& path) const;
  /// Makes a file, a link or a folder of that `mode`, whole or not at all. Only with `replace`, and only a
  /// file, takes the place of another.
  void make(const std::string& path, mode_t mode, const std::string& content, bool replace = false) const;
  void remove(const std::string& path) const;

 private:
  [[nodiscard]] const Root* root_of(const std::string& path) const;
  [[nodiscard]] base::Fd open_with(const std::string& path, int flags, bool insist) const;
  void open_up(const std::string& path, mode_t more = 0) const;

  std::vector<Root> roots_;
  mutable std::size_t work_ = 0;
  bool look_only_ = false;
};

}  // namespace pinfold::guard
