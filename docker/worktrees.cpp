#include "docker/worktrees.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>

#include <climits>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/utf8.hpp"

namespace pinfold::docker {
namespace {

constexpr int kSearchDepth = 2;
constexpr std::size_t kSearchFolders = 256;
/// A submodule's name may have this many folders, and all submodules together the next.
constexpr int kModuleDepth = 10;
constexpr std::size_t kModuleFolders = 1024;
constexpr std::size_t kMaxKept = 256;
constexpr std::size_t kMaxMountTableBytes = 16 << 20;
constexpr const char* kLockRemedy = "run `git worktree lock` on each worktree, or use the namespace back end";

/// It is empty unless `name` is a folder that this user can read.
base::Fd open_folder(int dir, const std::string& name) {
  base::Fd folder(::openat(dir, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!folder && errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != EACCES)
    throw base::Failure(errno, "look for git's worktrees in", base::printable(name));
  return folder;
}

std::vector<std::string> sorted_names(int folder) {
  if (!base::exists_at(folder, ".")) return {};  // It may be readable and yet not searchable.
  std::vector<std::string> names = base::list_folder(folder);
  std::ranges::sort(names);
  return names;
}

/// Where a worktree's git folder says that its work tree is. A command may have written anything there.
std::string back_pointer(int git_folder) {
  const base::Fd file(::openat(git_folder, "gitdir", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!file || !S_ISREG(base::status_of(file.get()).st_mode)) return "";
  std::string text(PATH_MAX, '\0');
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(::read(file.get(), text.data(), text.size()), 0)));
  return text.erase(text.find_last_not_of("\r\n") + 1);
}

class WorktreeSearch {
 public:
  explicit WorktreeSearch(const std::string& workspace) : workspace_(workspace) {}

  std::vector<std::string> run() && {
    struct Visit {
      base::Fd folder;
      std::string path;
      int depth = 0;
    };
    std::size_t budget = kSearchFolders;
    std::deque<Visit> visits;
    if (base::Fd top = open_folder(AT_FDCWD, workspace_)) visits.push_back({std::move(top), "", 0});
    for (; !visits.empty(); visits.pop_front()) {
      const auto& [folder, path, depth] = visits.front();
      add_if_git_folder(folder.get(), path);
      if (const base::Fd git = open_folder(folder.get(), ".git"))
        add_if_git_folder(git.get(), path + "/.git");
      if (depth == kSearchDepth || budget == 0) continue;
      for (const std::string& name : sorted_names(folder.get())) {
        base::Fd next = name == ".git" || budget == 0 ? base::Fd() : open_folder(folder.get(), name);
        if (!next) continue;
        --budget;
        visits.push_back({std::move(next), std::string(path).append("/").append(name), depth + 1});
      }
    }
    // The search can meet a bare repository's submodule twice.
    std::ranges::sort(found_);
    found_.erase(std::ranges::unique(found_).begin(), found_.end());
    return std::move(found_);
  }

 private:
  bool add_if_git_folder(int folder, const std::string& path) {
    if (!base::exists_at(folder, "HEAD") || !base::exists_at(folder, "objects")) return false;
    if (const base::Fd list = open_folder(folder, "worktrees")) {
      for (const std::string& name : sorted_names(list.get()))
        add_worktree(open_folder(list.get(), name), std::string(path).append("/worktrees/").append(name));
    }
    add_modules(open_folder(folder, "modules"), path + "/modules", 0);
    return true;
  }

  void add_modules(const base::Fd& folder, const std::string& path, int depth) {
    if (!folder) return;
    for (const std::string& name : sorted_names(folder.get())) {
      if (module_budget_ == 0) return;
      --module_budget_;
      const base::Fd next = open_folder(folder.get(), name);
      const std::string below = std::string(path).append("/").append(name);
      if (next && !add_if_git_folder(next.get(), below) && depth < kModuleDepth)
        add_modules(next, below, depth + 1);
    }
  }

  /// Git prunes no worktree that is locked, and may prune one that is gone from the host too.
  void add_worktree(const base::Fd& git_folder, const std::string& path) {
    if (!git_folder || base::exists_at(git_folder.get(), "locked")) return;
    const std::string back = back_pointer(git_folder.get());
    const std::string target = (std::filesystem::path(workspace_ + path) / back).lexically_normal();
    const bool in_sight =
        (!back.starts_with('/') || workspace_ == "/workspace") && base::is_within(target, workspace_);
    if (in_sight || base::is_absent(target)) return;
    if (found_.size() == kMaxKept) {
      throw base::Failure(base::Cause::kHost,
                          "the workspace has over " + std::to_string(kMaxKept) +
                              " git worktrees that a container could prune: " + kLockRemedy);
    }
    found_.push_back(path);
  }

  const std::string& workspace_;
  std::size_t module_budget_ = kModuleFolders;
  std::vector<std::string> found_;
};

/// The kernel writes these four so in a mount table.
std::string as_in_mount_table(const std::string& path) {
  static const std::map<char, const char*> kEscapes{
      {' ', "\\040"}, {'\t', "\\011"}, {'\n', "\\012"}, {'\\', "\\134"}};
  std::string text;
  for (const char letter : path)
    text += kEscapes.contains(letter) ? kEscapes.at(letter) : std::string(1, letter);
  return text;
}

enum MountField : std::uint8_t { kId, kParent, kDevice, kRoot, kPoint, kOptions };
using MountLine = std::vector<std::string>;

/// Whether the mount shows just what its parent has at that place, read-only.
bool is_bound_onto_itself(const MountLine& mount, const MountLine& parent) {
  if (!base::is_within(mount.at(kPoint), parent.at(kPoint))) return false;
  const std::string root = parent.at(kRoot) == "/" ? "" : parent.at(kRoot);
  return mount.at(kDevice) == parent.at(kDevice) && mount.at(kOptions).starts_with("ro") &&
         mount.at(kRoot) == root + mount.at(kPoint).substr(parent.at(kPoint).size());
}

}  // namespace

std::vector<std::string> worktrees_to_keep(const std::string& workspace) {
  return WorktreeSearch(workspace).run();
}

void check_worktrees_kept(int channel, const std::vector<std::string>& folders) {
  if (folders.empty()) return;
  ucred init{};
  socklen_t size = sizeof init;
  base::check(::getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &init, &size), "ask for the container's init");
  const std::string path = "/proc/" + std::to_string(init.pid) + "/mountinfo";
  const base::Fd table(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::map<std::string, MountLine> mounts;
  for (const std::string& line :
       base::split(table ? base::read_all(table.get(), path, kMaxMountTableBytes) : "", '\n')) {
    const MountLine fields = base::split(line, ' ');
    mounts[fields.at(kId)] = fields;
  }
  for (const std::string& folder : folders) {
    const std::string point = as_in_mount_table("/workspace" + folder);
    const auto keeps_it = [&](const auto& entry) {
      const MountLine& mount = entry.second;
      const auto parent = mounts.find(mount.at(kParent));
      return mount.at(kPoint) == point && parent != mounts.end() &&
             is_bound_onto_itself(mount, parent->second);
    };
    if (std::ranges::none_of(mounts, keeps_it)) {
      throw base::Failure(base::Cause::kHost, "the engine could not be seen to keep " +
                                                  base::printable(folder.substr(1)) +
                                                  " from being pruned: " + kLockRemedy);
    }
  }
}

}  // namespace pinfold::docker
