// Many calls at once, the queue, and clients that do not keep up.

#include <sys/socket.h>

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Load : public Served {
 protected:
  [[nodiscard]] long files_made() const { return std::distance(fs::directory_iterator(workspace), {}); }
  [[nodiscard]] long descriptors(const std::string& helper) const {
    return std::distance(fs::directory_iterator(fmt::format("/proc/{}/fd", daemon->helper(helper))), {});
  }
};

TEST_F(Load, SixtyFourCommandsRunAtOnceOnOneConnection) {
  std::vector<int> ids;
  ids.reserve(64);
  for (int index = 0; index < 64; ++index)
    ids.push_back(start({{"command", fmt::format("touch {}; cat", index)}, {"stdin_open", true}}));
  ASSERT_TRUE(eventually([this] { return files_made() == 64; }));
  for (const int id : ids)
    wire->start("exec.stdin", {{"request", id}, {"text", std::to_string(id)}, {"eof", true}});
  for (const int id : ids) EXPECT_EQ(out(wire->wait(id)), std::to_string(id));
}

TEST_F(Load, MoreWaitInABoundedQueueThatLeavesRoomForOthers) {
  serve({.flags = {"--max-running", "2", "--max-queued", "4"}});
  const int running = start_and_await_ready({{"command", "touch ready; cat"}, {"stdin_open", true}});
  const int cancelled = start("touch cancelled");
  const int queued = start({{"command", "echo queued"}, {"timeout_seconds", 1}});
  EXPECT_THAT(exec("touch refused"), refused("BUSY", "queue is full"));
  // Longer than the queued call's timeout, which counts only from its spawn.
  EXPECT_EQ(out(daemon->connect().call("exec", {{"command", "sleep 1.1; echo other"}})), "other\n");
  wire->call("cancel", {{"request", cancelled}});
  EXPECT_THAT(wire->wait(cancelled), has({{"status", "cancelled"}, {"started", false}}));
  EXPECT_FALSE(wire->answered(queued));
  wire->call("cancel", {{"request", running}});
  EXPECT_EQ(out(wire->wait(queued)), "queued\n");
  EXPECT_EQ(files_made(), 0);
}

TEST_F(Load, AQueuedFileWriteDoesNotHoldUpAnotherConnections) {
  serve({.flags = {"--max-running", "2"}});
  const Json write{{"sandbox", create()}, {"path", "f"}, {"text", "x"}};
  start_and_await_ready({{"command", "touch ready; cat"}, {"stdin_open", true}});
  wire->start("file.write", write);
  wire->call("server.info", Json::object());
  EXPECT_THAT(daemon->connect().call("file.write", write), has({{"file_bytes", 1}}));
}

TEST_F(Load, LiveOutputWaitsForAClientThatStopsReadingAndLosesNothing) {
  const int id = start_and_await_ready({{"command", "touch ready; yes | head -c 12000000; touch done"},
                                        {"live_output", true},
                                        {"capture", {{"tail_bytes", 0}}}});
  // Another client gets ten times as much through meanwhile.
  EXPECT_THAT(daemon->connect().call("exec", {{"command", "yes | head -c 120000000"}}),
              has({{"exit_code", 0}}));
  EXPECT_FALSE(fs::exists(workspace / "done"));
  wire->wait(id);
  std::size_t bytes = 0;
  for (const Json& chunk : wire->notifications) bytes += chunk["text"].get_ref<const std::string&>().size();
  EXPECT_EQ(bytes, 12000000U);
}

TEST_F(Load, ADeadlineHoldsWhileTheClientIsNotReading) {
  const std::string sleeper = unique_sleep();
  const int id =
      start_and_await_ready({{"command", sleeper + " & touch ready; yes | head -c 100000000; wait"},
                             {"live_output", true},
                             {"timeout_seconds", 0.5}});
  EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 0; }));
  EXPECT_THAT(wire->wait(id), has({{"status", "timed_out"}}));
}

TEST_F(Load, RequestsAreLeftUnreadWhileTheirRepliesAre) {
  std::string batch;
  for (int count = 0; count < 100; ++count)
    batch += R"({"jsonrpc":"2.0","id":1,"method":"server.info"})"
             "\n";
  Wire other = daemon->connect();
  std::size_t sent = 0;
  // Each call on the other connection gives the daemon a turn in which to read this one.
  for (int refusals = 0; refusals < 50 && sent < (32 << 20);) {
    const ssize_t count = ::send(wire->fd(), batch.data(), batch.size(), MSG_DONTWAIT);
    refusals = count < 0 ? refusals + 1 : 0;
    sent += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
    ASSERT_TRUE(other.call("server.info", Json::object()).contains("version"));
  }
  EXPECT_LT(sent, 4U << 20);
}

TEST_F(Load, NothingMoreIsStartedForAClientThatLeavesItsResultsUnread) {
  serve({.flags = {"--max-running", "2"}});
  int last = 0;
  for (int index = 0; index < 12; ++index) last = start(fmt::format("touch {}; seq 100000", index));
  EXPECT_EQ(out(daemon->connect().call("exec", {{"command", "sleep 0.5; echo other"}})), "other\n");
  EXPECT_LE(files_made(), 4);
  EXPECT_THAT(wire->wait(last), has({{"exit_code", 0}}));
  EXPECT_EQ(files_made(), 12);
}

TEST_F(Load, StdinSentFarAheadIsBoundedAndNeverBlocksTheConnection) {
  const int id = start({{"command", unique_sleep()}, {"stdin_open", true}});
  const std::string line =
      R"({"jsonrpc":"2.0","id":"chunk","method":"exec.stdin","params":{"request":1,"text":")" +
      std::string(1 << 20, 'x') + "\"}}\n";
  for (int count = 0; count < 63; ++count) wire->send(line);
  EXPECT_EQ(out(exec("echo heard")), "heard\n");
  EXPECT_THAT(wire->call("exec.stdin", {{"request", id}, {"text", std::string(1 << 20, 'x')}}),
              refused("BUSY", "stdin"));
  EXPECT_THAT(wire->wait(id), has({{"status", "cancelled"}}));
}

TEST_F(Load, DescriptorsComeBackHoweverCallsEnd) {
  NEEDS_ROOT();                                   // The supervisor is not dumpable.
  serve({.flags = {"--stock-expiry", "100ms"}});  // Its sandboxes hold some.
  exec("true");
  exec("true");  // From the second on, the supervisor holds the counters for the totals.
  const auto count = [this] { return descriptors("pinfold-supervisor") + descriptors("pinfold-launcher"); };
  const long before = count();
  for (int round = 0; round < 40; ++round) {
    Wire other = daemon->connect();
    other.start("exec", {{"command", "cat"}, {"stdin_open", true}, {"capture", {{"save_bytes", 9}}}});
    other.start("exec", {{"command", "true"}, {"backend", "native"}});
    const int last = other.start("exec", {{"command", "true"}, {"workspace", "/missing"}});
    if (round % 2 == 0) other.wait(last);
  }
  EXPECT_TRUE(eventually([&] { return count() <= before; })) << count() << " against " << before;
}

TEST_F(Load, ASandboxThatWasFrozenIsFreedWhenItIsClosed) {
  NEEDS_ROOT();
  serve({.flags = {"--stock", "0"}});
  exec("true");
  exec("true");
  const long before = descriptors("pinfold-supervisor");
  const Json box = {{"sandbox", wire->call("sandbox.create", Json::object())["sandbox"]}};
  // With a service running, a snapshot has to freeze it.
  wire->call("exec", {{"sandbox", box["sandbox"]}, {"command", "setsid sleep 100 >/dev/null 2>&1 &"}});
  wire->call("snapshot.delete", {{"snapshot", wire->call("sandbox.snapshot", box)["snapshot"]}});
  wire->call("sandbox.close", box);
  EXPECT_TRUE(eventually([&] { return descriptors("pinfold-supervisor") <= before; }));
}

}  // namespace
}  // namespace pinfold::test
