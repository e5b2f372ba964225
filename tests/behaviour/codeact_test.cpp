#include "tests/support/code.hpp"

namespace pinfold::test {
namespace {

using ::testing::StartsWith;

using Examples = OnHosts;
ON_EACH_BACKEND_ONCE(Examples);

TEST_P(Examples, RunAsTheDocsGiveThem) {
  const std::string docs = read_text(PINFOLD_SOURCE_DIR "/docs/codeact.md");
  for (const std::string name : {"csv", "report", "weather", "repair"}) {
    const std::string prompt = "$ build/examples/codeact-examples " + name + "\n";
    const std::size_t start = docs.find(prompt) + prompt.size();
    const Finished done = run({.argv = {PINFOLD_EXAMPLES, name, GetParam().backend},
                               .env = {"PINFOLD_SOCKET=" + daemon->socket().native()}});
    EXPECT_EQ(done.code, 0) << done.err;
    EXPECT_EQ(done.out,
              docs.substr(start, std::min(docs.find("\n$ ", start), docs.find("\n```", start)) + 1 - start));
  }
  EXPECT_EQ(wire->call("sandbox.list", Json::object())["sandboxes"], Json::array());
}

class Loop : public Served {
 protected:
  static std::string code(const std::string& text, const std::string& language = "python") {
    return Json{{"type", "code"}, {"language", language}, {"code", text}}.dump();
  }
  /// Once the replies run out, the model says nothing.
  int start_loop(const std::vector<std::string>& replies, const Json& more = Json::object()) {
    wire->notifications.clear();
    wire->serve = [this, replies](const Json& params) {
      if (params.contains("name")) return Json{{"result", params["arguments"]}};
      messages = params["messages"];
      const std::size_t turn = (messages.size() - 2) / 2;
      return turn < replies.size() ? Json{{"result", {{"text", replies[turn]}}}} : Json();
    };
    Json params = request(
        {{"task", "the task"},
         {"tools",
          R"([{"name": "echo", "description": "Says it back", "input_schema": {"maxProperties": 9}}])"_j}});
    params.update(more);
    return wire->start("codeact.run", params);
  }
  Json loop(const std::vector<std::string>& replies, const Json& more = Json::object()) {
    return wire->wait(start_loop(replies, more));
  }
  [[nodiscard]] std::string feedback() const {
    EXPECT_EQ(messages.back()["role"], "user");
    return messages.back()["content"];
  }
  void use_policy(const std::string& keys) {
    serve({.policy = "[profiles.p]\ncallers = \"$self\"\nworkspaces = \"%home%\"\n" + keys});
  }

  Json messages;
};

TEST_F(Loop, WithoutReactTheResultElseTheOutputIsTheAnswer) {
  EXPECT_THAT(
      loop({code("print('no'); {'a': 6 * 7}")}),
      has({{"status", "completed"}, {"output", R"({"a":42})"}, {"result", {{"a", 42}}}, {"steps", 1}}));
  EXPECT_EQ(loop({code("const a = await echo({b: 'x'});\na.b + 'y'; // the end", "JavaScript")})["output"],
            "xy");
  EXPECT_EQ(loop({code("__codeact_result = 1\n2")})["output"], "1");
  EXPECT_EQ(loop({code("print('out')")})["output"], "out\n");
  EXPECT_EQ(loop({code("import sys; sys.stdout.write('out')")})["output"], "out");
  EXPECT_EQ(loop({code("setTimeout(() => console.log('out'), 1)", "js")})["output"], "out\n");
  EXPECT_EQ(loop({"Just {words}."})["output"], "Just {words}.");
}

TEST_F(Loop, ABrokenReplyAndCodeThatYieldsNothingGoBackForRepair) {
  for (const std::string& reply : {std::string(R"({"type": "code", "code": "print()"), std::string(),
                                   code("x = 1"), code("open('drafted', 'w')") + "</think>"}) {
    EXPECT_THAT(loop({reply, code("42")}), has({{"output", "42"}, {"steps", 2}})) << reply;
    EXPECT_THAT(feedback(), ::testing::ContainsRegex("^(REPLY|CODE)_ERROR: "));
    EXPECT_THAT(loop({reply}, {{"max_steps", 1}}), has({{"status", "max_steps"}, {"output", nullptr}}));
  }
  EXPECT_FALSE(fs::exists(workspace / "drafted"));
}

TEST_F(Loop, ThePromptHasTheProtocolAndTheToolsUnlessItIsReplaced) {
  loop({"a"}, {{"instructions", "Be brief."}});
  EXPECT_THAT(
      messages[0]["content"],
      ::testing::AllOf(HasSubstr(R"({"type":"final")"), HasSubstr("Says it back"), HasSubstr("maxProperties"),
                       HasSubstr("8 seconds"), ::testing::EndsWith("Be brief.")));
  loop({"a"}, {{"system_prompt", "Mine."}});
  EXPECT_EQ(messages,
            R"([{"role": "system", "content": "Mine."}, {"role": "user", "content": "the task"}])"_j);
}

TEST_F(Loop, WithReactEachOutcomeGoesBackAndEventsComeInOrder) {
  EXPECT_THAT(
      loop({code("print('out'); echo(n=1)"), R"({"type": "final", "output": "done"})"}, {{"react", true}}),
      has({{"output", "done"}, {"steps", 2}}));
  EXPECT_THAT(feedback(),
              ::testing::AllOf(StartsWith("CODE_RESULT: "), HasSubstr("out\n"), HasSubstr(R"({"n":1})")));
  std::string events;
  for (const Json& event : wire->notifications)
    events += event["step"].dump() + ":" + event["type"].get<std::string>() + " ";
  EXPECT_EQ(events,
            "1:step.start 1:model.reply 1:code 1:tool.call 1:tool.result 1:step.end 2:step.start "
            "2:model.reply 2:step.end 2:final ");
  EXPECT_EQ(daemon->records("exec.start").at(0)["loop"], daemon->records("codeact.start").at(0)["id"]);
}

TEST_F(Loop, AFailureGoesBackBoundedUntilTheStepsRunOut) {
  for (const bool react : {false, true}) {
    EXPECT_THAT(
        loop({code("print('x' * 400000); 1 / 0"), code("1 / 0")}, {{"max_steps", 2}, {"react", react}}),
        has({{"status", "max_steps"}, {"output", nullptr}, {"steps", 2}}));
    EXPECT_THAT(feedback(),
                ::testing::AllOf(StartsWith("CODE_ERROR: "), HasSubstr("ZeroDivisionError"),
                                 HasSubstr("saved as artifact"), ::testing::SizeIs(::testing::Lt(9000))));
  }
  EXPECT_EQ(loop(std::vector(25, code("ls", "bash")))["steps"], 20);
  EXPECT_THAT(feedback(), HasSubstr("language must be"));
  EXPECT_EQ(loop({code("while True: pass"), "gave up"}, {{"command_timeout_seconds", 0.2}})["output"],
            "gave up");
  EXPECT_THAT(feedback(), StartsWith("CODE_ERROR: Status: timed_out"));
}

TEST_F(Loop, ADeadlineOrACancelEndsItWhateverItWaitsFor) {
  const std::string sleeper = unique_sleep();
  const std::vector<std::string> sleeping{
      code("import os; os.system('" + sleeper + " & touch ready; wait')")};
  for (const auto& replies : {std::vector<std::string>{}, sleeping})
    EXPECT_THAT(loop(replies, {{"deadline_unix", static_cast<double>(std::time(nullptr)) + 1.5}}),
                has({{"status", "timed_out"}, {"output", nullptr}}));
  fs::remove(workspace / "ready");
  const int id = start_loop(sleeping, {{"command_timeout_seconds", 100}});
  await_ready();
  wire->call("cancel", {{"request", id}});
  EXPECT_EQ(wire->wait(id)["status"], "cancelled");
  EXPECT_EQ(count_processes(sleeper), 0);
  EXPECT_EQ(wire->call("sandbox.list", Json::object())["sandboxes"], Json::array());
}

TEST_F(Loop, AModelThatFailsIsNoAnswer) {
  for (const Json& reply :
       {R"({"error": {"code": 1, "message": "no credit"}})"_j, R"({"result": "bare text"})"_j}) {
    const int id = start_loop({});
    wire->serve = [&](const Json&) { return reply; };
    EXPECT_THAT(wire->wait(id), has({{"status", "model_failed"}, {"output", nullptr}, {"steps", 0}}));
  }
}

TEST_F(Loop, ConfirmPausesBeforeEachPieceOfCode) {
  use_policy("execute = \"confirm\"");
  EXPECT_EQ(loop({code("1 / 0"), code("2")})["output"], "2");
  EXPECT_EQ(
      std::ranges::count_if(wire->questions, [](const Json& question) { return question.contains("code"); }),
      2);
  wire->approval = {{"result", {{"decision", "reject"}}}};
  EXPECT_THAT(loop({code("open('ran', 'w')")}), has({{"status", "rejected"}, {"output", nullptr}}));
  EXPECT_THAT(wire->notifications, ::testing::Contains(has({{"type", "code"}})));
  EXPECT_FALSE(fs::exists(workspace / "ran"));
}

TEST_F(Loop, ThePolicyRefusesItBeforeTheModelIsAskedOrGuidesTheModel) {
  use_policy(
      "execute = \"allow\"\nsandboxes = 0\ntools = []\nrules = [{ prefix = \"node\", action = \"deny\", "
      "reason = \"use Python\" }]");
  EXPECT_THAT(loop({}, {{"network", "host"}}), refused("POLICY_DENIED", "network"));
  EXPECT_TRUE(wire->questions.empty());
  EXPECT_EQ(loop({code("1", "js"), code("2")})["output"], "2");
  EXPECT_THAT(feedback(), HasSubstr("use Python"));
  EXPECT_THAT(messages[0]["content"], Not(HasSubstr("Says it back")));
}

TEST_F(Loop, VariablesLastOnlyInAContext) {
  const std::vector<std::string> replies{code("x = 4; 1 / 0"), code("x"), "lost"};
  EXPECT_EQ(loop(replies)["output"], "lost");
  EXPECT_EQ(loop(replies, {{"context", "c"}})["output"], "4");
}

}  // namespace
}  // namespace pinfold::test
