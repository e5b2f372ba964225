#include "audit/review/path_search.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "audit/review/change_entries.hpp"
#include "audit/review/facts.hpp"
#include "base/files.hpp"
#include "base/quoted_path.hpp"

namespace pinfold::admin {
namespace {

std::string bytes_of(const std::string& path) { return base::unquote_path(path).value_or(path); }

std::string sentence_for(const Json& fact) {
  const std::string what = text_in(fact, "what");
  const std::string text = text_in(fact, "text");
  if (what == "left out") return "perhaps read: " + text + " are not named";
  // A change names its own verb, and its hashes are for `show`.
  if (what == "changed") return text.ends_with(')') ? text.substr(0, text.rfind(" (")) : "wrote " + text;
  return what + " " + text;
}

}  // namespace

bool PathSearch::meets(const std::string& path, bool below) const {
  return !path.empty() && std::ranges::any_of(paths_, [&](const std::string& wanted) {
    return base::is_within(path, wanted) || (below && base::is_within(wanted, path));
  });
}

/// An apply or an undo names its set, and perhaps a part of it.
Json PathSearch::matches_of_write(const Json& entry) const {
  Json matched;
  const auto set = sets_.find(change_set_of(entry));
  if (set == sets_.end()) {
    if (meets(text_in(entry, "workspace"), true))
      matched.push_back("perhaps changed: its set was made outside the range");
    return matched;
  }
  const Json& named = member(entry, "paths");
  for (const Json& fact : set->second) {
    const auto covers = [&](const Json& path) {
      return base::is_within(bytes_of(text_in(fact, "path")), bytes_of(host_path_of(entry, text_of(path))));
    };
    if (named.empty() || std::any_of(named.begin(), named.end(), covers))
      matched.push_back(fmt::format("{}: {}", text_in(entry, "status"), sentence_for(fact)));
  }
  return matched;
}

std::optional<Json> PathSearch::match(const Json& entry) {
  Json matched = writes_changes(change_method_of(entry)) && member(entry, "status") != "refused"
                     ? matches_of_write(entry)
                     : Json();
  std::vector<Json>* const set =
      member(entry, "type") == "changes.create" ? &sets_[change_set_of(entry)] : nullptr;
  for (const Json& fact : member(entry, "did")) {
    if (!meets(bytes_of(text_in(fact, "path")), fact.contains("below"))) continue;
    matched.push_back(sentence_for(fact));
    if (set != nullptr) set->push_back(fact);
  }
  // Its command has the same facts, and is listed in its place.
  if (matched.empty() || (entry.contains("in_call") && !is_call(entry))) return std::nullopt;
  Json found = entry;
  found["matched"] = std::move(matched);
  return found;
}

void PathSearch::count_blind_spot(const Json& entry) {
  if (member(entry, "type") != "exec") return;
  const bool is_native = member(entry, "backend") == "native";
  const auto any_meets = [&](const char* key) {
    const Json& paths = member(entry, key);
    return std::any_of(paths.begin(), paths.end(),
                       [&](const Json& path) { return meets(text_of(path), true); });
  };
  const bool may_write = is_native || any_meets("workspace") || any_meets("writable_paths");
  const Json& mode = member(entry, "workspace_mode");
  if (may_write && mode != "staged" && mode != "tracked" && member(entry, "writes") != "deny") ++untracked_;
  const Json& recorded = member(entry, "record");
  const bool records_reads = std::find(recorded.begin(), recorded.end(), "reads") != recorded.end();
  if (may_write ? !records_reads : any_meets("read_only_paths")) ++unrecorded_;
}

std::vector<std::string> PathSearch::blind_spots() const {
  std::vector<std::string> notes;
  if (untracked_ > 0)
    notes.push_back(
        fmt::format("the log does not say what {} commands changed there, as their workspace_mode was direct",
                    untracked_));
  if (unrecorded_ > 0)
    notes.push_back(
        fmt::format("the log does not say what {} commands read there, as their profile did not record "
                    "reads, or it was a read-only path",
                    unrecorded_));
  return notes;
}

}  // namespace pinfold::admin
