#include "clients/cli/admin/replay.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include <fmt/format.h>

#include "audit/review/accounts.hpp"
#include "audit/review/change_entries.hpp"
#include "audit/review/formats.hpp"
#include "base/hosts.hpp"
#include "base/quoted_path.hpp"
#include "base/utf8.hpp"
#include "clients/cli/admin/policy.hpp"
#include "clients/cli/terminal.hpp"
#include "pinfold/error.hpp"
#include "policy/change_rules.hpp"
#include "policy/plan.hpp"
#include "protocol/codec.hpp"
#include "protocol/views.hpp"

namespace pinfold::admin {
namespace {

using policy::Permission;

constexpr std::string_view kReplayRow = "{:<20}  {:<12}  {:<12}  {:<8}  {}\n";
constexpr std::size_t kSubjectChars = 120;

struct Ruling {
  Permission action = Permission::kAllow;
  std::string cause{};
};

std::string_view word_for(Permission action) {
  if (action == Permission::kWarn) return "warned";
  return action == Permission::kDeny ? "refused" : "asked";
}

/// In a shell, the log's own mark would be a pattern, and so make the command uncertain.
Json without_marks(Json value) {
  constexpr std::string_view kMark = "[redacted]";
  if (value.is_array()) std::ranges::transform(value, value.begin(), without_marks);
  if (auto* const text = value.get_ptr<std::string*>()) {
    for (std::size_t at = text->find(kMark); at != std::string::npos; at = text->find(kMark, at))
      text->replace(at, kMark.size(), "redacted");
  }
  return value;
}

/// A record from before the log had `asked` has only what was decided.
Json asked_in(const Json& entry) {
  if (entry.contains("asked")) return entry["asked"];
  Json asked = Json::object();
  for (const char* key : {"profile", "backend", "image", "read_only_paths", "writable_paths", "user"}) {
    if (entry.contains(key)) asked[key] = entry[key];
  }
  if (const Json& network = member(member(entry, "enforced"), "network");
      member(entry, "backend") != "native")
    asked["network"] = network;
  return asked;
}

ExecRequest request_in(const Json& entry) {
  Json wire = asked_in(entry);
  for (const char* key : {"command", "argv", "code", "language", "workspace", "cwd", "permit"}) {
    if (entry.contains(key)) wire[key] = without_marks(entry[key]);
  }
  const Json names = member(wire, "env_names");
  for (const Json& name : names) wire["env"][text_of(name)] = "";
  return protocol::read_message<ExecRequest>(wire);
}

Ruling ruling_of(const std::optional<std::string>& confirm, const std::vector<std::string>& warned) {
  if (confirm) return {Permission::kConfirm, *confirm};
  return warned.empty() ? Ruling{} : Ruling{Permission::kWarn, fmt::format("{}", fmt::join(warned, "; "))};
}

class Replay {
 public:
  Replay(policy::Policy candidate, const AuditOptions& options)
      : policy_(std::make_shared<policy::Policy>(std::move(candidate))), options_(options) {}

  void add(const Json& entry) {
    if (member(entry, "status") == "refused" || member(entry, "status") == "waiting") return;
    std::optional<Ruling> ruling;
    try {
      ruling = judge(entry);
    } catch (const std::exception& error) {
      ruling = Ruling{Permission::kDeny, error.what()};
    }
    Filter filter = options_.filter;
    filter.all = true;
    if (!ruling || !filter.passes(entry)) return;
    ++judged_;
    if (member(entry, "type") == "exec" && !entry.contains("asked")) ++without_asked_;
    // What was asked or warned of at the time is no news.
    if (ruling->action == Permission::kAllow ||
        (ruling->action == Permission::kConfirm && entry.contains("decision")) ||
        (ruling->action == Permission::kWarn && entry.contains("warned")))
      return;
    list(entry, *ruling);
  }

  /// Returns whether anything would be refused or asked about.
  [[nodiscard]] bool sum_up() const {
    std::string text = fmt::format("{}{} calls were judged", by_cause_.empty() ? "" : "\n", judged_);
    text +=
        by_cause_.empty() ? ", and none would now be refused, asked about or warned of.\n" : ". By cause:\n";
    for (const auto& [cause, count] : std::views::reverse(by_cause_))
      text += fmt::format("{:>8} {:<8} {}\n", count, word_for(cause.first), base::printable(cause.second));
    cli::write_fully(options_.format == "json" ? STDERR_FILENO : STDOUT_FILENO, text);
    if (without_asked_ > 0)
      cli::say(fmt::format(
          "{} records do not have what was asked for, so their limits and variables were not judged",
          without_asked_));
    return !by_cause_.empty() && by_cause_.rbegin()->first.first >= Permission::kConfirm;
  }

 private:
  void list(const Json& entry, const Ruling& ruling) {
    std::string text;
    if (options_.format == "json") {
      text = json_line({{"now", word_for(ruling.action)}, {"cause", ruling.cause}, {"entry", entry}});
    } else {
      if (by_cause_.empty()) text = fmt::format(kReplayRow, "TIME", "ID", "CALLER", "NOW", "WHAT");
      text += fmt::format(kReplayRow, base::printable(text_in(entry, "time").substr(0, 19) + "Z"),
                          base::printable(text_in(entry, "id").substr(0, 12)),
                          base::printable(person_in(entry, "caller")), word_for(ruling.action),
                          base::printable(shortened(subject_of(entry), kSubjectChars)));
    }
    cli::write_fully(STDOUT_FILENO, text);
    ++by_cause_[{ruling.action, ruling.cause}];
  }

  /// The log has no groups but the first, so the others are those of this host's accounts.
  const base::Caller& caller_in(const Json& entry) {
    const Json& caller = member(entry, "caller");
    const auto [found, is_new] = callers_.try_emplace(text_in(caller, "uid") + ":" + text_in(caller, "gid"));
    if (is_new) {
      found->second = account_named(text_in(caller, "uid"));
      if (const Json& gid = member(caller, "gid"); gid.is_number_unsigned()) found->second.gid = gid;
    }
    return found->second;
  }

  /// For what a command did. It has the profile that it had, unless the candidate has no such one for the
  /// caller.
  const policy::Profile* profile_in(const Json& entry) {
    const base::Caller& caller = caller_in(entry);
    for (const std::optional<std::string>& name :
         {std::optional(text_in(entry, "profile")), std::optional<std::string>()}) {
      try {
        return &policy_->profile_for(caller, name);
      } catch (const Error&) {
        continue;
      }
    }
    return nullptr;
  }

  /// Nothing for an entry that no policy has a say in.
  std::optional<Ruling> judge(const Json& entry) {
    const std::string type = text_in(entry, "type");
    if (type == "exec" && entry.contains("profile")) {
      const policy::Plan plan = policy::decide(policy_, {}, caller_in(entry), request_in(entry));
      return ruling_of(plan.confirm, plan.warned);
    }
    if (type == "sandbox.create") return judge_sandbox(entry);
    const bool writes = type == "file.write" || type == "folder.write";
    if (!writes && type != "changes.create" && type != "tool.call" && type != "network.open")
      return std::nullopt;
    // With no profile, its command is refused already.
    const policy::Profile* const profile = entry.contains("caller") ? profile_in(entry) : nullptr;
    if (profile == nullptr) return std::nullopt;
    if (writes) return Ruling{profile->writes, profile->cite("writes") + " governs writes"};
    if (type == "changes.create") return judge_changes(*profile, entry);
    if (type == "network.open") return judge_connection(*profile, entry);
    const std::string tool = text_in(entry, "tool");
    return Ruling{profile->tool(tool), fmt::format("{} governs the tool {}", profile->cite("tools"), tool)};
  }

  Ruling judge_sandbox(const Json& entry) {
    const ExecRequest asked = request_in(entry);
    SandboxRequest request;
    protocol::copy_sandbox_fields(asked, request);
    request.env = asked.env;
    request.user = asked.user;
    const policy::Plan plan = policy::decide_sandbox(policy_, {}, caller_in(entry), request);
    return ruling_of(plan.confirm, plan.warned);
  }

  /// A large set comes in parts, and deletions count over all of them.
  std::optional<Ruling> judge_changes(const policy::Profile& profile, const Json& entry) {
    const std::string id = change_set_of(entry);
    for (const Json& file : member(entry, "files")) {
      const std::string path = text_in(file, "path");
      const bool had_content = file.contains("sha256_before");
      sets_[id].push_back(
          {.path = base::unquote_path(path).value_or(path),
           .deleted = member(file, "change") == "deleted" || (had_content && !file.contains("sha256_after")),
           .is_folder = member(file, "type") == "folder" && !had_content,
           .is_link = member(file, "type") == "link"});
    }
    if (member(entry, "part") != member(entry, "parts")) return std::nullopt;
    const policy::Verdict verdict = policy::judge_changes(profile, text_in(entry, "workspace"), sets_[id]);
    sets_.erase(id);
    return verdict.action == Permission::kAllow ? ruling_of({}, verdict.warned)
                                                : Ruling{verdict.action, verdict.rule};
  }

  static Ruling judge_connection(const policy::Profile& profile, const Json& entry) {
    const std::string route = text_in(entry, "route");
    const std::string server = text_in(entry, "to_host") + ":" + text_in(entry, "to_port");
    const bool is_listed = profile.network.ceiling == Network::kAllow
                               ? base::allows(profile.allowed_hosts, base::parse_authority(server))
                               : profile.network.ceiling != Network::kNone;
    if (route.empty() ? is_listed : std::ranges::count(profile.routes, route, &policy::Route::name) > 0)
      return {};
    return {profile.confirm_unlisted ? Permission::kConfirm : Permission::kDeny,
            fmt::format("{} does not list {}", profile.cite("network"), server)};
  }

  policy::Shared policy_;
  const AuditOptions& options_;
  std::map<std::string, base::Caller> callers_;
  std::map<std::string, std::vector<policy::ChangedPath>> sets_;
  std::map<std::pair<Permission, std::string>, std::uint64_t> by_cause_;
  std::uint64_t judged_ = 0;
  std::uint64_t without_asked_ = 0;
};

}  // namespace

int policy_replay(const std::string& path, const AuditOptions& options) {
  std::optional<policy::Policy> candidate = load_policy(path);
  if (!candidate) throw base::Failure(base::Cause::kInvalid, "the policy has errors");
  const base::Fd folder = open_log(options);
  Replay replay(std::move(*candidate), options);
  Entries entries(folder.get(), {options.filter.since, options.filter.until});
  const int code = read_whole(entries, options, [&replay](const Json& entry) { replay.add(entry); });
  return replay.sum_up() ? 1 : code;
}

}  // namespace pinfold::admin
