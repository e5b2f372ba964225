#include "clients/cli/changes_choice.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/utf8.hpp"
#include "clients/cli/change_text.hpp"
#include "clients/cli/listings.hpp"
#include "clients/cli/parser.hpp"

namespace pinfold::cli {
namespace {

namespace fs = std::filesystem;

/// A shorter word, such as "a" or "db", is too likely to be meant as a path.
constexpr std::size_t kShortestId = 4;

bool is_utf8(std::string_view bytes) {
  std::string ignored;
  return !base::append_valid_utf8(ignored, bytes);
}

/// As git quotes a name, which is how the protocol carries one that is not plain text.
std::string with_octal_escapes(std::string_view path) {
  std::string text = "\"";
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain = byte >= ' ' && byte <= '~' && letter != '"' && letter != '\\';
    text += plain ? std::string(1, letter) : fmt::format("\\{:03o}", byte);
  }
  return text + '"';
}

/// Returns the path as the set would name it. A link is followed only if that is how the path reaches the
/// workspace: within it, the set may have put something else in a link's place.
std::string path_in(const ChangeSetInfo& set, const std::string& typed) {
  fs::path path = fs::path(absolute(typed)).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (!base::is_within(path.native(), set.workspace)) {
    std::error_code unreachable;
    if (fs::equivalent(path, set.workspace, unreachable)) return ".";
    const fs::path parent = fs::weakly_canonical(path.parent_path(), unreachable);
    if (!unreachable) path = parent / path.filename();
  }
  return base::is_within(path.native(), set.workspace) ? path.lexically_relative(set.workspace) : path;
}

bool covers(const std::string& path, const ChangedFile& file) {
  const std::string& name = file.exact_path ? *file.exact_path : file.path;
  // The workspace itself stands for the whole set, with what it changes in other folders.
  return path == "." || name == path || name.starts_with(path + "/");
}

ChosenChanges with_paths(ChangeSetInfo set, const std::vector<std::string>& typed) {
  ChosenChanges chosen{.set = std::move(set)};
  for (const std::string& path : typed) chosen.paths.push_back(path_in(chosen.set, path));
  return chosen;
}

bool acts_on(ChangesVerb verb, std::string_view state) {
  if (verb == ChangesVerb::kShow) return state != "discarded";
  if (verb == ChangesVerb::kUndo) return state == "applied";
  return state == "staged" || (verb == ChangesVerb::kApply && state == "undone");
}

/// A set of which only some paths were applied or undone has files in other states than its own.
bool can_act(Client& client, ChangesVerb verb, const ChosenChanges& chosen) {
  const Changes& changes = chosen.set.changes;
  if (chosen.paths.empty() && acts_on(verb, changes.state)) return true;
  return std::ranges::any_of(client.list_changes(changes.id), [&](const ChangedFile& file) {
    return chosen.includes(file) && acts_on(verb, file.state);
  });
}

/// Returns the set whose id is or starts with `word`, if there is one.
std::optional<ChangeSetInfo> set_named(Client& client, const std::string& word) {
  if (word.size() < kShortestId || word.find_first_not_of("0123456789abcdef") != std::string::npos)
    return std::nullopt;
  const bool is_file = base::exists_at(AT_FDCWD, word);
  if (!is_short_id(word) && !is_file) return client.describe_changes(word);
  std::set<std::string> ids;
  for (const ChangeSetInfo& set : client.list_change_sets()) ids.insert(set.changes.id);
  for (const ChangeSetInfo& set : sets_of_this_folder(client)) ids.insert(set.changes.id);
  const auto id = only_match(word, ids);
  if (!id) return std::nullopt;
  if (is_file && is_short_id(word)) {
    throw Error(ErrorCode::kInvalidRequest,
                fmt::format("'{0}' is both a file and the start of an id: write ./{0} or {1}", word, *id));
  }
  return client.describe_changes(*id);
}

ChosenChanges newest_for(Client& client, ChangesVerb verb, const std::vector<std::string>& typed) {
  for (ChangeSetInfo& set : sets_of_this_folder(client)) {
    ChosenChanges chosen = with_paths(std::move(set), typed);
    if (can_act(client, verb, chosen)) return chosen;
  }
  constexpr std::array kPurposes{"show", "apply", "undo", "discard"};
  throw Error(ErrorCode::kNotFound,
              fmt::format("no change set of this folder has anything to {}{}; `pinfold changes sets --all` "
                          "lists every folder's",
                          kPurposes.at(static_cast<std::size_t>(verb)),
                          typed.empty() ? "" : " with the id or the path " + base::shell_words(typed)));
}

/// A mistyped path must not leave a person believing that its file was applied or undone.
void check_paths(Client& client, const ChosenChanges& chosen, const std::vector<std::string>& typed) {
  if (typed.empty()) return;
  const std::vector<ChangedFile> files = client.list_changes(chosen.set.changes.id);
  for (std::size_t at = 0; at < typed.size(); ++at) {
    if (std::ranges::any_of(files, [&](const ChangedFile& file) { return covers(chosen.paths[at], file); }))
      continue;
    throw Error(ErrorCode::kNotFound,
                fmt::format("the change set {} of {} has nothing at {}", short_id(chosen.set.changes),
                            chosen.set.workspace, absolute(typed[at])));
  }
}

}  // namespace

bool ChosenChanges::includes(const ChangedFile& file) const {
  return paths.empty() ||
         std::ranges::any_of(paths, [&](const std::string& path) { return covers(path, file); });
}

std::vector<std::string> ChosenChanges::quoted_paths() const {
  std::vector<std::string> quoted;
  quoted.reserve(paths.size());
  for (const std::string& path : paths)
    quoted.push_back(is_utf8(path) && !path.starts_with('"') ? path : with_octal_escapes(path));
  return quoted;
}

std::vector<ChangeSetInfo> sets_of_this_folder(Client& client) {
  std::vector<ChangeSetInfo> sets;
  for (fs::path folder = fs::current_path(); folder.has_relative_path(); folder = folder.parent_path()) {
    if (!is_utf8(folder.native())) continue;  // It cannot have been a workspace.
    std::ranges::move(client.list_change_sets({.workspace = folder}), std::back_inserter(sets));
  }
  std::ranges::stable_sort(sets, std::greater(), &ChangeSetInfo::created_unix);
  return sets;
}

ChosenChanges choose_changes(Client& client, ChangesVerb verb, std::vector<std::string> words) {
  // An unset variable must never come to mean the newest set, or every file.
  if (std::ranges::count(words, "") > 0) throw Error(ErrorCode::kInvalidRequest, "an id or a path is empty");
  std::optional<ChangeSetInfo> set = words.empty() ? std::nullopt : set_named(client, words.front());
  if (set) words.erase(words.begin());
  if (verb == ChangesVerb::kDiscard && !words.empty()) {
    throw Error(
        ErrorCode::kInvalidRequest,
        fmt::format("'{}' is no change set's id, and discard takes no paths: apply those that you want, "
                    "and then discard the rest",
                    words.front()));
  }
  ChosenChanges chosen = set ? with_paths(*set, words) : newest_for(client, verb, words);
  chosen.named = set.has_value();
  check_paths(client, chosen, words);
  return chosen;
}

std::string path_from_here(const ChangeSetInfo& set, const ChangedFile& file) {
  const fs::path path = file.exact_path.value_or(file.path);
  const fs::path here = fs::current_path();
  const bool is_near = path.is_relative() && base::is_within(here.native(), set.workspace);
  return base::printable((is_near ? (set.workspace / path).lexically_relative(here) : path).native());
}

}  // namespace pinfold::cli
