// The `pinfold` command, with a private daemon unless a test says otherwise.

#include <fmt/format.h>

#include "base/locations.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Cli : public ::testing::Test {
 protected:
  void SetUp() override { NEEDS(!fs::exists(base::kSystemSocket), "a host with no system daemon"); }

  [[nodiscard]] Launch command(std::vector<std::string> words) const {
    words.insert(words.begin(), program());
    return {.argv = std::move(words),
            .env = {"PINFOLD_STATE_DIR=" + (home.path() / "state").native(), "MINE=mine"},
            .cwd = here};
  }
  [[nodiscard]] Finished pinfold(std::vector<std::string> words) const {
    return run(command(std::move(words)));
  }

  /// Runs a shell script in which $0 is the command.
  [[nodiscard]] Finished shell(const std::string& script) const {
    Launch launch = command({});
    launch.argv = {"/bin/bash", "-c", script, program()};
    return run(launch);
  }

  TempDir home;
  fs::path here = home.folder("here");
};

TEST_F(Cli, RunsInTheCurrentFolderAndPassesArgumentsUntouched) {
  write_text(here / "file", "text\n");
  const Finished done = pinfold({"run", "-e", "MINE", "--env", "A=[b,c]", "--", "sh", "-c",
                                 R"(cat file; echo $MINE $A "$@" >&2)", "sh", "[a,b]", "--", "--json", ""});
  EXPECT_EQ(done.code, 0);
  EXPECT_EQ(done.out, "text\n");
  EXPECT_THAT(done.err, ::testing::StartsWith("mine [b,c] [a,b] -- --json \n"));
  EXPECT_EQ(pinfold({"run", "-c", "[ a,b = a,b ]"}).code, 0);
  EXPECT_EQ(pinfold({"run", "-c", ""}).code, 0);
}

TEST_F(Cli, PassesStdinAndOutputByteForByte) {
  Launch launch = command({"run", "--", "cat"});
  launch.input = noise(50 << 20);
  const Finished done = run(launch);
  EXPECT_EQ(done.code, 0);
  EXPECT_TRUE(done.out == *launch.input) << done.out.size();
}

TEST_F(Cli, ExitsAsTheCommandDid) {
  write_text(here / "plain", "");
  EXPECT_EQ(pinfold({"run", "-c", "exit 7"}).code, 7);
  EXPECT_EQ(pinfold({"run", "-c", "kill -TERM $$"}).code, 143);
  EXPECT_EQ(pinfold({"run", "--timeout", "100ms", "--", "sleep", "100"}).code, 124);
  EXPECT_EQ(pinfold({"run", "--", "./plain"}).code, 126);
  EXPECT_EQ(pinfold({"run", "--", "no-such-program"}).code, 127);
}

TEST_F(Cli, ItsOwnRefusalsAre125AndNameTheCause) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"run", "--memory", "1,5g", "-c", ":"}, "--memory: '1,5g'"},
      {{"run", "--workspace", "gone\x1b[2J", "-c", ":"}, R"(gone\x1b[2J: No such file)"},
      {{"run", "--socket", "/missing", "-c", ":"}, "/missing"},
      {{"run", "--backend", "native", "-c", "touch ran"}, "--yes"},
      {{"run", "--env", "UNSET", "-c", ":"}, "UNSET=VALUE"},
      {{"run", "ls"}, "after --"},
      {{"run"}, "either a program"},
      {{"artifact", "read", "nothing"}, "NOT_FOUND"}};
  for (const auto& [words, cause] : cases) {
    const Finished done = pinfold(words);
    EXPECT_EQ(done.code, 125) << cause;
    EXPECT_THAT(done.err, HasSubstr(cause));
  }
  EXPECT_FALSE(fs::exists(here / "ran"));
}

TEST_F(Cli, AsksOnATerminalOrTakesYes) {
  EXPECT_EQ(pinfold({"run", "--backend", "native", "--yes", "-c", "pwd"}).out, here.native() + "\n");
  const auto answering = [&](const std::string& answer) {
    return shell(fmt::format(
        R"(echo {} | script -qec "$0 run --backend native -n -c 'echo \$((6*7))'" /dev/null)", answer));
  };
  EXPECT_THAT(answering("y").out, ::testing::AllOf(HasSubstr("echo $((6*7))"), HasSubstr("42")));
  EXPECT_EQ(answering("n").code, 125);
}

TEST_F(Cli, OutputIsLiveAndCtrlCCancels) {
  const std::string sleeper = unique_sleep();
  Process process(command({"run", "-c", "trap 'echo bye; exit' TERM; " + sleeper + " & echo up; wait"}));
  ASSERT_TRUE(eventually([&] { return process.out() == "up\n"; }));
  process.signal(SIGINT);
  EXPECT_EQ(process.wait(), 130);
  EXPECT_EQ(process.out(), "up\nbye\n");
  EXPECT_EQ(count_processes(sleeper), 0);
}

TEST_F(Cli, APrivateDaemonEndsWithItsClient) {
  const std::string sleeper = unique_sleep();
  const Process process(command({"run", "-c", sleeper}));
  ASSERT_TRUE(eventually([&] { return count_processes(sleeper) == 1; }));
  const pid_t monitor = child_named(process.pid(), "pinfold-monitor");
  process.signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return read_text(fmt::format("/proc/{}/cmdline", monitor)).empty(); }));
  EXPECT_EQ(count_processes(sleeper), 0);
}

TEST_F(Cli, BehavesInPipelines) {
  EXPECT_EQ(shell(R"($0 run -- yes | head -1; echo ${PIPESTATUS[0]})").out, "y\n141\n");
  EXPECT_EQ(shell(R"(yes | $0 run -- head -1)").out, "y\n");
  EXPECT_EQ(shell(R"(echo a | $0 run -- cat | $0 run -- tr a b)").out, "b\n");
  EXPECT_EQ(shell(R"($0 run -c 'cat; echo a' <&- >&-; echo $?)").out, "0\n");
}

TEST_F(Cli, PrintsJsonWhoseArtifactOutlivesThePrivateDaemon) {
  const Json result = Json::parse(pinfold({"run", "--json", "--scratch", "1.5m", "--", "seq", "20000"}).out);
  EXPECT_THAT(result, has({{"exit_code", 0}, {"enforced", {{"scratch_bytes", 3 << 19}}}}));
  const std::string id = result["artifact"]["id"];
  EXPECT_THAT(pinfold({"artifact", "list"}).out, HasSubstr(id));
  EXPECT_THAT(pinfold({"artifact", "read", id}).out, HasSubstr("\n10000\n"));
  EXPECT_EQ(pinfold({"artifact", "delete", id}).code, 0);
  EXPECT_THAT(pinfold({"artifact", "list"}).out, Not(HasSubstr(id)));
}

TEST_F(Cli, UsesTheDaemonThatItIsToldOf) {
  const Daemon daemon;
  Launch launch = command({"run", "--save", "1K", "--", "echo", "hi"});
  launch.env.push_back("PINFOLD_SOCKET=" + daemon.socket().native());
  EXPECT_EQ(run(launch).out, "hi\n");
  EXPECT_THAT(pinfold({"artifact", "list", "--socket", daemon.socket()}).out, HasSubstr("stdout"));
}

TEST_F(Cli, DrivesALastingSandbox) {
  EXPECT_THAT(pinfold({"sandbox", "create"}).err, HasSubstr("no daemon is running"));
  const Daemon daemon;
  const Finished done = shell("export PINFOLD_SOCKET=" + daemon.socket().native() + R"sh(; set -e
box=$($0 sandbox create --idle-timeout 1h)
printf '#!/bin/sh\necho 42 >/tmp/n; cp /tmp/n n.txt' | $0 sandbox write $box bin/tool --mode 755
$0 run --sandbox $box -- bin/tool
$0 sandbox stop $box
$0 sandbox list | grep -c "$box.*stopped"
$0 sandbox read $box /tmp/n
$0 run --sandbox $($0 sandbox borrow $box --writes deny) -c 'rm -f n.txt' || echo denied
artifact=$($0 artifact publish $box n.txt)
$0 sandbox close $box
$0 artifact read $artifact)sh");
  EXPECT_EQ(done.out, "1\n42\ndenied\n42\n") << done.err;
}

TEST_F(Cli, WorksForAUserWithNoHomeAndNoCgroupAndWarns) {
  NEEDS_ROOT();
  Launch launch{.argv = {install_programs(home), "run", "--", "id", "-un"},
                .cwd = home.folder("hers", kAlice),
                .uid = kAlice};
  const Finished done = run(launch);
  EXPECT_EQ(done.out, "sandbox\n");
  EXPECT_THAT(done.err, HasSubstr("limits are not enforced"));
  launch.argv = {launch.argv[0], "doctor"};
  const Finished doctor = run(launch);
  EXPECT_EQ(doctor.code, 1);
  EXPECT_THAT(doctor.out, ::testing::ContainsRegex("FAIL +namespace memory .*systemd-run"));
  const fs::path state = fmt::format("/var/tmp/pinfold-{}", kAlice);
  EXPECT_THAT(audit_of(state, {"list"}).out, HasSubstr("id -un"));
  fs::remove_all(state);
  launch.argv = {launch.argv[0], "run", "--state-dir", "/proc/none", "--", "touch", "ran"};
  EXPECT_THAT(run(launch).err, HasSubstr("nothing runs while the log cannot be written"));
  EXPECT_FALSE(fs::exists(launch.cwd / "ran"));
}

TEST_F(Cli, DoctorPassesOnAWorkingHost) {
  NEEDS(pinfold({"run", "--pids", "9", "--", "true"}).code == 0, "cgroups that the daemon can use");
  const Finished done = pinfold({"doctor"});
  EXPECT_EQ(done.code, 0) << done.out;
  EXPECT_THAT(done.out, ::testing::ContainsRegex("ok +native cpus"));
}

TEST_F(Cli, DoctorSkipsWhatThePolicyDoesNotAllow) {
  NEEDS(pinfold({"run", "--pids", "9", "--", "true"}).code == 0, "cgroups that the daemon can use");
  const Daemon daemon({.policy = "[profiles.p]\ncallers = \"$self\"\nexecute = \"allow\""});
  const Finished done = pinfold({"doctor", "--socket", daemon.socket()});
  EXPECT_EQ(done.code, 0) << done.out;
  EXPECT_THAT(done.out, ::testing::ContainsRegex("ok +namespace exec.*skip +native"));
  const std::string lines = pinfold({"doctor", "--json", "--socket", daemon.socket()}).out;
  EXPECT_THAT(Json::parse(lines.substr(0, lines.find('\n'))), has({{"mark", "ok"}, {"subject", "daemon"}}));
}

TEST_F(Cli, AHomeIsSharedOnlyOnPurposeAndThenWithoutItsKeys) {
  fs::create_directories(here / "me/.ssh");
  write_text(here / "me/.ssh/id", "key");
  write_text(here / "me/notes", "notes");
  const std::string at_home = "export HOME=$PWD/me; ";
  for (const char* script : {"cd me; $0 run -- cat notes", "$0 run -- cat me/notes",
                             "cd me/.ssh; $0 run -- cat id", "cd me; $0 mcp", "cd me; $0 sandbox create"}) {
    const Finished done = shell(at_home + script);
    EXPECT_EQ(done.code, 125) << script;
    EXPECT_THAT(done.err, HasSubstr("--workspace")) << script;
  }
  EXPECT_EQ(shell(at_home + "$0 run --workspace ~ -- cat .ssh/id notes").out, "notes");
  EXPECT_EQ(shell(at_home + "$0 run --no-workspace --ro ~ -- cat ~/.ssh/id ~/notes").out, "notes");
}

TEST_F(Cli, HasAVersionAndHelpWithExamples) {
  EXPECT_THAT(pinfold({"--version"}).out, ::testing::MatchesRegex("pinfold [0-9]+\\.[0-9]+\\.[0-9]+\n"));
  EXPECT_THAT(pinfold({"--help"}).out, HasSubstr("Examples:"));
  EXPECT_THAT(pinfold({"run", "--help"}).out, HasSubstr("--ro ~/venv"));
}

}  // namespace
}  // namespace pinfold::test
