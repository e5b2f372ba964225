// Engines that cannot be had for real: other versions, ones that drop limits, and ones that are missing or
// stalled.

#include <sys/socket.h>

#include <mutex>
#include <thread>

#include <fmt/format.h>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using ::testing::Contains;
using ::testing::StartsWith;

/// Plays along until the container is to start, and then fails with "reached the start".
class MockEngine {
 public:
  struct Behaviour {
    int oldest = 12;
    int newest = 41;
    /// Laid over the HostConfig that it was sent.
    Json applied = Json::object();
    /// It never answers a request that holds this.
    std::string stalls_at = "\n";
  };

  explicit MockEngine(const fs::path& path) : listener_(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const sockaddr_un address = base::socket_address(path);
    base::check(::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
    base::check(::listen(listener_.get(), 16), "listen");
    thread_ = std::thread([this] {
      for (base::Fd client; (client = base::Fd(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)));)
        serve(std::move(client));
    });
  }
  MockEngine(const MockEngine&) = delete;
  MockEngine& operator=(const MockEngine&) = delete;
  ~MockEngine() {
    ::shutdown(listener_.get(), SHUT_RDWR);
    thread_.join();
  }

  void behave(Behaviour behaviour) {
    const std::scoped_lock lock(mutex_);
    behaviour_ = std::move(behaviour);
    requests_.clear();
  }

  /// "METHOD path" of each since `behave`.
  std::vector<std::string> requests() {
    const std::scoped_lock lock(mutex_);
    return requests_;
  }

 private:
  void serve(base::Fd client) {
    std::string text;
    const auto read_until = [&](const auto& enough) {
      for (char byte = 0; !enough() && ::read(client.get(), &byte, 1) == 1;) text.push_back(byte);
    };
    read_until([&] { return text.ends_with("\r\n\r\n"); });
    const std::string request = text.substr(0, text.find(" HTTP/"));
    const std::size_t length = text.find("Content-Length: ");
    const std::size_t size = length == std::string::npos ? 0 : std::stoul(text.substr(length + 16));
    text.clear();
    read_until([&] { return text.size() == size; });
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
    if (request.find(behaviour_.stalls_at) != std::string::npos) return stalled_.push_back(std::move(client));
    const auto [status, body] = answer(request, text);
    const std::string reply =
        fmt::format("HTTP/1.1 {} X\r\napi-version: 1.{}\r\nContent-Length: {}\r\n\r\n{}", status,
                    behaviour_.newest, body.dump().size(), body.dump());
    ::send(client.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
  }

  std::pair<int, Json> answer(const std::string& request, const std::string& body) {
    const auto holds = [&](const char* part) { return request.find(part) != std::string::npos; };
    if (request == "GET /_ping") return {200, "OK"};
    const int version = holds(" /v1.") ? std::stoi(request.substr(request.find(" /v1.") + 5)) : 0;
    if (version < behaviour_.oldest || version > behaviour_.newest)
      return {400, {{"message", "wrong version"}}};
    if (holds("/info")) return {200, {{"NCPU", 1}}};
    if (holds("/images/")) return {200, {{"Id", "sha256:0"}}};
    if (holds("/containers/json")) return {200, Json::array()};
    if (holds("/containers/create")) {
      container_ = Json::parse(body);
      container_["HostConfig"].update(behaviour_.applied);
    }
    if (holds("/start")) return {500, {{"message", "reached the start"}}};
    return {holds("GET") && holds("/archive") ? 404 : 200, container_};
  }

  base::Fd listener_;
  std::mutex mutex_;
  Behaviour behaviour_;
  Json container_;
  std::vector<std::string> requests_;
  std::vector<base::Fd> stalled_;
  std::thread thread_;
};

class Engines : public Served {
 protected:
  void SetUp() override {
    serve({.flags = {"--docker-timeout", "1s"}, .env = {"DOCKER_HOST=unix://" + socket.native()}}, "docker");
  }
  void TearDown() override { daemon->stop(); }

  bool removed() {
    return eventually([this] { return ::testing::Value(engine.requests(), Contains(StartsWith("DELETE"))); });
  }

  TempDir folder;
  fs::path socket = folder.path() / "engine";
  MockEngine engine{socket};
};

TEST_F(Engines, TheVersionIsNegotiatedAgainAfterEachRestart) {
  for (const auto& [oldest, newest, chosen] :
       {std::tuple(12, 41, 41), {24, 51, 51}, {44, 52, 51}, {44, 100, 51}}) {
    engine.behave({.oldest = oldest, .newest = newest});
    EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "reached the start")) << newest;
    EXPECT_THAT(engine.requests(),
                Contains(StartsWith(fmt::format("POST /v1.{}/containers/create", chosen))));
    EXPECT_TRUE(removed());
  }
  engine.behave({.newest = 9});
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "upgrade"));
}

TEST_F(Engines, OneThatDropsALimitIsRefusedAndItsContainerRemoved) {
  for (const Json& applied :
       {Json{{"Memory", 0}}, Json{{"MemorySwap", -1}}, Json{{"PidsLimit", nullptr}}, Json{{"NanoCpus", 0}}}) {
    engine.behave({.applied = applied});
    EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "did not apply " + applied.begin().key()));
    EXPECT_TRUE(removed());
    EXPECT_THAT(engine.requests(), Not(Contains(HasSubstr("/start"))));
  }
}

TEST_F(Engines, AStalledOneMeetsADeadlineAndHoldsNothingElseUp) {
  engine.behave({.stalls_at = "/containers/create"});
  const int stalled = start("true");
  EXPECT_EQ(out(exec({{"command", "echo on"}, {"backend", "namespace"}})), "on\n");
  EXPECT_THAT(wire->wait(stalled), refused("COMMAND_UNAVAILABLE", "Timeout"));
  EXPECT_TRUE(removed());  // By name, as the reply with its id never came.
  EXPECT_THAT(engine.requests(), Not(Contains(HasSubstr("/images/create"))));
}

TEST_F(Engines, WithNoneAllElseWorks) {
  serve({.flags = {"--docker-socket", folder.path() / "missing"},
         .env = {"DOCKER_HOST=unix://" + socket.native()}},
        "docker");
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "missing does not answer"));
  EXPECT_EQ(out(exec({{"command", "echo on"}, {"backend", "namespace"}})), "on\n");
  serve({.env = {"DOCKER_HOST=ssh://"}}, "docker");
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "DOCKER_HOST"));
}

}  // namespace
}  // namespace pinfold::test
