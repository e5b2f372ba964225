#include "isolation/launcher/git_folder.hpp"

#include <linux/openat2.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "isolation/launcher/paths.hpp"

namespace pinfold::launcher {
namespace {

constexpr std::size_t kMaxTextBytes = 1 << 20;

/// The lines of a regular file. There are none if it is anything else, a link included.
std::vector<std::string> lines_of(int folder, const char* name) {
  struct stat status{};
  if (::fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode)) return {};
  const base::Fd file = base::open_at(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
  std::string text = base::read_all(file.get(), name, kMaxTextBytes);
  std::erase(text, '\r');
  return base::split(text, '\n');
}

/// A worktree's way back is the file "gitdir". Git writes a real path there, so no link is followed.
bool is_worktree_of(int git_dir, const std::string& real_git_dir, const std::string& workspace) {
  const std::vector<std::string> back = lines_of(git_dir, "gitdir");
  return name_of(parent_of(real_git_dir)) == "worktrees" && back.size() == 1 &&
         normalised(real_git_dir, back[0]) == workspace + "/.git";
}

/// A submodule's way back is the setting core.worktree, which is taken only in the form that git writes.
bool is_submodule_of(int git_dir, const std::string& real_git_dir, const std::string& workspace) {
  constexpr std::string_view kSetting = "\tworktree = ";
  const auto leads_back = [&](std::string line) {
    std::erase(line, '"');
    return line.starts_with(kSetting) && normalised(real_git_dir, line.substr(kSetting.size())) == workspace;
  };
  return std::ranges::any_of(lines_of(git_dir, "config"), leads_back) ||
         std::ranges::any_of(lines_of(git_dir, "config.worktree"), leads_back);
}

/// A bare repository may have work trees within it, whose files are not this workspace's to see.
bool holds_work_trees(int folder, const std::string& real_folder) {
  if (!base::exists_at(folder, "worktrees")) return false;
  const base::Fd list = base::open_at(folder, "worktrees", O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  return std::ranges::any_of(base::list_folder(list.get()), [&](const std::string& name) {
    const std::vector<std::string> back = lines_of(list.get(), (name + "/gitdir").c_str());
    return !back.empty() &&
           base::is_within(normalised(real_folder + "/worktrees/" + name, back[0]), real_folder);
  });
}

}  // namespace

std::optional<std::string> find_git_folder(int proc, int workspace, const std::string& real_workspace) try {
  constexpr std::string_view kPointer = "gitdir: ";
  const std::vector<std::string> pointer = lines_of(workspace, ".git");
  if (pointer.size() != 1 || !pointer[0].starts_with(kPointer)) return std::nullopt;
  const base::Fd git_dir = base::open_resolving(workspace, pointer[0].substr(kPointer.size()),
                                                O_PATH | O_DIRECTORY, RESOLVE_NO_MAGICLINKS, "open");
  const std::string real_git_dir = real_path_of(proc, git_dir.get());
  const bool worktree = is_worktree_of(git_dir.get(), real_git_dir, real_workspace);
  if (!worktree && !is_submodule_of(git_dir.get(), real_git_dir, real_workspace)) return std::nullopt;

  // A worktree's "commondir" is not asked, as it could name any other repository.
  const base::Fd folder = base::open_at(git_dir.get(), worktree ? "../.." : ".", O_PATH | O_DIRECTORY);
  // Another user could have laid out the way back, in a folder such as /tmp.
  const uid_t owner = base::status_of(workspace).st_uid;
  if (base::status_of(git_dir.get()).st_uid != owner || base::status_of(folder.get()).st_uid != owner ||
      !base::exists_at(folder.get(), "HEAD") || !base::exists_at(folder.get(), "objects"))
    return std::nullopt;
  const std::string real_folder = real_path_of(proc, folder.get());
  return holds_work_trees(folder.get(), real_folder) ? std::nullopt : std::optional(real_folder);
} catch (const base::Failure&) {
  return std::nullopt;  // The file leads nowhere, and git in the sandbox will say so.
}

}  // namespace pinfold::launcher
