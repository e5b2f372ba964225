#include "isolation/changes/first_indexes.hpp"

#include <deque>
#include <utility>

#include "base/files.hpp"
#include "isolation/changes/git_index.hpp"

namespace pinfold::changes {
namespace {

/// For each of the helper's folders. It bounds the time before each command.
constexpr std::size_t kMostGitFolders = 256;
constexpr std::size_t kMostHeldIndexes = 128;

}  // namespace

void FirstIndexes::renew(const Setup& setup, std::int64_t since) {
  HeldByPath earlier = std::exchange(held_, {});
  const Tree host = Tree::host(setup);
  for (const Setup::Folder& root : setup.folders) {
    std::deque<std::string> queue{root.real_path + "/.git", root.real_path};
    for (std::size_t visits = 0; visits < kMostGitFolders && !queue.empty(); ++visits, queue.pop_front()) {
      const std::string& path = queue.front();
      try {
        const base::Fd folder = host.folder(path);
        const Spot index{folder.get(), "index", path + "/index"};
        if (is_git_index(index)) {
          queue.insert(queue.end(), {path + "/worktrees", path + "/modules"});
          hold(index, since, earlier);
        } else if (path != root.real_path) {
          // A submodule's name may have slashes.
          for (const Name& name : list_names(folder.get(), path)) {
            if (queue.size() < kMostGitFolders) queue.push_back(first_below(path) + name.name);
          }
        }
      } catch (const base::Failure&) {
        continue;  // Any write by the host to an index that is not held counts as a conflict.
      }
    }
  }
}

void FirstIndexes::hold(const Spot& spot, std::int64_t since, HeldByPath& earlier) {
  if (held_.size() >= kMostHeldIndexes) return;
  const Node node = examine(spot);
  if (node.version.kind != Kind::kFile) return;
  Held current{
      base::Fd(::openat(spot.folder, spot.name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)),
      node.version};
  if (!current.file || base::status_of(current.file.get()).st_ino != node.stamp.inode) return;
  if (node.stamp.ctime >= since) {
    // A command that is under way may have read the one before.
    const auto before = earlier.find(spot.path);
    if (before == earlier.end() || before->second.meaning(spot.path) != current.meaning(spot.path)) return;
  }
  held_.emplace(spot.path, std::move(current));
}

std::optional<Version> FirstIndexes::find(const std::string& path) const {
  const auto held = held_.find(path);
  if (held == held_.end()) return std::nullopt;
  Version version = held->second.version;
  version.meaning = held->second.meaning(path);
  return version.meaning.empty() ? std::nullopt : std::optional(version);
}

std::string FirstIndexes::Held::meaning(const std::string& path) const {
  const struct stat status = base::status_of(file.get());
  const bool is_as_it_was = std::cmp_equal(status.st_size, version.size) &&
                            status.st_mtim.tv_sec == version.mtime / kSecond &&
                            status.st_mtim.tv_nsec == version.mtime % kSecond;
  return is_as_it_was ? meaning_of_git_index(file.get(), version.size, path) : "";
}

}  // namespace pinfold::changes
