// Nobody waits behind work that is not theirs, or without a word. These tests go by the order of events; the
// benchmark has the times.
#include <sys/file.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Waiting : public Served {};

TEST_F(Waiting, ARequestsSchemasHoldUpNobodyAndItCanBeCancelledMeanwhile) {
  Json tools = Json::array();
  for (std::size_t index = 0; index < 512; ++index) {
    const std::string pattern = R"(^[\p{L} ]{1,20}$)" + std::string(index % 20, 'x');
    tools.push_back({{"name", std::to_string(index)}, {"input_schema", {{"pattern", pattern}}}});
  }
  const int id = start({{"code", "open('ran', 'w')"}, {"tools", tools}});
  // The record of its start is made only once they are compiled.
  ASSERT_TRUE(
      eventually([&] { return wire->call("server.status", Json::object())["commands"].size() == 1; }));
  EXPECT_EQ(out(daemon->connect().call("exec", {{"command", "echo other"}})), "other\n");
  EXPECT_THAT(daemon->records("exec.start"), ::testing::ElementsAre(has({{"command", "echo other"}})));
  wire->call("cancel", {{"request", id}});
  EXPECT_THAT(wire->wait(id), has({{"status", "cancelled"}, {"started", false}}));
}

TEST_F(Waiting, ALockedLogHoldsUpOnlyWhatMustBeRecorded) {
  exec("true");
  base::Fd lock = base::open_at(AT_FDCWD, daemon->state() / "audit/lock", O_RDONLY);
  base::check(::flock(lock.get(), LOCK_EX), "lock the log");
  const int waiting = start("touch ran");
  EXPECT_EQ(wire->call("server.status", Json::object())["commands"].size(), 1U);
  EXPECT_FALSE(wire->answered(waiting));
  EXPECT_FALSE(fs::exists(workspace / "ran"));
  lock.reset();
  EXPECT_THAT(wire->wait(waiting), has({{"exit_code", 0}}));
}

TEST_F(Waiting, CallsBehindALogThatStaysLockedAreAllRefusedAndRecordedLater) {
  exec("true");
  base::Fd lock = base::open_at(AT_FDCWD, daemon->state() / "audit/lock", O_RDONLY);
  base::check(::flock(lock.get(), LOCK_EX), "lock the log");
  std::vector<int> ids(40);
  for (int& id : ids) id = start("touch ran");
  for (const int id : ids)
    EXPECT_THAT(wire->wait(id), refused("COMMAND_UNAVAILABLE", "keeps the log locked"));
  lock.reset();
  EXPECT_THAT(exec("test ! -e ran"), has({{"exit_code", 0}}));
  EXPECT_EQ(daemon->records("refusal").size(), ids.size());
  daemon->take_complaints();
}

TEST_F(Waiting, UnfinishedLinesShareOneBoundAndADroppedOneIsToldSo) {
  const std::string start_of_line =
      R"({"jsonrpc":"2.0","id":"long","method":"exec","params":{"command":"wc -c","stdin":")" +
      std::string(15 << 20, 'x');
  std::vector<Wire> clients;
  for (int count = 0; count < 14; ++count) clients.emplace_back(daemon->connect()).send(start_of_line);
  clients.front().send("\"}}\n");
  clients.back().send("\"}}\n");
  EXPECT_THAT(clients.front().wait("long"), refused("BUSY", "unfinished"));
  EXPECT_EQ(out(clients.front().call("exec", {{"command", "echo next"}})), "next\n");
  EXPECT_EQ(out(clients.back().wait("long")), "15728640\n");
}

TEST_F(Waiting, ToolsThatRunCommandsOnTheSameConnectionDoNotWaitOnEachOther) {
  serve({.flags = {"--max-running", "4"}});
  std::map<int, Json> inner;
  wire->serve = [&](const Json&) {
    inner[start("printf inner")] = wire->last_question;
    return Json();
  };
  std::set<int> outer;
  for (int count = 0; count < 6; ++count)
    outer.insert(
        start({{"code", "return callTool('t', {})"}, {"tools", {{{"name", "t"}}}}, {"timeout_seconds", 20}}));
  while (!std::ranges::all_of(outer, [this](int id) { return wire->answered(id); })) {
    ASSERT_TRUE(wire->receive());
    std::erase_if(inner, [this](const auto& call) {
      if (!wire->answered(call.first)) return false;
      wire->answer(call.second, {{"result", out(wire->wait(call.first))}});
      return true;
    });
  }
  for (const int id : outer) EXPECT_THAT(wire->wait(id), has({{"status", "exited"}, {"result", "inner"}}));
}

TEST_F(Waiting, ADetachedCommandThatOnlyEndlessOnesHoldUpIsToldSo) {
  serve({.flags = {"--max-running", "4"}});
  const std::string box = create();
  // Short ones take their turns as before.
  std::vector<int> short_ones(5);
  for (int& id : short_ones) id = start_in(box, {{"command", "sleep 0.1"}, {"detach", true}});
  for (const int id : short_ones) EXPECT_TRUE(wire->wait(id).contains("id"));
  const Json endless{{"command", "cat"}, {"stdin_open", true}, {"detach", true}};
  const Json first = exec_in(box, endless);
  ASSERT_TRUE(exec_in(box, endless).contains("id"));
  EXPECT_THAT(exec_in(box, endless), refused("BUSY", "2 detached commands"));
  wire->call("cancel", {{"execution", first["id"]}});
  EXPECT_TRUE(exec_in(box, endless).contains("id"));
}

TEST_F(Waiting, AContextsThreadCanWriteBetweenCallsAndTheNextCallGetsThat) {
  const std::string box = create();
  const auto talk = [&](int bytes) {
    fs::remove(workspace / "done");
    const std::string code = fmt::format(R"(import os, threading, time
def talk():
    while not os.path.exists('go'): time.sleep(0.01)
    os.remove('go'); os.write(1, b'<' + b'x' * {} + b'>'); open('done', 'w')
threading.Thread(target=talk, daemon=True).start())",
                                         bytes);
    EXPECT_THAT(exec_in(box, {{"context", "c"}, {"code", code}}), has({{"exit_code", 0}}));
    write_text(workspace / "go", "");
    EXPECT_TRUE(eventually([this] { return fs::exists(workspace / "done"); }));
    return exec_in(box, {{"context", "c"}, {"code", "print('next')"}});
  };
  EXPECT_TRUE(out(talk(300'000)) == "<" + std::string(300'000, 'x') + ">next\n");
  const Json flooded = talk(3'000'000);
  EXPECT_THAT(out(flooded), ::testing::AllOf(::testing::StartsWith("<x"), ::testing::EndsWith("x>next\n")));
  EXPECT_THAT(flooded["notices"].dump(), HasSubstr("since its last call"));
}

TEST_F(Waiting, ASlowRequestIsNotOvertakenByWhatFollowsIt) {
  const std::string box = create();
  const Json slow{
      {"context", "c"}, {"code", "x = 1 #" + std::string(40'000, '-')}, {"tools", {{{"name", "t"}}}}};
  start_in(box, slow);
  EXPECT_THAT(exec_in(box, {{"context", "c"}, {"code", "return x"}}), has({{"result", 1}}));
  const int stopped = start_in(box, "sleep 5 #" + std::string(4 << 20, '-'));
  wire->call("sandbox.stop", {{"sandbox", box}});
  EXPECT_THAT(wire->wait(stopped), has({{"status", "environment_interrupted"}}));
}

TEST_F(Waiting, ACloseIsAnsweredOnlyOnceItIsRecorded) {
  const std::string box = create();
  base::Fd lock = base::open_at(AT_FDCWD, daemon->state() / "audit/lock", O_RDONLY);
  base::check(::flock(lock.get(), LOCK_EX), "lock the log");
  const int closing = wire->start("sandbox.close", {{"sandbox", box}});
  // Nothing shows that a reply will not come, so it gets a while in which to.
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  wire->call("server.info", Json::object());
  EXPECT_FALSE(wire->answered(closing));
  lock.reset();
  wire->wait(closing);
  EXPECT_EQ(daemon->records("sandbox.close").size(), 1U);
}

TEST_F(Waiting, AClientThatReadsNothingCannotUseUpOthersRoom) {
  serve({.flags = {"--max-running", "4", "--max-queued", "16"}});
  Wire deaf = daemon->connect();
  // Its results then wait, and its requests are still read.
  constexpr std::size_t kUnreadBytes = 2 << 20;
  const std::size_t replies = kUnreadBytes / wire->call("server.info", Json::object()).dump().size();
  for (std::size_t count = 0; count < replies; ++count) deaf.start("server.info", Json::object());
  for (int count = 0; count < 40; ++count) deaf.start("artifact.list", Json::object());
  const std::string padded =
      R"({"jsonrpc":"2.0","id":0,"method":"sandbox.list"})" + std::string((16 << 20) - 100, ' ') + "\n";
  for (int count = 0; count < 12; ++count) deaf.send(padded);
  EXPECT_EQ(out(exec({{"command", "wc -c"}, {"stdin", std::string(3'000'000, 'x')}})), "3000000\n");
}

TEST_F(Waiting, ARefusalRecordsTheLimitsThatWereAskedFor) {
  EXPECT_THAT(exec({{"command", "true"}, {"limits", {{"pids", 0}}}, {"tty", true}}),
              refused("INVALID_REQUEST"));
  EXPECT_THAT(daemon->records("refusal"),
              ::testing::ElementsAre(has({{"limits", {{"pids", 0}}}, {"tty", true}})));
}

}  // namespace

}  // namespace pinfold::test
