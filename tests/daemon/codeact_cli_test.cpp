// `pinfold codeact`, against a stand-in for the model's server; and the C++ client's tools.
#include <csignal>
#include <latch>

#include "pinfold/client.hpp"
#include "tests/support/code.hpp"

namespace pinfold::test {
namespace {

class CodeActCli : public Served {
 protected:
  static std::string code(const std::string& text) { return Json{{"type", "code"}, {"code", text}}.dump(); }
  Launch command(const std::vector<Json>& replies, std::vector<std::string> words) {
    server_.emplace(Launch{
        {"/usr/bin/python3", PINFOLD_SOURCE_DIR "/tests/support/chat_endpoint.py", Json(replies).dump()}});
    EXPECT_TRUE(eventually([&] { return server_->out().ends_with('\n'); }));
    words.insert(words.begin(), {program(), "codeact", "the task", "--socket", daemon->socket()});
    return {.argv = words,
            .env = {"OPENAI_BASE_URL=http://127.0.0.1:" + requests().at(0).dump() + "/v1/", "OPENAI_MODEL=m",
                    "OPENAI_API_KEY=s3cret"},
            .cwd = workspace};
  }
  /// From index 1.
  [[nodiscard]] std::vector<Json> requests() const { return json_lines(server_->out()); }
  std::string tools_file(const std::string& text) {
    write_text(daemon->home().path() / "tools.json", text);
    return daemon->home().path() / "tools.json";
  }

 private:
  std::optional<Process> server_;
};

TEST_F(CodeActCli, DrivesTheLoopWithHostCommandsAsToolsAndKeepsTheKeyOut) {
  const Finished done = run(
      command({code("queryWeather(location='Mars')"),
               code("import os; [queryWeather(location='Oslo'), 'OPENAI_API_KEY' in os.environ] # \x1b[2J")},
              {"--tools", PINFOLD_SOURCE_DIR "/examples/codeact/tools.json"}));
  EXPECT_EQ(done.code, 0) << done.err;
  EXPECT_EQ(done.out, "[{\"celsius\":9},false]\n");
  EXPECT_THAT(done.err,
              ::testing::AllOf(HasSubstr("queryWeather <- {\"location\":\"Oslo\"}"), Not(HasSubstr("\x1b"))));
  EXPECT_THAT(requests().at(2),
              has({{"path", "/v1/chat/completions"}, {"key", "Bearer s3cret"}, {"model", "m"}}));
  EXPECT_THAT(requests().at(2)["messages"][3]["content"], HasSubstr("no station in Mars"));
  EXPECT_THAT(read_text(log_files_in(daemon->state()).at(0)), Not(HasSubstr("s3cret")));
}

TEST_F(CodeActCli, RetriesWhatMayPassAndHonoursRetryAfter) {
  const Finished done =
      run(command({R"({"status": 429, "headers": {"Retry-After": "2"}})"_j, R"({"delay": 60})"_j, "answer"},
                  {"--model-timeout", "1s"}));
  EXPECT_EQ(done.out, "answer\n") << done.err;
  EXPECT_GE(requests().at(2)["time"].get<double>() - requests().at(1)["time"].get<double>(), 2);
  EXPECT_THAT(run(command({R"({"status": 503})"_j, R"({"status": 503})"_j, "never"}, {"--retries", "1"})).err,
              HasSubstr("model_failed"));
}

TEST_F(CodeActCli, SaysWhyThereIsNoAnswer) {
  for (const auto& [reply, cause] : std::vector<std::pair<Json, std::string>>{
           {R"({"status": 401, "body": {"error": {"message": "bad key s3cret"}}})"_j, "401: bad key [key]"},
           {R"({"body": {}})"_j, "no choices"},
           {R"({"body": {"choices": [{"finish_reason": "length", "message": {"content": "{"}}]}})"_j,
            "cut off"},
           {code("1 / 0"), "max_steps"}}) {
    const Finished done = run(command({reply}, {"--max-steps", "1"}));
    EXPECT_EQ(done.code, 1);
    EXPECT_EQ(done.out, "");
    EXPECT_THAT(done.err, HasSubstr(cause));
  }
  EXPECT_EQ(run(command({R"({"delay": 600})"_j}, {"--deadline", "0.3s"})).code, 124);
  EXPECT_THAT(run(command({}, {"--tools", tools_file(R"({"tools": [{"name": "a", "comand": []}]})")})).err,
              HasSubstr("tool 1: 'comand'"));
}

TEST_F(CodeActCli, CtrlCEndsARunningToolToo) {
  const std::string sleeper = unique_sleep();
  const Json file{{"tools", {{{"name", "slow"}, {"command", {"sh", "-c", sleeper + "; :"}}}}}};
  Process process(
      command({code("slow()")}, {"--timeout", "100", "--tools", tools_file("\xEF\xBB\xBF" + file.dump())}));
  ASSERT_TRUE(eventually([&] { return count_processes(sleeper) == 1; }));
  process.signal(SIGINT);
  EXPECT_EQ(process.wait(), 130);
  EXPECT_TRUE(eventually([&] { return count_processes(sleeper) == 0; }));
}

TEST_F(CodeActCli, RunTakesCode) {
  const Finished done = run({.argv = {program(), "run", "--socket", daemon->socket(), "--language", "js",
                                      "--code", "console.log(1); return [2]"},
                             .cwd = workspace});
  EXPECT_EQ(done.out, "1\n");
  EXPECT_THAT(done.err, HasSubstr("result: [2]"));
}

using ClientTools = Served;

TEST_F(ClientTools, RunSideBySideAndTheirFailuresAreRaisedInTheCode) {
  std::latch all_here(3);
  const std::vector<Tool> tools{
      {.name = "meet",
       .call = [&](const std::string& arguments) { return all_here.arrive_and_wait(), arguments; }},
      {.name = "fail",
       .call = [](const std::string&) -> std::string { throw std::runtime_error("no \xFF luck"); }},
      {.name = "prose", .call = [](const std::string&) { return "not JSON"; }}};
  Client client({.socket = daemon->socket()});
  EXPECT_EQ(client
                .exec({.code = "return Promise.all([1, 2, 3].map((n) => meet({n})))",
                       .language = Language::kJavascript,
                       .tools = tools})
                .result,
            R"([{"n":1},{"n":2},{"n":3}])");
  EXPECT_EQ(client.exec({.code = "fail()", .tools = tools}).exception.value().message,
            "fail: no \uFFFD luck");
  EXPECT_THAT(client.exec({.code = "prose()", .tools = tools}).exception.value().message,
              HasSubstr("did not return JSON"));
}

}  // namespace
}  // namespace pinfold::test
