// The files of one repository by which git can be made to run a program.
#include <algorithm>
#include <array>
#include <utility>

#include "base/files.hpp"
#include "isolation/guard/repositories.hpp"

namespace pinfold::guard {
namespace {

/// These are the hooks that githooks(5) lists.
constexpr std::array kHooks{"applypatch-msg",
                            "commit-msg",
                            "fsmonitor-watchman",
                            "p4-changelist",
                            "p4-post-changelist",
                            "p4-pre-submit",
                            "p4-prepare-changelist",
                            "post-applypatch",
                            "post-checkout",
                            "post-commit",
                            "post-index-change",
                            "post-merge",
                            "post-receive",
                            "post-rewrite",
                            "post-update",
                            "pre-applypatch",
                            "pre-auto-gc",
                            "pre-commit",
                            "pre-merge-commit",
                            "pre-push",
                            "pre-rebase",
                            "pre-receive",
                            "prepare-commit-msg",
                            "proc-receive",
                            "push-to-checkout",
                            "reference-transaction",
                            "sendemail-validate",
                            "update"};

constexpr int kMaxIncludeDepth = 10;
/// A "commondir" that changes nothing.
constexpr const char* kItself = "./\n";

/// Whether `git rebase --continue` would run nothing from this list.
bool has_no_exec(const std::string& todo) {
  return std::ranges::none_of(base::split(todo, '\n'), [](const std::string& line) {
    const std::size_t start = std::min(line.find_first_not_of(" \t\r"), line.size());
    const std::string word = line.substr(start, line.find_first_of(" \t\r", start) - start);
    return word == "x" || word == "exec";
  });
}

/// Git runs "git-merge-" and the name, which with a slash is a path.
bool is_plain_strategy(const std::string& name) { return name.find('/') == std::string::npos; }

bool has_plain_strategy(const std::string& options) {
  const Settings settings = parse_settings(options);
  return settings.whole && std::ranges::all_of(settings.list, [](const Setting& setting) {
           return setting.key != "strategy" || is_plain_strategy(setting.value.value_or(""));
         });
}

bool is_set(const std::vector<Setting>& settings, std::string_view section, std::string_view key) {
  return std::ranges::any_of(
      settings, [&](const Setting& setting) { return setting.is(section, key) && setting.is_true(); });
}

}  // namespace

std::string path_in(std::string text, std::string_view prefix) {
  text.erase(text.find_last_not_of("\r\n") + 1);
  text.resize(std::min(text.size(), text.find('\0')));
  return text.starts_with(prefix) ? text.substr(prefix.size()) : "";
}

/// A file that is missing cannot be covered, so a harmless one is made.
void Repositories::cover_missing_files(const std::string& git_dir, const std::vector<Setting>& settings) {
  // With any "commondir" git ignores core.bare and core.worktree. A submodule can do without those for a
  // while, unless its git folder is named from elsewhere.
  const bool submodule = !git_dir.ends_with("/.git") && git_dir.find("/modules/") != std::string::npos;
  const bool plain = git_dir.ends_with("/.git") && !is_set(settings, "core", "worktree");
  if ((plain || submodule) && !is_set(settings, "core", "bare"))
    ledger_.cover_or_make(git_dir + "/commondir", S_IFREG | 0644, kItself);
  if (submodule) ledger_.take_back(git_dir + "/commondir", kItself);
  if (is_set(settings, "extensions", "worktreeconfig"))
    ledger_.cover_or_make(git_dir + "/config.worktree", S_IFREG | 0644);
}

/// What `--continue` would run, of a rebase or a cherry-pick that was left half done.
void Repositories::inspect_unfinished_work(const std::string& git_dir) {
  for (const auto& [name, is_harmless] : {std::pair("rebase-merge/git-rebase-todo", &has_no_exec),
                                          {"rebase-merge/strategy", &is_plain_strategy},
                                          {"sequencer/opts", &has_plain_strategy}}) {
    if (const auto path = ledger_.follow(git_dir, name, Care::kCheck))
      ledger_.file(*path, Care::kCheck, is_harmless);
  }
}

std::string Repositories::common_dir_of(const Repository& repository) {
  const std::string& git_dir = repository.git_dir;
  const auto path = ledger_.follow(git_dir, "commondir", repository.care);
  // A new one must lead back to the repository whose worktree this is, or nowhere else.
  const auto leads_back = [&](const std::string& content) {
    const auto target = ledger_.follow(git_dir, path_in(content), std::nullopt);
    return target &&
           *target == (parent_of(git_dir).ends_with("/worktrees") ? parent_of(parent_of(git_dir)) : git_dir);
  };
  const auto text = path ? ledger_.file(*path, repository.care, leads_back) : std::nullopt;
  return (text ? ledger_.follow(git_dir, path_in(*text), repository.care) : std::nullopt).value_or(git_dir);
}

/// Every include counts, whatever its condition.
std::vector<Setting> Repositories::read_settings(const std::string& base, const std::string& path,
                                                 const Repository& repository, int depth,
                                                 std::vector<Setting>& into) {
  const auto file = ledger_.follow(base, path, repository.care);
  if (!file || depth > kMaxIncludeDepth) return {};
  if (depth > 0 && repository.care == Care::kCover && !repository.git_dir.empty() &&
      base::is_within(*file, repository.git_dir))
    ledger_.cover_or_make(*file, S_IFREG | 0644);
  // Git sets this for each new submodule. Anywhere else, a checkout would write the sandbox's files there.
  const auto stays_within = [&](const Setting& setting) {
    const auto tree = setting.is("core", "worktree") && setting.value
                          ? ledger_.follow(repository.git_dir, *setting.value, std::nullopt)
                          : std::nullopt;
    return tree && files_.holds(*tree) && !base::is_within(*tree, repository.git_dir) &&
           (*tree + "/").find("/.git/") == std::string::npos;
  };
  std::vector<Setting> own = ledger_.settings(*file, repository.care, stays_within);
  for (const Setting& setting : own) {
    into.push_back(setting);
    if ((!setting.is("include", "path") && !setting.is("includeif", "path")) || !setting.value) continue;
    // From the folder of the file as it was named, even if that is a link.
    if (const auto folder = ledger_.follow(base, path.substr(0, path.rfind('/') + 1), Care::kCheck))
      read_settings(*folder, with_home(*setting.value), repository, depth + 1, into);
  }
  return own;
}

void Repositories::inspect_hooks(const std::string& base, const std::string& path, Care care) {
  const auto folder = ledger_.follow(base, path, care);
  if (!folder) return;
  if (care == Care::kCover && *folder != base) ledger_.cover_or_make(*folder, S_IFDIR | 0777);
  const HostFiles::Listing listing = files_.list(*folder);
  for (const char* name : kHooks) {
    if (listing.whole &&
        std::ranges::count(listing.others, name) + std::ranges::count(listing.folders, name) == 0)
      continue;
    if (const auto hook = ledger_.follow(*folder, name, care)) ledger_.file(*hook, care);
  }
  // Husky's hooks only run their namesakes in the folder above.
  if (folder->ends_with("/.husky/_")) inspect_hooks(parent_of(parent_of(*folder)), ".husky", care);
}

/// The host's own settings may name a folder of hooks in the workspace, or a script there.
void Repositories::inspect_programs(const std::vector<Setting>& settings, const Repository& repository) {
  const std::string& base = repository.work_tree.empty() ? repository.git_dir : repository.work_tree;
  for (const Setting& setting : settings) {
    if (!setting.value || !setting.can_run_a_program() || setting.is("core", "worktree")) continue;
    if (setting.is("core", "hookspath")) {
      // With no work tree, a relative path says nothing that the repository's own hooks do not.
      if (!repository.work_tree.empty() || setting.value->find_first_of("/~") == 0)
        inspect_hooks(base, with_home(*setting.value), repository.care);
      continue;
    }
    if (!setting.section.starts_with("include") && setting.section != "url")
      inspect_command(base, *setting.value, repository.care);
  }
}

void Repositories::inspect_command(const std::string& base, const std::string& command, Care care) {
  std::vector<std::string> words = base::split(command.substr(command.starts_with('!') ? 1 : 0), ' ');
  words.resize(std::min<std::size_t>(words.size(), 2));
  for (std::string& word : words) {
    std::erase_if(word, [](char letter) { return letter == '"' || letter == '\''; });
    if (word.find_first_of("/.") == std::string::npos) continue;
    const auto found = ledger_.follow(base, with_home(word), std::nullopt);
    const auto status = found && files_.holds(*found) ? files_.status(*found) : std::nullopt;
    const auto script =
        status && S_ISREG(status->mode) ? ledger_.follow(base, with_home(word), care) : std::nullopt;
    if (script) ledger_.file(*script, care);
  }
}

std::string Repositories::with_home(const std::string& path) const {
  return path.starts_with("~/") ? home_ + path.substr(1) : path;
}

}  // namespace pinfold::guard
