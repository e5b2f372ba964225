#include "isolation/hidden_matches.hpp"

#include <dirent.h>

#include <algorithm>
#include <memory>

#include "base/files.hpp"
#include "base/path_pattern.hpp"

namespace pinfold::launcher {
namespace {

constexpr std::size_t kMostMatches = 1000;
constexpr std::size_t kMostNames = 2'000'000;
/// Below these, a mask could not be given a path. So the folder there is hidden whole.
constexpr int kDeepest = 100;
constexpr std::size_t kLongestPath = 3000;

class Search {
 public:
  Search(const std::vector<std::string>& patterns, const std::string& top)
      : patterns_(patterns.begin(), patterns.end()), top_(top) {}

  std::vector<std::string> run() && {
    Progress progress;
    for (const base::PathPattern& pattern : patterns_)
      progress.push_back(pattern.after_path(pattern.start(), top_));
    visit(AT_FDCWD, top_.c_str(), "", progress, 0);
    return std::move(found_);
  }

 private:
  /// One for each pattern.
  using Progress = std::vector<base::PathPattern::Progress>;

  [[nodiscard]] bool is_match(const Progress& progress) const {
    for (std::size_t index = 0; index < progress.size(); ++index) {
      if (patterns_[index].matched(progress[index])) return true;
    }
    return false;
  }

  /// Whether it is a link in place of a folder that a pattern spells out.
  [[nodiscard]] bool leads_to_matches(int parent, const char* name, const Progress& progress) const {
    struct stat status{};
    for (std::size_t index = 0; index < progress.size(); ++index) {
      if (patterns_[index].is_named_above(progress[index], name))
        return ::fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode);
    }
    return false;
  }

  void require(bool within_bounds, const std::string& excess) const {
    if (!within_bounds)
      throw base::Failure(base::Cause::kDenied,
                          top_ + " has more than " + excess + ": name a folder further in");
  }

  void add(std::string path) {
    found_.push_back(std::move(path));
    require(found_.size() <= kMostMatches,
            std::to_string(kMostMatches) + " paths that the policy's patterns hide");
  }

  /// `above` is the path of `parent`, with a last slash.
  void visit(int parent, const char* name, const std::string& above, const Progress& progress, int depth) {
    const std::string path = above + name;
    if (is_match(progress)) return add(path);
    if (std::ranges::all_of(progress, [](auto bits) { return bits == 0; })) return;
    const base::Fd folder(::openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!folder && (errno == ENOENT || errno == ENOTDIR)) return;
    // By way of ".", so that this fails for a folder which can be listed and not entered.
    base::Fd opened(folder ? ::openat(folder.get(), ".", O_RDONLY | O_CLOEXEC) : -1);
    if (!opened && errno != EACCES) throw base::Failure(errno, "look for hidden paths in", path);
    if (!opened || depth == kDeepest || path.size() > kLongestPath) return add(path);
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(opened.get()), ::closedir);
    if (!listing) throw base::Failure(errno, "list", path);
    (void)opened.release();
    visit_entries(listing.get(), path == "/" ? path : path + "/", progress, depth);
  }

  void visit_entries(DIR* listing, const std::string& path, const Progress& progress, int depth) {
    Progress next(progress.size());
    while (true) {
      errno = 0;
      const dirent* const entry = ::readdir(listing);
      if (entry == nullptr) break;
      const std::string_view name = entry->d_name;
      if (name == "." || name == "..") continue;
      if (++names_ > kMostNames)
        require(false, std::to_string(kMostNames) + " names to search for hidden paths");
      for (std::size_t index = 0; index < next.size(); ++index)
        next[index] = patterns_[index].after(progress[index], name);
      if (entry->d_type != DT_DIR && leads_to_matches(::dirfd(listing), entry->d_name, next)) {
        add(path + entry->d_name);
      } else if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN || is_match(next)) {
        visit(::dirfd(listing), entry->d_name, path, next, depth + 1);
      }
    }
    if (errno != 0 && errno != ENOENT) throw base::Failure(errno, "list", path);
  }

  std::vector<base::PathPattern> patterns_;
  const std::string& top_;
  std::vector<std::string> found_;
  std::size_t names_ = 0;
};

}  // namespace

std::vector<std::string> patterns_for(const Grant& grant, const std::string& folder) {
  std::string outermost;
  for (std::string above = folder; !above.empty(); above.resize(above.rfind('/'))) {
    if (base::is_within_any(above, grant.workspaces) || base::is_within_any(above, grant.writable_paths))
      outermost = above;
  }
  std::vector<std::string> patterns;
  for (const std::string& pattern : grant.hidden_patterns) {
    if (pattern.starts_with('/')) {
      patterns.push_back(pattern);
    } else if (!outermost.empty()) {
      patterns.push_back(std::string(outermost).append("/**/").append(pattern));
    }
  }
  return patterns;
}

std::vector<std::string> find_matches(const std::vector<std::string>& patterns, const std::string& folder) {
  return Search(patterns, folder).run();
}

}  // namespace pinfold::launcher
