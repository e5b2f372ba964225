#include "policy/change_rules.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/path_pattern.hpp"
#include "base/utf8.hpp"

namespace pinfold::policy {
namespace {

using base::PathPattern;

constexpr std::size_t kMaxMatched = 500;
constexpr std::size_t kMaxShownPathBytes = 300;

/// Takes the first name off `path`.
std::string_view take_name(std::string_view& path) {
  path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
  const std::string_view name = path.substr(0, path.find('/'));
  path.remove_prefix(name.size());
  return name;
}

/// The part of `path` below the outermost folder that the profile would allow as a workspace. Relative
/// patterns count from there, so the choice of a workspace changes nothing.
std::optional<std::string_view> below_outermost(const Profile& profile, std::string_view path) {
  std::optional<std::string_view> longest;
  for (const Texts* roots : {&profile.workspaces, &profile.writable_paths}) {
    for (std::string_view root : *roots) {
      const bool only_below = root.ends_with("/*");
      if (only_below) root.remove_suffix(2);
      if (!base::is_within(path, root)) continue;
      std::string_view rest = path.substr(root.size());
      if (only_below) take_name(rest);
      if (!longest || rest.size() > longest->size()) longest = rest;
    }
  }
  return longest;
}

/// What a file in an outside git folder would be called if that folder were the workspace's ".git".
Texts names_in_git_folder(std::string_view path) {
  while (!path.empty()) {
    const std::string_view name = take_name(path);
    if (!name.ends_with(".git") && name != ".bare") continue;
    Texts names{".git" + std::string(path)};
    const std::string_view kind = take_name(path);
    take_name(path);
    if (kind == "worktrees" || kind == "modules") names.push_back(".git" + std::string(path));
    return names;
  }
  return {};
}

/// Matches paths against one pattern. It remembers the last folder, which most paths share.
class PatternMatcher {
 public:
  explicit PatternMatcher(const std::string& text) : text_(text), pattern_(text) {}

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool is_absolute() const { return pattern_.is_absolute(); }

  bool matches(std::string_view path, const ChangedPath& change) {
    const std::size_t name_at = path.rfind('/') + 1;
    const std::string_view name = path.substr(name_at);
    if (const std::string_view folder = path.substr(0, name_at); folder != folder_) {
      folder_ = folder;
      in_folder_ = pattern_.after_path(pattern_.start(), folder);
    }
    const PathPattern::Progress progress = name.empty() ? in_folder_ : pattern_.after(in_folder_, name);
    if (pattern_.matched(progress)) return true;
    // A link in place of a folder could put anything at the paths below it.
    if (change.is_link) return PathPattern::is_above(progress);
    return !change.is_folder && pattern_.is_named_above(progress, name);
  }

 private:
  std::string text_;
  PathPattern pattern_;
  std::string folder_;
  PathPattern::Progress in_folder_ = pattern_.start();
};

/// Each name under which patterns see a changed path.
struct PathNames {
  PathNames(const Profile& profile, const std::string& workspace, const std::string& path) {
    const bool outside = path.starts_with('/');
    absolute = outside ? path : workspace + (workspace.ends_with('/') ? "" : "/") + path;
    if (outside) relative = names_in_git_folder(path);
    relative.emplace_back(below_outermost(profile, absolute).value_or(path));
    // A folder that is the workspace itself may be allowed under no name of its own.
    if (!outside && relative.back().size() < path.size()) relative.back() = path;
  }

  std::string absolute;
  Texts relative;
};

/// What one rule has matched so far.
class RuleTally {
 public:
  explicit RuleTally(const ChangeRule& rule) : rule_(rule), matchers_(rule.paths.begin(), rule.paths.end()) {}

  /// Returns whether the rule's paths match it.
  bool add(const PathNames& names, const ChangedPath& change) {
    if (change.deleted && !change.is_folder) ++deleted_;
    for (PatternMatcher& matcher : matchers_) {
      const auto matches = [&](const std::string& path) { return matcher.matches(path, change); };
      if (matcher.is_absolute() ? !matches(names.absolute) : std::ranges::none_of(names.relative, matches))
        continue;
      if (matched_++ == 0) {
        first_ = fmt::format("`{}` (by the pattern `{}`)",
                             base::printable(change.path.substr(0, kMaxShownPathBytes)), matcher.text());
      }
      return true;
    }
    return false;
  }

  [[nodiscard]] Permission action() const {
    const bool too_many = rule_.max_deleted && deleted_ > *rule_.max_deleted;
    return matched_ > 0 || too_many ? rule_.action : Permission::kAllow;
  }

  [[nodiscard]] std::string describe(const Profile& profile) const {
    std::string what = "a change to " + first_;
    if (matched_ > 1) what += fmt::format(" and {} more", matched_ - 1);
    if (matched_ == 0) {
      what = fmt::format("deleting {} file{}, as max_deleted is {}", deleted_, deleted_ == 1 ? "" : "s",
                         rule_.max_deleted.value_or(0));
    }
    return fmt::format("profile '{}' (change rule, line {}) {} {}{}{}", profile.name, rule_.line,
                       verb_of(rule_.action), what, rule_.reason.empty() ? "" : ": ", rule_.reason);
  }

 private:
  const ChangeRule& rule_;
  std::vector<PatternMatcher> matchers_;
  std::uint64_t matched_ = 0;
  std::uint64_t deleted_ = 0;
  std::string first_;
};

}  // namespace

Verdict judge_changes(const Profile& profile, const std::string& workspace,
                      const std::vector<ChangedPath>& paths) {
  Verdict verdict;
  std::vector<RuleTally> tallies(profile.change_rules.begin(), profile.change_rules.end());
  for (std::size_t index = 0; index < paths.size() && !tallies.empty(); ++index) {
    const PathNames names(profile, workspace, paths[index].path);
    bool matched = false;
    for (RuleTally& tally : tallies)
      matched = (tally.add(names, paths[index]) && tally.action() != Permission::kWarn) || matched;
    if (matched && verdict.matched.size() < kMaxMatched) verdict.matched.push_back(index);
  }
  // An approver must hear of every rule that asks, as one answer covers them all.
  for (const RuleTally& tally : tallies) {
    if (tally.action() == Permission::kWarn) {
      verdict.warned.push_back(tally.describe(profile));
    } else {
      verdict.action = std::max(verdict.action, tally.action());
    }
  }
  for (const RuleTally& tally : tallies) {
    if (verdict.action != Permission::kAllow && tally.action() == verdict.action)
      verdict.rule += (verdict.rule.empty() ? "" : "; ") + tally.describe(profile);
  }
  return verdict;
}

}  // namespace pinfold::policy
