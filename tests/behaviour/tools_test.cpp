#include "tests/support/code.hpp"

namespace pinfold::test {
namespace {

using Tools = WithCode;
ON_EACH_BACKEND_ONCE(Tools);

TEST_P(Tools, TakeArgumentsInEveryFormAndAnyName) {
  for (const char* name : {"import", "get-time", "print"}) tools.push_back({{"name", name}});
  const Json python = py(
      R"(return [echo(name=1, args=2), echo({"a": 1}, arguments=2), callTool("import", '{"a": "é"}', name=3), callTool("get-time"), print(self=4)])");
  EXPECT_EQ(
      value_of(python),
      R"([{"name": 1, "args": 2}, {"a": 1, "arguments": 2}, {"a": "é", "name": 3}, {}, {"self": 4}])"_j);
  EXPECT_EQ(out(python), "");
  EXPECT_EQ(
      value_of(js(
          R"(return [await echo({name: 1}), await callTool("import", '{"a": 1}', {b: 2}), await callTool("get-time")])")),
      R"([{"name": 1}, {"a": 1, "b": 2}, {}])"_j);
  EXPECT_THAT(tool_calls().at(2), has({{"name", "import"}, {"arguments", {{"name", 3}}}}));
  EXPECT_EQ(value_of(exec({{"code", "return len(echo(a='x' * 900000)['a'])"}, {"tools", tools}})), 900000);
}

TEST_P(Tools, AHugeIntegerArrivesExactlyAndAWholeNumberIsAnInteger) {
  tools = R"([{"name": "echo", "input_schema": {"properties": {"n": {"type": "integer"}}}}])"_j;
  EXPECT_EQ(value_of(py("return repr(echo(n=2.0)['n'])")), "2");
  wire->serve = [this](const Json&) {
    wire->send(R"({"jsonrpc":"2.0","id":)" + wire->last_question.dump() +
               R"(,"result":{"a":[18446744073709551617,0.5]}})"
               "\n");
    return Json();
  };
  EXPECT_EQ(value_of(py("return repr(echo()['a'])")), "[18446744073709551617, 0.5]");
  EXPECT_EQ(value_of(js("return String((await echo({})).a)")), "18446744073709551617,0.5");
}

TEST_P(Tools, CallsAtOnceGetTheirOwnRepliesInAnyOrder) {
  std::vector<std::pair<Json, Json>> held;
  wire->serve = [&](const Json& call) {
    held.emplace_back(wire->last_question, call["arguments"]["n"]);
    for (const bool all_here = held.size() == 8; all_here && !held.empty(); held.pop_back())
      wire->answer(held.back().first, {{"result", held.back().second}});
    return Json();
  };
  EXPECT_EQ(value_of(py("from concurrent.futures import *\nreturn list(ThreadPoolExecutor(8).map(lambda n: "
                        "echo(n=n), range(400))) == list(range(400))")),
            true);
  EXPECT_EQ(value_of(js("return (await Promise.all([...Array(400).keys()].map((n) => echo({n})))).every((n, "
                        "index) => n === index)")),
            true);
}

TEST_P(Tools, AnErrorIsRaisedInTheCodeWithTheToolsName) {
  wire->serve = [](const Json&) { return Json{{"error", {{"code", 1}, {"message", "it rained"}}}}; };
  EXPECT_EQ(value_of(py("try: echo()\nexcept ToolError as e: return [e.tool, str(e)]")),
            R"(["echo", "echo: it rained"])"_j);
  const Json expected{{"exception", {{"type", "ToolError"}, {"message", "echo: it rained"}, {"line", 2}}}};
  EXPECT_THAT(py("\necho()"), has(expected));
  EXPECT_THAT(js("\nawait echo()"), has(expected));
}

TEST_P(Tools, OneThatNeverAnswersEndsWithTheDeadlineAndItsLateReplyIsDropped) {
  const Json a{{"context", "a"}};
  py("", a);
  const auto echoing = std::exchange(wire->serve, [](const Json&) { return Json(); });
  EXPECT_THAT(py("echo(n=1)", {{"context", "a"}, {"timeout_seconds", 0.5}}),
              has({{"status", "timed_out"}, {"context", {{"lost", false}}}}));
  wire->answer(wire->last_question, {{"result", "late"}});
  wire->serve = echoing;
  EXPECT_EQ(value_of(py("return echo(n=2)", a)), R"({"n": 2})"_j);
}

class ToolChecks : public WithCode {
 protected:
  void SetUp() override {
    policy = text_with("");
    WithCode::SetUp();
  }
  static std::string text_with(const std::string& keys) {
    return "[profiles.p]\ncallers = \"$self\"\nworkspaces = \"%home%\"\nexecute = \"allow\"\n" + keys;
  }
  std::string error_from(const std::string& call, const Json& more = Json::object()) {
    return value_of(py("try: " + call + "; return 'none'\nexcept ToolError as e: return str(e)", more));
  }
};
ON_HOSTS(ToolChecks, Host{"namespace"});

TEST_P(ToolChecks, OnlyACallThatPassesEveryCheckReachesTheHost) {
  tools =
      R"([{"name": "echo", "input_schema": {"properties": {"n": {"type": "integer"}}, "required": ["n"]}}, {"name": "wipe"}])"_j;
  daemon->reload(text_with(R"(tools = { allow = ["*"], deny = ["wi*"] })"));
  for (const auto& [call, cause] :
       std::map<std::string, std::string>{{"callTool('other')", "no such tool"},
                                          {"wipe()", "line 5"},
                                          {"echo()", "required property 'n'"},
                                          {"echo(n='1')", "[n]"},
                                          {"echo(n=2**70)", "64 bits"},
                                          {"echo(n=2**63)", "64 bits"},
                                          {"echo(n=1, a={1})", "no set"},
                                          {"echo(n=1, a='x' * 2000000)", "1 MiB"},
                                          {"echo('Beijing')", "not JSON"},
                                          {"echo([1])", "a dict"},
                                          {"echo(n=float('nan'))", "as JSON"},
                                          {"echo(n=1, a='\\ud800')", "surrogate"}}) {
    EXPECT_THAT(error_from(call), HasSubstr(cause)) << call;
  }
  EXPECT_EQ(value_of(py(R"(import os
print('{"id": 1, "tool": "echo", "arguments": {"n": 1}}')
os.write(4, b'junk\n[]\n{"done": 1}\n{"done": {"stays": true, "exception": []}}\n{"id": [], "tool": 5}\n{"id": 77, "tool": "echo", "arguments": 1}\n')
return 1)")),
            1);
  EXPECT_THAT(err(js("await echo({n: 1, a: new Set()})")), HasSubstr("no Set"));
  EXPECT_TRUE(tool_calls().empty());
  EXPECT_EQ(error_from("echo(n=1)"), "none");
  EXPECT_THAT(py("", {{"tools", R"([{"name": "a", "input_schema": {"type": "strnig"}}])"_j}}),
              refused("INVALID_REQUEST", "'a'"));
  EXPECT_THAT(py("", {{"tools", R"([{"name": "a"}, {"name": "a"}])"_j}}),
              refused("INVALID_REQUEST", "twice"));
}

TEST_P(ToolChecks, TheCountIsBoundedAndSoIsTheLog) {
  daemon->reload(text_with("tool_calls = 3"));
  EXPECT_EQ(
      value_of(py("n = 0\nfor _ in range(50):\n try: echo(); n += 1\n except ToolError: pass\nreturn n")), 3);
  EXPECT_EQ(daemon->records("refusal").size(), 1U);
  EXPECT_THAT(py("", {{"max_tool_calls", 4}}), refused("POLICY_DENIED", "tool_calls"));
}

TEST_P(ToolChecks, EachCallIsRecordedBeforeItIsSent) {
  daemon->reload(text_with("[audit]\nredact = ['\"key\":\"(\\w+)']"));
  wire->serve = [&](const Json& call) {
    EXPECT_THAT(daemon->records("tool.call").at(0),
                has({{"id", call["id"]}, {"tool", "echo"}, {"arguments", R"({"key":"[redacted]"})"}}));
    return Json{{"result", nullptr}};
  };
  const Json result = py("echo(key='s3cret')");
  EXPECT_THAT(daemon->records("tool.result").at(0), has({{"exec", result["id"]}, {"failed", false}}));
  EXPECT_THAT(daemon->audit({"show", result["id"]}).out,
              HasSubstr(R"(the host's tool echo {"key":"[redacted]"})"));
}

TEST_P(ToolChecks, AConfirmedToolWaitsWithoutSpendingTheTimeout) {
  daemon->reload(text_with(R"(tools = { confirm = ["echo"] })"));
  wire->approval = {{"result", {{"decision", "reject"}}}};
  EXPECT_THAT(error_from("echo(n=1)"), HasSubstr("rejected"));
  EXPECT_THAT(
      wire->questions,
      ::testing::ElementsAre(has({{"method", "tool.call"}, {"tool", "echo"}, {"arguments", {{"n", 1}}}})));
  wire->approval = nullptr;
  const int id = start_code("python", "return echo(n=2)", {{"timeout_seconds", 2}});
  wire->receive();
  ::usleep(2'100'000);
  wire->answer(wire->last_question, {{"result", {{"decision", "approve"}}}});
  EXPECT_EQ(value_of(wire->wait(id)), R"({"n": 2})"_j);
}

TEST_P(ToolChecks, AReplyThatCannotBeReadIsAnErrorInTheCode) {
  wire->serve = [](const Json&) { return Json{{"result", std::vector<int>(300'000)}}; };
  EXPECT_THAT(error_from("echo()"), HasSubstr("could not be read"));
}

TEST_P(ToolChecks, ThePolicyNamesTheInterpreter) {
  daemon->reload(text_with("interpreters.python = \"/no/python\""));
  EXPECT_THAT(py("")["body"], HasSubstr("/no/python"));
  EXPECT_EQ(value_of(js("return 1")), 1);
}

}  // namespace
}  // namespace pinfold::test
