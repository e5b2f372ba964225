// How a command ends, and that nothing of it is left when its result arrives.

#include <sys/socket.h>

#include <chrono>

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Endings : public OnHosts {
 protected:
  /// Starts four sleepers that do their best to get away, and makes "ready".
  [[nodiscard]] std::string escapees() const {
    return fmt::format(
        "trap '' TERM HUP; {0} & setsid {0} & (setsid {0} &); sh -c 'nohup {0} >/dev/null 2>&1 &'; "
        "until [ $(pgrep -cxf '{0}') = 4 ]; do sleep 0.01; done; touch ready; ",
        sleeper);
  }

  std::string sleeper = unique_sleep();
};
ON_EVERY_BACKEND(Endings);

double unix_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

TEST_P(Endings, AnExitCodeIsOnlyAnExitCode) {
  for (const int code : {1, 124, 125, 127, 137, 255}) {
    EXPECT_THAT(exec(fmt::format("exit {}", code)), has({{"status", "exited"},
                                                         {"exit_code", code},
                                                         {"signal", nullptr},
                                                         {"error_code", "COMMAND_FAILED"},
                                                         {"limits_hit", Json::array()}}));
  }
}

TEST_P(Endings, ASignalIsNeitherATimeoutNorOutOfMemory) {
  for (const int signal : {9, 11, 15, 34}) {
    EXPECT_THAT(exec(fmt::format("kill -{} $$", signal)),
                has({{"status", "signalled"}, {"signal", signal}, {"exit_code", nullptr}}));
  }
  EXPECT_THAT(exec("kill -TERM 0"), has({{"signal", 15}}));
}

TEST_P(Endings, AProgramThatCannotStartSaysWhy) {
  exec("echo text >plain; echo text >odd; echo '#!/missing' >script; chmod +x odd script");
  const std::map<std::string, std::string> causes{{"no-such-program", "ENOENT"}, {"./script", "ENOENT"},
                                                  {"./plain", "EACCES"},         {"/usr", "EACCES"},
                                                  {"./plain/x", "ENOTDIR"},      {"./odd", "ENOEXEC"}};
  for (const auto& [name, cause] : causes) {
    EXPECT_THAT(
        exec({{"argv", {name}}}),
        has({{"status", "start_failed"}, {"os_error", cause}, {"exit_code", nullptr}, {"started", false}}))
        << name;
  }
  EXPECT_THAT(exec({{"argv", {"true", std::string(4 << 20, 'x')}}}), has({{"os_error", "E2BIG"}}));
}

TEST_P(Endings, TheMainProcessesExitEndsTheWholeTree) {
  const Json result = exec(escapees() + "echo done");
  EXPECT_THAT(result, has({{"exit_code", 0}, {"stdout", {{"text", "done\n"}}}}));
  EXPECT_EQ(count_processes(sleeper), 0);
}

TEST_P(Endings, ClosingItsOutputDoesNotEndACommand) {
  EXPECT_THAT(exec("exec >&- 2>&-; sleep 0.1; exit 3"), has({{"exit_code", 3}}));
}

TEST_P(Endings, ADeadlineKillsEveryDescendantAndKeepsTheOutput) {
  const Json result = exec({{"command", "echo so far; " + escapees() + "wait"}, {"timeout_seconds", 1}});
  EXPECT_THAT(result, has({{"status", "timed_out"},
                           {"error_code", "COMMAND_TIMEOUT"},
                           {"deadline_source", "request"},
                           {"exit_code", nullptr},
                           {"signal", nullptr},
                           {"stdout", {{"text", "so far\n"}}}}));
  EXPECT_GE(result["duration_seconds"], 1.4);  // The grace was given.
  EXPECT_EQ(count_processes(sleeper), 0);
}

TEST_P(Endings, TermComesFirstAndACleanExitIsStillACancel) {
  const int id = start_and_await_ready(
      fmt::format("setsid sh -c 'trap \"echo child; exit\" TERM; {0} & touch ready; wait' & {0}", sleeper));
  wire->call("cancel", {{"request", id}});
  EXPECT_THAT(wire->wait(id), has({{"status", "cancelled"}, {"stdout", {{"text", "child\n"}}}}));
  const int trapping = start_and_await_ready("trap 'exit 0' TERM; " + sleeper + " & touch ready; wait");
  wire->call("cancel", {{"request", trapping}});
  EXPECT_THAT(wire->wait(trapping), has({{"status", "cancelled"}, {"exit_code", nullptr}}));
}

TEST_P(Endings, AStoppedCommandStillMeetsItsDeadline) {
  EXPECT_THAT(exec({{"command", "kill -STOP $$"}, {"timeout_seconds", 0.1}}), has({{"status", "timed_out"}}));
}

TEST_P(Endings, TheEarliestDeadlineWins) {
  EXPECT_THAT(exec({{"command", sleeper}, {"timeout_seconds", 100}, {"deadline_unix", unix_now() + 0.3}}),
              has({{"status", "timed_out"}, {"deadline_source", "deadline_unix"}}));
  EXPECT_THAT(exec({{"command", sleeper}, {"timeout_seconds", 0.1}, {"deadline_unix", unix_now() + 100}}),
              has({{"status", "timed_out"}, {"deadline_source", "request"}}));
  EXPECT_THAT(exec({{"command", "true"}, {"deadline_unix", unix_now() + 1000}}),
              has({{"deadline_source", "policy"}}));
  EXPECT_THAT(exec({{"command", "true"}, {"timeout_seconds", 1e300}}), has({{"exit_code", 0}}));
}

TEST_P(Endings, ADeadlineThatHasPassedStartsNothing) {
  EXPECT_THAT(exec({{"command", "touch ran"}, {"deadline_unix", unix_now() - 1}}),
              has({{"status", "timed_out"}, {"started", false}, {"deadline_source", "deadline_unix"}}));
  EXPECT_FALSE(fs::exists(workspace / "ran"));
  EXPECT_TRUE(wire->questions.empty());
}

TEST_P(Endings, CancelEndsOneCommandAndSparesTheOthers) {
  const int spared = start_and_await_ready({{"command", "touch ready; cat"}, {"stdin_open", true}});
  const int id = start_and_await_ready(escapees() + "wait");
  EXPECT_EQ(count_processes(sleeper), 4);
  EXPECT_THAT(wire->call("cancel", {{"request", id}}), has({{"cancelled", true}}));
  EXPECT_THAT(wire->wait(id), has({{"status", "cancelled"}, {"error_code", "COMMAND_CANCELLED"}}));
  EXPECT_EQ(count_processes(sleeper), 0);
  EXPECT_THAT(wire->call("cancel", {{"request", id}}), has({{"cancelled", false}}));
  wire->call("exec.stdin", {{"request", spared}, {"text", "alive"}, {"eof", true}});
  EXPECT_EQ(out(wire->wait(spared)), "alive");
}

TEST_P(Endings, ClosingTheConnectionCancelsEvenAfterAHalfClose) {
  start_and_await_ready(escapees() + "wait");
  ::shutdown(wire->fd(), SHUT_WR);
  daemon->connect().call("server.info", Json::object());
  EXPECT_EQ(count_processes(sleeper), 4);
  wire->close();
  EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 0; }));
}

TEST_P(Endings, ADisconnectNeverLooksLikeTheEndOfStdin) {
  start_and_await_ready(
      {{"command", "trap '' TERM; " + sleeper + " & touch ready; cat; touch whole"}, {"stdin_open", true}});
  ASSERT_TRUE(eventually([&] { return count_processes(sleeper) == 1; }));
  wire->close();
  EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 0; }));
  EXPECT_FALSE(fs::exists(workspace / "whole"));
}

TEST_P(Endings, AHalfCloseEndsStdinButNotTheCommand) {
  const int id =
      start_and_await_ready({{"command", "touch ready; cat; sleep 0.1; echo end"}, {"stdin_open", true}});
  ::shutdown(wire->fd(), SHUT_WR);
  EXPECT_EQ(out(wire->wait(id)), "end\n");
  EXPECT_FALSE(wire->receive());
}

TEST_P(Endings, StoppingTheDaemonInterruptsAndLeavesNothing) {
  const int id = start_and_await_ready("echo so far; " + escapees() + "wait");
  const auto cgroups = daemon->cgroup_parents();
  EXPECT_EQ(daemon->stop(), 0);
  EXPECT_THAT(wire->wait(id),
              has({{"status", "environment_interrupted"}, {"stdout", {{"text", "so far\n"}}}}));
  EXPECT_EQ(count_processes(sleeper), 0);
  EXPECT_FALSE(fs::exists(daemon->socket()));
  for (const fs::path& group : cgroups) EXPECT_FALSE(fs::exists(group)) << group;
}

TEST_P(Endings, NoCommandOutlivesAKilledPartOfTheDaemon) {
  for (const std::string part : {"pinfold-supervisor", "pinfold-launcher", "pinfold-docker", "monitor"}) {
    if (part == "pinfold-docker" && GetParam().backend != "docker") continue;  // It has not started.
    start_and_await_ready(escapees() + "wait");
    const auto cgroups = daemon->cgroup_parents();
    ::kill(part == "monitor" ? daemon->monitor() : daemon->helper(part), SIGKILL);
    EXPECT_NE(daemon->wait(), 0) << part;
    while (wire->receive()) {
    }
    EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 0; })) << part;
    daemon->start();
    wire.emplace(daemon->connect());
    if (GetParam().backend == "docker") {
      EXPECT_TRUE(eventually([&] { return daemon->containers().empty(); })) << part;
    }
    for (const fs::path& group : cgroups)
      EXPECT_TRUE(eventually([&] { return !fs::exists(group); })) << part << group;
  }
}

}  // namespace
}  // namespace pinfold::test
