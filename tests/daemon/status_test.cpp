// What an operator sees and can end.
#include <sys/socket.h>

#include "base/channel.hpp"
#include "pinfold/client.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Overview : public Served {
 protected:
  [[nodiscard]] Finished command(std::vector<std::string> words) const {
    words.insert(words.begin(), program());
    return run({.argv = words, .env = {"PINFOLD_SOCKET=" + daemon->socket().native()}});
  }
  Json status() { return wire->call("server.status", Json::object()); }
};

TEST_F(Overview, ShowsWhatRunsWaitsAndLastsAndEndsOneById) {
  serve({.flags = {"--max-running", "2"}});
  const std::string box = create();
  const int running = start_in(box, "touch ready; sleep 170 # \x1B[2J");
  await_ready();
  const int queued = start({{"argv", {"echo", "a b"}}});
  wire->approval = nullptr;
  start({{"command", "true"}, {"backend", "native"}});
  const Json seen = status();
  EXPECT_THAT(seen, has({{"running", 1}, {"max_running", 2}, {"queued", 1}}));
  ASSERT_EQ(seen["commands"].size(), 3U);
  EXPECT_THAT(seen["commands"][0],
              has({{"state", "running"}, {"sandbox", box}, {"caller_uid", daemon->uid()}}));
  EXPECT_THAT(seen["commands"][1], has({{"state", "queued"}, {"summary", "echo 'a b'"}}));
  EXPECT_THAT(seen["commands"][2], has({{"state", "awaiting_approval"}, {"backend", "native"}}));
  EXPECT_THAT(command({"status"}).out, ::testing::AllOf(HasSubstr("1 of 2 running"), HasSubstr(box),
                                                        HasSubstr("sleep 170"), Not(HasSubstr("\x1B"))));

  EXPECT_EQ(command({"kill", seen["commands"][0]["id"]}).code, 0);
  EXPECT_THAT(wire->wait(running), has({{"status", "cancelled"}}));
  EXPECT_EQ(out(wire->wait(queued)), "a b\n");
  EXPECT_EQ(wire->call("server.kill", {{"id", box}}), Json::object());
  EXPECT_TRUE(status()["sandboxes"].empty());
  EXPECT_THAT(command({"kill", box}).err, HasSubstr("NOT_FOUND"));
  EXPECT_EQ(daemon->records("server.kill").size(), 2U);
}

TEST_F(Overview, OnlyAnOperatorSeesAndEndsAnothersWorkAndSeesItRedacted) {
  NEEDS_ROOT();
  serve({.policy =
             "[profiles.p]\ncallers = [61001, 61002]\nexecute = \"allow\"\n[audit]\nredact = \"sk-[a-z]+\""});
  Wire alice(connect_as(daemon->socket(), kAlice));
  Wire bob(connect_as(daemon->socket(), kBob));
  const Json box = alice.call("sandbox.create", Json::object())["sandbox"];
  const int running = alice.start("exec", {{"command", "sleep 170 # sk-abc"}});
  const Json id = alice.call("server.status", Json::object())["commands"].at(0)["id"];
  EXPECT_THAT(bob.call("server.status", Json::object()),
              has({{"commands", Json::array()}, {"sandboxes", Json::array()}, {"running", 1}}));
  for (const Json& target : {id, box})
    EXPECT_THAT(bob.call("server.kill", {{"id", target}}), refused("NOT_FOUND"));

  EXPECT_THAT(exec("true"), refused("POLICY_DENIED"));  // To oversee is not to run.
  EXPECT_THAT(status()["commands"].at(0),
              has({{"summary", "sleep 170 # [redacted]"}, {"caller_uid", kAlice}}));
  EXPECT_EQ(wire->call("server.kill", {{"id", id}}), Json::object());
  EXPECT_THAT(alice.wait(running), has({{"status", "cancelled"}}));
  daemon->reload("operators = [0, 61002]\n[profiles.p]\ncallers = 61001");
  EXPECT_EQ(bob.call("server.kill", {{"id", box}}), Json::object());
}

TEST_F(Overview, MetricsCountCommandsAndRefusals) {
  exec("echo four");
  exec({{"command", "sleep 9"}, {"timeout_seconds", 0.2}});
  exec({{"command", "true"}, {"workspace", "/missing"}});
  const std::string text = wire->call("server.metrics", Json::object())["text"];
  for (const char* line :
       {R"(pinfold_commands_total{backend="namespace",status="exited"} 1)",
        R"(pinfold_commands_total{backend="namespace",status="timed_out"} 1)",
        R"(pinfold_refusals_total{error_code="NOT_FOUND"} 1)", "pinfold_command_duration_seconds_count 2",
        "pinfold_command_output_bytes_total 5"})
    EXPECT_THAT(text, HasSubstr(std::string("\n") + line + "\n"));
}

TEST_F(Overview, ASandboxCanBeTiedToItsConnection) {
  const std::string kept = create();
  {
    Client client({.socket = daemon->socket()});
    client.create_sandbox({.close_on_disconnect = true});
    Wire other(connect_as(daemon->socket()));
    EXPECT_THAT(other.call("server.info", Json::object())["features"], ::testing::Contains("tie"));
    EXPECT_EQ(other.call("sandbox.tie", {{"sandbox", create()}}), Json::object());
    EXPECT_THAT(other.call("sandbox.tie", other.call("sandbox.borrow", {{"sandbox", kept}})),
                refused("INVALID_REQUEST", "borrowed"));
    EXPECT_EQ(client.status().sandboxes.size(), 3U);
  }
  EXPECT_TRUE(eventually([this] { return status()["sandboxes"].size() == 1; }));
  EXPECT_EQ(status()["sandboxes"].at(0)["sandbox"], kept);
}

TEST_F(Overview, TheServiceManagerIsToldOfReadiness) {
  const TempDir folder;
  const sockaddr_un address = base::socket_address(folder.path() / "notify");
  const base::Fd manager(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  ASSERT_EQ(::bind(manager.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  serve({.env = {"NOTIFY_SOCKET=" + (folder.path() / "notify").native()}});
  EXPECT_TRUE(eventually([&] { return base::receive_packet(manager.get()).bytes == "READY=1"; }));
}

}  // namespace
}  // namespace pinfold::test
