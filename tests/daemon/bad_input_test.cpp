// Every mistake gets an error that names its cause, and the connection carries on.

#include <sys/socket.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class BadInput : public Served {
 protected:
  Json answer_to(const std::string& line, const Json& id = nullptr) {
    wire->send(line + "\n");
    return wire->wait(id);
  }

  static std::string exec_line(const std::string& params) {
    return R"({"jsonrpc":"2.0","id":"x","method":"exec","params":)" + params + "}";
  }

  void SetUp() override {
    serve();
    bystander_ = start({{"command", "cat"}, {"stdin_open", true}});
  }

  void TearDown() override {
    wire->call("exec.stdin", {{"request", bystander_}, {"text", "fine"}, {"eof", true}});
    EXPECT_EQ(out(wire->wait(bystander_)), "fine");
  }

 private:
  int bystander_ = 0;
};

TEST_F(BadInput, MalformedJsonIsAParseError) {
  for (const std::string& line :
       {std::string("{oops"), std::string(R"({"id":1,"method":)"), std::string("{} {}"),
        std::string("\xFF\xFE"), exec_line(R"({"command":"true"})") + '\0' + "x"}) {
    EXPECT_THAT(answer_to(line),
                ::testing::AllOf(refused("INVALID_REQUEST", "malformed JSON"), has({{"code", -32700}})));
  }
}

TEST_F(BadInput, BadTextInGoodJsonIsAnsweredUnderItsId) {
  EXPECT_THAT(answer_to(exec_line(R"({"command":"\udc80"})"), "x"), refused("INVALID_REQUEST", "surrogate"));
  EXPECT_THAT(answer_to(exec_line("{\"command\":\"\xFF\"}"), "x"), refused("INVALID_REQUEST", "UTF-8"));
  EXPECT_THAT(answer_to(exec_line(R"({"command":"a","command":"b"})"), "x"),
              refused("INVALID_REQUEST", "twice"));
}

TEST_F(BadInput, ABadEnvelopeIsNamed) {
  EXPECT_THAT(answer_to("[]"), refused("INVALID_REQUEST", "batches"));
  EXPECT_THAT(answer_to("7"), refused("INVALID_REQUEST", "object"));
  EXPECT_THAT(answer_to(R"({"id":"x","method":"exec"})", "x"), refused("INVALID_REQUEST", "jsonrpc"));
  EXPECT_THAT(answer_to(R"({"jsonrpc":"2.0","id":{},"method":"exec"})"),
              refused("INVALID_REQUEST", "id must"));
  EXPECT_THAT(answer_to(R"({"jsonrpc":"2.0","id":"x","method":3})", "x"),
              refused("INVALID_REQUEST", "method"));
  EXPECT_THAT(answer_to(exec_line("[1]"), "x"), refused("INVALID_REQUEST", "params"));
  EXPECT_THAT(wire->call("exce", Json::object()),
              ::testing::AllOf(refused("INVALID_REQUEST", "exce"), has({{"code", -32601}})));
  EXPECT_THAT(answer_to(R"({"jsonrpc":"2.0","id":1,"method":"exec","params":{"command":"true"}})", 1),
              refused("INVALID_REQUEST", "in flight"));
}

TEST_F(BadInput, ABadParameterIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"timeout_secs": 1})", "timeout_secs"},
      {R"({"limits": {"memory": 1}})", "limits.memory"},
      {R"({"limits": 3})", "limits must be an object"},
      {R"({"limits": {"memory_bytes": "512M"}})", "limits.memory_bytes"},
      {R"({"limits": {"memory_bytes": 512}})", "limits.memory_bytes"},
      {R"({"limits": {"pids": -1}})", "limits.pids"},
      {R"({"limits": {"pids": 1.5}})", "limits.pids"},
      {R"({"limits": {"pids": 18446744073709551615}})", "limits.pids"},
      {R"({"limits": {"cpus": 0}})", "limits.cpus"},
      {R"({"limits": {"scratch_bytes": 0}})", "limits.scratch_bytes"},
      {R"({"capture": {"head_bytes": -1}})", "capture.head_bytes"},
      {R"({"body_limits": {"max_chars": 5, "preview_chars": 6}})", "preview_chars"},
      {R"({"timeout_seconds": 0})", "timeout_seconds"},
      {R"({"timeout_seconds": true})", "timeout_seconds"},
      {R"({"deadline_unix": 1800000000000})", "in seconds"},
      {R"({"command": ["true"]})", "command must be a string"},
      {R"({"command": "a\u0000b"})", "command holds a NUL"},
      {R"({"command": null})", "exactly one"},
      {R"({"argv": ["true"]})", "exactly one"},
      {R"({"command": null, "argv": []})", "argv is empty"},
      {R"({"command": null, "argv": ["echo", 1]})", "argv[1]"},
      {R"({"env": {"A": 1}})", "env.A"},
      {R"({"env": {"A": "\u0000"}})", "env.A holds a NUL"},
      {R"({"env": {"A=B": ""}})", "A="},
      {R"({"cwd": "\u0000"})", "cwd holds a NUL"},
      {R"({"workspace": "relative"})", "absolute"},
      {R"({"workspace": "/tmp\u0000"})", "workspace holds a NUL"},
      {R"({"backend": "vm"})", "one of namespace"},
      {R"({"stdin_base64": "!"})", "stdin_base64"},
      {R"({"merge_streams": 1})", "merge_streams"},
  };
  for (const auto& [change, words] : cases) {
    Json params{{"command", "touch ran"}};
    params.update(Json::parse(change));
    EXPECT_THAT(exec(params), refused("INVALID_REQUEST", words)) << change;
  }
  EXPECT_FALSE(fs::exists(workspace / "ran"));
  EXPECT_THAT(wire->call("cancel", Json::object()), refused("INVALID_REQUEST", "request"));
}

TEST_F(BadInput, HarmlessVariationsAreTaken) {
  EXPECT_EQ(
      out(answer_to("\r\n\xEF\xBB\xBF" +
                        exec_line(R"({"command":"echo a","cwd":null,"capture":{"head_bytes":1e3}})") + "\r",
                    "x")),
      "a\n");
  Wire other = daemon->connect();
  other.send(exec_line(R"({"command":"echo no newline"})"));
  ::shutdown(other.fd(), SHUT_WR);
  EXPECT_EQ(out(other.wait("x")), "no newline\n");
}

TEST_F(BadInput, DepthAndCountAreBounded) {
  EXPECT_THAT(answer_to(exec_line(std::string(1'000'000, '[')), "x"), refused("INVALID_REQUEST", "too deep"));
  std::string many = R"({"argv":[)";
  for (int count = 0; count < 300'000; ++count) many += "0,";
  EXPECT_THAT(answer_to(exec_line(many + "0]}"), "x"), refused("TOO_LARGE", "values"));
}

TEST_F(BadInput, ALineMayHoldSixteenMebibytesAndNoMore) {
  std::string line = exec_line(R"({"command":"wc -c","stdin":""})");
  const std::size_t filler = (16 << 20) - line.size();
  line.insert(line.size() - 3, filler, 'x');
  EXPECT_EQ(out(answer_to(line, "x")), std::to_string(filler) + "\n");
  EXPECT_THAT(answer_to(line + " ", "x"), refused("TOO_LARGE", "16 MiB"));
  EXPECT_THAT(answer_to(std::string(40 << 20, '{')), refused("TOO_LARGE", "16 MiB"));
}

}  // namespace
}  // namespace pinfold::test
