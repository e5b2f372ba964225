#include "supervisor/sandbox/change_text.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/quoted_path.hpp"
#include "base/utf8.hpp"
#include "supervisor/loop/errors.hpp"

namespace pinfold::supervisor {
namespace {

constexpr auto kSetStateNames = detail::list("staged", "applied", "undone", "discarded");
constexpr auto kChangeNames = detail::list("added", "modified", "deleted");
constexpr auto kFileTypeNames = detail::list("file", "folder", "link", "pipe");

constexpr std::size_t kShownPathChars = 200;
constexpr std::size_t kPathsInABody = 10;

template <class Names, class Enum>
std::string name_among(const Names& names, Enum value) {
  return std::string(names.at(static_cast<std::size_t>(value)));
}

bool is_gits_own(const std::string& path) {
  return path.starts_with(".git/") ||
         path.find(path.starts_with('/') ? ".git/" : "/.git/") != std::string::npos;
}

}  // namespace

std::string shortened(const std::string& text) {
  if (base::count_chars(text) <= kShownPathChars) return text;
  return fmt::format("{}[...]{}", base::first_chars(text, kShownPathChars / 2),
                     base::last_chars(text, kShownPathChars / 2));
}

std::string path_in_set(const std::string& given, const std::vector<std::string>& workspace_names) {
  const std::optional<std::string> unquoted = base::unquote_path(given);
  if (!unquoted) invalid("paths has a quoted name with a bad escape: give it as changes.list does");
  const std::string& bytes = *unquoted;
  if (bytes.empty() || bytes.find('\0') != std::string::npos)
    invalid("paths has a name that is empty or holds a NUL");
  std::string path =
      base::normal_path(workspace_names.empty() ? std::filesystem::path(bytes)
                                                : std::filesystem::path(workspace_names.front()) / bytes);
  for (const std::string& name : workspace_names) {
    const std::string folder = base::normal_path(name);
    if (!base::is_within(path, folder)) continue;
    return path.substr(std::min(path.find_first_not_of('/', folder.size()), path.size()));
  }
  return path;
}

Changes changes_of(const changes::Summary& set) {
  return {.id = set.id,
          .state = name_among(kSetStateNames, set.state),
          .added = set.added,
          .modified = set.modified,
          .deleted = set.deleted};
}

ChangeSetInfo info_of(const changes::Summary& set) {
  ChangeSetInfo info{.changes = changes_of(set),
                     .profile = set.origin.profile,
                     .created_unix = set.created_unix,
                     .bytes = set.bytes};
  base::append_valid_utf8(info.workspace, set.workspace);
  if (!set.origin.sandbox.empty()) info.sandbox = set.origin.sandbox;
  return info;
}

ChangedFile changed_file(const changes::File& file) {
  ChangedFile shown{.path = base::quote_path(file.path),
                    .change = name_among(kChangeNames, file.change),
                    .type = name_among(kFileTypeNames, file.type),
                    .mode = file.mode,
                    .bytes = file.bytes,
                    .state = name_among(kSetStateNames, file.state)};
  if (shown.path != file.path) shown.exact_path = file.path;
  if (!file.sha256_before.empty()) shown.sha256_before = file.sha256_before;
  if (!file.sha256_after.empty()) shown.sha256_after = file.sha256_after;
  return shown;
}

std::string describe_files(const std::vector<changes::File>& files) {
  if (files.empty()) return "";
  const auto count = [&files](changes::Change change) {
    return std::ranges::count(files, change, &changes::File::change);
  };
  std::string lines =
      fmt::format("Changes: {} added, {} modified, {} deleted.\n", count(changes::Change::kAdded),
                  count(changes::Change::kModified), count(changes::Change::kDeleted));
  std::size_t shown = 0;
  std::size_t gits_own = 0;
  for (const changes::File& file : files) {
    if (is_gits_own(file.path)) {
      ++gits_own;
    } else if (shown < kPathsInABody) {
      ++shown;
      lines +=
          fmt::format("  {} {}{}\n", name_among(kChangeNames, file.change),
                      shortened(base::quote_path(file.path)), file.type == changes::Type::kFolder ? "/" : "");
    }
  }
  if (const std::size_t rest = files.size() - shown - gits_own; rest > 0)
    lines += fmt::format("  and {} more\n", rest);
  if (gits_own > 0) lines += fmt::format("  {}{} in git's own folder\n", shown > 0 ? "and " : "", gits_own);
  return lines;
}

std::string describe_set(const changes::Summary& set) {
  std::string_view state = "staged, and not on the host until it is applied";
  if (set.origin.tracked) state = "staged: it was NOT applied, and later commands do not see it";
  if (set.state == changes::State::kApplied) state = "applied, and can be undone";
  return fmt::format("Change set {} is {}.\n", set.id, state);
}

}  // namespace pinfold::supervisor
