#include <sys/socket.h>

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using Native = OnHosts;
ON_HOSTS(Native, Host{"native"}, Host{"native", true});

TEST_P(Native, RunsAsTheCallerOnTheHostsFilesAndNetwork) {
  const Json result = exec("id -u; pwd; readlink /proc/self/ns/net; grep NoNewPrivs /proc/self/status");
  EXPECT_EQ(out(result), fmt::format("{}\n{}\n{}\nNoNewPrivs:\t0\n", daemon->uid(), workspace.native(),
                                     fs::read_symlink("/proc/self/ns/net").native()));
  EXPECT_THAT(result, has({{"enforced", {{"network", "host"}, {"scratch_bytes", nullptr}}}}));
}

TEST_P(Native, CwdCannotLeaveTheWorkspace) {
  const fs::path sibling = daemon->home().folder("workspace2", daemon->uid());
  exec("mkdir in && ln -s .. up && ln -s $PWD/in absolute");
  for (const std::string cwd : {"..", "up", "in/../..", "/", "../missing", "up/missing", sibling.c_str()}) {
    EXPECT_THAT(exec({{"command", "true"}, {"cwd", cwd}}), refused("PATH_OUTSIDE_WORKSPACE", cwd));
  }
  for (const fs::path& cwd : std::vector<fs::path>{"in", "absolute", "in/../in/", workspace / "in"}) {
    EXPECT_EQ(out(exec({{"command", "pwd -P"}, {"cwd", cwd}})), (workspace / "in").native() + "\n");
  }
}

TEST_P(Native, NothingRunsWithoutAClearApproval) {
  for (const Json& answer : {Json{{"result", {{"decision", "reject"}}}}, Json{{"result", true}},
                             Json{{"result", {{"decision", "yes"}}}}, Json{{"error", {{"code", 1}}}}}) {
    wire->approval = answer;
    EXPECT_THAT(exec({{"command", "touch ran"}, {"env", {{"A", "b"}}}}),
                refused("USER_REJECTED", "confirmation"));
  }
  EXPECT_THAT(wire->questions.at(0), has({{"command", "touch ran"},
                                          {"backend", "native"},
                                          {"workspace", workspace},
                                          {"env", {{"A", "b"}}}}));
  wire->approval = nullptr;
  const int cancelled = start("touch ran");
  wire->call("cancel", {{"request", cancelled}});
  EXPECT_THAT(wire->wait(cancelled), has({{"status", "cancelled"}, {"started", false}}));
  const int unanswered = start("touch ran");
  ::shutdown(wire->fd(), SHUT_WR);
  EXPECT_THAT(wire->wait(unanswered), refused("USER_REJECTED", "cannot answer"));
  EXPECT_FALSE(fs::exists(workspace / "ran"));
}

TEST_P(Native, AScratchWorkspaceGoesEvenIfTheDaemonIsKilled) {
  start_and_await_ready({{"command", fmt::format("printf $PWD >{0}/where; touch {0}/ready; {1}",
                                                 workspace.native(), unique_sleep())},
                         {"workspace", nullptr}});
  const fs::path scratch = read_text(workspace / "where");
  EXPECT_TRUE(fs::exists(scratch));
  ::kill(daemon->monitor(), SIGKILL);
  daemon->wait();
  EXPECT_TRUE(eventually([&] { return !fs::exists(scratch); }));
}

// In these, the command's parent is the init of its own sandbox.

TEST_P(Native, ACommandThatKillsItsInitIsStillEnded) {
  const std::string sleeper = unique_sleep();
  EXPECT_THAT(exec(fmt::format("setsid {0} & sleep 0.1; kill -KILL $PPID; {0}", sleeper)),
              has({{"status", "environment_interrupted"}, {"exit_code", nullptr}}));
  EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 0; }));
}

TEST_P(Native, ACommandThatStopsItsInitStillMeetsItsDeadline) {
  const std::string sleeper = unique_sleep();
  EXPECT_THAT(exec({{"command", "kill -STOP $PPID; " + sleeper}, {"timeout_seconds", 0.2}}),
              has({{"status", "timed_out"}}));
  EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 0; }));
}

class WithoutCgroups : public Served {
  void SetUp() override {
    NEEDS_ROOT();
    serve({.uid = kAlice, .delegate = false}, "native");
  }
};

TEST_F(WithoutCgroups, DefaultLimitsAreDroppedOpenlyAndAskedOnesRefused) {
  const Json result = exec({{"command", "echo ran"}, {"backend", "namespace"}});
  EXPECT_THAT(result, has({{"stdout", {{"text", "ran\n"}}},
                           {"enforced", {{"cpus", nullptr}, {"memory_bytes", nullptr}, {"pids", nullptr}}},
                           {"usage", {{"cpu_seconds", nullptr}, {"peak_memory_bytes", nullptr}}}}));
  EXPECT_EQ(result["warnings"].size(), 3U);
  EXPECT_THAT(exec({{"command", "true"}, {"limits", {{"pids", 9}}}}),
              refused("COMMAND_UNAVAILABLE", "systemd-run"));
}

TEST_F(WithoutCgroups, TheWholeTreeIsStillEnded) {
  const std::string sleeper = unique_sleep();
  for (const char* ending : {"true", "kill -KILL $PPID; wait"}) {
    exec(fmt::format("(setsid sh -c '{0} & {0}' &); until [ $(pgrep -cxf '{0}') = 2 ]; do :; done; {1}",
                     sleeper, ending));
    EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 0; })) << ending;
  }
}

}  // namespace
}  // namespace pinfold::test
