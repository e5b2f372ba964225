// The guard must read git's settings as git does.
#include "isolation/guard/git_settings.hpp"
#include "tests/support/process.hpp"

namespace pinfold::test {
namespace {

std::string as_git_reads(const std::string& text) {
  const Finished done = run({.argv = {"/usr/bin/git", "config", "--list", "-z", "-f", "-"}, .input = text});
  return done.code == 0 ? done.out : "refused";
}

TEST(GitSettings, AreReadAndWrittenBackAsGitReadsThem) {
  for (const char* text :
       {"[core]\n\tbare = false\n", "\xEF\xBB\xBF[CORE] FsMonitor=a b  c # note\r\n",
        "[a]b\n[a \"S\\\"x\"]c=\"; \\n\"d", "[a.Sub]\nb = one \\\n two", "[a] [b]c=1;[d]e=2\n",
        "[a]\nb =\nc = \"\" \"\"\n", "[a]\nb = \"open\n", "[a]\nb = \\q\n", "[a\n", "[a]\n1b = c"}) {
    const guard::Settings read = guard::parse_settings(text);
    EXPECT_EQ(read.whole ? as_git_reads(guard::format_settings(read.list)) : "refused", as_git_reads(text))
        << text;
  }
}

TEST(GitSettings, ThoseThatCanRunAProgramAreToldFromTheRest) {
  const auto can_run = [](const char* text) {
    return guard::parse_settings(text).list.at(0).can_run_a_program();
  };
  for (const char* text :
       {"[core]fsmonitor=x", "[core]hooksPath=x", "[core]sshCommand=x", "[core]pager=x", "[core]worktree=/",
        "[filter \"a\"]clean=x", "[diff \"a\"]textconv=x", "[merge \"a\"]driver=x", "[alias]st=!x",
        "[include]path=x", "[gpg]program=x", "[remote \"a\"]uploadpack=x", "[remote \"a\"]url=ext::x",
        "[submodule \"a\"]update=!x", "[credential]helper=x"})
    EXPECT_TRUE(can_run(text)) << text;
  for (const char* text : {"[core]bare=false", "[user]name=a", "[remote \"a\"]url=https://[::1]/a",
                           "[branch \"a\"]merge=refs/heads/a", "[core]fsmonitor=false"})
    EXPECT_FALSE(can_run(text)) << text;
}

}  // namespace
}  // namespace pinfold::test
