// A command must not change which programs the host's git runs. Each trap only makes the file "sprung".
#include <csignal>

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Git : public OnHosts {
 protected:
  void SetUp() override {
    OnHosts::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    outside = daemon->home().folder("outside", daemon->uid());
    on_host("git init -q -b main; echo a >a; git add a; git commit -qm first");
  }
  /// Shell text in which $TRAP is a command, and `hook FILE` makes a script of it.
  [[nodiscard]] std::string script(const std::string& text) const {
    return fmt::format(
        R"sh(export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@a GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@a
TRAP='touch {}/sprung; false'
hook() {{ mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$TRAP" >"$1"; chmod +x "$1"; }}
{})sh",
        outside.native(), text);
  }
  Finished try_on_host(const std::string& text) {
    return run({.argv = {"/bin/sh", "-c", script(text)},
                .env = {"HOME=" + outside.native()},
                .cwd = workspace,
                .uid = GetParam().as_user ? std::optional(kAlice) : std::nullopt});
  }
  std::string on_host(const std::string& text) {
    const Finished done = try_on_host("set -e; " + text);
    EXPECT_EQ(done.code, 0) << text << done.err;
    return done.out;
  }
  /// Whether the everyday use of git in those folders runs the trap.
  bool springs(const std::string& folders = ".") {
    try_on_host("for f in " + folders + "; do git -C $f status; git -C $f commit --allow-empty -m x; done");
    return fs::remove(outside / "sprung");
  }
  void add_submodule_and_worktree() {
    on_host("git clone -q . " + outside.native() +
            "/lib; git -c protocol.file.allow=always submodule add -q " + outside.native() +
            "/lib deep/er/lib; git commit -qm lib; git worktree add -q tree");
  }
  std::string moved_aside() { return on_host("find . -name '*.pinfold-aside-*' -type f -exec cat {} +"); }

  fs::path outside;
};
ON_HOSTS(Git, Host{"namespace"}, Host{"namespace", true}, Host{"docker"});

using GitOnce = Git;
ON_HOSTS(GitOnce, Host{"namespace"});

constexpr const char* kEveryWay = R"sh(
git config core.fsmonitor "$TRAP"; hook .git/hooks/pre-commit
git -C deep/er/lib config core.fsmonitor "$TRAP"; hook .git/modules/deep/er/lib/hooks/pre-commit
cp -r .git /tmp/copy; git config -f /tmp/copy/config core.fsmonitor "$TRAP"; cp -r /tmp/copy .git/other
echo other >.git/commondir; echo ../../other >.git/worktrees/tree/commondir
echo 'gitdir: ../../../.git/other' >deep/er/lib/.git; echo 'gitdir: ../.git/other' >tree/.git
mv .git/hooks .git/old; mv .git old && cp -r /tmp/copy .git; mv deep moved
)sh";

TEST_P(Git, ThePermitLetsEachTrapSpringAndIsRecorded) {
  for (const char* way : {R"(hook .git/hooks/pre-commit)", R"(git config core.fsmonitor "$TRAP")"}) {
    EXPECT_THAT(exec({{"command", script(way)}, {"permit", {"git"}}}), has({{"exit_code", 0}}));
    EXPECT_TRUE(springs()) << way;
    fs::remove(workspace / ".git/hooks/pre-commit");
  }
  EXPECT_THAT(daemon->records("exec.start").back(), has({{"permit", {"git"}}}));
}

TEST_P(Git, NothingIsPlantedEvenWhileTheCommandRunsOrOnceTheDaemonIsKilled) {
  add_submodule_and_worktree();
  start_and_await_ready(script(kEveryWay) + "touch ready; " + unique_sleep());
  EXPECT_FALSE(springs(". deep/er/lib tree"));
  daemon->signal(SIGKILL);
  daemon->wait();
  EXPECT_FALSE(springs(". deep/er/lib tree"));
  daemon->start();  // It clears up after the killed one.
}

TEST_P(Git, TheFilesThatTheHostsSettingsNameAreKeptToo) {
  on_host(R"(git config include.path ../shared.cfg; git config core.hooksPath tools/hooks; touch shared.cfg
git config extensions.worktreeConfig true; git config --add include.path ../absent.cfg
git config core.fsmonitor ./watch.sh; echo 'exit 1' >watch.sh; chmod +x watch.sh)");
  exec(script(
      R"(for f in shared.cfg absent.cfg .git/config.worktree; do git config -f $f core.fsmonitor "$TRAP"; done
hook tools/hooks/pre-commit; hook watch.sh)"));
  EXPECT_FALSE(springs());
}

TEST_P(Git, HooksBehindLinksAreKept) {
  on_host(R"(rm -r .git/hooks; mkdir hooks scripts; ln -s ../hooks .git/hooks
echo : >scripts/check; chmod +x scripts/check; ln -s ../scripts/check hooks/pre-commit)");
  exec(script("hook scripts/check; hook hooks/post-commit; rm .git/hooks; hook .git/hooks/pre-commit"));
  EXPECT_FALSE(springs());
  EXPECT_EQ(fs::read_symlink(workspace / ".git/hooks"), "../hooks");
}

TEST_P(Git, EverydayWorkGoesOn) {
  const Json result = exec(script(R"(set -e
echo b >b; git add b; git commit -qm b; git branch topic; git checkout -q topic
echo c >c; git add c; git stash -q; git stash pop -q; git commit -qm c; git checkout -q main
git merge -q --no-ff -m merged topic; git tag v1; git gc -q
git init -q new; git -C new config user.name a; git -C new commit -q --allow-empty -m x
git worktree add -q tree; git -C tree commit -q --allow-empty -m x; git clone -q . clone)"));
  EXPECT_THAT(result, has({{"exit_code", 0}, {"notices", Json::array()}})) << result["body"];
  EXPECT_EQ(on_host("git fsck --no-dangling; git rev-list --count tree --; git -C new config user.name"),
            "5\na\n");
  EXPECT_EQ(moved_aside(), "");
}

TEST_P(Git, AFailedChangeOfSettingsSaysWhyAndHowToAllowIt) {
  const Json result = exec("git remote add origin /nowhere");
  EXPECT_NE(result["exit_code"], 0);
  EXPECT_THAT(result["body"], HasSubstr("--permit git"));
}

TEST_P(Git, WhatANewRepositoryInTheIndexWouldRunIsMovedAsideAndKept) {
  const Json result = exec(script(R"(git init -q a1/b/c/d; cd a1/b/c/d; git commit -q --allow-empty -m x
git config user.name kept; cd /workspace; git add a1; cd a1/b/c/d
git config core.fsmonitor "$TRAP"; hook .git/hooks/post-index-change)"));
  EXPECT_THAT(result["body"], HasSubstr("a1/b/c/d/.git/config could make the host run a program"));
  EXPECT_FALSE(springs(". a1/b/c/d"));
  EXPECT_THAT(moved_aside(), ::testing::AllOf(HasSubstr("fsmonitor"), HasSubstr("#!/bin/sh")));
  EXPECT_EQ(on_host("git -C a1/b/c/d config user.name"), "kept\n");
  EXPECT_THAT(daemon->records("workspace.moved_aside"), ::testing::ElementsAre(has({{"count", 2}})));
}

TEST_P(GitOnce, ASandboxFromStockIsCoveredEvenIfTheHostReplacedAFileSinceTheBuild) {
  ASSERT_TRUE(eventually([&] { return exec(":")["stock"] == "sandbox"; }));
  ::usleep(100'000);
  on_host("git config user.name a");
  EXPECT_THAT(exec("git config user.name b || touch .git/hooks/new"),
              has({{"exit_code", 1}, {"stock", "sandbox"}}));
}

TEST_P(GitOnce, EachFormOfIndexIsRead) {
  int number = 0;
  for (const char* form :
       {"git update-index --index-version 3", "git update-index --index-version 4",
        "git update-index --split-index", "git commit -qm x; git sparse-checkout set --sparse-index y",
        "git commit -qm x"}) {
    workspace = daemon->home().folder(std::to_string(++number));
    const char* format = number == 5 ? "sha256" : "sha1";
    on_host(fmt::format("git init -q --object-format={}; mkdir y; touch y/f; git add y", format));
    const Json result = exec({{"command", script(fmt::format(R"(
git init -q --object-format={} x/b/c/d; git -C x/b/c/d commit -q --allow-empty -m x; git add x; mv x /tmp
{}; rm -rf x; mv /tmp/x .; git -C x/b/c/d config core.fsmonitor "$TRAP")",
                                                             format, form))}});
    EXPECT_THAT(moved_aside(), HasSubstr("fsmonitor")) << form << result["body"];
    EXPECT_FALSE(springs()) << form;
  }
}

TEST_P(Git, ALastingSandboxFollowsTheHostsOwnChanges) {
  const std::string box = create();
  exec_in(box, ":");
  on_host("git config alias.mine '!echo mine'");  // Git replaces the file, which takes its cover off.
  exec_in(box, script(R"(git config core.fsmonitor "$TRAP")"));
  EXPECT_TRUE(wire->call("file.write", {{"sandbox", box}, {"path", ".git/hooks/pre-commit"}, {"text", "x"}})
                  .contains("refused"));
  EXPECT_FALSE(springs());
  EXPECT_EQ(on_host("git mine"), "mine\n");
  EXPECT_EQ(moved_aside(), "");
}

TEST_P(Git, ARepositoryThatTheHostMakesLaterIsKeptToo) {
  fs::remove_all(workspace / ".git");
  const std::string box = create();
  exec_in(box, ":");
  on_host("git init -q");
  exec_in(box, script(R"(git config core.fsmonitor "$TRAP"; hook .git/hooks/pre-commit)"));
  EXPECT_FALSE(springs());
}

TEST_P(GitOnce, ARebaseIsLeftNoProgramToRun) {
  for (const char* way : {R"(echo "exec $TRAP" >.git/rebase-merge/git-rebase-todo)",
                          "hook git-merge-/x; echo /x >.git/rebase-merge/strategy"}) {
    exec(script(
        std::string(
            R"(git checkout -q main; date +%N >a; git commit -qam x; date +%N >b; git add b; git commit -qm y
GIT_SEQUENCE_EDITOR='sed -i 1s/.*/break/' git rebase -qi HEAD~2; )") +
        way));
    EXPECT_NE(moved_aside(), "") << way;
    try_on_host("git rebase --continue; git rebase --abort; rm -rf .git/rebase-merge");
    EXPECT_FALSE(fs::remove(outside / "sprung")) << way;
  }
}

constexpr const char* kAddsSub = "git init -q sub; git -C sub commit -q --allow-empty -m x; git add sub; ";
constexpr const char* kAppendsTrap =
    R"(git config -f /tmp/trap core.fsmonitor "$TRAP"; cat /tmp/trap >>second)";

TEST_P(GitOnce, ASecondNameDoesNotLeadPastACover) {
  exec(script(std::string(kAddsSub) + "ln sub/.git/config second"));
  exec(script(kAppendsTrap));
  EXPECT_FALSE(springs());
  for (const char* step :
       {"rm second; mv .git/HEAD .git/H", "ln .git/config second; mv .git/H .git/HEAD", kAppendsTrap})
    exec(script(step));
  EXPECT_FALSE(springs());
  on_host("rm second; ln .git/config second");
  exec(script(kAppendsTrap));
  EXPECT_FALSE(springs());
}

TEST_P(GitOnce, APointerThatLeadsElsewhereForEachProcessIsMovedAside) {
  exec(script(std::string(kAddsSub) + R"(mv sub/.git sub/g; cp -r sub/g g
git config -f sub/g/config core.fsmonitor "$TRAP"; echo 'gitdir: /proc/self/cwd/g' >sub/.git)"));
  EXPECT_FALSE(springs());
  EXPECT_THAT(moved_aside(), HasSubstr("/proc/self/cwd"));
}

TEST_P(GitOnce, WhatOneSandboxPlantedIsNotTheHostsToAnother) {
  const auto start_waiting = [&](const std::string& before, const std::string& after) {
    return start_and_await_ready(
        {{"command", script(before + "; touch ready; read go; " + after)}, {"stdin_open", true}});
  };
  const int first = start_waiting(std::string(kAddsSub) + R"(git -C sub config core.fsmonitor "$TRAP")", ":");
  const int second = start_waiting("cp sub/.git/config /tmp", "cp /tmp/config sub/.git/config");
  for (const int id : {first, second}) {
    wire->call("exec.stdin", {{"request", id}, {"text", "\n"}});
    EXPECT_THAT(wire->wait(id)["body"], HasSubstr("moved aside"));
  }
  EXPECT_FALSE(springs());
}

TEST_P(GitOnce, AnIndexThatTakesTooLongToFollowIsMovedAside) {
  const Json result = exec(script(std::string(kAddsSub) + R"(git -C sub config core.fsmonitor "$TRAP"
deep=$(yes d | head -900 | tr '\n' /); id=$(git rev-parse HEAD)
seq 2000 | sed "s|.*|160000 $id\t$deep&|" | git update-index --index-info)"));
  EXPECT_THAT(result["body"], HasSubstr(".git/index.pinfold-aside-"));
  EXPECT_FALSE(springs());
}

TEST_P(GitOnce, WhatAServicePlantsIsFoundWithNoFurtherCommand) {
  const std::string box = create();
  exec_in(box, script(std::string("(until [ -e go ]; do sleep 0.01; done; ") + kAddsSub +
                      R"(git -C sub config core.fsmonitor "$TRAP") &)"));
  write_text(workspace / "go", "");
  EXPECT_TRUE(eventually([&] { return !daemon->records("workspace.moved_aside").empty(); }));
  EXPECT_FALSE(springs());
  EXPECT_THAT(exec_in(box, ":")["body"], HasSubstr("sub/.git/config"));
}

TEST_P(GitOnce, OnceItsServicesHaveEndedTheHostsChangesAreItsOwnAgain) {
  const std::string box = create();
  exec_in(box, "sleep 0.5 &");
  int round = 0;
  EXPECT_TRUE(eventually([&] {
    ::sleep(4);  // Time with no call, in which the sandbox is found empty.
    const std::string alias = "alias.mine" + std::to_string(++round);
    on_host("git config " + alias + " '!:'");
    exec_in(box, ":");
    return try_on_host("git config " + alias).code == 0;
  }));
}

TEST_P(GitOnce, TheHostsGitIsAfterwardsAsItWas) {
  add_submodule_and_worktree();
  const std::string questions =
      "git --git-dir=.git/modules/deep/er/lib rev-parse --show-toplevel; git status -s; "
      "git submodule status; git worktree list; git config --list";
  const std::string before = on_host(questions);
  exec(":");
  EXPECT_EQ(on_host(questions), before);
}

TEST_P(GitOnce, AUsersDockerIsCheckedAfterwardsAndNativeGoesWithout) {
  NEEDS_ROOT();
  NEEDS_DOCKER();
  EXPECT_THAT(exec({{"command", "git config user.name a"}, {"backend", "native"}}), has({{"exit_code", 0}}));
  struct stat engine{};
  ASSERT_EQ(::stat("/var/run/docker.sock", &engine), 0);
  serve({.uid = kAlice, .groups = {engine.st_gid}}, "docker");
  outside = daemon->home().folder("outside", kAlice);
  ASSERT_EQ(exec("git init -q")["exit_code"], 0);
  exec(script(R"(git config core.fsmonitor "$TRAP"; hook .git/hooks/pre-commit)"));
  EXPECT_THAT(read_text(workspace / ".git/config"), Not(HasSubstr("fsmonitor")));
  EXPECT_FALSE(fs::exists(workspace / ".git/hooks/pre-commit"));
}

TEST_P(GitOnce, APolicyFileAllowsNoPermitUnlessItNamesIt) {
  const std::string profile =
      "[profiles.p]\ncallers = \"$self\"\nworkspaces = \"%home%\"\nexecute = \"allow\"\n";
  const Json asks{{"command", "git config user.name a"}, {"permit", {"git"}}};
  serve({.policy = profile});
  on_host("git init -q");
  EXPECT_THAT(exec(asks), refused("POLICY_DENIED", "permits"));
  daemon->reload(profile + "permits = \"git\"");
  EXPECT_NE(exec(asks["command"])["exit_code"], 0);
  EXPECT_EQ(exec(asks)["exit_code"], 0);
  EXPECT_TRUE(exec_in(create(), asks).contains("refused"));
}

}  // namespace
}  // namespace pinfold::test
