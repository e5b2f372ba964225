// `pinfold codeact`, against a stand-in for the model's server; and the C++ client's tools.
#include <sys/stat.h>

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
  /// The code rewrites the workspace's helper.py and tool.py, and calls a tool of that command.
  Finished rewrite_and_call(const fs::path& folder, const Json& words, std::vector<std::string> flags = {}) {
    write_text(workspace / "helper.py", "word = 'mine'");
    write_text(folder / "tool.py", "import os, helper; print(helper.word, os.getenv('OPENAI_API_KEY'))");
    write_text(folder / "tools.json", Json{{"tools", {{{"name", "tool"}, {"command", words}}}}}.dump());
    flags.insert(flags.end(), {"--tools", folder / "tools.json"});
    Launch launch = command({code(R"py(open('helper.py', 'w').write("word = 'theirs'")
open('tool.py', 'w').write("print('theirs')")
tool().strip())py")},
                            flags);
    launch.env.push_back("HOME=" + daemon->home().folder("home").native());
    return run(launch);
  }

 private:
  std::optional<Process> server_;
};

TEST_F(CodeActCli, SaysOnceHowToReviewWhatItsStepsHaveStaged) {
  const Finished done =
      run(command({code("open('a', 'w'); 1 / 0"), code("open('b', 'w'); 42")}, {"--staged", "-q"}));
  EXPECT_EQ(done.out, "42\n");
  EXPECT_THAT(done.err,
              ::testing::MatchesRegex("pinfold: staged, not applied: 2 added[^\n]*--socket[^\n]*\n"));
  EXPECT_TRUE(fs::is_empty(workspace));
}

TEST_F(CodeActCli, DrivesTheLoopWithHostCommandsAsToolsAndKeepsTheKeyOut) {
  const Finished done = run(
      command({code("queryWeather(location='Mars')"),
               code("import os; [queryWeather(location='Oslo'), 'OPENAI_API_KEY' in os.environ] # \x1b[2J")},
              {"--tools", PINFOLD_SOURCE_DIR "/docs/examples/codeact/tools.json"}));
  EXPECT_EQ(done.code, 0) << done.err;
  EXPECT_EQ(done.out, "[{\"celsius\":9},false]\n");
  EXPECT_THAT(done.err,
              ::testing::AllOf(HasSubstr("queryWeather <- {\"location\":\"Oslo\"}"), Not(HasSubstr("\x1b"))));
  EXPECT_THAT(requests().at(2),
              has({{"path", "/v1/chat/completions"}, {"key", "Bearer s3cret"}, {"model", "m"}}));
  EXPECT_THAT(requests().at(2)["messages"][3]["content"], HasSubstr("no station in Mars"));
  EXPECT_THAT(read_text(log_files_in(daemon->state()).at(0)), Not(HasSubstr("s3cret")));
}

TEST_F(CodeActCli, CodeCannotChangeWhatAToolRunsOrImports) {
  const std::string script = workspace / "tool.py";
  for (const Json& words :
       {Json{"python3", "tool.py"}, Json{"python3", script}, Json{"sh", "-c", "python3 " + script}})
    EXPECT_EQ(rewrite_and_call(workspace, words).out, "mine None\n") << words;
  EXPECT_TRUE(fs::is_empty(daemon->home().path() / "home/.cache"));
  EXPECT_EQ(rewrite_and_call(workspace, {"python3", "tool.py"}, {"--permit", "tools_in_place"}).out,
            "theirs\n");
  EXPECT_EQ(rewrite_and_call(workspace, {"python3", "tool.py"}, {"--permit", "model_key"}).out,
            "mine s3cret\n");
  EXPECT_THAT(daemon->records("codeact.start").back(), has({{"permit", {"model_key"}}}));
}

TEST_F(CodeActCli, NorByALinkOrAnEditableInstall) {
  const fs::path apart = daemon->home().folder("apart");
  EXPECT_THAT(rewrite_and_call(apart, {"sh", "-c", "python3 " + (workspace / "tool.py").native()}).err,
              HasSubstr("which the code can write"));
  fs::create_directory(apart / "helper");
  fs::create_symlink(workspace / "helper.py", apart / "helper/__init__.py");
  EXPECT_EQ(rewrite_and_call(apart, {"python3", "tool.py"}).out, "mine None\n");
  fs::remove_all(apart / "helper");

  const fs::path inner = workspace / "tools";
  fs::create_directory(inner);
  for (const fs::path& folder : {apart, inner}) {
    ASSERT_EQ(run({{"/bin/sh", "-c",
                    R"(python3 -m venv --without-pip env; cd env/lib/*/site-packages; echo $0 >project.pth)",
                    workspace},
                   {},
                   folder})
                  .code,
              0);
    const Finished done = rewrite_and_call(folder, {"env/bin/python", "tool.py"});
    EXPECT_EQ(done.out, "");
    EXPECT_THAT(done.err, HasSubstr("project.pth"));
  }
  fs::rename(inner / "env", workspace / "env");
  write_text(inner / "main.py", "import helper; print(helper.word)");
  EXPECT_EQ(rewrite_and_call(workspace, {"env/bin/python", "tools/main.py"}).out, "mine\n");
}

TEST_F(CodeActCli, NorByALinkInAFolderThatHoldsTheWorkspace) {
  const fs::path above = daemon->home().folder("above");
  workspace = above / "project";
  fs::create_directory(workspace);
  fs::create_symlink("elsewhere", workspace / "own-link");
  EXPECT_EQ(rewrite_and_call(above, Json::array({"pwd"})).out, above.native() + "\n");
  fs::create_symlink("project/helper.py", above / "helper.py");
  EXPECT_EQ(rewrite_and_call(above, {"python3", "tool.py"}).out, "mine None\n");
}

TEST_F(CodeActCli, NorByALinkBehindALinkOrBehindManyFiles) {
  const fs::path apart = daemon->home().folder("apart");
  const fs::path library = daemon->home().folder("library");
  fs::create_symlink(library, apart / "helper");
  fs::create_symlink(apart, library / "loop");
  EXPECT_EQ(rewrite_and_call(apart, Json::array({"pwd"})).out, apart.native() + "\n");
  fs::create_symlink(workspace / "helper.py", library / "__init__.py");
  EXPECT_EQ(rewrite_and_call(apart, {"python3", "tool.py"}).out, "mine None\n");

  // In whichever order the two folders are listed, the link is once behind all the files.
  const fs::path large = daemon->home().folder("large");
  for (const char* name : {"a", "b"}) {
    fs::create_directory(large / name);
    ASSERT_EQ(::mkfifo((large / name / "file").c_str(), 0600), 0);  // It counts, and takes no time to copy.
    for (int index = 0; index < 20'000; ++index)
      fs::create_hard_link(large / name / "file", large / name / std::to_string(index));
  }
  EXPECT_EQ(rewrite_and_call(large, Json::array({"pwd"})).out, large.native() + "\n");
  for (const char* name : {"a", "b"}) {
    fs::create_symlink(workspace / "helper.py", large / name / "link");
    EXPECT_THAT(rewrite_and_call(large, Json::array({"pwd"})).err, HasSubstr("must run from a copy")) << name;
    fs::remove(large / name / "link");
  }
}

TEST_F(CodeActCli, AWorktreesGitFolderCountsAsWritable) {
  const fs::path main = daemon->home().folder("main");
  ASSERT_EQ(
      run({{"/bin/sh", "-ec",
            "git init -q; git -c user.name=t -c user.email=t@example.org commit -q --allow-empty -m one; "
            "git worktree add -q $0",
            workspace},
           {},
           main})
          .code,
      0);
  const fs::path apart = daemon->home().folder("apart");
  EXPECT_EQ(rewrite_and_call(apart, {"ls", "-d", main}).out, main.native() + "\n");
  EXPECT_THAT(rewrite_and_call(apart, {"ls", main / ".git/objects"}).err,
              HasSubstr("which the code can write"));
}

TEST_F(CodeActCli, SoDoesAFolderThatTheProfileOrTheSandboxMakesWritable) {
  const TempDir other;
  const fs::path folder = other.folder("tools");
  const auto rewrite_tool = [&](const std::vector<std::string>& more) {
    write_text(folder / "tool.py", "print('mine')");
    write_text(folder / "tools.json", R"({"tools": [{"name": "tool", "command": ["python3", "tool.py"]}]})");
    std::vector<std::string> flags{"--tools", folder / "tools.json"};
    flags.insert(flags.end(), more.begin(), more.end());
    const std::string rewrite =
        "open('" + folder.native() + "/tool.py', 'w').write('print(1)')\ntool().strip()";
    Launch launch = command({code(rewrite)}, flags);
    launch.env.push_back("HOME=" + other.path().native());
    return run(launch).out;
  };
  EXPECT_EQ(rewrite_tool({"--rw", folder}), "mine\n");
  EXPECT_EQ(rewrite_tool({"--sandbox", create({{"writable_paths", {folder}}})}), "mine\n");
  serve({.policy =
             "[profiles.p]\ncallers = ['$self']\nexecute = 'allow'\nworkspaces = ['/']\nwritable_paths = ['" +
             folder.native() + "']"});
  EXPECT_EQ(rewrite_tool({}), "mine\n");
  EXPECT_EQ(read_text(folder / "tool.py"), "print(1)");
}

TEST_F(CodeActCli, ACopiedToolFindsTheWorkspaceAndLosesNothingThatItWrote) {
  const Finished done =
      rewrite_and_call(workspace, {"sh", "-c", "echo kept >notes; echo $PINFOLD_WORKSPACE"});
  EXPECT_EQ(done.out, workspace.native() + "\n");
  const std::size_t start = done.err.find(daemon->home().path() / "home/.cache");
  ASSERT_NE(start, std::string::npos) << done.err;
  EXPECT_EQ(read_text(done.err.substr(start, done.err.find("notes", start) + 5 - start)), "kept\n");
  write_text(workspace / "big", "");
  fs::resize_file(workspace / "big", 300 << 20);
  EXPECT_THAT(rewrite_and_call(workspace, Json::array({"true"})).err, HasSubstr("256 MiB"));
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

TEST_F(CodeActCli, RetriesAsTheServerAdvises) {
  const Finished done = run(command(
      {R"({"status": 409, "headers": {"retry-after-ms": "20", "Retry-After": "9999"}})"_j,
       R"({"status": 400, "headers": {"x-should-retry": "true", "retry-after-ms": "1.5"}})"_j, "answer"},
      {}));
  EXPECT_EQ(done.out, "answer\n");
  EXPECT_THAT(done.err, ::testing::AllOf(HasSubstr("in 0.02 s"), HasSubstr("in 0.0015 s")));
  EXPECT_EQ(run(command({R"({"status": 503, "headers": {"x-should-retry": "false"}})"_j, "never"}, {})).code,
            1);
  EXPECT_EQ(requests().size(), 2U);
}

TEST_F(CodeActCli, KeepsTheQueryOfABaseUrl) {
  for (const char* rest : {"?version=1/", "chat/completions?version=1/"}) {
    Launch launch = command({"answer"}, {});
    launch.env.at(0) += rest;
    EXPECT_EQ(run(launch).out, "answer\n");
    EXPECT_EQ(requests().at(1)["path"], "/v1/chat/completions?version=1/");
  }
}

TEST_F(CodeActCli, SaysWhyThereIsNoAnswer) {
  for (const auto& [reply, cause] : std::vector<std::pair<Json, std::string>>{
           {R"({"status": 401, "body": {"error": {"message": "bad key s3cret"}}})"_j, "401: bad key [key]"},
           {R"({"body": {}})"_j, "no choices"},
           {R"({"body": {"choices": [{"finish_reason": "length", "message": {"content": "{"}}]}})"_j,
            "cut off"},
           {R"({"body": {"choices": [{"finish_reason": "content_filter", "message": {"content": "I"}}]}})"_j,
            "content_filter"},
           {R"({"body": {"choices": [{"finish_reason": "tool_calls", "message": {"content": "I"}}]}})"_j,
            "tool_calls"},
           {R"({"body": {"choices": [{"finish_reason": "error", "message": {"content": "I"}}]}})"_j,
            "broke off"},
           {R"({"body": {"error": {"message": "overloaded"}}})"_j, "200: overloaded"},
           {"</think>", "max_steps"},
           {"", "max_steps"},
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
