// Getting a lasting sandbox back to work once its processes have used something up.

#include <sys/shm.h>
#include <sys/stat.h>

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Recovery : public OnHosts {
 protected:
  void SetUp() override {
    if (GetParam().backend != "docker" || !GetParam().as_user) return OnHosts::SetUp();
    NEEDS_ROOT();
    NEEDS_DOCKER();
    struct stat engine{};
    NEEDS(::stat("/var/run/docker.sock", &engine) == 0 && engine.st_gid != 0,
          "a group that may use the engine");
    serve({.uid = kAlice, .groups = {engine.st_gid}}, "docker");
  }
};

class FullOfPids : public Recovery {
 protected:
  void SetUp() override {
    Recovery::SetUp();
    if (wire) NEEDS(has_cgroups(), "cgroups that the daemon can use");
  }

  /// Leaves a service that has taken every pid, and whose children are all `sleep`. With `persists`, it goes
  /// on trying to fork until it is killed. Its pid is in the file "hog".
  std::string create_full(int pids, bool persists = false) {
    write_text(workspace / "hog.py", R"(import os, sys, time
pids, persists = int(sys.argv[1]), sys.argv[2] == "true"
open("hog", "w").write(str(os.getpid()))
count, end = 1, time.time() + 100
while time.time() < end and count < 2 * pids and (persists or count < pids):
    try:
        if os.fork() == 0:
            os.execvp("sleep", sys.argv[3:])
        count += 1
    except BlockingIOError:
        pass
time.sleep(100)
)");
    fs::permissions(workspace / "hog.py", fs::perms(0644));
    std::string box = create({{"limits", {{"pids", pids}}}});
    exec_in(box, fmt::format("python3 hog.py {} {} {} &", pids, persists, sleeper));
    EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == pids - 1; }));
    return box;
  }

  std::string sleeper = unique_sleep();
};
ON_HOSTS(FullOfPids, Host{"namespace"}, Host{"namespace", true}, Host{"namespace", false, true},
         Host{"docker"}, Host{"docker", true});

TEST_P(FullOfPids, ACommandCanStillKillByName) {
  // From 64 on, the next command's reaper is started ahead.
  for (const int pids : {8, 64}) {
    const std::string box = create_full(pids);
    EXPECT_THAT(exec_in(box, "kill $(cat hog) && pkill -x sleep"),
                has({{"exit_code", 0}, {"limits_hit", Json::array()}}));
    EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 0; }));
  }
}

TEST_P(FullOfPids, KillingEverythingLeavesASandboxThatWorks) {
  const std::string box = create_full(8);
  exec_in(box, "kill -9 -1");
  ASSERT_TRUE(eventually([&] { return count_processes(sleeper) == 0; }));
  EXPECT_EQ(out(exec_in(box, "echo on | cat")), "on\n");
}

TEST_P(FullOfPids, AProcessThatKeepsForkingDoesNotTakeTheReserve) {
  const std::string box = create_full(8, true);
  for (int round = 0; round < 5; ++round) ASSERT_EQ(out(exec_in(box, "echo on | cat")), "on\n");
  EXPECT_EQ(count_processes(sleeper), 7);
  EXPECT_THAT(exec_in(box, "kill $(cat hog) && pkill -x sleep"), has({{"exit_code", 0}}));
}

TEST_P(FullOfPids, NoServiceStaysBeyondTheLimit) {
  const std::string box = create_full(8);
  const std::string service = unique_sleep();
  for (int round = 0; round < 6; ++round) {
    ASSERT_THAT(exec_in(box, service + " &"), has({{"exit_code", 0}, {"limits_hit", {"pids"}}}));
    EXPECT_EQ(count_processes(service), 0);
  }
  // One that fits does stay.
  exec_in(box, "pkill -x sleep; kill $(cat hog); while pgrep -x sleep; do :; done; " + service + " &");
  EXPECT_TRUE(eventually([&] { return count_processes(service) == 1; }));
}

TEST_P(FullOfPids, AfterARecoveryTheLimitIsWhatItWas) {
  const std::string box = create_full(8);
  ASSERT_THAT(exec_in(box, "kill $(cat hog) && pkill -x sleep"), has({{"exit_code", 0}}));
  ASSERT_TRUE(eventually([&] { return out(exec_in(box, "pgrep -c 'sleep|python3'")) == "0\n"; }));
  // The reaper and the shell take two of the eight.
  exec_in(box, "for i in 1 2 3 4 5 6 7 8; do " + sleeper + " & done");
  EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 6; }));
}

TEST_P(FullOfPids, ProcessesThatSurviveARecoveryMayForkAgain) {
  const std::string box = create_full(8);
  const std::string usual = out(exec_in(box, "grep 'Max processes' /proc/self/limits"));
  ASSERT_THAT(usual, HasSubstr("processes"));
  const std::string oldest = "grep 'Max processes' /proc/$(pgrep -o -x sleep)/limits";
  EXPECT_NE(out(exec_in(box, oldest)), usual);
  ASSERT_THAT(exec_in(box, "set -- $(pgrep -x sleep); shift; kill $(cat hog) $*"), has({{"exit_code", 0}}));
  EXPECT_TRUE(eventually([&] { return out(exec_in(box, oldest)) == usual; }));
}

TEST_P(FullOfPids, ACommandThatFitsKeepsNobodyFromForking) {
  const std::string box = create({{"limits", {{"pids", 8}}}});
  exec_in(box, fmt::format("{0} & {0} & {0} &", sleeper));
  // With two reapers and two programs, seven pids are in use when the shell forks.
  const int forker = start_in(box, ": >ready; until [ -e go ]; do :; done; /bin/echo forked");
  await_ready();
  const std::string other = unique_sleep();
  start_in(box, "exec " + other);
  ASSERT_TRUE(eventually([&] { return count_processes(other) == 1; }));
  write_text(workspace / "go", "");
  EXPECT_EQ(out(wire->wait(forker)), "forked\n");
}

TEST_P(FullOfPids, ACommandThatIsRefusedAForkDuringALoanIsToldOfTheLimit) {
  const std::string box = create({{"limits", {{"pids", 8}}}});
  exec_in(box, fmt::format("for i in 1 2 3 4 5 6; do {} & done", sleeper));
  const int forker = start_in(box, ": >ready; until [ -e go ]; do :; done; /bin/echo forked & wait");
  await_ready();
  start_in(box, ": >go; exec " + unique_sleep());
  EXPECT_THAT(wire->wait(forker), has({{"stdout", {{"text", ""}}}, {"limits_hit", {"pids"}}}));
}

TEST_P(FullOfPids, CommandsThatGoOnRunningDoNotKeepTheReserve) {
  const std::string box = create_full(8);
  std::vector<int> borrowers;
  for (int round = 0; round < 4; ++round) {
    const std::string lingerer = unique_sleep();
    borrowers.push_back(start_in(box, "exec " + lingerer));
    ASSERT_TRUE(eventually([&] { return count_processes(lingerer) == 1; }));
  }
  // The last one is ended by the time limit on a loan, and each of the others by the next.
  for (const int id : borrowers)
    EXPECT_THAT(wire->wait(id), has({{"signal", SIGKILL}, {"limits_hit", {"pids"}}}));
  EXPECT_EQ(count_processes(sleeper), 7);
  EXPECT_THAT(exec_in(box, "kill $(cat hog) && pkill -x sleep"), has({{"exit_code", 0}}));
}

TEST_P(FullOfPids, ABorrowerThatMakesRoomGoesOnLikeAnyCommand) {
  const std::string box = create_full(8);
  const int first = start_in(box, "kill $(cat hog); pkill -x sleep; : >ready; until [ -e go ]; do :; done");
  await_ready();
  EXPECT_THAT(exec_in(box, ": >go"), has({{"exit_code", 0}}));
  EXPECT_THAT(wire->wait(first), has({{"exit_code", 0}, {"limits_hit", Json::array()}}));
}

using ReserveOfPids = Served;

TEST_F(ReserveOfPids, IsNotLentWhereTheHostsRootCouldTakeIt) {
  NEEDS_ROOT();
  NEEDS_DOCKER();
  serve({.flags = {"--allow-docker-root"}}, "docker");
  const std::string box = create({{"limits", {{"pids", 8}}}});
  const std::string fill = "for i in 1 2 3 4 5 6; do " + unique_sleep() + " & done";
  ASSERT_THAT(exec_in(box, {{"command", fill}, {"user", "root"}}), has({{"exit_code", 0}}));
  start_in(box, ": >ready; exec " + unique_sleep());
  await_ready();
  EXPECT_THAT(exec_in(box, ":"), has({{"status", "start_failed"}, {"limits_hit", {"pids"}}}));
}

TEST_F(ReserveOfPids, DoesNotMakeAnOuterLimitLookLikeTheSandboxsOwn) {
  NEEDS_ROOT();
  serve({.uid = kAlice});
  const std::string box = create({{"limits", {{"pids", 40}}}});
  // This leaves the sandbox 36 pids, which with init's and the reserve are more than its limit.
  for (const fs::path& group : daemon->cgroup_parents()) {
    if (!fs::exists(group / "pids.max")) continue;
    NEEDS(fs::exists(group / "pids.peak"), "a kernel that counts the peak of pids");
    write_text(group / "pids.max", std::to_string(std::stoi(read_text(group / "pids.current")) + 36));
  }
  const Json result = exec_in(box, "for i in $(seq 60); do " + unique_sleep() + " & done");
  EXPECT_EQ(result["limits_hit"], Json::array());
  EXPECT_THAT(result["body"], HasSubstr("outer limit"));
}

constexpr const char* kMakeIpcObjects = R"(python3 -c '
import ctypes, os
c = ctypes.CDLL(None)
assert min(c.shmget(0, 4096, 0), c.semget(0, 1, 0), c.msgget(0, 0), c.mq_open(b"/q", os.O_CREAT, 0o600, None)) >= 0')";
/// Prints how many System V objects there are, and whether the POSIX queue is there.
constexpr const char* kCountIpcObjects = R"(python3 -c '
import ctypes
print(sum(len(open("/proc/sysvipc/" + kind).readlines()) - 1 for kind in ("shm", "sem", "msg")),
      ctypes.CDLL(None).mq_open(b"/q", 0) >= 0)')";

using Stopping = Recovery;
ON_HOSTS(Stopping, Host{"namespace"}, Host{"namespace", true}, Host{"namespace", false, true}, Host{"docker"},
         Host{"docker", true});

TEST_P(Stopping, RemovesIpcObjectsAndKeepsFiles) {
  const std::string box = create();
  ASSERT_THAT(exec_in(box, kMakeIpcObjects), has({{"exit_code", 0}}));
  exec_in(box, "echo kept >/dev/shm/file");
  EXPECT_EQ(out(exec_in(box, kCountIpcObjects)), "3 True\n");
  EXPECT_THAT(wire->call("sandbox.stop", {{"sandbox", box}}), has({{"state", "stopped"}}));
  EXPECT_EQ(out(exec_in(box, kCountIpcObjects)), "0 False\n");
  EXPECT_EQ(out(exec_in(box, "cat /dev/shm/file")), "kept\n");
}

using StoppingWithUsers = OnHosts;
ON_HOSTS(StoppingWithUsers, Host{"namespace", false, true}, Host{"docker"});

TEST_P(StoppingWithUsers, RemovesTheIpcObjectsOfEachUser) {
  NEEDS_ROOT();
  serve({.flags = {"--allow-docker-root"}}, GetParam().backend);
  const std::string box = create();
  const Json count{{"command", kCountIpcObjects}, {"user", "root"}};
  for (const char* user : {"root", "daemon"}) {
    ASSERT_THAT(exec_in(box, {{"command", kMakeIpcObjects}, {"user", user}}), has({{"exit_code", 0}}));
    EXPECT_EQ(out(exec_in(box, count)), "3 True\n");
    EXPECT_THAT(wire->call("sandbox.stop", {{"sandbox", box}}), has({{"state", "stopped"}}));
    EXPECT_EQ(out(exec_in(box, count)), "0 False\n");
  }
}

using StoppingNatively = Served;

TEST_F(StoppingNatively, LeavesTheHostsIpcObjectsAlone) {
  const std::string box = create({{"backend", "native"}});
  const int segment = ::shmget(IPC_PRIVATE, 4096, 0600);
  ASSERT_GE(segment, 0);
  EXPECT_THAT(wire->call("sandbox.stop", {{"sandbox", box}}), has({{"state", "stopped"}}));
  EXPECT_EQ(::shmctl(segment, IPC_RMID, nullptr), 0);
}

}  // namespace
}  // namespace pinfold::test
