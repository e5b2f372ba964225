#include "isolation/guard/repositories.hpp"

#include <algorithm>
#include <utility>

#include <climits>

#include "base/files.hpp"

namespace pinfold::guard {
namespace {

/// A repository that no index names is looked for this far down, in so many folders.
constexpr int kSearchDepth = 2;
constexpr std::size_t kSearchFolders = 256;
/// A submodule's name may have this many folders.
constexpr int kMaxDepth = 10;
// What a command can add to the work of one inspection. An index that would go beyond that is moved aside.
constexpr std::size_t kMaxNewRepositories = 512;
constexpr std::size_t kMaxIndexBytes = 1 << 30;
constexpr std::size_t kMaxSparseFolders = 8192;

/// Git takes the kind of its ids from the repository's main config file alone.
std::size_t id_bytes_in(const std::vector<Setting>& settings) {
  std::size_t bytes = 20;
  for (const Setting& setting : settings) {
    if (setting.is("extensions", "objectformat") && !setting.subsection)
      bytes = setting.value == "sha256" ? 32 : 20;
  }
  return bytes;
}

}  // namespace

void Repositories::inspect() {
  queued_.clear();
  global_.clear();
  index_budget_ = kMaxIndexBytes;
  for (const std::string& path :
       {std::string("/etc/gitconfig"), home_ + "/.config/git/config", home_ + "/.gitconfig"})
    read_settings("", path, {.care = Care::kCover}, 0, global_);

  if (ledger_.trusted()) {
    baseline_.clear();
    baseline_indexes_.clear();
    idle_indexes_.clear();
  }
  folders_budget_ = baseline_.size() + kMaxNewRepositories;
  for (const Repository& known : baseline_) {
    add_git_dir(known.git_dir, known.work_tree, known.care);
    if (!known.work_tree.empty()) add_work_tree(known.work_tree, known.care);
  }
  find_all();
  std::erase_if(hosts_, [this](const auto& entry) { return !files_.status(entry.first, false); });
}

/// What the workspace's own repository leads to comes first, so that the search cannot use up its bounds.
void Repositories::find_all() {
  const auto drain = [this] {
    for (; !queue_.empty(); queue_.pop_front()) inspect(queue_.front());
  };
  for (const Root& root : files_.roots()) {
    std::string folder = root.path;
    while (!add_work_tree(folder, Care::kCover) && !folder.empty()) folder = parent_of(folder);
    if (root.is_workspace) starts_above_ = !folder.empty() && folder != root.path;
    drain();
  }
  for (const Root& root : files_.roots()) {
    search(root.path, root.first_path == git_folder_ ? 0 : kSearchDepth, kSearchFolders, false);
    drain();
  }
}

bool Repositories::search(const std::string& top, int depth, std::size_t budget, bool thorough) {
  bool whole = true;
  for (std::deque<std::pair<std::string, int>> folders{{top, 0}}; !folders.empty(); folders.pop_front()) {
    const auto& [folder, level] = folders.front();
    // A covered folder cannot be removed, and deeper down builds keep clones of their own.
    add_any_at(folder, !thorough && level <= 1 ? Care::kCover : Care::kCheck, thorough);
    const auto status = level < depth ? files_.status(folder, thorough) : std::nullopt;
    if (!status) continue;
    Cached<HostFiles::Listing>& listing = listings_[thorough ? "" : folder];
    if (thorough || status->version.empty() || listing.version != status->version) {
      listing = {status->version, files_.list(folder, thorough)};
      listing.value.others.clear();
      std::ranges::sort(listing.value.folders);
    }
    whole = whole && listing.value.whole && listing.value.folders.size() <= budget;
    if (ledger_.overworked()) return false;
    for (const std::string& name : listing.value.folders) {
      if (name == ".git" || budget == 0) continue;
      --budget;
      folders.emplace_back(std::string(folder).append("/").append(name), level + 1);
    }
  }
  if (listings_.size() > 4 * kSearchFolders * files_.roots().size()) listings_.clear();
  return whole;
}

void Repositories::add_any_at(const std::string& folder, Care care, bool insist) {
  if (files_.status(folder + "/.git", insist)) add_work_tree(folder, care);
  // Git takes any folder with these for a bare repository.
  if (files_.status(folder + "/HEAD", false) &&
      (files_.status(folder + "/objects") || files_.status(folder + "/commondir")))
    add_git_dir(folder, "", care);
}

bool Repositories::add_work_tree(const std::string& folder, Care care) {
  const std::string dot_git = folder + "/.git";
  if (!files_.status(dot_git)) return false;
  const bool hosts = hosts_.try_emplace(dot_git, ledger_.trusted()).first->second;
  if (!hosts) care = Care::kCheck;
  auto git_dir = ledger_.follow(folder, ".git", care);
  const auto status = git_dir ? files_.status(*git_dir) : std::nullopt;
  if (status && !S_ISDIR(status->mode)) {
    // A new one may lead nowhere, as one that was written in the sandbox does, or to a repository that is
    // checked too.
    const auto text = ledger_.file(*git_dir, care, [&](const std::string& content) {
      const auto target = ledger_.follow(folder, path_in(content, "gitdir: "), std::nullopt);
      return !hosts && target && (files_.holds(*target) || (!files_.status(*target) && errno == ENOENT));
    });
    git_dir = text ? ledger_.follow(folder, path_in(*text, "gitdir: "), care) : std::nullopt;
  }
  return git_dir && add_git_dir(*git_dir, folder, care);
}

bool Repositories::add_git_dir(const std::string& git_dir, const std::string& work_tree, Care care) {
  // A command may have put HEAD away, so that the next one finds the rest uncovered.
  if (!files_.status(git_dir + "/HEAD") &&
      !(git_dir.ends_with("/.git") && files_.status(git_dir + "/config")))
    return false;
  if (!queued_.emplace(git_dir, work_tree).second) return true;
  // What a command made, it may also change and remove.
  if (!hosts_.try_emplace(git_dir, ledger_.trusted()).first->second) care = Care::kCheck;
  queue_.push_back({git_dir, work_tree, care});
  if (ledger_.trusted()) baseline_.push_back(queue_.back());
  return true;
}

/// A submodule's name may have slashes.
void Repositories::add_modules(const std::string& folder, Care care, int depth) {
  for (const std::string& name : files_.list(folder).folders) {
    if (folders_budget_ == 0) return;
    --folders_budget_;
    const std::string path = std::string(folder).append("/").append(name);
    if (!add_git_dir(path, "", care) && depth < kMaxDepth) add_modules(path, care, depth + 1);
  }
}

/// Git in the sandbox does not see a work tree that lies elsewhere, or that it has by another path, and so
/// `git gc` would prune its git folder.
void Repositories::cover_absent_work_trees(const std::string& common_dir) {
  if (!files_.holds(common_dir)) return;
  for (const std::string& name : files_.list(common_dir + "/worktrees", false).folders) {
    const std::string git_dir = std::string(common_dir).append("/worktrees/").append(name);
    const auto status = files_.status(git_dir + "/gitdir", false);
    const auto back = status ? files_.content(git_dir + "/gitdir", *status, PATH_MAX) : std::nullopt;
    const auto dot_git = back ? ledger_.follow(git_dir, path_in(*back), std::nullopt) : std::nullopt;
    if (ledger_.overworked()) return;
    if (!back || !dot_git) continue;
    const bool in_sight = files_.holds(*dot_git) && (host_paths_ || !back->starts_with('/'));
    if (!in_sight && (files_.status(*dot_git) || errno != ENOENT))
      ledger_.cover_or_make(git_dir, S_IFDIR | 0777);
  }
}

void Repositories::keep_work_trees() {
  for (const Root& root : files_.roots()) {
    cover_absent_work_trees(root.path);
    if (const auto git_dir = ledger_.follow(root.path, ".git", std::nullopt))
      cover_absent_work_trees(*git_dir);
  }
}

void Repositories::add_linked_work_trees(const std::string& common_dir, Care care) {
  if (hosts_.contains(common_dir) && hosts_.at(common_dir)) cover_absent_work_trees(common_dir);
  for (const std::string& name : files_.list(common_dir + "/worktrees").folders) {
    if (folders_budget_ == 0) return;
    --folders_budget_;
    const std::string git_dir = std::string(common_dir).append("/worktrees/").append(name);
    if (files_.holds(git_dir)) add_git_dir(git_dir, "", care);
    const bool hosts = hosts_.contains(git_dir) && hosts_.at(git_dir);
    // This file is the only way to find the work tree, so it must stay as it is. One that lies outside counts
    // too, as its index can lead by ".." to a repository that a command made.
    const auto back = ledger_.file(git_dir + "/gitdir", hosts ? care : Care::kCheck,
                                   [hosts](const std::string&) { return !hosts; });
    const auto dot_git = back ? ledger_.follow(git_dir, path_in(*back), std::nullopt) : std::nullopt;
    if (dot_git && (files_.holds(git_dir) || files_.holds(parent_of(*dot_git))))
      add_work_tree(parent_of(*dot_git), care);
  }
}

void Repositories::inspect(const Repository& repository) {
  const auto& [git_dir, work_tree, care] = repository;
  // Without its HEAD, it is no repository to git.
  if (ledger_.overworked() && !hosts_[git_dir]) return ledger_.move_aside(git_dir + "/HEAD");
  const std::string common_dir = common_dir_of(repository);
  std::vector<Setting> settings = global_;
  const std::size_t id_bytes = id_bytes_in(read_settings(common_dir, "config", repository, 0, settings));
  read_settings(git_dir, "config.worktree", repository, 0, settings);
  if (care == Care::kCover) cover_missing_files(git_dir, settings);
  inspect_hooks(common_dir, "hooks", care);
  inspect_programs(settings, repository);
  inspect_unfinished_work(git_dir);

  std::set<std::string> trees{work_tree};
  for (const Setting& setting : settings) {
    if (setting.is("core", "worktree") && setting.value)
      trees.insert(ledger_.follow(git_dir, *setting.value, care).value_or(""));
  }
  for (const std::string& tree : trees) {
    if (!tree.empty()) inspect_index(repository, tree, id_bytes);
  }
  if (files_.holds(git_dir)) add_modules(git_dir + "/modules", care, 0);
  if (common_dir == git_dir) add_linked_work_trees(common_dir, care);
}

IndexFolders Repositories::index_at(const Repository& repository, const std::string& name,
                                    const IndexOptions& options, bool& changed) {
  const auto path = ledger_.follow(repository.git_dir, name, Care::kCheck);
  const auto status = path ? files_.status(*path) : std::nullopt;
  if (!status) return {};
  const std::string version =
      status->version.empty()
          ? ""
          : status->version + " " + std::to_string(options.id_bytes + (options.every_entry ? 1 : 0));
  if (ledger_.trusted()) baseline_indexes_[*path] = version;
  const auto known = baseline_indexes_.find(*path);
  const bool hosts = ledger_.trusted() || !files_.holds(*path) ||
                     (!version.empty() && known != baseline_indexes_.end() && known->second == version);
  changed = changed || !hosts;
  Cached<IndexFolders>& cached = indexes_[*path];
  if (!version.empty() && cached.version == version) return cached.value;
  const base::Fd file = files_.open(*path);
  cached = {version, file ? read_index(file.get(), options, index_budget_) : IndexFolders{}};
  return cached.value;
}

/// As the host left it, the index of a work tree elsewhere names nothing here. So it is read only once it has
/// changed.
bool Repositories::is_idle_outside(const Repository& repository, const std::string& work_tree) {
  const auto overlaps = [&](const Root& root) {
    return root.first_path != git_folder_ &&
           (base::is_within(root.path, work_tree) || base::is_within(work_tree, root.path));
  };
  if (!files_.holds(repository.git_dir) || std::ranges::any_of(files_.roots(), overlaps)) return false;
  const std::string path = repository.git_dir + "/index";
  const auto status = files_.status(path);
  const HostFiles::Listing listing = files_.list(repository.git_dir);
  const auto is_split = [](const std::string& name) { return name.starts_with("sharedindex."); };
  if (!status || !S_ISREG(status->mode) || status->version.empty() || !listing.whole ||
      std::ranges::any_of(listing.others, is_split))
    return false;
  if (ledger_.trusted()) idle_indexes_[path] = status->version;
  const auto known = idle_indexes_.find(path);
  return known != idle_indexes_.end() && known->second == status->version;
}

void Repositories::inspect_index(const Repository& repository, const std::string& work_tree,
                                 std::size_t id_bytes) {
  if (is_idle_outside(repository, work_tree)) return;
  bool changed = false;
  const IndexFolders own = index_at(repository, "index", {id_bytes}, changed);
  const IndexFolders shared = own.shared.empty()
                                  ? IndexFolders{}
                                  : index_at(repository, own.shared, {id_bytes, own.renames_shared}, changed);
  bool whole = own.whole && shared.whole;
  const auto in_workspace = [&](const std::string& path) {
    const auto folder = ledger_.follow(work_tree, path, std::nullopt);
    whole = whole && (folder || !ledger_.overworked());
    return folder && files_.holds(*folder) && files_.status(*folder) ? folder : std::nullopt;
  };
  for (const IndexFolders* index : {&own, &shared}) {
    for (const std::string& path : index->submodules) {
      whole = whole && (!changed ||
                        (queued_.size() < baseline_.size() + kMaxNewRepositories && !ledger_.overworked()));
      if (const auto folder = whole || !changed ? in_workspace(path) : std::nullopt)
        add_work_tree(*folder, repository.care);
    }
    for (const std::string& path : index->sparse) {
      if (const auto folder = whole || !changed ? in_workspace(path) : std::nullopt)
        whole = search(*folder, INT_MAX, kMaxSparseFolders, true) && whole;
    }
  }
  if (!whole && changed) ledger_.move_aside(repository.git_dir + "/index");
}

}  // namespace pinfold::guard
