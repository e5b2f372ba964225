#include "tests/support/code.hpp"

namespace pinfold::test {
namespace {

using Python = WithCode;
ON_EACH_BACKEND_ONCE(Python);

TEST_P(Python, RunsAsMainInANewProcessWithTheWorkspaceOnItsPath) {
  EXPECT_THAT(
      exec({{"code", "import sys; print(__name__, 'é', sys.stdin.read()); print('!', file=sys.stderr); 7"},
            {"stdin", "in"},
            {"env", {{"LC_ALL", "C"}}}}),
      has({{"stdout", {{"text", "__main__ é in\n"}}},
           {"stderr", {{"text", "!\n"}}},
           {"error_code", nullptr},
           {"result", nullptr}}));
  py("x = 1; open('mine.py', 'w').write('y = 2'); open('json.py', 'w').write('own = 3')");
  EXPECT_EQ(
      value_of(
          py("import mine, json, __main__\nz = 4\nreturn ['x' in globals(), mine.y, json.own, __main__.z]")),
      "[false, 2, 3, 4]"_j);
  EXPECT_EQ(value_of(py("s = '" + std::string(3 << 20, 'a') + "'\nreturn len(s)")), 3 << 20);
  EXPECT_THAT(py("print('so far'); import time; time.sleep(100)", {{"timeout_seconds", 2}}),
              has({{"status", "timed_out"}, {"stdout", {{"text", "so far\n"}}}}));
}

TEST_P(Python, TheResultIsAReturnElseAVariableAsJsonOrText) {
  for (const auto& [code, value] : std::vector<std::pair<std::string, Json>>{
           {"__codeact_result = 1\nreturn {'a': (0, None, 1.5, 'é')}", R"({"a": [0, null, 1.5, "é"]})"_j},
           {"__codeact_result = 1\nreturn 0", 0},
           {"__codeact_result = False\nreturn", false},
           {"__codeact_result = 2\nraise SystemExit", 2},
           {"return {1}", "{1}"},
           {"return [2**70, float('nan'), b'a', {1: '\\ud800'}]",
            R"(["1180591620717411303424", "nan", "b'a'", {"1": "\\ud800"}])"_j},
           {"a = []; a.append(a); return a", "[[...]]"},
           {"import asyncio\nawait asyncio.sleep(0)\nreturn 3", 3},
           {"", nullptr}}) {
    EXPECT_EQ(value_of(py(code)), value) << code;
  }
  EXPECT_THAT(py("return dict(z=1, a='é')")["body"], HasSubstr(R"({"z":1,"a":"é"})"));
  EXPECT_THAT(py("return 'a' * 2000000"), has({{"exit_code", 0}, {"result", nullptr}}));
  EXPECT_THAT(py("return [0] * 300000")["body"], HasSubstr("the result was dropped"));
}

TEST_P(Python, AReturnLeavesTheCodeAModule) {
  EXPECT_EQ(value_of(py(R"py("""Doc."""
from __future__ import annotations
from math import *
import contextlib
text = """a
  b"""
n: Unknown = 0
seen = []
@contextlib.contextmanager
def watch():
    yield
    seen.append("no exception")
def add():
    global n
    n += 1
    return n
for i in range(5):
    while True:
        try:
            with watch():
                if add() == 2:
                    return [__doc__, text, floor(pi), i, seen, locals() is globals()]
            break
        except BaseException:
            seen.append("caught")
return "too far"
)py")),
            R"(["Doc.", "a\n  b", 3, 1, ["no exception", "no exception"], true])"_j);
  EXPECT_THAT(py("break\nreturn 1"), has({{"exception", {{"type", "SyntaxError"}, {"line", 1}}}}));
}

TEST_P(Python, MultiprocessingWorksByEveryMethod) {
  for (const std::string ending : {"return", "__codeact_result ="}) {
    EXPECT_EQ(value_of(py(R"py(import multiprocessing
def square(n): return n * n
if __name__ == "__main__":
    found = []
    for method in "fork", "spawn", "forkserver":
        with multiprocessing.get_context(method).Pool(1) as pool:
            found += pool.map(square, [3])
    )py" + ending + " found")),
              "[9, 9, 9]"_j);
  }
}

TEST_P(Python, AnExceptionShowsOnlyTheUsersOwnLines) {
  const Json result = py("def f():\n    raise KeyError('k')\nif True:\n    return f()");
  EXPECT_THAT(result, has({{"exit_code", 1},
                           {"exception", {{"type", "KeyError"}, {"message", "'k'"}, {"line", 2}}}}));
  EXPECT_THAT(err(result),
              ::testing::MatchesRegex(
                  "Traceback[^\n]*\n  File \".code.\", line 4, in <module>\n    return f..\n[ ^~\n]*  File "
                  "\".code.\", line 2, in f\n    raise KeyError.'k'.\nKeyError: 'k'\n"));
  EXPECT_THAT(py("a = 1\nb = ("), has({{"exception", {{"type", "SyntaxError"}, {"line", 2}}}}));
  EXPECT_THAT(err(py("try: callTool('none')\nexcept ToolError: 1 / 0")),
              ::testing::AllOf(HasSubstr("ToolError"), Not(HasSubstr("pinfold"))));
  EXPECT_THAT(out(py("import inspect, traceback\nclass A: pass\ntry: 1 / 0\nexcept Exception: "
                     "print(traceback.format_exc(), inspect.getsource(A))")),
              ::testing::AllOf(HasSubstr("try: 1 / 0"), HasSubstr("class A")));
  EXPECT_THAT(py("raise SystemExit(3)"), has({{"exit_code", 3}, {"exception", nullptr}}));
}

TEST_P(Python, TheInterpreterCanBeAVenvsAndAMissingOneIsNamed) {
  ASSERT_EQ(
      exec_in(box,
              "python3 -m venv --without-pip env && echo 'v = 5' >$(echo env/lib/*/site-packages)/kept.py")
          ["exit_code"],
      0);
  EXPECT_EQ(value_of(py("import kept; return kept.v", {{"interpreter", "env/bin/python"}})), 5);
  EXPECT_THAT(py("import kept"), has({{"exception", {{"type", "ModuleNotFoundError"}}}}));
  const Json missing = py("pass", {{"interpreter", "python1"}});
  EXPECT_THAT(missing, has({{"status", "start_failed"}, {"os_error", "ENOENT"}}));
  EXPECT_THAT(missing["body"], HasSubstr("python1"));
}

using Javascript = WithCode;
ON_EACH_BACKEND_ONCE(Javascript);

TEST_P(Javascript, HasAwaitRequireImportAndAResult) {
  EXPECT_EQ(out(exec({{"code",
                       "require('fs').writeFileSync('m.js', 'exports.y = 2'); console.log('é', require.main "
                       "=== module); 7"},
                      {"language", "javascript"}})),
            "é true\n");
  const Json abrupt = js("console.log(__codeact_result = 'x'.repeat(300000)); process.exit(0)");
  EXPECT_EQ(abrupt["stdout"]["bytes"], 300001);
  EXPECT_EQ(abrupt["result"].dump().size(), 300002U);
  for (
      const auto& [code, value] : std::vector<std::pair<std::string, Json>>{
          {"await null; return [require('./m').y, `a\n b`, (await import('path')).sep]",
           R"([2, "a\n b", "/"])"_j},
          {"import p, {sep as s} from 'node:path'\nreturn p.basename('a/b') + s", "b/"},
          {"const __codeact_result = 0; if (true) return;", 0},
          {"setTimeout(() => { __codeact_result = 'late' }, 1)", "late"},
          {"__codeact_result = 1; process.exit(0)", 1},
          {"7 // trailing", nullptr},
          {"return {n: 2n ** 70n, m: new Set([1]), d: new Date(0), f: NaN}",
           R"({"n": "1180591620717411303424", "m": "Set(1) { 1 }", "d": "1970-01-01T00:00:00.000Z", "f": "NaN"})"_j}}) {
    EXPECT_EQ(value_of(js(code)), value) << code;
  }
}

TEST_P(Javascript, AnExceptionShowsOnlyTheUsersOwnLines) {
  const Json result = js("function f() {\n  throw new RangeError('r')\n}\nf()");
  EXPECT_THAT(result, has({{"exit_code", 1},
                           {"exception", {{"type", "RangeError"}, {"message", "r"}, {"line", 2}}}}));
  EXPECT_THAT(err(result), ::testing::AllOf(HasSubstr("throw new RangeError('r')"), HasSubstr("[code]:4:1"),
                                            Not(HasSubstr("<pinfold>")), Not(HasSubstr("node:"))));
  EXPECT_THAT(err(js("x")), HasSubstr("[code]:1:1"));
  EXPECT_THAT(js("let a\nlet b = ;"), has({{"exception", {{"type", "SyntaxError"}, {"line", 2}}}}));
  EXPECT_THAT(js("\nsetTimeout(() => null.a, 1)"),
              has({{"exit_code", 1}, {"exception", {{"type", "TypeError"}, {"line", 2}}}}));
  EXPECT_THAT(err(js("if (1) {")), Not(HasSubstr("})")));
  EXPECT_THAT(js("throw 'text'"), has({{"exit_code", 1}, {"exception", {{"message", "text"}}}}));
  EXPECT_THAT(js("await new Promise(() => {})"), has({{"exit_code", 1}}));
}

using Contexts = WithCode;
ON_EACH_BACKEND_ONCE(Contexts);

TEST_P(Contexts, KeepVariablesThroughErrorsAndApartFromEachOther) {
  const Json a{{"context", "a"}};
  EXPECT_THAT(py("x = 1; print('one')\ndef f(): return 1 / 0\n__codeact_result = 5", a),
              has({{"context", {{"fresh", true}, {"lost", false}}}, {"result", 5}}));
  const Json failed = py("x += 1\nf()", a);
  EXPECT_THAT(failed, has({{"exit_code", 1},
                           {"exception", {{"line", 2}}},
                           {"context", {{"fresh", false}, {"lost", false}}}}));
  EXPECT_THAT(err(failed), HasSubstr("def f(): return 1 / 0"));
  EXPECT_THAT(py("print(echo(x=x))", a),
              has({{"stdout", {{"text", "{'x': 2}\n"}}}, {"stderr", {{"bytes", 0}}}, {"result", nullptr}}));
  const std::string probe = "return 'x' in globals()";
  const Json borrowed = wire->call("sandbox.borrow", {{"sandbox", box}})["sandbox"];
  EXPECT_EQ(value_of(py(probe, {{"context", "b"}})), false);
  EXPECT_EQ(value_of(exec_in(borrowed, {{"code", probe}, {"context", "a"}})), false);
  EXPECT_THAT(py(probe, {{"context", "a"}, {"env", {{"A", "1"}}}}),
              refused("INVALID_REQUEST", "another env"));
  EXPECT_EQ(value_of(py(probe, a)), true);
  EXPECT_EQ(value_of(py(probe, {{"context", "a"}, {"reset_context", true}})), false);

  js("import p from 'path'\nconst {a, b: [c]} = await {a: 1, b: [2]}\nlet d\nclass K { static v = 3 "
     "}\nfunction g() { return a + c }",
     a);
  EXPECT_EQ(js("d = 4; throw new Error()", a)["exit_code"], 1);
  EXPECT_EQ(value_of(js("const a = 10; return [g(), K.v, d, p.sep, await echo({a})]", a)),
            R"([12, 3, 4, "/", {"a": 10}])"_j);
  EXPECT_EQ(out(js("const crypto = require('crypto'), Buffer = 1\nfunction h() { return g() "
                   "}\necho({}).then(() => console.log(typeof crypto.createHash)); 0",
                   a)),
            "function\n");
  EXPECT_EQ(value_of(js("function g() { return 'new' }\nreturn [h(), g.name]", a)), R"(["new", "g"])"_j);
}

TEST_P(Contexts, ATimeoutSaysWhetherTheContextWasLost) {
  const Json a{{"context", "a"}};
  const Json brief{{"context", "a"}, {"timeout_seconds", 0.5}};
  const std::string sleeper = unique_sleep();
  py("x = 1; import os, time, threading", a);
  EXPECT_THAT(py("x = 2; os.system('" + sleeper + " &'); time.sleep(100)", brief),
              has({{"status", "timed_out"}, {"context", {{"lost", false}}}}));
  EXPECT_EQ(count_processes(sleeper), 0);
  EXPECT_EQ(value_of(py("return x", a)), 2);
  const Json lost = py("threading.Thread(target=time.sleep, args=[100]).start(); time.sleep(100)", brief);
  EXPECT_THAT(lost, has({{"status", "timed_out"}, {"context", {{"lost", true}}}}));
  EXPECT_THAT(lost["body"], HasSubstr("Context: lost"));
  EXPECT_THAT(py("x = 3; raise SystemExit(4)", a),
              has({{"exit_code", 4}, {"context", {{"fresh", true}, {"lost", true}}}}));
  EXPECT_THAT(js("for (;;);", brief), has({{"status", "timed_out"}, {"context", {{"lost", true}}}}));
}

TEST_P(Contexts, RunCallsInTurnAndEndWithAStop) {
  const Json a{{"context", "a"}};
  const int first = start_code("python", "import time; time.sleep(0.1); x = [1]", a);
  EXPECT_EQ(value_of(py("return x + [2]", a)), "[1, 2]"_j);
  wire->wait(first);
  wire->call("sandbox.stop", {{"sandbox", box}});
  EXPECT_THAT(py("return 'x' in globals()", a), has({{"result", false}, {"context", {{"fresh", true}}}}));
  EXPECT_THAT(exec({{"code", ""}, {"context", "a"}}), refused("INVALID_REQUEST", "lasting"));
}

}  // namespace
}  // namespace pinfold::test
