#include <csignal>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using Terminals = OnHosts;
ON_EVERY_BACKEND(Terminals);

TEST_P(Terminals, ACommandGetsOneOfItsOwn) {
  const Json result = exec({{"command",
                             "test -t 0 -a -t 1 -a -t 2 -a -O $(tty) && stty size >&2; echo $TERM >/dev/tty; "
                             "ls /proc/self/fd | wc -l"},
                            {"tty", true},
                            {"tty_size", {{"rows", 30}, {"columns", 100}}}});
  EXPECT_THAT(result,
              has({{"stdout", {{"text", "30 100\r\nxterm-256color\r\n4\r\n"}}}, {"stderr", {{"bytes", 0}}}}));
  EXPECT_THAT(result["body"].get<std::string>(), HasSubstr("30 100\nxterm"));
  EXPECT_THAT(daemon->records("exec.start").at(0), has({{"tty", true}}));
  if (GetParam().backend != "native") {
    EXPECT_EQ(out(exec({{"command", "echo /dev/pts/*"}, {"tty", true}})), "/dev/pts/0 /dev/pts/ptmx\r\n");
  }
}

TEST_P(Terminals, TheEndOfInputReachesALineEditor) {
  const Json result = exec(
      {{"argv", {"bash", "--norc"}}, {"tty", true}, {"stdin", "echo $((6 * 7))\n"}, {"timeout_seconds", 30}});
  EXPECT_THAT(result, has({{"status", "exited"}}));
  EXPECT_THAT(out(result), HasSubstr("42"));
}

TEST_P(Terminals, TakeKeysResizesAndSignals) {
  const int id = start_and_await_ready({{"argv", {"python3", "-c", R"(
import os, signal
wanted = [signal.SIGWINCH, signal.SIGUSR1, signal.SIGINT]
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
open("ready", "w").close()
for number in wanted: signal.sigwait([number])
print(*os.get_terminal_size(), input()))"}},
                                        {"tty", true},
                                        {"stdin_open", true}});
  wire->call("exec.resize", {{"request", id}, {"rows", 5}, {"columns", 7}});
  EXPECT_EQ(wire->call("exec.signal", {{"request", id}, {"signal", "USR1"}})["sent"], true);
  wire->call("exec.stdin", {{"request", id},
                            {"text",
                             "\x03typé\x7F"
                             "ed\r"}});
  EXPECT_THAT(out(wire->wait(id)), ::testing::EndsWith("7 5 typed\r\n"));
  EXPECT_THAT(daemon->records("exec.signal").at(0), has({{"signal", SIGUSR1}}));
}

TEST_P(Terminals, InputNeverOvertakesAResize) {
  const int id = start_and_await_ready({{"argv", {"python3", "-c", R"(
import os
open("ready", "w").close()
for _ in range(200):
    rows = int(input())
    assert os.get_terminal_size().lines >= rows)"}},
                                        {"tty", true},
                                        {"stdin_open", true}});
  for (int rows = 100; rows < 300; ++rows) {
    const Json resize{{"jsonrpc", "2.0"},
                      {"method", "exec.resize"},
                      {"params", {{"request", id}, {"rows", rows}, {"columns", 80}}}};
    const Json type{{"jsonrpc", "2.0"},
                    {"id", "type"},
                    {"method", "exec.stdin"},
                    {"params", {{"request", id}, {"text", fmt::format("{}\n", rows)}}}};
    wire->send(resize.dump() + "\n" + type.dump() + "\n");
    wire->wait("type");
  }
  EXPECT_THAT(wire->wait(id), has({{"exit_code", 0}}));
}

TEST_P(Terminals, LoseNoOutputAndKeepTheDeadline) {
  const std::string box = create();
  const Json flood = exec_in(box, {{"command", "seq 30000"}, {"tty", true}});
  EXPECT_THAT(flood, has({{"stdout", {{"bytes", 198'894}}}}));
  EXPECT_THAT(out(exec_in(box, {{"command", "wc -c"}, {"tty", true}, {"stdin", "a\nbc"}})),
              ::testing::EndsWith("4\r\n"));
  const std::string sleeper = unique_sleep();
  EXPECT_THAT(exec_in(box, {{"command", "trap '' HUP TERM; " + sleeper + " & cat"},
                            {"tty", true},
                            {"timeout_seconds", 0.3}}),
              has({{"status", "timed_out"}}));
  EXPECT_EQ(count_processes(sleeper), 0);
}

using Signals = Served;

TEST_F(Signals, ReachACommandWithNoTerminalAndMistakesAreNamed) {
  const int id = start_and_await_ready("touch ready; exec sleep 100");
  EXPECT_THAT(wire->call("exec.resize", {{"request", id}, {"rows", 1}, {"columns", 1}}),
              refused("INVALID_REQUEST", "no tty"));
  for (const Json& signal : {Json("NOPE"), Json(0), Json(-9), Json(99), Json()})
    EXPECT_THAT(wire->call("exec.signal", {{"request", id}, {"signal", signal}}),
                refused("INVALID_REQUEST", "signal"));
  wire->call("exec.signal", {{"request", id}, {"signal", "SIGINT"}});
  EXPECT_THAT(wire->wait(id), has({{"status", "signalled"}, {"signal", SIGINT}}));
  EXPECT_EQ(wire->call("exec.signal", {{"request", id}, {"signal", 2}})["sent"], false);
  EXPECT_THAT(exec({{"command", ":"}, {"tty", true}, {"tty_size", {{"rows", 70000}, {"columns", 1}}}}),
              refused("INVALID_REQUEST", "rows"));
}

}  // namespace
}  // namespace pinfold::test
