// Bulk bytes through a passed socket.
#include <sys/socket.h>
#include <unistd.h>

#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "base/base64.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Streaming : public Served {
 protected:
  void SetUp() override {
    serve();
    box = create();
  }

  struct Opened {
    int id;
    base::Fd stream;
  };

  Opened open(const std::string& method, Json params) {
    params["stream"] = true;
    if (method != "artifact.read") params["sandbox"] = box;
    const int id = wire->start(method, params);
    while (wire->streams.empty() && !wire->answered(id)) wire->receive();
    return {id, wire->streams.empty() ? base::Fd() : std::move(std::exchange(wire->streams, {}).front())};
  }

  static std::string drain(const base::Fd& stream) {
    std::string bytes;
    std::string buffer(64 << 10, '\0');
    while (const ssize_t count = base::check(::read(stream.get(), buffer.data(), buffer.size()), "read"))
      bytes.append(buffer, 0, static_cast<std::size_t>(count));
    return bytes;
  }

  /// Returns false if the daemon would take no more.
  static bool feed(const base::Fd& stream, std::string_view bytes) {
    return ::send(stream.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) ==
           static_cast<ssize_t>(bytes.size());
  }

  Json put(const Json& params, std::string_view bytes) {
    const Opened opened = open("file.write", params);
    const std::jthread feeder([&] {
      feed(opened.stream, bytes);
      ::shutdown(opened.stream.get(), SHUT_WR);
    });
    return wire->wait(opened.id);
  }

  std::string box;
};

TEST_F(Streaming, FilesAndArtifactsOfAnySizeComeThroughWhole) {
  for (const std::size_t size : {0U, 1U, 1U << 20, (3U << 20) + 1}) {
    const std::string bytes = noise(size);
    EXPECT_THAT(put({{"path", "f"}, {"mode", 0640}}, bytes), has({{"file_bytes", size}}));
    EXPECT_TRUE(read_text(workspace / "f") == bytes) << size;
    EXPECT_EQ(fs::status(workspace / "f").permissions(), fs::perms(0640));
    const Json artifact = wire->call("artifact.publish", {{"sandbox", box}, {"path", "f"}});
    for (const auto& [method, params] : {std::pair("file.read", Json{{"path", "f"}}),
                                         {"artifact.read", Json{{"artifact", artifact["id"]}}}}) {
      const Opened opened = open(method, params);
      EXPECT_TRUE(drain(opened.stream) == bytes) << method << size;
      EXPECT_THAT(wire->wait(opened.id), has({{"bytes", size}, {"eof", true}}));
    }
  }
}

TEST_F(Streaming, APartCanBeReadAndBytesAppended) {
  const std::string bytes = noise(3 << 20);
  write_text(workspace / "f", "start");
  EXPECT_THAT(put({{"path", "f"}, {"append", true}}, bytes), has({{"file_bytes", bytes.size() + 5}}));
  const Opened opened = open("file.read", {{"path", "f"}, {"offset", 7}, {"max_bytes", 1'500'000}});
  EXPECT_TRUE(drain(opened.stream) == bytes.substr(2, 1'500'000));
  EXPECT_THAT(wire->wait(opened.id), has({{"bytes", 1'500'000}, {"eof", false}}));
}

TEST_F(Streaming, EveryByteIsInTheLog) {
  put({{"path", "f"}}, noise(2'500'000));
  const Opened opened = open("file.read", {{"path", "f"}});
  drain(opened.stream);
  wire->wait(opened.id);
  for (const char* type : {"file.write", "file.read"}) {
    std::size_t next = 0;
    for (const Json& record : daemon->records(type))
      EXPECT_EQ(record["offset"], std::exchange(next, next + record["bytes"].get<std::size_t>()));
    EXPECT_EQ(next, 2'500'000U) << type;
  }
}

TEST_F(Streaming, AWriteThatIsClosedOrCancelledLeavesTheFileAsItWas) {
  write_text(workspace / "f", "old");
  for (const bool cancel : {false, true}) {
    Opened opened = open("file.write", {{"path", "f"}});
    ASSERT_TRUE(feed(opened.stream, noise(3 << 20)));
    if (cancel) wire->call("cancel", {{"request", opened.id}});
    if (!cancel) opened.stream.reset();
    EXPECT_THAT(wire->wait(opened.id), refused("COMMAND_CANCELLED"));
    EXPECT_EQ(read_text(workspace / "f"), "old");
  }
  EXPECT_TRUE(eventually([this] { return std::distance(fs::directory_iterator(workspace), {}) == 1; }));
}

TEST_F(Streaming, AFailureReachesAClientThatIsStillWriting) {
  EXPECT_THAT(put({{"path", "/usr/f"}}, noise(8 << 20)), has({{"os_error", "EROFS"}}));
  EXPECT_THAT(wire->wait(open("file.read", {{"path", "missing"}}).id), refused("NOT_FOUND"));
  EXPECT_THAT(wire->wait(open("file.write", {{"path", "f"}, {"text", "x"}}).id),
              refused("INVALID_REQUEST", "stream"));
}

TEST_F(Streaming, AClientThatDoesNotReadHoldsNeitherATurnNorAStop) {
  serve({.flags = {"--max-running", "1"}});
  box = create();
  write_text(workspace / "f", noise(3 << 20));
  const Opened opened = open("file.read", {{"path", "f"}});
  EXPECT_EQ(out(exec_in(box, "echo ran")), "ran\n");
  wire->call("sandbox.close", {{"sandbox", box}});
  EXPECT_LT(drain(opened.stream).size(), 3U << 20);
  EXPECT_THAT(wire->wait(opened.id), refused("NOT_FOUND"));
}

TEST_F(Streaming, AnApproverSeesEveryByteAndCanRejectTheRest) {
  serve({.policy = "[profiles.p]\ncallers = \"*\"\nworkspaces = \"%home%\"\nexecute = \"allow\"\nwrites = "
                   "\"confirm\"\n"});
  box = create();
  const std::string bytes = noise(700'000);
  EXPECT_THAT(put({{"path", "f"}}, bytes), has({{"file_bytes", bytes.size()}}));
  std::string shown;
  for (const Json& question : wire->questions)
    shown += base::from_base64(question.value("base64", "")).value();
  EXPECT_TRUE(shown == bytes);
  wire->approval = {{"result", {{"decision", "reject"}}}};
  EXPECT_THAT(put({{"path", "f"}}, "new"), refused("USER_REJECTED"));
  EXPECT_TRUE(read_text(workspace / "f") == bytes);
}

TEST_F(Streaming, OneMoreThanTheBoundWaitsForAnotherToEnd) {
  std::vector<Opened> writing;
  writing.reserve(128);
  for (int count = 0; count < 128; ++count) writing.push_back(open("file.write", {{"path", "g"}}));
  write_text(workspace / "f", "x");
  const int waiting = wire->start("file.read", {{"sandbox", box}, {"path", "f"}, {"stream", true}});
  exec_in(box, "true");
  EXPECT_TRUE(wire->streams.empty());
  writing.pop_back();
  EXPECT_THAT(wire->wait(waiting), has({{"bytes", 1}}));
}

TEST_F(Streaming, StreamsThatAreNeverClosedAreBounded) {
  write_text(workspace / "f", "x");
  std::vector<base::Fd> kept;
  for (int count = 0; count < 128; ++count) {
    Opened opened = open("file.read", {{"path", "f"}});
    ASSERT_THAT(wire->wait(opened.id), has({{"bytes", 1}}));
    kept.push_back(std::move(opened.stream));
  }
  EXPECT_THAT(wire->wait(open("file.read", {{"path", "f"}}).id), refused("BUSY", "streams"));
  kept.clear();
  EXPECT_THAT(wire->wait(open("file.read", {{"path", "f"}}).id), has({{"bytes", 1}}));
}

}  // namespace

}  // namespace pinfold::test
