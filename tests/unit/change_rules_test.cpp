#include "policy/change_rules.hpp"

#include <fmt/format.h>

#include "tests/support/host.hpp"
#include "tests/support/policy.hpp"

namespace pinfold::test {
namespace {

using policy::ChangedPath;
using policy::Permission;

class ChangeRules : public ::testing::Test {
 protected:
  [[nodiscard]] policy::Verdict verdict(const std::string& rules,
                                        const std::vector<ChangedPath>& paths) const {
    const policy::Parsed parsed = parse_on_paper(
        fmt::format("[profiles.p]\ncallers = 'ann'\nworkspaces = '{}'\nchange_rules = [{}]", allowed, rules));
    return policy::judge_changes(parsed.policy.value().profiles.at(0), workspace, paths);
  }

  [[nodiscard]] bool matches(const std::string& pattern, const ChangedPath& path) const {
    return verdict(fmt::format("{{ paths = '{}', action = 'deny' }}", pattern), {path}).action ==
           Permission::kDeny;
  }

  std::string allowed = "/srv";
  std::string workspace = "/srv/app";
};

TEST_F(ChangeRules, PatternsMatchAsInGitignore) {
  struct Case {
    const char* pattern;
    const char* matching;
    const char* other;
  };
  for (const Case& each : std::initializer_list<Case>{{"b", "b", "ab"},
                                                      {".env", "x/y/.env", "x/.envrc"},
                                                      {"*.lock", "a/.lock", "a.lock.txt"},
                                                      {"secrets", "a/secrets/b/c", "a/secrets2/b"},
                                                      {"build/", "build/a", "a/builds"},
                                                      {"./ci/run", "ci/run", "ci/x/run"},
                                                      {"src/*.c", "src/a.c", "src/x/a.c"},
                                                      {"src/**/*.c", "src/a.c", "src/a.h"},
                                                      {"src/**/**/*.c", "src/x/y/a.c", "lib/x/a.c"},
                                                      {"**/a/b", "a/a/b", "a/c/b"},
                                                      {"docs/**", "docs/a/b", "doc/a"},
                                                      {"a?c", "aéc", "ac"},
                                                      {"a*b*c", "abcbc", "abcb"},
                                                      {"/srv/app/a", "a/b", "b/a"},
                                                      {"/srv/*/a", "a", "b/a"},
                                                      {"/link", "a", "/opt/a"}}) {
    EXPECT_TRUE(matches(each.pattern, {each.matching})) << each.pattern;
    EXPECT_FALSE(matches(each.pattern, {each.other})) << each.pattern;
  }
  EXPECT_TRUE(matches("**", {"a"}));
}

TEST_F(ChangeRules, AnyBytesMakeANameAndNoNameIsCostly) {
  EXPECT_TRUE(matches("*.key", {"a\nb\xff\x80.key"}));
  EXPECT_TRUE(matches("a?.key", {"a\xff.key"}));
  EXPECT_FALSE(matches("*.key", {"a.key\n"}));
  // Neither would end with a matcher that backtracks.
  EXPECT_FALSE(matches("*a*a*a*a*a*a*a*a*a*a*a*a*b", {std::string(255, 'a')}));
  std::string deep;
  for (int depth = 0; depth < 2000; ++depth) deep += "a/";
  EXPECT_FALSE(matches("a/**/a/**/a/**/a/**/a/**/a/**/b", {deep + "c"}));
  EXPECT_THAT(verdict("{ paths = 'x*', action = 'deny' }", {{"x\n\xff"}}).rule, HasSubstr("`x\\n\\xff`"));
}

TEST_F(ChangeRules, NoChoiceOfWorkspaceGetsPastARelativePattern) {
  for (const auto& [folder, path] : {std::pair("/srv", "app/.github/workflows/ci.yml"),
                                     {"/srv/app/.github", "workflows/ci.yml"},
                                     {"/srv/app/.github/workflows", "ci.yml"},
                                     {"/srv/other", "/srv/app/.github/workflows/ci.yml"}}) {
    workspace = folder;
    EXPECT_TRUE(matches(".github/workflows", {path})) << folder;
    EXPECT_TRUE(matches(".github", {path})) << folder;
    EXPECT_FALSE(matches(".github/actions", {path})) << folder;
  }
}

TEST_F(ChangeRules, TheFoldersThatHoldEveryWorkspaceAreNotMatched) {
  EXPECT_FALSE(matches("srv", {"a"}));
  EXPECT_TRUE(matches("app", {"a"}));
  allowed = "/srv/*";
  EXPECT_FALSE(matches("app", {"a"}));
  EXPECT_TRUE(matches("a", {"a"}));
  allowed = workspace = "/";
  EXPECT_TRUE(matches("/etc/a", {"etc/a"}));
}

TEST_F(ChangeRules, ALinkOrFileInPlaceOfAFolderAboveAMatchIsAMatch) {
  EXPECT_TRUE(matches(".github/workflows/*.yml", {.path = ".github", .is_link = true}));
  EXPECT_TRUE(matches(".github/workflows/*.yml", {.path = ".github/workflows"}));
  EXPECT_TRUE(matches("/srv/app/a/b", {.path = "a", .is_link = true}));
  EXPECT_TRUE(matches("src/**/*.key", {.path = "src/a/b", .is_link = true}));
  EXPECT_FALSE(matches("src/**/*.key", {.path = "src/a/b"}));
  EXPECT_FALSE(matches(".github/workflows", {.path = ".github", .is_folder = true}));
  EXPECT_FALSE(matches(".github/workflows", {.path = "other", .is_link = true}));
  EXPECT_FALSE(matches("*.key", {.path = "other", .is_link = true}));
}

TEST_F(ChangeRules, GitPatternsHoldForAWorktreesOutsideFolder) {
  EXPECT_TRUE(matches(".git/refs/heads/main", {"/srv/main/.git/refs/heads/main"}));
  EXPECT_TRUE(matches(".git/refs/heads/main", {"/srv/main.git/refs/heads/main"}));
  EXPECT_TRUE(matches(".git/HEAD", {"/srv/main/.git/worktrees/app/HEAD"}));
  EXPECT_FALSE(matches(".git/HEAD", {"/srv/main/.git/worktrees/app/index"}));
}

TEST_F(ChangeRules, MaxDeletedCountsFilesAndNotFolders) {
  const std::string rule = "{ max_deleted = 1, action = 'confirm', reason = 'why' }";
  std::vector<ChangedPath> paths{{"a", true}, {"b", true, true}, {"c"}};
  EXPECT_EQ(verdict(rule, paths).action, Permission::kAllow);
  paths.push_back({"d", true});
  EXPECT_EQ(verdict(rule, paths).rule,
            "profile 'p' (change rule, line 4) asks for confirmation of deleting 2 files, as max_deleted is "
            "1: why");
}

TEST_F(ChangeRules, TheStrictestWinsAndOnlyTheFirstMatchesOfALargeSetAreListed) {
  std::vector<ChangedPath> paths;
  paths.reserve(100'001);
  for (int index = 0; index < 100'000; ++index) paths.push_back({fmt::format("d{}/f{}", index / 100, index)});
  const std::string rules = "{ paths = 'f*', action = 'confirm' }, { paths = '*.pem', action = 'deny' }";
  EXPECT_EQ(verdict(rules, {paths[0]}).action, Permission::kConfirm);
  paths.push_back({"last.pem"});
  const policy::Verdict all = verdict(rules, paths);
  EXPECT_EQ(all.action, Permission::kDeny);
  EXPECT_EQ(all.rule,
            "profile 'p' (change rule, line 4) denies a change to `last.pem` (by the pattern `*.pem`)");
  EXPECT_EQ(all.matched.size(), 500U);
}

}  // namespace
}  // namespace pinfold::test
