// The proxy's own process: its confinement, its bounds, and whom it believes.
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "base/peer.hpp"
#include "proxy/messages.hpp"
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

TEST_F(Proxy, HoldsAFaultySupervisorToTheMonitorsGrants) {
  const Origin other;
  const auto [monitor, monitors_peer] = base::make_channel();
  const auto [supervisor, supervisors_peer] = base::make_channel();
  const Process proxy({.argv = {program("pinfold-proxy")}, .input_fd = monitors_peer.get()});
  base::send_packet(monitor.get(), base::encode(proxy::Setup{}), {supervisors_peer.get()});
  const proxy::Grants grants{
      {.profile = "own", .callers = {.uids = {::geteuid()}}, .allow = {origin.address()}, .idle_ms = 30'000},
      {.profile = "anothers", .callers = {.uids = {kBob}}, .any_list = true}};
  base::send_packet(monitor.get(), "+", {base::memory_file(base::encode(grants)).get()});

  const base::Fd listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  ASSERT_EQ(::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(::listen(listener.get(), 4) +
                ::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size),
            0);
  std::array<int, 2> pair{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()), 0);
  const std::array client{base::Fd(pair[0]), base::Fd(pair[1])};
  base::Fd reports;
  const auto is_served = [&, to = supervisor.get()](const std::string& profile, int given_listener,
                                                    int connection) {
    auto [ours, theirs] = base::make_channel();
    const base::Fd terms =
        base::memory_file(base::encode(proxy::Serve{profile, {origin.address(), other.address()}}));
    base::send_packet(to, "+", {theirs.get(), terms.get(), given_listener, connection});
    reports = std::move(ours);
    return std::holds_alternative<proxy::Serving>(
        base::decode<proxy::Report>(base::receive_packet(reports.get()).bytes));
  };
  // A refusal that cannot be delivered must not hold up what follows it.
  const auto [unread, full] = base::make_channel();
  while (::send(full.get(), "+", 1, MSG_DONTWAIT) == 1) {
  }
  base::send_packet(supervisor.get(), "+", {full.get()});
  EXPECT_FALSE(is_served("anothers", listener.get(), client[0].get()));
  EXPECT_FALSE(is_served("own", client[1].get(), client[0].get()));
  EXPECT_FALSE(is_served("own", listener.get(), listener.get()));
  ASSERT_TRUE(is_served("own", listener.get(), client[0].get()));
  const auto fetch = [&](const Origin& server) {
    return run({{"/usr/bin/curl", "-s", "-x", fmt::format("127.0.0.1:{}", ntohs(address.sin_port)),
                 "http://" + server.address() + "/hello"}})
        .out;
  };
  EXPECT_EQ(fetch(origin), "hello\n");
  EXPECT_THAT(fetch(other), HasSubstr("not on the allow-list"));
}

}  // namespace
}  // namespace pinfold::test
