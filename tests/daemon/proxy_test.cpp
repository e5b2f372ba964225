// The proxy's own process: its confinement and its bounds.
#include "base/peer.hpp"
#include "tests/support/daemon.hpp"
#include "tests/support/origin.hpp"

namespace pinfold::test {
namespace {

class Proxy : public Served {
 protected:
  [[nodiscard]] static std::string listing(const std::string& hosts, const std::string& more = "") {
    return fmt::format(
        "[profiles.p]\ncallers = \"$self\"\nexecute = \"allow\"\nworkspaces = \"/\"\nnetwork = {{ allow = "
        "[{}] }}\n{}",
        hosts, more);
  }
  void SetUp() override { serve({.policy = listing('"' + origin.address() + '"')}); }
  /// With `dial(head)`, which gives a connection to the proxy that has been sent that.
  [[nodiscard]] Json python(const std::string& code) const {
    return {{"code", fmt::format(R"(import socket, select, os, time
TUNNEL = b"CONNECT {} HTTP/1.1\r\n\r\n"
def dial(head):
    connection = socket.create_connection(("127.0.0.1", 13128))
    connection.sendall(head)
    return connection
{})",
                                 origin.address(), code)}};
  }

  Origin origin;
};

TEST_F(Proxy, AStopRecordsTheConnectionsThatAreOpen) {
  exec_in(create(),
          python("held = dial(TUNNEL)\nheld.recv(99)\nif os.fork() == 0:\n  os.setsid()\n  time.sleep(60)"));
  ASSERT_EQ(daemon->records("network.open").size(), 1U);
  ASSERT_EQ(daemon->records("network.close").size(), 0U);
  daemon->stop();
  EXPECT_EQ(daemon->records("network.close").size(), 1U);
}

TEST_F(Proxy, QuotesNoPasswordOrPathInTheLog) {
  exec(python(
      R"(for target in (b"me:hush" + b"ed@h:443", b"h/hush" + b"ed"): dial(b"CONNECT %s HTTP/1.1\r\n\r\n" % target).recv(9))"));
  ASSERT_EQ(daemon->records("refusal").size(), 2U);
  EXPECT_THAT(Json(daemon->records("refusal")).dump(), Not(HasSubstr("hushed")));
}

TEST_F(Proxy, StartsAtFirstNeedWithNoPrivilege) {
  NEEDS_ROOT();
  exec({{"command", "true"}, {"network", "none"}});
  EXPECT_THROW((void)daemon->helper("pinfold-proxy"), std::runtime_error);
  exec("true");
  const pid_t proxy = daemon->helper("pinfold-proxy");
  EXPECT_EQ(std::stoul(status_field(proxy, "Uid")), base::kFirstOwnId + 1);
  EXPECT_EQ(
      status_field(proxy, "CapPrm") + status_field(proxy, "Seccomp") + status_field(proxy, "NoNewPrivs"),
      "000000000000000021");
}

TEST_F(Proxy, OneThatCannotStartFailsOnlyTheRequestThatNeedsIt) {
  NEEDS_ROOT();
  serve(
      {.uid = kBob, .policy = listing('"' + origin.address() + '"')});  // With its own copy of the programs.
  const fs::path proxy = daemon->home().path() / "bin/pinfold-proxy";
  fs::rename(proxy, proxy.parent_path() / "away");
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "the proxy did not start"));
  EXPECT_THAT(daemon->take_complaints(), HasSubstr("pinfold-proxy"));
  fs::rename(proxy.parent_path() / "away", proxy);
  EXPECT_EQ(out(exec("curl -s http://" + origin.address() + "/hello")), "hello\n");
}

TEST_F(Proxy, AListedNameThatLeadsToLoopbackNeedsItsAddressListedToo) {
  NEEDS_ROOT();
  // The daemon's own /etc/hosts stands in for DNS.
  write_text(workspace / "hosts", "127.0.0.2 a.origin.test\n");
  const Finished done = run({.argv = {"/usr/bin/unshare", "-m", "sh", "-c", R"(mount --bind hosts /etc/hosts
for also in "" "--allow-host 127.0.0.2:$1"; do $0 run --allow-host "*.origin.test:$1" $also -- curl -s http://A.origin.test.:$1/hello; done)",
                                      program(), std::to_string(origin.port)},
                             .env = {"PINFOLD_STATE_DIR=" + (workspace / "state").native()},
                             .cwd = workspace});
  EXPECT_THAT(done.out, ::testing::ContainsRegex("resolves to 127.0.0.2, which is private[^\n]*\nhello\n$"));
  // A lookup can carry data out, so the first is on record although it led nowhere.
  EXPECT_EQ(records_in(workspace / "state", "network.open").size(), 2U);
  ASSERT_EQ(origin.requests().size(), 1U);
  EXPECT_EQ(origin.requests()[0]["headers"]["host"][0], fmt::format("a.origin.test:{}", origin.port));
}

TEST_F(Proxy, BoundsTheHeadAndTheIdleTime) {
  daemon->reload(listing('"' + origin.address() + '"', "network_idle_timeout = \"1s\""));
  const Json result = exec(python(R"(
heads = [dial(b"GET http://a/ HTTP/1.1\r\nX: " + b"x" * 40000), dial(b"\x16\x03\r\n\r\n"), dial(b"GET http://")]
idle = dial(TUNNEL)
answers = [connection.recv(12).decode()[9:] for connection in [*heads, idle]]
try:
    while idle.recv(99): pass
except ConnectionResetError:
    return answers)"));
  EXPECT_EQ(result["result"], Json({"400", "400", "400", "200"})) << result["body"];
  EXPECT_THAT(result["body"].get<std::string>(), HasSubstr("over 32 KiB"));
  EXPECT_THAT(daemon->records("network.close").at(0), has({{"message", "it timed out"}}));
}

TEST_F(Proxy, ConnectionsPastTheBoundWaitForOneToEnd) {
  const Json result = exec(python(R"(
first = [dial(TUNNEL) for _ in range(128)]
assert all(connection.recv(99) for connection in first)
last = dial(TUNNEL)
waited = not select.select([last], [], [], 0.3)[0]
first[0].close()
return [waited, last.recv(12).decode()])"));
  EXPECT_EQ(result["result"], Json({true, "HTTP/1.1 200"})) << result["body"];
  EXPECT_EQ(daemon->records("network.close").size(), 129U);
}

TEST_F(Proxy, AReloadReachesAServiceThatIsRunning) {
  const std::string box = create();
  const int running = start_in(box, python(R"(
before = dial(TUNNEL).recv(12)
open("ready", "w").close()
while not os.path.exists("go"): time.sleep(0.01)
return (before + dial(TUNNEL).recv(12)).decode())"));
  await_ready();
  daemon->reload(listing(""));
  write_text(workspace / "go", "");
  EXPECT_EQ(wire->wait(running)["result"], "HTTP/1.1 200HTTP/1.1 403");
  EXPECT_THAT(exec_in(box, ":"), refused("POLICY_DENIED", "has changed"));
}

TEST_F(Proxy, LongTransfersShareSixteenPipesAndGiveThemBack) {
  NEEDS_ROOT();
  write_text(origin.folder() / "large", noise(3'000'000));
  fs::copy_file(origin.folder() / "large", workspace / "large");
  exec("true");
  const auto pipe_ends = [folder = fmt::format("/proc/{}/fd", daemon->helper("pinfold-proxy"))] {
    return std::ranges::count_if(fs::directory_iterator(folder), [](const fs::directory_entry& entry) {
      std::error_code closed;
      return entry.is_fifo(closed);
    });
  };
  const auto at_rest = pipe_ends();
  for (int round = 0; round < 2; ++round) {
    const int running = start(python(R"(
import http.client
tunnels = [dial(TUNNEL) for _ in range(20)]
whole = 0
for tunnel in tunnels:
    tunnel.recv(99)
    tunnel.sendall(b"GET /large HTTP/1.1\r\n\r\n")
    response = http.client.HTTPResponse(tunnel)
    response.begin()
    whole += response.read() == open("large", "rb").read()
open("ready", "w").close()
while os.path.exists("ready"): time.sleep(0.01)
return whole)"));
    await_ready();
    EXPECT_EQ(pipe_ends() - at_rest, 2 * 16);
    fs::remove(workspace / "ready");
    EXPECT_THAT(wire->wait(running), has({{"result", 20}}));
    ASSERT_TRUE(eventually([&] { return pipe_ends() == at_rest; }));
  }
}

}  // namespace
}  // namespace pinfold::test
