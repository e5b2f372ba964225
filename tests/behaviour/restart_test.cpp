// Lasting sandboxes and snapshots across the end of their daemon.

#include <csignal>

#include <fmt/format.h>

#include "base/base64.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

std::string profile_that_has(const std::string& keys) {
  return "version = 1\n[profiles.p]\ncallers = [\"$self\"]\nexecute = \"allow\"\n" + keys + "\n";
}

class Restart : public OnHosts {
 protected:
  Restart() { policy = profile_that_has(kUsualKeys); }

  /// With `crash`, the supervisor gets no time to put anything away.
  void restart(int signal, bool crash = false) {
    const std::vector<pid_t> helpers{daemon->helper("pinfold-launcher"),
                                     daemon->helper("pinfold-supervisor")};
    if (crash) ::kill(helpers[1], SIGKILL);
    daemon->signal(signal);
    daemon->wait();
    for (const pid_t pid : helpers)
      ASSERT_TRUE(eventually([pid] { return read_text(fmt::format("/proc/{}/cmdline", pid)).empty(); }));
    daemon->start();
    wire.emplace(daemon->connect());
  }
  Json listed() { return wire->call("sandbox.list", Json::object())["sandboxes"]; }
  Json read(const std::string& box, const std::string& path) {
    return wire->call("file.read", {{"sandbox", box}, {"path", path}});
  }
  static Json holding(const std::string& text) { return {{"base64", base::to_base64(text)}}; }

  static constexpr const char* kUsualKeys =
      "backends = [\"namespace\", \"docker\"]\nworkspaces = [\"%home%\"]";
};
ON_ISOLATING_BACKENDS(Restart);

TEST_P(Restart, ASandboxComesBackStoppedWithItsFilesAndSettings) {
  const std::string box =
      create({{"workspace", nullptr}, {"env", {{"KEPT", "yes"}}}, {"labels", {{"a", "b"}}}});
  const std::string service = unique_sleep();
  int generation = 1;
  for (const int signal : {SIGTERM, SIGKILL}) {
    exec_in(box, fmt::format("echo {} | tee -a f /tmp/f ~/f; setsid {} &", signal, service));
    restart(signal);
    ASSERT_EQ(listed().size(), 1U);
    EXPECT_THAT(listed()[0], has({{"sandbox", box},
                                  {"state", "stopped"},
                                  {"labels", {{"a", "b"}}},
                                  {"generation", generation++}}));
    EXPECT_TRUE(eventually([&] { return count_processes(service) == 0; }));
  }
  EXPECT_THAT(read(box, "/tmp/f"), has(holding("15\n9\n")));
  EXPECT_EQ(out(exec_in(box, "echo $KEPT $(cat f /tmp/f ~/f)")), "yes 15 9 15 9 15 9\n");
  EXPECT_EQ(daemon->records("sandbox.resume").size(), 2U);
}

TEST_P(Restart, StagedChangesComeBackAndAreStillStaged) {
  const std::string box = create({{"workspace_mode", "staged"}});
  exec_in(box, "echo one >a");
  restart(SIGKILL);
  const Json result = exec_in(box, "cat a; echo two >b");
  EXPECT_EQ(out(result), "one\n");
  EXPECT_TRUE(fs::is_empty(workspace));
  wire->call("changes.apply", {{"changes", result["changes"]["id"]}});
  EXPECT_EQ(read_text(workspace / "a") + read_text(workspace / "b"), "one\ntwo\n");
}

TEST_P(Restart, OneThatWasClosedOrTiedOrInMemoryDoesNotComeBack) {
  const std::string kept = create();
  wire->call("sandbox.close", {{"sandbox", create()}});
  create({{"close_on_disconnect", true}});
  wire->call("sandbox.tie", {{"sandbox", create()}});
  create({{"limits", {{"scratch_bytes", 1 << 20}}}});
  restart(SIGKILL);
  ASSERT_EQ(listed().size(), 1U);
  EXPECT_EQ(listed()[0]["sandbox"], kept);
}

TEST_P(Restart, ItsOwnerCanCopyFilesOutOfOneThatThePolicyNowRefuses) {
  const std::string box = create();
  exec_in(box, "echo own >/tmp/f; echo hosts >f");
  const auto expect_only_its_own_files = [&] {
    EXPECT_THAT(exec_in(box, "true"), refused("POLICY_DENIED", "workspace"));
    EXPECT_THAT(wire->call("file.write", {{"sandbox", box}, {"path", "/tmp/g"}, {"text", ""}}),
                refused("POLICY_DENIED"));
    EXPECT_THAT(read(box, "/tmp/f"), has(holding("own\n")));
    EXPECT_THAT(read(box, "f"), refused("POLICY_DENIED"));
    EXPECT_THAT(read(box, "/tmp/../workspace/f"), refused("NOT_FOUND"));
  };
  daemon->reload(profile_that_has(R"(backends = ["namespace", "docker"])"));
  expect_only_its_own_files();
  restart(SIGTERM);
  expect_only_its_own_files();
  EXPECT_THAT(listed()[0]["warnings"][0].get<std::string>(), HasSubstr("the policy has changed"));

  daemon->reload(profile_that_has(kUsualKeys));
  EXPECT_EQ(out(exec_in(box, "cat /tmp/f f")), "own\nhosts\n");
}

TEST_P(Restart, SoCanTheFilesThatItHasStagedButNoneOfTheHosts) {
  write_text(workspace / "hosts", "");
  const std::string box = create({{"workspace_mode", "staged"}});
  exec_in(box, "mkdir d; printf '\\0own' >d/f; chmod 600 d/f");
  daemon->reload(profile_that_has(R"(backends = ["namespace", "docker"])"));
  restart(SIGTERM);
  for (const std::string& path : {std::string("d/f"), (workspace / "d/f").native()})
    EXPECT_THAT(read(box, path), has(holding(std::string("\0own", 4)))) << path;
  EXPECT_THAT(read(box, "hosts"), refused("NOT_FOUND"));
}

TEST_P(Restart, ItsFilesCanBeCopiedOutWhenItsWorkspaceHasGone) {
  const std::string box = create();
  exec_in(box, "echo own >~/f");
  restart(SIGTERM);
  fs::remove(workspace);
  EXPECT_THAT(exec_in(box, "true"), refused("NOT_FOUND", "workspace"));
  EXPECT_THAT(read(box, "~/f"), has(holding("own\n")));
}

using RestartOnNamespace = Restart;
ON_NAMESPACE(RestartOnNamespace);

TEST_P(RestartOnNamespace, ItIsBuiltAgainWithWhatThePolicyNowHides) {
  write_text(workspace / "secret", "key\n");
  const std::string box = create();
  EXPECT_EQ(out(exec_in(box, "cat secret")), "key\n");
  daemon->reload(profile_that_has(std::string(kUsualKeys) + "\nhidden_paths = [\"secret\"]"));
  restart(SIGTERM);
  EXPECT_EQ(out(exec_in(box, "cat secret; echo ran")), "ran\n");
}

TEST_P(RestartOnNamespace, ADetachedCommandWakesIt) {
  const std::string box = create();
  restart(SIGTERM);
  const Json started = exec_in(box, {{"command", "echo awake"}, {"detach", true}});
  EXPECT_EQ(
      out(wire->call("exec.wait", {{"execution", started.value("id", "")}, {"wait_seconds", 30}})["result"]),
      "awake\n");
}

TEST_P(RestartOnNamespace, ABuildThatFailsLeavesItWhole) {
  const std::string box = create({{"workspace_mode", "tracked"}});
  // So many files that the next command gets a new layer.
  exec_in(box, "echo own >~/f; touch $(seq 300)");
  fs::rename(workspace, workspace.native() + "-away");
  EXPECT_THAT(exec_in(box, "true"), refused("NOT_FOUND"));
  fs::rename(workspace.native() + "-away", workspace);
  restart(SIGTERM);
  EXPECT_EQ(out(exec_in(box, "cat ~/f; ls | wc -l")), "own\n300\n");
}

TEST_P(RestartOnNamespace, OneThatAPolicyHasStagedStaysSo) {
  const std::string box = create();
  daemon->reload(profile_that_has(std::string(kUsualKeys) + "\nworkspace_mode = \"staged\""));
  restart(SIGTERM);
  exec_in(box, "echo one >a");
  daemon->reload(profile_that_has(kUsualKeys));
  restart(SIGTERM);
  EXPECT_THAT(exec_in(box, "echo two >b"), has({{"changes", {{"state", "staged"}, {"added", 2}}}}));
}

TEST_P(RestartOnNamespace, WhatACommandHadStagedAtACrashOutlivesAClose) {
  const std::string box = create({{"workspace_mode", "staged"}});
  start_in(box, "echo work >f; touch ~/written; sleep 100");
  ASSERT_TRUE(eventually([&] { return read(box, "~/written").contains("eof"); }));
  restart(SIGKILL, true);
  restart(SIGTERM);
  wire->call("sandbox.close", {{"sandbox", box}});
  const Json sets = wire->call("changes.sets", Json::object())["sets"];
  ASSERT_EQ(sets.size(), 1U);
  EXPECT_THAT(sets[0], has({{"state", "staged"}, {"added", 1}}));
}

TEST_P(RestartOnNamespace, WhatIsCopiedOutOfARefusedOneIsUpToDate) {
  const std::string box = create({{"workspace_mode", "staged"}});
  wire->call("sandbox.snapshot", {{"sandbox", box}});
  for (const std::string text : {"one", "two"}) {
    daemon->reload(profile_that_has(kUsualKeys));
    exec_in(box, "printf " + text + " >~/f");
    daemon->reload(profile_that_has(""));
    EXPECT_THAT(read(box, "~/f"), has(holding(text)));
    EXPECT_THAT(read(box, "~/one"), text == "one" ? refused("NOT_FOUND") : has(holding("")));
    daemon->reload(profile_that_has(kUsualKeys));
    exec_in(box, "touch ~/one");
  }
}

TEST_P(RestartOnNamespace, SnapshotsAndTheirForksComeBack) {
  const std::string box = create({{"workspace", nullptr}});
  exec_in(box, "echo base >f");
  const Json taken = wire->call("sandbox.snapshot", {{"sandbox", box}})["snapshot"];
  const std::string other = wire->call("sandbox.create", {{"snapshot", taken}})["sandbox"];
  exec_in(other, "echo fork >>f");
  restart(SIGKILL);
  EXPECT_EQ(out(exec_in(box, "echo own >>f; cat f")), "base\nown\n");
  EXPECT_EQ(out(exec_in(other, "cat f")), "base\nfork\n");
  wire->call("sandbox.restore", {{"sandbox", other}, {"snapshot", taken}});
  restart(SIGKILL);
  EXPECT_EQ(out(exec_in(other, "cat f")), "base\n");
}

class Draining : public Served {
 protected:
  void SetUp() override { serve({.flags = {"--drain", "60s"}}); }

  /// Returns once the daemon refuses new commands.
  void terminate() {
    daemon->signal(SIGTERM);
    ASSERT_TRUE(eventually(
        [this] { return exec("true").value("message", "").find("stopping") != std::string::npos; }));
  }
};

TEST_F(Draining, ACommandThatRunsIsLetFinish) {
  const int running = start_and_await_ready("touch ready; until test -e go; do sleep .01; done; echo whole");
  terminate();
  write_text(workspace / "go", "");
  EXPECT_THAT(wire->wait(running), has({{"exit_code", 0}, {"stdout", {{"text", "whole\n"}}}}));
  EXPECT_EQ(daemon->wait(), 0);
}

TEST_F(Draining, ASecondSignalOrTheEndOfItsTimeInterruptsIt) {
  int running = start_and_await_ready("touch ready; sleep 100");
  terminate();
  EXPECT_EQ(daemon->stop(), 0);
  EXPECT_THAT(wire->wait(running), has({{"status", "environment_interrupted"}}));

  serve({.flags = {"--drain", "0.1s"}});
  running = start_and_await_ready("touch ready; sleep 100");
  EXPECT_EQ(daemon->stop(), 0);
  EXPECT_THAT(wire->wait(running), has({{"status", "environment_interrupted"}}));
}

}  // namespace
}  // namespace pinfold::test
