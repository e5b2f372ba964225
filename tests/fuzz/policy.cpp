// A policy file, shell text, and sizes and times.
#include "tests/support/policy.hpp"

#include "base/files.hpp"
#include "base/units.hpp"
#include "policy/change_rules.hpp"
#include "policy/shell.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

void run_policy(std::string_view input) {
  const policy::Parsed parsed = test::parse_on_paper(std::string(input));
  must(parsed.policy || !parsed.problems.empty());
  // What the monitor accepts, the supervisor must.
  if (parsed.policy) base::decode<policy::Policy>(base::encode(*parsed.policy));
  const policy::Policy loaded = parsed.policy.value_or(policy::Policy());
  for (const policy::Profile& profile : loaded.profiles)
    policy::judge_changes(profile, "/srv/a",
                          {{.path = std::string(input), .is_link = true}, {"/srv/b.git/c"}});
  policy::commands_in(input);
  for (const auto check : {+[](std::string_view text) { base::format_size(base::parse_size(text)); },
                           +[](std::string_view text) { must(base::parse_seconds(text) >= 0); }}) {
    try {
      check(input);
    } catch (const base::Failure&) {
      continue;  // Refused.
    }
  }
}

std::vector<std::string> policy_seeds() {
  std::vector<std::string> seeds{"a=1 b \"$x\"'y' && (c <<E\nd\nE\n) | if e; then f `g` 2>&1; fi # h",
                                 "1.5 GiB",
                                 "1h30m",
                                 "[=]",
                                 R"([profiles.p]
network = { default = { allow = "a.b:1" }, max = { allow = ["*.b:1"] } }
routes.r = { upstream = "https://a.b:1/c/", value_file = "/k", header = "K", prefix = "B ", variable = "V" })",
                                 R"([profiles.p]
workspaces = "/srv/*"
change_rules = [{ paths = ["a/**/?*", "/srv/*/b"], action = "deny" }, { max_deleted = 1, action = "confirm" }])",
                                 " é = 1",
                                 "a = {b = 1, =}"};
  for (const std::string name : {"grader", "laptop", "shared-host"})
    seeds.push_back(
        base::read_file(AT_FDCWD, PINFOLD_SOURCE_DIR "/docs/examples/policies/" + name + ".toml"));
  return seeds;
}

}  // namespace

const Target kPolicy{"policy", run_policy, policy_seeds};

}  // namespace pinfold::fuzz
