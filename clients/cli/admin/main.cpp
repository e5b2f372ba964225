// pinfold-admin: what `pinfold policy` and `pinfold audit` become.

#include "audit/review/accounts.hpp"
#include "audit/review/formats.hpp"
#include "base/quoted_path.hpp"
#include "clients/cli/admin/audit.hpp"
#include "clients/cli/admin/policy.hpp"
#include "clients/cli/admin/replay.hpp"
#include "clients/cli/options.hpp"
#include "monitor/policy_file.hpp"

namespace pinfold::admin {
namespace {

using cli::as_is;
using cli::Command;

constexpr const char* kPolicyExamples = R"(Examples:
  pinfold policy check /etc/pinfold/policy.toml
  pinfold policy explain policy.toml --caller ann --workspace /srv/work/a --memory 2G -- git push
  pinfold policy replay candidate.toml --since 7d

Each exits with 1 for a bad file or a refusal.)";

constexpr const char* kAuditExamples = R"(Examples:
  pinfold audit list --since 2h --caller ann --status refused
  pinfold audit list --path /srv/work/a/deploy.key
  pinfold audit show 3f9a1c0b77de
  pinfold audit policy 3f9a1c0b77de
  pinfold audit verify --key public.key --checkpoint kept.jsonl
  pinfold audit report -o report.html)";

template <class T, class Parse>
void add_repeatable(Command app, const std::string& name, const std::string& type, const std::string& help,
                    std::vector<T>& values, Parse parse) {
  app.option(name, type, help + "; repeatable",
             [&values, parse](const std::string& text) { values.emplace_back(parse(text)); });
}

void add_filters(Command app, Filter& filter) {
  app.value("--since", "WHEN", "Such as 2h, 2026-01-31 or 2026-01-31T14:00+01:00; UTC by default",
            filter.since, parse_moment);
  app.value("--until", "WHEN", "The same", filter.until, parse_moment);
  add_repeatable(app, "--caller", "USER", "By name or uid", filter.callers,
                 [](const std::string& name) { return account_named(name).uid; });
  add_repeatable(
      app, "--status", "NAME",
      "A result's; or refused, running, waiting, applied, undone, failed, limit_hit, warned, blocked",
      filter.statuses, parse_status);
  add_repeatable(app, "--backend", "NAME", "namespace, docker or native", filter.backends,
                 [](const std::string& name) { return name_of(cli::named<Backend>(name)); });
  add_repeatable(app, "--profile", "NAME", "The policy's profile", filter.profiles, as_is);
  add_repeatable(app, "--label", "NAME[=VALUE]", "Has this label", filter.labels, as_is);
  add_repeatable(app, "--text", "TEXT", "Holds this text, in any letter case", filter.texts, as_is);
}

void add_evidence(Command app, VerifyOptions& options) {
  app.value("--key", "FILE", "The public key, or its hex [the one beside the log]", options.key, as_is);
  add_repeatable(app, "--checkpoint", "FILE", "Checkpoints that were kept elsewhere",
                 options.checkpoint_files, as_is);
}

class AdminLine {
 public:
  void define_policy(Command root) {
    Command parent = root.add("policy", "Check a policy file, explain what it permits, or try it on a log",
                              {}, kPolicyExamples);
    parent.add("check", "Report every error, with its line", [this] { return policy_check(files_); })
        .argument("file", "The policy files", files_);
    Command app =
        parent.add("explain", "Show the plan or the refusal for a request, and the line behind each value",
                   [this] { return policy_explain(explain); });
    app.argument("file", "The policy file", explain.path);
    app.value("--caller", "USER", "By name or uid [you]", explain.caller, as_is);
    add_repeatable(app, "--group", "GROUP", "Take the caller to be in this group too", explain.groups, as_is);
    cli::add_exec_options(app, explain.request);
    Command replay =
        add(parent, "replay", "List the calls in a log that this policy would refuse, ask about or warn of",
            [this](const AuditOptions& options) { return policy_replay(explain.path, options); });
    replay.argument("file", "The candidate policy file", explain.path);
    add_filters(replay, audit_.filter);
    replay.flag("--json", "One JSON object a line", json_);
  }

  void define_audit(Command root) {
    const Command parent = root.add("audit", "Verify, search or report on the log", {}, kAuditExamples);
    add_state_dir(parent);
    add_evidence(add(parent, "verify", "Find the first record that was altered; exits with 1 if there is one",
                     audit_verify),
                 audit_.verify);
    Command list =
        add(parent, "list", "List commands and refusals, in the order that they ended", audit_list);
    add_listing(list);
    list.option("--path", "PATH",
                "Only the calls that changed or read this file, or any in this folder; repeatable",
                [this](const std::string& path) {
                  audit_.paths.push_back(base::normal_path(cli::absolute(path)));
                  audit_.paths.push_back(base::normal_path(monitor::real_path(cli::absolute(path))));
                });
    list.flag("--all", "Also sandbox events, file transfers, policy loads and the like", audit_.filter.all);
    list.value("--format", "NAME", "table, json (an object a line), csv or ocsf [table]", audit_.format,
               [](const std::string& name) { return format_named(name).name; });
    list.flag("--json", "The same as --format json", json_);
    Command show =
        add(parent, "show", "Tell the whole story of a call, or of a sandbox and its calls", audit_show);
    show.argument("id", "An id, or its start", audit_.id);
    show.flag("--json", "One JSON object a line", json_);
    add_listing(add(parent, "export", "Write OCSF process, file and network events for a SIEM, one a line",
                    [](AuditOptions options) {
                      options.format = "ocsf";
                      return audit_list(options);
                    }));
    Command report =
        add(parent, "report", "Write one HTML page with the verdict, summaries and every call", audit_report);
    report.value("-o,--output", "FILE", "[stdout]", audit_.output, as_is);
    add_filters(report, audit_.filter);
    add_evidence(report, audit_.verify);
    add(parent, "policy", "Print the text of a policy that was in force", audit_policy)
        .optional_argument("id", "Its hash, a call's id, or the start of either [the newest]", audit_.id);
    add(parent, "key", "Print the public key, to keep elsewhere", audit_key);
    add(parent, "checkpoint", "Print the newest checkpoint, to keep elsewhere", audit_checkpoint);
  }

  ExplainOptions explain;

 private:
  void add_state_dir(Command app) {
    app.value("--state-dir", "DIR", "The daemon's [/var/lib/pinfold; a user's: ~/.local/state/pinfold]",
              audit_.state_dir, cli::absolute);
  }

  Command add(Command parent, const std::string& name, const std::string& help,
              const std::function<int(const AuditOptions&)>& action) {
    Command app = parent.add(name, help, [this, action] {
      if (json_) audit_.format = "json";
      return action(audit_);
    });
    add_state_dir(app);
    app.flag("--partial", "Accept a log whose oldest files have been archived", audit_.verify.partial);
    return app;
  }

  void add_listing(Command app) {
    add_filters(app, audit_.filter);
    app.flag("-f,--follow", "Then wait, and add each as it ends", audit_.follow);
  }

  std::vector<std::string> files_;
  AuditOptions audit_;
  bool json_ = false;
};

}  // namespace
}  // namespace pinfold::admin

int main(int argc, char** argv) {
  pinfold::admin::AdminLine line;
  return pinfold::cli::run_program({argv + 1, argv + argc}, [&](pinfold::cli::Command root) {
    line.define_policy(root);
    line.define_audit(root);
    return argc > 2 && std::string_view(argv[2]) == "explain" ? &line.explain.request.argv : nullptr;
  });
}
