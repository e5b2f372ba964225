// Engines that cannot be had for real: other versions, ones that drop limits, and ones that are missing or
// stalled.

#include <sys/socket.h>

#include <mutex>
#include <thread>

#include <fmt/format.h>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "docker/setup.hpp"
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
    /// Laid over its /info.
    Json info = Json::object();
    /// If it is not null, this is Podman, and that is the `host` of its own description.
    Json podman{};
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

  /// The HostConfig of the last container.
  Json host_config() {
    const std::scoped_lock lock(mutex_);
    return container_["HostConfig"];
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
    const std::string reply = fmt::format(
        "HTTP/1.1 {} X\r\napi-version: 1.{}\r\n{}Content-Length: {}\r\n\r\n{}", status, behaviour_.newest,
        behaviour_.podman.is_null() ? "" : "Libpod-Api-Version: 5.0.0\r\n", body.dump().size(), body.dump());
    ::send(client.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
  }

  std::pair<int, Json> answer(const std::string& request, const std::string& body) {
    const auto holds = [&](const char* part) { return request.find(part) != std::string::npos; };
    if (request == "GET /_ping") return {200, "OK"};
    const int version = holds(" /v1.") ? std::stoi(request.substr(request.find(" /v1.") + 5)) : 0;
    if (version < behaviour_.oldest || version > behaviour_.newest)
      return {400, {{"message", "wrong version"}}};
    if (holds("/libpod/info")) return {200, {{"host", behaviour_.podman}}};
    if (holds("/info")) {
      Json info{{"NCPU", 1}};
      info.update(behaviour_.info);
      return {200, info};
    }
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

TEST_F(Engines, ADefaultLimitThatOneLacksIsLeftOutAndOneThatIsNamedIsRefused) {
  for (const auto& [lacking, sent, limit, value] : {std::tuple("CpuCfsQuota", "NanoCpus", "cpus", 1),
                                                    {"MemoryLimit", "Memory", "memory_bytes", 64 << 20},
                                                    {"PidsLimit", "PidsLimit", "pids", 20}}) {
    engine.behave({.info = {{lacking, false}}});
    EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "reached the start"));
    for (const std::string key : {"NanoCpus", "Memory", "PidsLimit"})
      EXPECT_EQ(engine.host_config()[key] > 0, key != sent) << lacking << " " << key;
    EXPECT_THAT(exec({{"command", "true"}, {"limits", {{limit, value}}}}),
                refused("COMMAND_UNAVAILABLE", fmt::format("limits.{} cannot be enforced", limit)));
  }
}

TEST_F(Engines, TheBrokerLetsASupervisorDropOnlyWhatTheMonitorAllowsAndTheEngineLacks) {
  engine.behave({.info = {{"CpuCfsQuota", false}, {"PidsLimit", false}}});
  const fs::path door = folder.path() / "daemon";
  const base::Fd listener(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_un address = base::socket_address(door);
  ASSERT_EQ(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  ASSERT_EQ(::listen(listener.get(), 1), 0);
  const base::Fd client = connect_as(door);
  const base::Fd connection(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));

  const auto monitor = base::make_channel();
  const auto supervisor = base::make_channel();
  const Process broker(Launch{.argv = {program("pinfold-docker")}, .input_fd = monitor.second.get()});
  const docker::Setup setup{.shared = {.socket_path = door, .run_dir = folder.folder("run")},
                            .settings = {.sockets = {socket}}};
  base::send_packet(monitor.first.get(), base::encode(setup), {supervisor.second.get()});
  const launcher::Grants grants{{.kind = launcher::Kind::kDocker,
                                 .callers = {.uids = {::geteuid()}},
                                 .ceilings = {1000, 1 << 30, 100},
                                 .droppable = {.cpus = true, .memory = true},
                                 .images = {"good"}}};
  base::send_packet(monitor.first.get(), "+", {base::memory_file(base::encode(grants)).get()});

  std::uint64_t ticket = 0;
  const auto ask = [&](const launcher::Limits& limits) {
    const launcher::Create create{
        .kind = launcher::Kind::kDocker, .limits = limits, .scratch_bytes = 1 << 20, .image = "good"};
    base::send_packet(supervisor.first.get(), base::encode(launcher::Request{++ticket, create}),
                      {connection.get()});
    const auto reply = base::decode<launcher::Reply>(base::receive_packet(supervisor.first.get()).bytes);
    return std::get<base::Fault>(reply.body).message;
  };
  EXPECT_THAT(ask({.memory_bytes = 1 << 30, .pids = 100}), HasSubstr("reached the start"));
  EXPECT_THAT(ask({.pids = 100}), HasSubstr("no limit on memory"));
  EXPECT_THAT(ask({.memory_bytes = 1 << 30}), HasSubstr("beyond what the policy gives"));
}

TEST_F(Engines, PodmanOnCgroupV2IsJudgedByItsControllers) {
  const Json host{{"cpus", 1}, {"cgroupVersion", "v2"}, {"cgroupControllers", {"cpu", "pids"}}};
  engine.behave({.info = {{"CpuCfsQuota", false}}, .podman = host});
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "reached the start"));
  EXPECT_THAT(engine.host_config(), has({{"NanoCpus", 1'000'000'000}, {"Memory", 0}}));
}

TEST_F(Engines, OnlyUnderSELinuxIsAContainerTakenOutOfItsType) {
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "reached the start"));
  EXPECT_EQ(engine.host_config()["SecurityOpt"], Json::array({"no-new-privileges"}));
  const Json podman{{"cpus", 1}, {"security", {{"selinuxEnabled", true}}}};
  for (const MockEngine::Behaviour& behaviour :
       {MockEngine::Behaviour{.info = {{"SecurityOptions", {"name=selinux"}}}}, {.podman = podman}}) {
    engine.behave(behaviour);
    EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "reached the start"));
    EXPECT_EQ(engine.host_config()["SecurityOpt"], Json::array({"no-new-privileges", "label=disable"}));
  }
}

TEST_F(Engines, ARootlessOneIsRefusedByRootsDaemon) {
  NEEDS_ROOT();
  engine.behave({.info = {{"SecurityOptions", {"name=rootless"}}}});
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "start the daemon as the engine's user"));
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

/// The docker command writes the contexts: "mock" is the mock engine, and "other" a socket that is missing.
class DockerContexts : public Engines {
 protected:
  void SetUp() override {
    NEEDS_DOCKER();
    context({"create", "mock", "--docker", "host=unix://" + socket.native()});
    context({"create", "other", "--docker", "host=unix://" + (folder.path() / "other").native()});
    context({"use", "mock"});
  }
  void TearDown() override {
    if (daemon) daemon->stop();
  }

  void context(std::vector<std::string> words) const {
    words.insert(words.begin(), {"--config", config, "context"});
    docker(std::move(words));
  }

  Json exec_with(std::vector<std::string> env, std::vector<std::string> flags = {}) {
    env.push_back("HOME=" + folder.path().native());
    serve({.flags = std::move(flags), .env = std::move(env)}, "docker");
    return exec("true");
  }

  fs::path config = folder.path() / ".docker";
};

TEST_F(DockerContexts, TheEngineIsChosenAsByTheDockerCommand) {
  const auto is_mock = refused("COMMAND_UNAVAILABLE", "reached the start");
  EXPECT_THAT(exec_with({}), is_mock);
  EXPECT_THAT(exec_with({"DOCKER_CONTEXT=other"}), refused("COMMAND_UNAVAILABLE", "other does not answer"));
  EXPECT_THAT(exec_with({"DOCKER_CONTEXT=other", "DOCKER_HOST=unix://" + socket.native()}), is_mock);
  EXPECT_THAT(exec_with({"DOCKER_CONTEXT=other"}, {"--docker-socket", socket}), is_mock);
  fs::rename(config, folder.path() / "moved");
  EXPECT_THAT(exec_with({"DOCKER_CONFIG=" + (folder.path() / "moved").native()}), is_mock);
}

TEST_F(DockerContexts, OneThatCannotBeFollowedIsRefusedAndAllElseWorks) {
  context({"create", "remote", "--docker", "host=ssh://ann@engine.invalid"});
  EXPECT_THAT(
      exec_with({"DOCKER_CONTEXT=remote"}),
      refused("COMMAND_UNAVAILABLE", "context 'remote' is not a Unix socket on this host, but ssh://:"));
  EXPECT_EQ(out(exec({{"command", "echo on"}, {"backend", "namespace"}})), "on\n");
  EXPECT_THAT(exec_with({"DOCKER_CONTEXT=gone"}), refused("COMMAND_UNAVAILABLE", "context 'gone' is not in"));
  write_text(config / "config.json", R"({"currentContext": "mock")");
  EXPECT_THAT(exec_with({}), refused("COMMAND_UNAVAILABLE", "cannot be read as JSON"));
}

TEST_F(DockerContexts, ItsSocketIsHiddenFromSandboxes) {
  const Json look{{"command", "test -S engine && echo seen"},
                  {"backend", "namespace"},
                  {"workspace", folder.path()},
                  {"permit", {"sockets"}}};
  exec_with({});
  EXPECT_EQ(out(exec(look)), "");
  exec_with({"DOCKER_CONTEXT=other"});
  EXPECT_EQ(out(exec(look)), "seen\n");
}

}  // namespace
}  // namespace pinfold::test
