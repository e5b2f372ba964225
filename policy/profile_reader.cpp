#include "policy/profile_reader.hpp"

#include <algorithm>
#include <ranges>

#include <climits>
#include <fmt/format.h>

#include "base/bounds.hpp"
#include "base/files.hpp"
#include "base/units.hpp"
#include "policy/change_rule_reader.hpp"
#include "policy/network_reader.hpp"
#include "policy/pasted_text.hpp"
#include "policy/shell.hpp"
#include "policy/who_reader.hpp"

namespace pinfold::policy {
namespace {

constexpr base::Range<double> kSeconds{0.001, 1e9};
constexpr base::Range<std::uint64_t> kAnyCount{0, std::uint64_t{1} << 53};
constexpr base::Range<std::uint64_t> kSomeCount{1, std::uint64_t{1} << 53};

template <class T>
using Parse = std::function<T(const Node&)>;

template <class T>
Parse<T> ranged(T (*parse)(std::string_view), base::Range<T> range) {
  return [=](const Node& node) {
    const std::string text = quantity_of(node);
    const T value = parse(text);
    if (!range.holds(value))
      refuse_value(fmt::format("must be from {} to {}, not '{}'", range.least, range.most, text));
    return value;
  };
}

Parse<std::uint64_t> size_from(std::uint64_t least) {
  return [=](const Node& node) {
    const std::string text = quantity_of(node);
    const std::uint64_t bytes = base::parse_size(text);
    if (bytes < least) {
      refuse_value(fmt::format("'{}' is {}, and the least is {}: give a unit, as in \"512MiB\"", text,
                               base::format_size(bytes), base::format_size(least)));
    }
    return bytes;
  };
}

template <class Enum>
Enum named_by(const Node& node) {
  return static_cast<Enum>(choice_of(node, kNames<Enum>));
}

Permission permission_of(const Node& node) {
  constexpr std::array kChoices{Permission::kAllow, Permission::kConfirm, Permission::kDeny};
  return kChoices.at(choice_of(node, detail::list("allow", "confirm", "deny")));
}

std::string pattern_of(const Node& node) {
  std::string pattern = as_typed(text_of(node));
  const std::size_t star = pattern.find('*', 1);
  if (pattern.empty() || (star != std::string::npos && star + 1 != pattern.size()) ||
      pattern.find_first_of("?[, \t=") != std::string::npos)
    refuse_value(fmt::format("'{}' must be one name, with a * only at its start or end", pattern));
  return pattern;
}

Texts prefix_of(const Node& node) {
  Texts prefix;
  if (node.is_array()) {
    for (const Node& word : *node.as_array()) {
      // A space that was typed is meant. One that came with pasting is not.
      const std::string typed = as_typed(text_of(word));
      const bool pasted = std::ranges::count(typed, ' ') > std::ranges::count(text_of(word), ' ');
      std::ranges::copy(pasted ? base::split(typed, ' ') : Texts{typed}, std::back_inserter(prefix));
    }
  } else if (const auto commands = commands_in(as_typed(text_of(node))); commands.size() == 1) {
    for (const Word& word : commands[0]) {
      if (!word)
        refuse_value(
            "is matched word for word, with no patterns; to mean such a word itself, give a list of words");
      prefix.push_back(*word);
    }
  }
  if (prefix.empty() || prefix[0].empty() || prefix[0].find(' ') != std::string::npos)
    refuse_value(R"(must be a program and its first arguments, as "git push" or ["git", "push"])");
  std::ranges::for_each(prefix, refuse_long_dash);
  return prefix;
}

/// Reads one table into a profile, which may hold what it extends already. A key that restricts adds to that.
/// Any other replaces it.
class ProfileReader {
 public:
  ProfileReader(Profile& profile, const Node& table, const Host& host, std::vector<Problem>& problems)
      : host_(host), problems_(problems), profile_(profile), table_(table, "", problems, &profile_.lines) {}

  void read() {
    // These two have been read already.
    for (const char* key : {"extends", "callers"}) table_.value(key, [](const Node& /*node*/) {});
    read_access();
    read_permissions();
    read_paths();
    read_change_rules(table_, profile_, host_, [this](const std::string& text) { return path_of(text); });
    read_network(table_, profile_, [this](const Node& node) { return host_path_of(node, text_of(node)); });
    read_limits();
    table_.value("env", [this](const Node& node) {
      table_.within(node, "env", [this](TableReader& env) { read_environment(env); });
    });
    table_.value("interpreters", [this](const Node& node) {
      table_.within(node, "interpreters", [this](TableReader& table) { read_interpreters(table); });
    });
    table_.value("preload", [this](const Node& node) {
      table_.within(node, "preload", [this](TableReader& table) { read_preload(table); });
    });
    table_.finish();
  }

 private:
  /// A list that is given replaces the default.
  template <class T, class Read>
  static bool read_list(TableReader& table, std::string_view key, std::vector<T>& target, Read read) {
    std::vector<T> values;
    const bool given = table.list(key, [&](const Node& node) { values.push_back(read(node)); });
    if (given) target = std::move(values);
    return given;
  }

  static void add_patterns(TableReader& table, std::string_view key, Texts& target) {
    table.list(key, [&](const Node& node) { target.push_back(pattern_of(node)); });
  }

  void read_access() {
    read_list(table_, "backends", profile_.backends, named_by<Backend>);
    read_list(table_, "other_users", profile_.other_users, [](const Node& node) {
      return choice_of(node, detail::list("namespace", "docker")) == 0 ? Backend::kNamespace
                                                                       : Backend::kDocker;
    });
    table_.value("native_root", [this](const Node& node) { profile_.native_root = flag_of(node); });
    table_.value("confirm_native", [this](const Node& node) { profile_.confirm_native = flag_of(node); });
    read_list(table_, "permits", profile_.permits, named_by<Permit>);
    table_.value("shell", [this](const Node& node) { profile_.shell = path_of(text_of(node)); });
    read_list(table_, "images", profile_.images, pattern_of);
    table_.value("add_images", [this](const Node& node) {
      profile_.add_images =
          static_cast<base::AddImages>(choice_of(node, detail::list("none", "own", "shared")));
    });
  }

  void read_permissions() {
    table_.value("execute", [this](const Node& node) { profile_.execute = permission_of(node); });
    table_.value("writes", [this](const Node& node) { profile_.writes = permission_of(node); });
    base::Who approvers;
    if (table_.list("approvers", [&](const Node& node) { add_to(approvers, node, host_, table_); }))
      profile_.approvers = approvers;
    table_.value("approval_timeout", [this](const Node& node) {
      profile_.approval_seconds = ranged(base::parse_seconds, kSeconds)(node);
    });
    table_.value("require_reason", [this](const Node& node) {
      profile_.require_reason = flag_of(node);
      if (profile_.require_reason && !profile_.approvers)
        refuse_value("is for approvers, and the profile names none");
    });
    table_.list("record", [this](const Node& node) {
      Recorded& record = profile_.record;
      (choice_of(node, detail::list("programs", "reads")) == 0 ? record.programs : record.reads) = true;
    });
    table_.list("rules", [this](const Node& node) { read_rule(node); });
    table_.value("tools", [this](const Node& node) {
      Tools& tools = profile_.tools;
      if (node.is_array() || !inherits_tools_) tools.allow.clear();
      if (node.is_array()) {
        for (const Node& name : *node.as_array()) tools.allow.push_back(pattern_of(name));
        return;
      }
      table_.within(node, "tools", [&tools](TableReader& table) {
        read_list(table, "allow", tools.allow, pattern_of);
        add_patterns(table, "confirm", tools.confirm);
        add_patterns(table, "deny", tools.deny);
      });
    });
  }

  void read_rule(const Node& table) {
    Rule rule{.line = table.source().begin.line};
    TableReader reader(table, "rules.", problems_);
    const bool has_prefix = reader.value("prefix", [&](const Node& node) { rule.prefix = prefix_of(node); });
    const bool has_action =
        reader.value("action", [&](const Node& node) { rule.action = rule_action_of(node); });
    reader.value("reason", [&](const Node& node) { rule.reason = text_of(node); });
    reader.finish();
    if (!has_prefix || !has_action) refuse_value("a rule needs a prefix and an action");
    profile_.rules.push_back(std::move(rule));
  }

  /// With no ".", no repeated or last slash, and "~" replaced.
  [[nodiscard]] std::string path_of(std::string text) const {
    if (text == "~" || text.starts_with("~/")) {
      const base::Who& callers = profile_.callers;
      const bool one = callers.uids.size() == 1 && callers.gids.empty() && !callers.everyone;
      const auto home = one ? host_.home_of(callers.uids[0]) : std::nullopt;
      if (!home)
        refuse_value(fmt::format("'{}' is ambiguous: ~ needs a profile of one user, who has a home", text));
      text = *home + text.substr(1);
    } else if (text.find_first_of("*?$\\") != std::string::npos || text.starts_with('~') ||
               text.starts_with(' ') || text.ends_with(' ')) {
      refuse_value(
          fmt::format("'{}' must be a plain path: no pattern, variable, backslash or space around it", text));
    }
    std::string path;
    for (const std::string& part : base::split(text, '/')) {
      if (part == ".." || part.find_first_of("*?") != std::string::npos)
        refuse_value(fmt::format("'{}' must be a plain path, with no '..' or pattern", text));
      if (part != ".") path.append("/").append(part);
    }
    if (path.size() >= PATH_MAX || (path.empty() && !text.starts_with('/')))
      refuse_value(fmt::format("'{:.100}' names no file", text));
    if (path.empty()) return "/";
    return text.starts_with('/') ? path : path.substr(1);
  }

  std::string host_path_of(const Node& node, const std::string& text) {
    std::string path = path_of(text);
    if (!path.starts_with('/')) refuse_value(fmt::format("'{}' must be an absolute path", path));
    if (!host_.exists(path)) table_.warn(node, fmt::format("{} does not exist on this host", path));
    return path;
  }

  /// A file's name can really hold a no-break space, so a path is covered both as it stands and as it looks.
  void read_covered(std::string_view key, const std::function<void(const std::string&)>& add) {
    table_.list(key, [&](const Node& node) {
      const std::string text = text_of(node);
      add(as_typed(text));
      if (as_typed(text) != text) add(text);
    });
  }

  [[nodiscard]] std::string hidden_path_of(const std::string& text) const {
    std::string path = path_of(text);
    if (!path.starts_with('/')) return path;
    if (base::is_within(path, "/workspace") && !host_.exists("/workspace"))
      refuse_value(fmt::format("'{}' would be a path on the host: write it relative to the workspace", path));
    base::check_shareable(path);  // Nothing there is masked.
    return host_.real_path(path);
  }

  /// The links before the first wildcard are resolved.
  [[nodiscard]] std::string hidden_pattern_of(const std::string& text) const {
    check_pattern_syntax(text);
    if (!text.starts_with('/') && !text.starts_with("~/")) return text;
    const std::size_t end = text.rfind('/', text.find_first_of("*?"));
    return (end == 0 ? "" : hidden_path_of(text.substr(0, end))) + text.substr(end);
  }

  void read_paths() {
    Texts aliases;
    Texts real_paths;
    const bool has_workspaces = read_list(table_, "workspaces", profile_.workspaces, [&](const Node& node) {
      const std::string text = text_of(node);
      const std::string below = text.size() > 2 && text.ends_with("/*") ? "/*" : "";
      const std::string path = host_path_of(node, text.substr(0, text.size() - below.size()));
      const std::string real = host_.real_path(path);
      if (real != path) aliases.push_back(path + below);
      return real + below;
    });
    if (has_workspaces) profile_.workspace_aliases = aliases;
    const bool has_read_only =
        read_list(table_, "read_only_paths", profile_.read_only_paths, [&](const Node& node) {
          std::string path = host_path_of(node, text_of(node));
          base::check_shareable(real_paths.emplace_back(host_.real_path(path)));
          if (real_paths.size() > base::kMaxReadOnlyPaths)
            refuse_value(fmt::format("may hold {} paths", base::kMaxReadOnlyPaths));
          return path;
        });
    if (has_read_only) profile_.real_read_only_paths = real_paths;
    std::size_t writable = 0;
    read_list(table_, "writable_paths", profile_.writable_paths, [&](const Node& node) {
      std::string real = host_.real_path(host_path_of(node, text_of(node)));
      base::check_shareable(real);
      if (++writable > base::kMaxWritablePaths)
        refuse_value(fmt::format("may hold {} paths", base::kMaxWritablePaths));
      return real;
    });
    read_covered("hidden_paths", [this](const std::string& text) {
      if (text.find_first_of("*?") == std::string::npos)
        return profile_.hidden_paths.push_back(hidden_path_of(text));
      profile_.hidden_patterns.push_back(hidden_pattern_of(text));
    });
    read_covered("protected_paths", [this](const std::string& text) {
      const std::string path = path_of(text);
      if (path.starts_with('/')) refuse_value(fmt::format("'{}' must be relative to the workspace", path));
      profile_.protected_paths.push_back(path);
    });
  }

  template <class T>
  void read_limit(std::string_view key, Limit<T>& limit, const Parse<T>& parse) {
    table_.value(key, [&](const Node& node) {
      limit.named = true;
      if (!node.is_table()) return (void)(limit.ceiling = limit.default_value = parse(node));
      bool has_default = false;
      bool has_max = false;
      limit.ceiling.reset();
      table_.within(node, key, [&](TableReader& table) {
        has_default = table.value("default", [&](const Node& value) { limit.default_value = parse(value); });
        has_max = table.value("max", [&](const Node& value) {
          if (value.value<std::string>() != "unlimited") limit.ceiling = parse(value);
        });
      });
      if (!has_max) refuse_value(R"(has no max, which is ambiguous: give one, or max = "unlimited")");
      if (!limit.ceiling || limit.default_value <= *limit.ceiling) return;
      if (has_default) refuse_value("its default is above its max");
      limit.default_value = *limit.ceiling;
    });
  }

  void read_limits() {
    read_limit("timeout", profile_.timeout_seconds, ranged(base::parse_seconds, kSeconds));
    table_.value("network_idle_timeout", [this](const Node& node) {
      profile_.network_idle_seconds = ranged(base::parse_seconds, kSeconds)(node);
    });
    table_.value("idle_stop", [this](const Node& node) {
      profile_.idle_stop_seconds = ranged(base::parse_seconds, kSeconds)(node);
    });
    read_limit("cpus", profile_.cpus, ranged(base::parse_number, base::kCpus));
    read_limit("memory", profile_.memory_bytes, size_from(base::kMemoryBytes.least));
    read_limit("pids", profile_.pids, ranged(base::parse_count, base::kPids));
    read_limit("scratch", profile_.scratch_bytes, size_from(base::kScratchBytes.least));
    read_limit("disk", profile_.disk_bytes, size_from(base::kDiskBytes.least));
    read_limit("file_size", profile_.file_bytes, size_from(base::kFileBytes.least));
    read_limit("capture", profile_.capture_bytes, size_from(0));
    read_limit("save", profile_.save_bytes, size_from(0));
    read_limit("body_chars", profile_.body_chars, ranged(base::parse_count, kAnyCount));
    read_limit("preview_chars", profile_.preview_chars, ranged(base::parse_count, kAnyCount));
    read_limit("tool_calls", profile_.tool_calls, ranged(base::parse_count, kAnyCount));
    const auto count = ranged(base::parse_count, kSomeCount);
    table_.value("concurrency", [&](const Node& node) { profile_.concurrency = count(node); });
    table_.value("sandboxes",
                 [&](const Node& node) { profile_.sandboxes = ranged(base::parse_count, kAnyCount)(node); });
  }

  void read_interpreters(TableReader& table) {
    for (std::size_t index = 0; index < kNames<Language>.size(); ++index) {
      table.value(kNames<Language>[index],
                  [&](const Node& node) { profile_.interpreters[index] = path_of(text_of(node)); });
    }
  }

  void read_preload(TableReader& table) {
    for (std::size_t index = 0; index < kNames<Language>.size(); ++index) {
      read_list(table, kNames<Language>[index], profile_.preload[index], [](const Node& node) {
        std::string name = text_of(node);
        const auto plain = [](unsigned char letter) {
          return std::isalnum(letter) != 0 ||
                 std::string_view("_.-:/@").find(static_cast<char>(letter)) != std::string_view::npos;
        };
        if (name.empty() || name.starts_with('.') || name.starts_with('/') ||
            !std::ranges::all_of(name, plain))
          refuse_value(fmt::format("'{}' must be one module's name", name));
        return name;
      });
    }
  }

  void read_environment(TableReader& table) {
    Environment& env = profile_.env;
    read_list(table, "passed", env.passed, pattern_of);
    add_patterns(table, "barred", env.barred);
    table.value("set", [&](const Node& set) {
      table.within(set, "set", [&env](TableReader& variables) {
        variables.each([&env](const std::string& name, const Node& node) {
          if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos)
            refuse_value("is not a variable's name");
          std::erase_if(env.set, [&name](const auto& inherited) { return inherited.name == name; });
          env.set.push_back({name, node.is_integer() ? quantity_of(node) : text_of(node)});
        });
      });
    });
  }

  const Host& host_;
  std::vector<Problem>& problems_;
  Profile& profile_;
  const bool inherits_tools_ = profile_.line_of("tools") > 0;
  TableReader table_;
};

/// The table of that name, and then each that it extends in turn.
std::vector<const Node*> lineage_of(const std::string& name, const toml::table& profiles,
                                    std::vector<Problem>& problems) {
  std::vector<std::string_view> names;
  for (const auto& [key, table] : profiles) names.push_back(key.str());
  std::vector<const Node*> lineage{profiles.get(name)};
  for (std::size_t index = 0; index < lineage.size(); ++index) {
    TableReader(*lineage[index], "", problems).value("extends", [&](const Node& node) {
      const std::string wanted = text_of(node);
      const Node* const extended = profiles.get(wanted);
      if (extended == nullptr)
        refuse_value(
            fmt::format("there is no profile '{}'; the nearest is '{}'", wanted, nearest(wanted, names)));
      if (std::ranges::count(lineage, extended) > 0)
        refuse_value("these profiles extend each other in a circle");
      lineage.push_back(extended);
    });
  }
  return lineage;
}

/// They come first, as they give the meaning of "~" in what the profile extends too.
void read_callers(const std::vector<const Node*>& lineage, const Host& host, Profile& profile,
                  std::vector<Problem>& problems) {
  for (const Node* const node : lineage) {
    TableReader table(*node, "", problems);
    if (table.list("callers", [&](const Node& caller) { add_to(profile.callers, caller, host, table); }))
      return;
  }
}

bool is_extended(const std::string& name, const toml::table& profiles) {
  return std::any_of(profiles.begin(), profiles.end(), [&name](const auto& other) {
    return other.second.is_table() &&
           (*other.second.as_table())["extends"].template value<std::string>() == name;
  });
}

}  // namespace

Profile read_profile(const std::string& name, const toml::table& profiles, const Host& host,
                     std::vector<Problem>& problems) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  const std::vector<const Node*> lineage = lineage_of(name, profiles, problems);
  const std::uint32_t line = lineage[0]->source().begin.line;
  if (name.empty() || name.size() > 64 || name.find_first_not_of(kLetters) != std::string::npos)
    problems.push_back({line, "a profile's name must be 1 to 64 letters, digits, - and _"});
  Profile profile{.name = name};
  read_callers(lineage, host, profile, problems);
  for (const Node* const table : std::views::reverse(lineage))
    ProfileReader(profile, *table, host, problems).read();
  if (profile.line_of("callers") == 0 && !is_extended(name, profiles))
    problems.push_back({line, fmt::format("profile '{}' has no callers, so nobody can use it", name), true});
  if (const auto key = profile.beyond_native();
      key && std::ranges::count(profile.backends, Backend::kNative) > 0) {
    problems.push_back(
        {profile.line_of(*key),
         fmt::format("the native back end cannot enforce {}, so this profile refuses every native command",
                     *key),
         true});
  }
  return profile;
}

}  // namespace pinfold::policy
