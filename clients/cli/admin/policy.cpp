#include "clients/cli/admin/policy.hpp"

#include <grp.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>

#include "audit/review/accounts.hpp"
#include "base/units.hpp"
#include "base/utf8.hpp"
#include "clients/cli/terminal.hpp"
#include "monitor/policy_file.hpp"
#include "pinfold/error.hpp"
#include "policy/plan.hpp"

namespace pinfold::admin {
namespace {

using policy::Texts;

std::string words_for(const base::Who& who) {
  Texts names;
  if (who.everyone) names.emplace_back("everyone");
  for (const uid_t uid : who.uids) names.push_back(name_of_uid(uid));
  for (const gid_t gid : who.gids) {
    const group* found = ::getgrgid(gid);
    names.push_back(found != nullptr ? fmt::format("@{}({})", found->gr_name, gid) : fmt::format("@{}", gid));
  }
  return names.empty() ? "no caller" : fmt::format("{}", fmt::join(names, ", "));
}

std::string words_for(const Texts& texts) {
  return texts.empty() ? "none" : fmt::format("{}", fmt::join(texts, ", "));
}

std::string words_for(policy::Permission permission) {
  return std::string(policy::kPermissionNames.at(static_cast<std::size_t>(permission)));
}

std::string widest_network(const policy::Profile& profile) {
  const Network ceiling = profile.network.ceiling.value();
  if (ceiling == Network::kAllow) return "the allow-list (" + words_for(profile.allowed_hosts) + ")";
  const bool native = std::ranges::count(profile.backends, Backend::kNative) > 0 && !profile.beyond_native();
  if (!native || ceiling == Network::kHost) return std::string(name_of(ceiling));
  return profile.backends.size() == 1 ? "host" : fmt::format("{}, but host on native", name_of(ceiling));
}

/// Empty for a profile that leaves the mode to the request.
std::string floor_of(const policy::Profile& profile) {
  if (profile.workspace_mode == WorkspaceMode::kDirect) return "";
  const std::size_t rules = profile.change_rules.size();
  return fmt::format("; at least {}, with {} change rule{}", name_of(profile.workspace_mode), rules,
                     rules == 1 ? "" : "s");
}

class Explanation {
 public:
  Explanation(const policy::Plan& plan, const ExplainOptions& options)
      : plan_(plan), profile_(*plan.profile), asked_(options.request), path_(options.path) {}

  std::string write() && {
    add("profile", profile_.name, "callers", asked_.profile.has_value());
    add_permissions();
    add_place();
    add_limits();
    for (const auto& [name, value] : plan_.request.env)
      add("env", name, asked_.env.contains(name) ? "env.passed" : "env.set", asked_.env.contains(name));
    return std::move(text_);
  }

 private:
  /// `key` is the profile's key that gave the value, or with `asked` allowed it.
  void add(std::string_view name, std::string_view value, std::string_view key, bool asked = false) {
    std::uint32_t line = asked ? 0 : profile_.line_of(fmt::format("{}.default", key));
    if (line == 0) line = profile_.line_of(key);
    const std::string source = line > 0 ? fmt::format("{}:{} ({})", path_, line, key) : "the default";
    add_row(name, value, (asked ? "the request, within " : "") + source);
  }

  void add_row(std::string_view name, std::string_view value, std::string_view source) {
    text_ += base::printable(fmt::format("  {:<14}{:<32}  {}", name, value, source)) + "\n";
  }

  void add_permissions() {
    add("execute", words_for(profile_.execute), "execute");
    add("writes", words_for(profile_.writes), "writes");
    if (plan_.confirm || profile_.writes == policy::Permission::kConfirm)
      add("approvers", profile_.approvers ? words_for(*profile_.approvers) : "the calling host", "approvers");
    if (asked_.code)
      add("interpreter", *plan_.request.interpreter,
          fmt::format("interpreters.{}", name_of(*plan_.request.language)), asked_.interpreter.has_value());
    if (asked_.command) add("shell", *plan_.request.shell, "shell", asked_.shell.has_value());
    for (const Permit permit : plan_.request.permit) add("permit", name_of(permit), "permits", true);
    if (profile_.record.programs) add("record", "programs", "record");
    if (profile_.record.reads) add("record", "reads", "record");
    for (const std::string& warning : plan_.warned) add_row("warning", warning, "");
    if (profile_.concurrency) add("concurrency", std::to_string(*profile_.concurrency), "concurrency");
  }

  void add_place() {
    add("backend", name_of(plan_.backend), "backends", asked_.backend.has_value());
    if (plan_.image) add("image", *plan_.image, "images", asked_.image.has_value());
    if (asked_.user) add("user", *asked_.user, "other_users", true);
    add("workspace", asked_.workspace.value_or("an empty scratch folder"),
        asked_.workspace ? "workspaces" : "", asked_.workspace.has_value());
    for (const std::string& path : plan_.request.read_only_paths)
      add("read-only", path, "read_only_paths", std::ranges::count(profile_.read_only_paths, path) == 0);
    for (const std::string& path : plan_.request.writable_paths)
      add("writable", path, "writable_paths", std::ranges::count(profile_.writable_paths, path) == 0);
    if (!profile_.hidden_paths.empty()) add("hidden", words_for(profile_.hidden_paths), "hidden_paths");
    if (!profile_.hidden_patterns.empty()) add("hidden", words_for(profile_.hidden_patterns), "hidden_paths");
    if (!profile_.protected_paths.empty())
      add("protected", words_for(profile_.protected_paths), "protected_paths");
    add_changes();
    add("network", name_of(plan_.network), "network", asked_.network.has_value());
    if (plan_.network != Network::kAllow) return;
    add("allow", words_for(plan_.allow_hosts), "network", !asked_.allow_hosts.empty());
    for (const policy::Route& route : profile_.routes)
      add("route", fmt::format("{} to {}:{}{}", route.name, route.host, route.port, route.path), "routes");
  }

  void add_changes() {
    const bool by_rules = !profile_.change_rules.empty() && profile_.line_of("workspace_mode") == 0;
    add("mode", name_of(plan_.workspace_mode), by_rules ? "change_rules" : "workspace_mode",
        asked_.workspace_mode.has_value());
    for (const policy::ChangeRule& rule : profile_.change_rules) {
      const std::string what =
          rule.max_deleted ? fmt::format("over {} deleted", *rule.max_deleted) : words_for(rule.paths);
      add_row("change rule", fmt::format("{} {}", words_for(rule.action), what),
              fmt::format("{}:{} (change_rules)", path_, rule.line));
    }
  }

  void add_limits() {
    const Limits& limits = plan_.limits;
    const bool cut = asked_.timeout_seconds && plan_.timeout.source == DeadlineSource::kPolicy;
    add("timeout", fmt::format("{} s{}", plan_.timeout.seconds, cut ? ", cut to the ceiling" : ""),
        cut && profile_.line_of("timeout.max") > 0 ? "timeout.max" : "timeout",
        asked_.timeout_seconds && !cut);
    add("cpus", fmt::format("{}", *limits.cpus), "cpus", asked_.limits.cpus.has_value());
    add("memory", base::format_size(*limits.memory_bytes), "memory", asked_.limits.memory_bytes.has_value());
    add("pids", std::to_string(*limits.pids), "pids", asked_.limits.pids.has_value());
    if (limits.disk_bytes)
      add("disk", base::format_size(*limits.disk_bytes), "disk", asked_.limits.disk_bytes.has_value());
    if (limits.scratch_bytes)
      add("scratch", base::format_size(*limits.scratch_bytes), "scratch",
          asked_.limits.scratch_bytes.has_value());
    if (limits.file_bytes)
      add("file_size", base::format_size(*limits.file_bytes), "file_size",
          asked_.limits.file_bytes.has_value());
    add("capture", base::format_size(plan_.head_bytes) + " from each end", "capture");
    add("save", base::format_size(plan_.save_bytes), "save", asked_.capture.save_bytes.has_value());
    add("body_chars", std::to_string(plan_.max_chars), "body_chars");
    add("preview_chars", std::to_string(plan_.preview_chars), "preview_chars");
  }

  const policy::Plan& plan_;
  const policy::Profile& profile_;
  const ExecRequest& asked_;
  const std::string& path_;
  std::string text_;
};

base::Caller caller_for(const ExplainOptions& options) {
  base::Caller caller = account_named(options.caller.value_or(std::to_string(::geteuid())));
  for (const std::string& name : options.groups) {
    const group* found = ::getgrnam(name.c_str());
    if (found == nullptr && name.find_first_not_of("0123456789") != std::string::npos)
      throw base::Failure(base::Cause::kNotFound, "there is no group '" + name + "' on this host");
    caller.groups.push_back(found != nullptr ? found->gr_gid : static_cast<gid_t>(base::parse_count(name)));
  }
  return caller;
}

}  // namespace

std::optional<policy::Policy> load_policy(const std::string& path) {
  monitor::PolicyFile file = monitor::read_policy_file(path, ::geteuid());
  for (const policy::Problem& problem : file.parsed.problems)
    cli::write_fully(STDERR_FILENO, monitor::describe(path, problem) + "\n");
  if (::geteuid() == 0 && !file.exposure.empty())
    cli::write_fully(STDERR_FILENO, monitor::describe(path, {1, file.exposure, true}) + "\n");
  return std::move(file.parsed.policy);
}

int policy_check(const std::vector<std::string>& paths) {
  int code = 0;
  for (const std::string& path : paths) {
    const auto loaded = load_policy(path);
    if (!loaded) {
      code = 1;
      continue;
    }
    cli::write_fully(STDOUT_FILENO, fmt::format("{}: ok, SHA-256 {}\n", base::printable(path), loaded->hash));
    for (const policy::Profile& profile : loaded->profiles) {
      Texts backends;
      for (const Backend backend : profile.backends) backends.emplace_back(name_of(backend));
      cli::write_fully(
          STDOUT_FILENO,
          base::printable(fmt::format(
              "  {}: for {}; back ends {}; workspaces {}; execute {}; writes {}; network at most {}{}",
              profile.name, words_for(profile.callers), words_for(backends), words_for(profile.workspaces),
              words_for(profile.execute), words_for(profile.writes), widest_network(profile),
              floor_of(profile))) +
              "\n");
    }
  }
  return code;
}

int policy_explain(const ExplainOptions& options) {
  auto loaded = load_policy(options.path);
  if (!loaded) throw base::Failure(base::Cause::kInvalid, "the policy has errors");
  const base::Caller caller = caller_for(options);
  ExecRequest request = options.request;
  if (!request.command && !request.code && request.argv.empty())
    request.command = "";  // Which no rule matches.
  for (std::string& path : request.read_only_paths) path = monitor::real_path(path);
  try {
    const policy::Plan plan =
        policy::decide(std::make_shared<policy::Policy>(std::move(*loaded)), {}, caller, request);
    const std::string verdict =
        plan.confirm ? fmt::format("needs approval for {}: {}", name_of_uid(caller.uid), *plan.confirm)
                     : "allowed for " + name_of_uid(caller.uid);
    cli::write_fully(STDOUT_FILENO, base::printable(verdict) + "\n" + Explanation(plan, options).write());
    return 0;
  } catch (const Error& error) {
    cli::write_fully(STDOUT_FILENO, fmt::format("refused for {} ({}): {}\n", name_of_uid(caller.uid),
                                                name_of(error.code()), base::printable(error.what())));
    return 1;
  }
}

}  // namespace pinfold::admin
