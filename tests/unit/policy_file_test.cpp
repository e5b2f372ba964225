#include <fmt/format.h>

#include "base/codec.hpp"
#include "policy/redactor.hpp"
#include "tests/support/host.hpp"
#include "tests/support/policy.hpp"

namespace pinfold::test {
namespace {

using ::testing::ElementsAre;

/// The keys start at line 3.
std::string with_keys(const std::string& keys) { return "[profiles.p]\ncallers = [\"ann\"]\n" + keys + "\n"; }

std::vector<std::string> problems_in(const std::string& text) {
  const policy::Parsed parsed = parse_on_paper(text);
  std::vector<std::string> lines;
  lines.reserve(parsed.problems.size());
  for (const policy::Problem& problem : parsed.problems)
    lines.push_back(
        fmt::format("{} {}: {}", problem.harmless ? "warning" : "error", problem.line, problem.message));
  EXPECT_EQ(parsed.policy.has_value(), std::ranges::all_of(parsed.problems, &policy::Problem::harmless));
  return lines;
}

policy::Profile profile_of(const std::string& keys) {
  EXPECT_THAT(problems_in(with_keys(keys)), ElementsAre());
  return parse_on_paper(with_keys(keys)).policy.value().profiles.at(0);
}

auto problem(const std::string& start, const std::string& words) {
  return ::testing::AllOf(::testing::StartsWith(start), HasSubstr(words));
}

TEST(PolicyFile, WhatIsLeftOutIsTheCautiousChoice) {
  const policy::Profile profile = profile_of("");
  EXPECT_EQ(profile.execute, policy::Permission::kConfirm);
  EXPECT_THAT(profile.backends, ElementsAre(Backend::kNamespace));
  EXPECT_THAT(profile.workspaces, ElementsAre());
  EXPECT_EQ(profile.network.ceiling, Network::kNone);
  EXPECT_EQ(profile.memory_bytes.ceiling, 1U << 30);
  EXPECT_FALSE(profile.native_root);
  EXPECT_THAT(profile_of("backends = []").backends, ElementsAre());
}

TEST(PolicyFile, AChangeRuleThatWouldNotMatchWhatItSeemsToIsAnError) {
  const auto rule = [](const std::string& keys) {
    return "workspaces = '/srv'\n[[profiles.p.change_rules]]\n" + keys;
  };
  const auto paths = [&](const std::string& list) { return rule("paths = " + list + "\naction = 'deny'"); };
  EXPECT_THAT(profile_of(paths("['a/*', '/link', '\u200bb']")).change_rules.at(0).paths,
              ElementsAre("a/*", "/srv", "b", "\u200bb"));
  for (const auto& [list, words] : {std::pair("''", "names no file"),
                                    {"'!a'", "exception"},
                                    {"'*.{c,h}'", "list each choice"},
                                    {R"('a\b')", "backslash"},
                                    {"'a, b'", "one pattern"},
                                    {"'../a'", "'..'"},
                                    {"'/Makefile'", "leave out the first slash"},
                                    {"'/workspace/a'", "leave out /workspace/"}})
    EXPECT_THAT(problems_in(with_keys(paths(list))),
                ElementsAre(problem("error 5: change_rules.paths", words)));
  for (const std::string& keys :
       {paths("[]"), paths("'a'\nmax_deleted = 1"), rule("paths = 'a'"), rule("action = 'deny'")})
    EXPECT_THAT(problems_in(with_keys(keys)), ElementsAre(problem("error 4: change_rules", "a rule")));
  EXPECT_THAT(problems_in(with_keys(rule("max_deleted = -1\naction = 'allow'"))),
              ElementsAre(problem("error 5", "max_deleted"), problem("error 6", "confirm")));
  EXPECT_THAT(problems_in(with_keys("workspace_mode = 'direct'\n" + paths("'a'"))),
              ElementsAre(problem("error 3: workspace_mode", "cannot judge")));
}

TEST(PolicyFile, SizesAndTimesLoadAsPeopleWriteThem) {
  for (const char* size :
       {R"("512MB")", R"("512 MiB")", R"("512m")", R"("0.5 GiB")", "536870912", R"("524288K")"}) {
    const auto limit = profile_of(fmt::format("memory = {}", size)).memory_bytes;
    EXPECT_EQ(limit.default_value, 512U << 20) << size;
    EXPECT_EQ(limit.ceiling, 512U << 20) << size;
  }
  for (const char* time : {R"("120s")", R"("2 min")", R"("2m")", "120", "120.0", R"("120")"})
    EXPECT_EQ(profile_of(fmt::format("timeout = {}", time)).timeout_seconds.ceiling, 120) << time;
  const auto pids = profile_of(R"(pids = { default = 9, max = "unlimited" })").pids;
  EXPECT_EQ(pids.default_value, 9U);
  EXPECT_EQ(pids.ceiling, std::nullopt);
}

TEST(PolicyFile, AnAmbiguousOrWrongValueIsRefusedByName) {
  for (const std::string line : {"memory = 512",
                                 R"(memory = "1,5G")",
                                 R"(memory = "-1G")",
                                 R"(memory = "5 parsecs")",
                                 "memory = { default = \"1G\" }",
                                 R"(memory = { default = "2G", max = "1G" })",
                                 R"(timeout = "1:30")",
                                 "timeout = 0",
                                 "timeout = nan",
                                 "cpus = true",
                                 "pids = 1.5",
                                 R"(execute = "yes")",
                                 "execute = true",
                                 R"(network = "all")",
                                 R"(workspaces = ["work"])",
                                 R"(workspaces = ["/srv/*/a"])",
                                 R"(workspaces = ["/srv/../etc"])",
                                 R"(workspaces = ["$HOME"])",
                                 R"(protected_paths = ["/etc"])",
                                 R"(approvers = "ann, root")",
                                 R"(images = ["a*b"])",
                                 R"(rules = [{ prefix = "rm *", action = "deny" }])",
                                 R"(rules = [{ prefix = "rm", action = "allow" }])"}) {
    EXPECT_THAT(problems_in(with_keys(line)), ElementsAre(problem("error 3", line.substr(0, line.find(' ')))))
        << line;
  }
}

TEST(PolicyFile, EveryErrorIsReportedWithItsLineAndTheNearestKey) {
  EXPECT_THAT(
      problems_in(
          "default_profile = \"q\"\n" +
          with_keys("memroy = \"1G\"\nbackends = [\"dokcer\"]\n[profiles.p.env]\nbared = []\n[audti]")),
      ElementsAre(problem("error 1", "'p'"), problem("error 4", "'memory'"), problem("error 5", "docker"),
                  problem("error 7", "barred'"), problem("error 8", "'audit'")));
  EXPECT_THAT(problems_in(with_keys("memory = 1G")), ElementsAre(problem("error 3", "quotes")));
  EXPECT_THAT(problems_in("version = 2\n" + with_keys("")), ElementsAre(problem("error 1", "version")));
  EXPECT_THAT(problems_in(with_keys("[audit]\nredact = ['(']")), ElementsAre(problem("error 4", "redact")));
  EXPECT_THAT(problems_in(""), ElementsAre(problem("error 1", "no profile")));
  EXPECT_THAT(problems_in("\xFF\xFE["), ElementsAre(problem("error 1", "UTF-16")));
}

TEST(PolicyFile, AStrayCharacterInATablesNameIsAnErrorWithItsLine) {
  for (const std::string name : {"=profiles.p", "profiles.é", "profiles.ж"}) {
    const policy::Parsed parsed = parse_on_paper("version = 1\n[" + name + "]");
    EXPECT_FALSE(parsed.policy);
    EXPECT_EQ(parsed.problems.at(0).line, 2U);
  }
}

TEST(PolicyFile, AnUnknownAccountGrantsNothingAndIsOnlyAWarning) {
  const std::string text =
      "[profiles.p]\ncallers = [\"bo\", \"@agents\", 12, \"$self\"]\nworkspaces = [\"/gone\", \"/link/\"]";
  EXPECT_THAT(problems_in(text), ElementsAre(problem("warning 2", "'bo'"), problem("warning 3", "/gone")));
  const policy::Profile profile = parse_on_paper(text).policy.value().profiles[0];
  EXPECT_THAT(profile.callers.uids, ElementsAre(12, 7));
  EXPECT_THAT(profile.callers.gids, ElementsAre(50));
  EXPECT_THAT(profile.workspaces, ElementsAre("/gone", "/srv"));
}

TEST(PolicyFile, TheExamplesLoadTheSameHoweverTheyAreSaved) {
  const auto encoded = [](const std::string& text) {
    return base::encode(parse_on_paper(text).policy.value());
  };
  for (const char* name : {"laptop", "shared-host", "grader"}) {
    const std::string text =
        read_text(fmt::format(PINFOLD_SOURCE_DIR "/docs/examples/policies/{}.toml", name));
    std::string windows;
    for (const char letter : text) windows.append(letter == '\n' ? " \t\r" : "").push_back(letter);
    for (const std::string& variant : {"\xEF\xBB\xBF" + text, windows, text.substr(0, text.size() - 1)})
      EXPECT_TRUE(encoded(variant) == encoded(text)) << name;
  }
}

TEST(PolicyFile, ARuleThatWasPastedIsReadAsIfTyped) {
  for (const char* prefix : {"\"git\u00A0push\"", "\"\u200Bgit\u202F push\"", "[\"git\", \"push\u00A0\"]"}) {
    const policy::Profile profile =
        profile_of(fmt::format("rules = [{{ prefix = {}, action = \"deny\" }}]", prefix));
    EXPECT_THAT(profile.rules.at(0).prefix, ElementsAre("git", "push")) << prefix;
  }
  EXPECT_THAT(problems_in(with_keys("rules = [{ prefix = \"rm \u2013rf\", action = \"deny\" }]")),
              ElementsAre(HasSubstr("error 3")));
}

TEST(PolicyFile, NoShippedProfileGivesUpIsolationUnasked) {
  for (const char* name : {"docs/examples/policies/laptop", "docs/examples/policies/shared-host",
                           "docs/examples/policies/grader", "packaging/debian/policy"}) {
    const policy::Policy shipped =
        parse_on_paper(read_text(fmt::format(PINFOLD_SOURCE_DIR "/{}.toml", name))).policy.value();
    for (const policy::Profile& profile : shipped.profiles) {
      const bool asks = profile.execute == policy::Permission::kConfirm;
      const bool native = std::ranges::count(profile.backends, Backend::kNative) > 0;
      EXPECT_TRUE(!native || asks || profile.confirm_native) << name << profile.name;
      EXPECT_TRUE(profile.network.ceiling != Network::kHost || asks) << name << profile.name;
      EXPECT_TRUE(native || profile.hidden_paths == shipped.profiles.at(0).hidden_paths)
          << name << profile.name;
    }
  }
}

TEST(Redactor, ReplacesMatchesOrOnlyTheirGroups) {
  const policy::Redactor redactor({R"(--password (\S+))", "sk-[a-z]+", "ab+c"});
  EXPECT_EQ(redactor.redact("x --password hunter2 sk-one sk-two y"),
            "x --password [redacted] [redacted] [redacted] y");
  EXPECT_EQ(redactor.redact("nothing"), "nothing");
  EXPECT_THAT(redactor.redact(std::vector<std::string>{"x", "--password", "hunter2", "y"}),
              ElementsAre("x", "--password", "[redacted]", "y"));
}

}  // namespace
}  // namespace pinfold::test
