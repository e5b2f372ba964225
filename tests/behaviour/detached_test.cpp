#include "pinfold/client.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

/// Every call is on a connection of its own.
template <class Base>
class Detaching : public Base {
 protected:
  Json detach(Json params) {
    if (box.empty()) box = this->create();
    params.update({{"sandbox", box}, {"detach", true}});
    return this->daemon->connect().call("exec", params);
  }
  Json on(const Json& started, const std::string& method, Json params = Json::object()) {
    params["execution"] = started.at("id");
    return this->daemon->connect().call(method, params);
  }

  std::string box;
};

using Detach = Detaching<OnHosts>;
ON_EACH_BACKEND_ONCE(Detach);

TEST_P(Detach, ACommandIsReadWrittenAndAwaitedFromOtherConnections) {
  const Json job =
      detach({{"command", "echo first; read line; echo $line; echo oops >&2; exit 3"}, {"stdin_open", true}});
  EXPECT_THAT(on(job, "exec.read", {{"wait_seconds", 60}}),
              has({{"text", "first\n"}, {"next_offset", 6}, {"eof", false}}));
  EXPECT_THAT(on(job, "exec.read", {{"offset", 6}}), has({{"text", ""}, {"eof", false}}));
  EXPECT_THAT(on(job, "exec.wait", {{"wait_seconds", 0.05}}), has({{"result", nullptr}}));
  EXPECT_EQ(on(job, "exec.stdin", {{"text", "second\n"}})["written"], true);
  EXPECT_THAT(on(job, "exec.wait")["result"],
              has({{"id", job["id"]}, {"exit_code", 3}, {"stdout", {{"text", "first\nsecond\n"}}}}));
  EXPECT_THAT(on(job, "exec.read", {{"offset", 6}}), has({{"text", "second\n"}, {"eof", true}}));
  EXPECT_THAT(on(job, "exec.read", {{"stream", "stderr"}, {"exact_bytes", true}}),
              has({{"base64", "b29wcwo="}}));
  EXPECT_THAT(daemon->records("exec.result").at(0), has({{"id", job["id"]}, {"exit_code", 3}}));
  EXPECT_EQ(wire->call("exec.list", Json::object())["executions"], Json::array({job["id"]}));
}

TEST_P(Detach, ItEndsByACancelItsDeadlineOrItsSandboxsStop) {
  const std::string sleeper = unique_sleep();
  const Json cancelled = detach({{"command", "setsid " + sleeper + " & " + sleeper}});
  const Json stopped = detach({{"command", "cat"}, {"tty", true}});
  EXPECT_EQ(on(cancelled, "cancel")["cancelled"], true);
  EXPECT_EQ(on(cancelled, "exec.wait")["result"]["status"], "cancelled");
  EXPECT_EQ(count_processes(sleeper), 0);
  EXPECT_EQ(on(detach({{"command", sleeper}, {"timeout_seconds", 0.2}}), "exec.wait")["result"]["status"],
            "timed_out");
  wire->call("sandbox.close", {{"sandbox", box}});
  EXPECT_EQ(on(stopped, "exec.wait")["result"]["status"], "environment_interrupted");
}

using Detachment = Detaching<Served>;

TEST_F(Detachment, KeepsTheLatestOutputAndSplitsNoCharacter) {
  const Json flood = detach({{"command", "yes € | head -c 8000000"}});
  on(flood, "exec.wait");
  const std::uint64_t first = on(flood, "exec.read", {{"exact_bytes", true}})["offset"];
  EXPECT_THAT(8'000'000 - first, ::testing::AllOf(::testing::Ge(1U << 20), ::testing::Le(2U << 20)));
  EXPECT_THAT(on(flood, "exec.read", {{"offset", 7'999'992}, {"max_bytes", 6}}),
              has({{"text", "€\n"}, {"next_offset", 7'999'996}}));
  EXPECT_THAT(on(flood, "exec.read", {{"offset", 8'000'001}}), refused("INVALID_REQUEST", "past"));
  for (int count = 0; count < 64; ++count) on(detach({{"command", ":"}}), "exec.wait");
  EXPECT_THAT(on(flood, "exec.wait"), refused("NOT_FOUND"));
}

TEST_F(Detachment, WhatCannotStartIsToldAtOnceAndRecordedOnce) {
  EXPECT_THAT(detach({{"command", ":"}, {"cwd", "absent"}}), refused("NOT_FOUND", "absent"));
  EXPECT_THAT(daemon->records("refusal"),
              ::testing::ElementsAre(has({{"id", daemon->records("exec.start").at(0)["id"]}})));
  EXPECT_EQ(on(detach({{"argv", {"absent"}}}), "exec.wait")["result"]["os_error"], "ENOENT");
  EXPECT_THAT(exec({{"command", ":"}, {"detach", true}}), refused("INVALID_REQUEST", "lasting"));
  EXPECT_THAT(detach({{"code", ""}, {"tools", {{{"name", "t"}}}}}), refused("INVALID_REQUEST", "tools"));
}

TEST_F(Detachment, IsApprovedFirstAndIsItsOwnersAlone) {
  NEEDS_ROOT();
  serve({.policy = "[profiles.p]\ncallers = \"*\"\nworkspaces = \"/\""});
  box = create();
  Wire asker = daemon->connect();
  asker.approval = nullptr;
  asker.start("exec", {{"sandbox", box}, {"command", "touch unapproved"}, {"detach", true}});
  asker.receive();
  asker.close();
  const Json job = detach({{"command", "cat"}, {"stdin_open", true}});
  for (const char* method : {"exec.read", "exec.wait", "exec.stdin", "cancel"})
    EXPECT_THAT(Wire(connect_as(daemon->socket(), kBob)).call(method, {{"execution", job["id"]}}),
                refused("NOT_FOUND"))
        << method;
  EXPECT_EQ(daemon->stop(), 0);
  EXPECT_THAT(daemon->records("exec.result").back(),
              has({{"id", job["id"]}, {"status", "environment_interrupted"}}));
  EXPECT_FALSE(fs::exists(workspace / "unapproved"));
}

TEST_F(Detachment, ReachesTheLibraryAndTheCommandLine) {
  const auto command = [this](std::vector<std::string> words, const std::string& input = "") {
    words.insert(words.begin(), program());
    return run({.argv = words, .env = {"PINFOLD_SOCKET=" + daemon->socket().native()}, .input = input});
  };
  const std::string id =
      command({"run", "--sandbox", create(), "--detach", "-c", "tr a-z A-Z; exit 4"}).out.substr(0, 32);
  Client client({.socket = daemon->socket()});
  EXPECT_TRUE(client.attach(id).write_stdin("one "));
  EXPECT_FALSE(client.attach(id).wait(0));
  EXPECT_EQ(command({"detached", "write", id, "--eof"}, "two").code, 0);
  EXPECT_EQ(command({"detached", "read", id, "--follow", "--offset", "0"}).out, "ONE TWO");
  EXPECT_EQ(command({"detached", "wait", id}).code, 4);
  EXPECT_EQ(client.attach(id).read({.offset = 4}).bytes, "TWO");

  const std::string doomed =
      command({"run", "--sandbox", create(), "--detach", "-c", "sleep 100"}).out.substr(0, 32);
  command({"kill", doomed});
  const Finished waited = command({"detached", "wait", doomed});
  EXPECT_EQ(waited.code, 125);
  EXPECT_THAT(waited.err, HasSubstr("cancelled"));
}

}  // namespace
}  // namespace pinfold::test
