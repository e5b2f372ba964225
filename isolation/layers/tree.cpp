#include "isolation/layers/tree.hpp"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <array>
#include <functional>
#include <optional>
#include <unordered_set>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::layers {
namespace {

using base::Failure;

/// The folders from the top of a walk down to the one that it is in. It never goes up by "..", which costs
/// the kernel a step for each level. It keeps the nearest folders open, and ever fewer of those further up,
/// so a million levels take under a hundred descriptors.
class Descent {
 public:
  using Open = std::function<base::Fd(int, const std::string&)>;

  Descent(int top, Open open) : top_(top), open_(std::move(open)) {}

  [[nodiscard]] bool at_top() const { return levels_.empty(); }
  /// The folders in the present one that are still to be entered.
  std::vector<std::string>& waiting() { return levels_.back().waiting; }

  int folder() {
    std::size_t depth = levels_.size();
    while (depth > 0 && !levels_[depth - 1].folder) --depth;
    for (; depth < levels_.size(); ++depth) {
      levels_[depth].folder = open_(folder_at(depth), levels_[depth].name);
      thin_out(depth + 1);
    }
    return folder_at(depth);
  }

  void enter(std::string name) {
    base::Fd opened = open_(folder(), name);
    levels_.push_back({std::move(name), std::move(opened), {}});
    thin_out(levels_.size());
  }

  /// Returns the name of the folder that it has left.
  std::string leave() {
    std::string name = std::move(levels_.back().name);
    levels_.pop_back();
    return name;
  }

 private:
  struct Level {
    std::string name;
    base::Fd folder;
    std::vector<std::string> waiting;
  };

  [[nodiscard]] int folder_at(std::size_t depth) const {
    return depth == 0 ? top_ : levels_[depth - 1].folder.get();
  }

  /// The more often two divides a level's depth, the further below it the walk must be before it is closed.
  void thin_out(std::size_t depth) {
    const std::size_t distance = 8 * (depth & (~depth + 1));
    if (depth > distance) levels_[depth - distance - 1].folder.reset();
  }

  int top_;
  Open open_;
  std::vector<Level> levels_;
};

/// It holds one buffer of names at a time, however many the folder has.
void for_each_name(int folder, const std::function<void(const char*)>& visit) {
  alignas(dirent64) std::array<char, 16 << 10> buffer{};
  while (const ssize_t size =
             base::check(::getdents64(folder, buffer.data(), buffer.size()), "list a folder")) {
    for (ssize_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + at);
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") visit(entry->d_name);
      at += entry->d_reclen;
    }
  }
}

/// Capabilities do not count for a folder whose group the helper's user namespace lacks, but its owner can
/// always open it up.
base::Fd open_for_removal(int parent, const std::string& name) {
  const base::Fd found =
      base::open_resolving(parent, name, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV, "open");
  const bool is_closed = (~base::status_of(found.get()).st_mode & S_IRWXU) != 0;
  if (is_closed && ::fchmodat(parent, name.c_str(), S_IRWXU, 0) != 0 && errno != EPERM)
    throw base::Failure(errno, "chmod", name);
  return open_folder(found.get(), ".");
}

/// Returns the first failure, but goes on past it.
std::optional<Failure> remove_once(int parent, const std::string& top) {
  std::optional<Failure> first;
  const auto note_failure = [&first](const std::string& name) {
    if (errno != ENOENT && !first) first.emplace(errno, "remove", name);
  };
  Descent descent(parent, open_for_removal);
  const auto enter = [&](const std::string& name) {
    try {
      descent.enter(name);
    } catch (const Failure& failure) {
      if (failure.os_error() != ENOENT && !first) first = failure;
      return;
    }
    const int folder = descent.folder();
    for_each_name(folder, [&](const char* inner) {
      if (::unlinkat(folder, inner, 0) == 0) return;
      if (errno != EISDIR) return note_failure(inner);
      descent.waiting().emplace_back(inner);
    });
  };
  for (enter(top); !descent.at_top();) {
    if (descent.waiting().empty()) {
      const std::string name = descent.leave();
      if (::unlinkat(descent.folder(), name.c_str(), AT_REMOVEDIR) != 0) note_failure(name);
      continue;
    }
    const std::string name = std::move(descent.waiting().back());
    descent.waiting().pop_back();
    enter(name);
  }
  return first;
}

}  // namespace

base::Fd find_folder(int parent, const std::string& path) {
  const open_how how{.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
                     .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  const long folder = ::syscall(SYS_openat2, parent, path.c_str(), &how, sizeof how);
  if (folder < 0 && errno != ENOENT) throw Failure(errno, "open", path);
  return base::Fd(static_cast<int>(folder));
}

base::Fd open_folder(int parent, const std::string& path) {
  base::Fd folder = find_folder(parent, path);
  if (!folder) throw Failure(ENOENT, "open", path);
  return folder;
}

void remove_tree(int parent, const std::string& name) {
  // The commands of a daemon that was killed may still be writing for a moment.
  constexpr int kTries = 3;
  if (::unlinkat(parent, name.c_str(), 0) == 0 || errno == ENOENT) return;
  for (int tries = 1;; ++tries) {
    const std::optional<Failure> failure = remove_once(parent, name);
    if (!failure) return;
    if (failure->os_error() != ENOTEMPTY || tries == kTries) throw Failure(*failure);
  }
}

std::uint64_t measure_tree(int parent, const std::string& name) {
  std::uint64_t blocks = 0;
  std::unordered_set<ino_t> linked;
  Descent descent(parent, open_folder);
  const auto enter = [&](const std::string& next) {
    descent.enter(next);
    const int folder = descent.folder();
    blocks += static_cast<std::uint64_t>(base::status_of(folder).st_blocks);
    for_each_name(folder, [&](const char* inner) {
      struct stat status{};
      base::check(::fstatat(folder, inner, &status, AT_SYMLINK_NOFOLLOW), "stat", inner);
      if (S_ISDIR(status.st_mode)) {
        descent.waiting().emplace_back(inner);
      } else if (status.st_nlink == 1 || linked.insert(status.st_ino).second) {
        blocks += static_cast<std::uint64_t>(status.st_blocks);
      }
    });
  };
  for (enter(name); !descent.at_top();) {
    if (descent.waiting().empty()) {
      descent.leave();
      continue;
    }
    const std::string next = std::move(descent.waiting().back());
    descent.waiting().pop_back();
    enter(next);
  }
  return blocks * S_BLKSIZE;
}

}  // namespace pinfold::layers
