#include "audit/review/change_entries.hpp"

#include <fmt/format.h>

#include "base/utf8.hpp"

namespace pinfold::admin {
namespace {

constexpr std::size_t kPathsInASubject = 3;
/// As many as the listing shows of an id, which is enough to name it in a command.
constexpr std::size_t kShortIdChars = 12;

/// The first few of the paths that it lists, or that were asked for.
std::string some_paths_of(const Json& entry) {
  const Json& list = member(entry, entry.contains("files") ? "files" : "paths");
  if (!list.is_array() || list.empty()) return "";
  std::vector<std::string> paths;
  for (const Json& each : list) {
    if (paths.size() == kPathsInASubject) break;
    paths.push_back(each.is_string() ? each.get<std::string>() : text_in(each, "path"));
  }
  return fmt::format(": {}{}", fmt::join(paths, ", "), list.size() > paths.size() ? ", ..." : "");
}

}  // namespace

std::string change_method_of(const Json& entry) {
  const std::string method = text_in(entry, entry.contains("method") ? "method" : "type");
  return method.starts_with("changes.") ? method : "";
}

bool writes_changes(std::string_view method) { return method == "changes.apply" || method == "changes.undo"; }

std::string change_set_of(const Json& entry) {
  const Json& changes = member(entry, "changes");
  return changes.is_object() ? text_in(changes, "id") : text_in(entry, "changes");
}

std::string change_subject_of(const Json& entry) {
  std::string subject = change_method_of(entry);
  if (const std::string id = change_set_of(entry); !id.empty())
    subject.append(" ").append(base::first_chars(id, kShortIdChars));
  if (entry.contains("count"))
    subject += fmt::format(", {} file{}", text_in(entry, "count"), entry["count"] == 1 ? "" : "s");
  if (entry.contains("workspace")) subject += " in " + text_in(entry, "workspace");
  if (entry.contains("parts") && entry["parts"] != 1)
    subject += fmt::format(" (part {} of {})", text_in(entry, "part"), text_in(entry, "parts"));
  if (member(entry, "type") == "changes.failure") return subject + ": " + text_in(entry, "message");
  return subject + some_paths_of(entry);
}

std::string describe_change(const Json& file) {
  const auto hash = [&file](const char* key) { return file.contains(key) ? text_in(file, key) : "none"; };
  return fmt::format("{} {} {} ({} to {})", text_in(file, "change"), text_in(file, "type"),
                     text_in(file, "path"), hash("sha256_before"), hash("sha256_after"));
}

}  // namespace pinfold::admin
