#include "policy/rules.hpp"

#include "base/utf8.hpp"
#include "tests/support/host.hpp"
#include "tests/support/property.hpp"

namespace pinfold::test {
namespace {

std::string ruling_on(const ExecRequest& request) {
  static const std::vector<policy::Rule> kRules{{{"git"}, policy::Permission::kConfirm},
                                                {{"git", "push"}, policy::Permission::kDeny}};
  const std::vector<policy::Match> matches = policy::matching_rules(kRules, request);
  if (matches.empty()) return "none";
  const policy::Match* const match = matches.data();
  return std::string(match->certain ? "" : "maybe ")
      .append(policy::kPermissionNames.at(static_cast<std::size_t>(match->rule->action)));
}

TEST(Rules, TheStrictestPrefixOfAnArgvWins) {
  EXPECT_EQ(ruling_on({.argv = {"git", "status"}}), "confirm");
  EXPECT_EQ(ruling_on({.argv = {"/usr/bin/git", "push", "-f"}}), "deny");
  EXPECT_EQ(ruling_on({.argv = {"bash", "-lc", "ls; git push"}}), "deny");
  EXPECT_EQ(ruling_on({.argv = {"echo", "git", "push"}}), "none");
  EXPECT_EQ(ruling_on({.argv = {"gitk"}}), "none");
}

TEST(Rules, ACommandIsFoundWhereverItStandsInShellText) {
  for (const char* text :
       {"git push", "ls && git push", "ls |git push", "ls\ngit  push", "A=1 git push", "'git' pu\"sh\"",
        "g\\it push", "git \\\npush", ">log git push", "(git push)", "{ git push; }",
        "if true; then git push; fi", "! git push", "env A=1 git push", "timeout 5 git push",
        "sh -c 'git push'", "find . -exec git push \\;", "git 2>&1 push"}) {
    EXPECT_EQ(ruling_on({.command = text}), "deny") << text;
  }
}

TEST(Rules, TextThatCannotBeReadWithCertaintyTakesTheStricterAnswer) {
  for (const char* text :
       {"$X push", "git $X", "git p*", "eval git push", "echo git push | sh", "echo git push | . /dev/stdin",
        "sh /proc/self/fd/0", "echo $(git push)", "echo `git push`", "echo \"$(git push)\"", "echo 'open",
        "echo push | xargs git", "cat <<E\n$(git push)\nE", "bash -c \"$X\"", "f() { git push; }; f",
        "case a in a) git push;; esac", "git {push,pull}"}) {
    EXPECT_THAT(ruling_on({.command = text}), ::testing::EndsWith("deny")) << text;
  }
}

TEST(Rules, OrdinaryTextIsLeftAlone) {
  for (const char* text :
       {"echo git push", "echo 'git push; git push'", "ls *.py $HOME # ; git push",
        "cat <<'E'\ngit push\nE\nls", "make 2>&1 | tail -5", "for f in a b; do echo $f; done",
        "[ -f a ] && echo ok", "sh script.sh", ". venv/bin/activate", ""}) {
    EXPECT_EQ(ruling_on({.command = text}), "none") << text;
  }
}

TEST(Rules, NoTextAfterADeniedCommandHidesIt) {
  for_all([] {
    const auto tail =
        *rc::gen::container<std::string>(rc::gen::elementOf(std::string("ab '\"\\$(){}`<>|&;#\n=*")));
    RC_ASSERT(ruling_on({.command = "git push\n" + tail}).ends_with("deny"));
  });
}

TEST(Rules, TextThatWouldBeReadOverAndOverCountsAsUnreadable) {
  std::string text = "true";
  for (int depth = 0; depth < 4; ++depth) {
    std::string outer = "env";
    for (int shell = 0; shell < 300; ++shell) outer += " sh -o";
    text = outer.append(" x -c ").append(base::shell_words({text}));
  }
  EXPECT_EQ(ruling_on({.command = text}), "maybe deny");
}

}  // namespace
}  // namespace pinfold::test
