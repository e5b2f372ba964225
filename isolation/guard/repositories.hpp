// Finds the workspace's git repositories without walking it, and takes the ledger through every file by which
// the host's git could be made to run a program.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "isolation/guard/git_index.hpp"
#include "isolation/guard/ledger.hpp"

namespace pinfold::guard {

/// The path in a ".git", "commondir" or "gitdir" file.
std::string path_in(std::string text, std::string_view prefix = "");

class Repositories {
 public:
  /// `home` has the caller's own git settings. `git_folder` is the root that came with a worktree, or is
  /// empty. With `host_paths` the sandbox has the roots where the host has them.
  Repositories(const HostFiles& files, Ledger& ledger, std::string home, std::string git_folder,
               bool host_paths)
      : files_(files),
        ledger_(ledger),
        home_(std::move(home)),
        git_folder_(std::move(git_folder)),
        host_paths_(host_paths) {}

  void inspect();
  /// The part of that which holds even with the permit for git, as it prevents a loss.
  void keep_work_trees();
  /// Whether the workspace is only a part of a work tree.
  [[nodiscard]] bool starts_above() const { return starts_above_; }

 private:
  /// A git folder, and a work tree in which it is used, or "".
  struct Repository {
    std::string git_dir;
    std::string work_tree;
    Care care = Care::kCheck;
  };
  /// What was read from a file or folder while it had this version.
  template <class Value>
  struct Cached {
    std::string version;
    Value value;
  };

  void find_all();
  /// Looks for repositories down to `depth` folders below. False if there were more folders than `budget`.
  bool search(const std::string& top, int depth, std::size_t budget, bool thorough);
  void add_any_at(const std::string& folder, Care care, bool insist);
  /// False if `folder` has no ".git".
  bool add_work_tree(const std::string& folder, Care care);
  bool add_git_dir(const std::string& git_dir, const std::string& work_tree, Care care);
  void add_modules(const std::string& folder, Care care, int depth);
  void cover_absent_work_trees(const std::string& common_dir);
  void add_linked_work_trees(const std::string& common_dir, Care care);

  void inspect(const Repository& repository);
  void cover_missing_files(const std::string& git_dir, const std::vector<Setting>& settings);
  void inspect_unfinished_work(const std::string& git_dir);
  std::string common_dir_of(const Repository& repository);
  /// Adds the settings of that file and of all that it includes to `into`. Returns the file's own.
  std::vector<Setting> read_settings(const std::string& base, const std::string& path,
                                     const Repository& repository, int depth, std::vector<Setting>& into);
  void inspect_hooks(const std::string& base, const std::string& path, Care care);
  void inspect_programs(const std::vector<Setting>& settings, const Repository& repository);
  /// The program of a command, and the script that it may be given.
  void inspect_command(const std::string& base, const std::string& command, Care care);
  bool is_idle_outside(const Repository& repository, const std::string& work_tree);
  void inspect_index(const Repository& repository, const std::string& work_tree, std::size_t id_bytes);
  /// Sets `changed` unless the file is as the host left it.
  IndexFolders index_at(const Repository& repository, const std::string& name, const IndexOptions& options,
                        bool& changed);
  [[nodiscard]] std::string with_home(const std::string& path) const;

  const HostFiles& files_;
  Ledger& ledger_;
  std::string home_;
  std::string git_folder_;
  bool host_paths_;

  // These last from one inspection to the next.
  /// Each git folder and ".git" that has been seen, and whether it was the host's when it first was.
  std::map<std::string, bool> hosts_;
  /// Those of the last trusted inspection, which no flood of new ones can crowd out.
  std::vector<Repository> baseline_;
  std::map<std::string, std::string> baseline_indexes_;
  std::map<std::string, std::string> idle_indexes_;
  std::map<std::string, Cached<IndexFolders>> indexes_;
  std::map<std::string, Cached<HostFiles::Listing>> listings_;

  // These are for one inspection.
  std::deque<Repository> queue_;
  std::set<std::pair<std::string, std::string>> queued_;
  std::vector<Setting> global_;
  std::size_t index_budget_ = 0;
  std::size_t folders_budget_ = 0;
  bool starts_above_ = false;
};

}  // namespace pinfold::guard
