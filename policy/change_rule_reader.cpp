#include "policy/change_rule_reader.hpp"

#include <algorithm>

#include <climits>
#include <fmt/format.h>

#include "base/files.hpp"
#include "base/path_pattern.hpp"
#include "base/units.hpp"
#include "policy/pasted_text.hpp"

namespace pinfold::policy {

Permission rule_action_of(const Node& node) {
  constexpr std::array kChoices{Permission::kWarn, Permission::kConfirm, Permission::kDeny};
  return kChoices.at(choice_of(node, detail::list("warn", "confirm", "deny")));
}

void check_pattern_syntax(const std::string& text) {
  const auto refuse = [&text](std::string_view why) { refuse_value(fmt::format("'{:.100}' {}", text, why)); };
  const Texts names = base::split(text, '/');
  if (std::ranges::all_of(names, [](const std::string& name) { return name == "."; }))
    refuse(R"(names no file: for every file, write "*")");
  if (text.size() >= PATH_MAX || names.size() > base::PathPattern::kMaxNames) refuse("is too long");
  if (text.starts_with('!')) refuse("cannot make an exception, as the strictest rule that matches wins");
  if (text.find_first_of("[{\\$") != std::string::npos)
    refuse("may use only *, ** and ?: list each choice, and write ? for a [, {, $ or backslash in a name");
  if (text.starts_with(' ') || text.ends_with(' ') || text.find_first_of("\n\r\t") != std::string::npos ||
      text.find(", ") != std::string::npos)
    refuse(R"(must be one pattern, with no space around it: write several as ["a", "b"])");
  if (std::ranges::count(names, "..") > 0) refuse("may not hold '..'");
}

namespace {

class ChangeRuleReader {
 public:
  ChangeRuleReader(TableReader& table, const Profile& profile, const Host& host,
                   const std::function<std::string(const std::string&)>& plain_path)
      : table_(table), profile_(profile), host_(host), plain_path_(plain_path) {}

  ChangeRule read(const Node& table) {
    ChangeRule rule{.line = table.source().begin.line};
    bool has_paths = false;
    bool has_count = false;
    bool has_action = false;
    table_.within(table, "change_rules", [&](TableReader& reader) {
      has_paths = reader.list("paths", [&](const Node& node) { add_pattern(node, rule.paths); });
      has_count = reader.value(
          "max_deleted", [&](const Node& node) { rule.max_deleted = base::parse_count(quantity_of(node)); });
      has_action = reader.value("action", [&](const Node& node) { rule.action = rule_action_of(node); });
      reader.value("reason", [&](const Node& node) { rule.reason = text_of(node); });
    });
    if (has_paths && has_count) refuse_value("a rule has either paths or max_deleted: write two rules");
    if (!has_action || (!has_paths && !has_count))
      refuse_value("a rule needs paths or max_deleted, and an action");
    if (const auto* list = table.as_table()->get_as<toml::array>("paths"); list != nullptr && list->empty())
      refuse_value("a rule's paths are empty, so it would match nothing");
    return rule;
  }

 private:
  /// A file's name can really hold a no-break space, so a pattern counts both as it looks and as it stands.
  void add_pattern(const Node& node, Texts& patterns) {
    const std::string text = text_of(node);
    const std::string typed = as_typed(text);
    check_pattern_syntax(typed);
    const bool on_host = typed.starts_with('/') || typed == "~" || typed.starts_with("~/");
    patterns.push_back(on_host ? host_pattern(node, typed) : typed);
    if (text != typed) patterns.push_back(text);
  }

  /// Changes come by their real paths, so the links before the first wildcard are resolved.
  std::string host_pattern(const Node& node, const std::string& text) {
    const std::size_t wildcard = text.find_first_of("*?");
    const std::size_t end = wildcard == std::string::npos ? text.size() : text.rfind('/', wildcard);
    const std::string path = plain_path_(end == 0 ? "/" : text.substr(0, end));
    const std::string real = host_.real_path(path);
    const auto overlaps = [&real](std::string_view root) {
      if (root.ends_with("/*")) root.remove_suffix(2);
      return base::is_within(real, root) || base::is_within(root, real);
    };
    const bool in_reach = std::ranges::any_of(profile_.workspaces, overlaps) ||
                          std::ranges::any_of(profile_.writable_paths, overlaps);
    if (!in_reach || !host_.exists(path.substr(0, path.find('/', 1)))) {
      refuse_value(fmt::format(
          "'{}' would be a path on the host, where no workspace of this profile has it: leave out "
          "{} to mean a path in the workspace",
          text, base::is_within(path, "/workspace") ? "/workspace/" : "the first slash"));
    }
    if (end == 0) table_.warn(node, fmt::format("'{}' counts from the host's /, not the workspace", text));
    return (real == "/" ? "" : real) + text.substr(end);
  }

  TableReader& table_;
  const Profile& profile_;
  const Host& host_;
  const std::function<std::string(const std::string&)>& plain_path_;
};

}  // namespace

void read_change_rules(TableReader& table, Profile& profile, const Host& host,
                       const std::function<std::string(const std::string&)>& plain_path) {
  ChangeRuleReader reader(table, profile, host, plain_path);
  table.list("change_rules", [&](const Node& node) { profile.change_rules.push_back(reader.read(node)); });
  if (!profile.change_rules.empty())
    profile.workspace_mode = std::max(profile.workspace_mode, WorkspaceMode::kTracked);
  table.value("workspace_mode", [&](const Node& node) {
    profile.workspace_mode = static_cast<WorkspaceMode>(choice_of(node, kNames<WorkspaceMode>));
    if (profile.workspace_mode == WorkspaceMode::kDirect && !profile.change_rules.empty())
      refuse_value(R"(change_rules cannot judge a "direct" workspace: use "tracked" or "staged")");
  });
}

}  // namespace pinfold::policy
