// What makes the `pinfold` command easy for a person or a model to drive: suggestions, JSON and short ids.

#include <map>

#include <fmt/format.h>

#include "base/files.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using ::testing::AllOf;

class CliUsage : public Served {
 protected:
  using Words = std::vector<std::string>;

  [[nodiscard]] Finished pinfold(Words words, const std::string& input = "") const {
    words.insert(words.begin(), program());
    return run({.argv = std::move(words),
                .env = {"PINFOLD_SOCKET=" + daemon->socket().native(),
                        "PINFOLD_STATE_DIR=" + daemon->state().native(), "MINE=mine"},
                .cwd = workspace,
                .input = input});
  }

  /// Returns the one line that the command prints.
  [[nodiscard]] std::string printed(Words words) const {
    const Finished done = pinfold(std::move(words));
    EXPECT_EQ(done.code, 0) << done.err;
    return done.out.substr(0, done.out.find('\n'));
  }

  [[nodiscard]] std::vector<Json> objects(Words words) const {
    std::vector<Json> all;
    for (const std::string& line : base::split(pinfold(std::move(words)).out, '\n')) {
      if (!line.empty()) all.push_back(Json::parse(line));
    }
    return all;
  }

  static std::string start_of(const std::string& id) { return id.substr(0, 10); }
};

TEST_F(CliUsage, AMistypedNameGetsTheNearestOne) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"run", "--memroy", "1G", "--", "true"}, "unknown option --memroy; did you mean --memory?"},
      {{"run", "--timout=5", "-c", ":"}, "--timeout?"},
      {{"run", "--mem", "1G", "-c", ":"}, "--memory?"},
      {{"run", "--allow_hosts", "a", "-c", ":"}, "--allow-host?"},
      {{"run", "-workspace", ".", "-c", ":"}, "--workspace?"},
      {{"sandbox", "write", "--apend"}, "--append?"},
      {{"sandbx", "list"}, "unknown command sandbx; did you mean sandbox?"},
      {{"sandbox", "craete"}, "create?"},
      {{"rnu", "--", "true"}, "run?"},
      {{"serve", "--polcy", "x"}, "--policy?"},
      {{"audit", "list", "--snice", "1h"}, "--since?"},
      {{"policy", "chek", "x"}, "check?"},
      {{"mcp", "--workspce", "."}, "--workspace?"},
      {{"codeact", "--raect", "task"}, "--react?"},
      {{"run", "--xylophone", "-c", ":"}, "unknown option --xylophone. See --help"},
      {{"run", "ls", "-la"}, "the program goes after --"}};
  for (const auto& [words, hint] : cases) {
    const Finished done = pinfold(words);
    EXPECT_EQ(done.code, 125) << hint;
    EXPECT_THAT(done.err, HasSubstr(hint));
    EXPECT_EQ(done.out, "");
  }
  EXPECT_EQ(printed({"run", "--", "echo", "--memroy"}), "--memroy");
}

TEST_F(CliUsage, WithJsonARefusalIsJsonToo) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"run", "--json", "--backend", "native", "-c", ":"}, "USER_REJECTED"},
      {{"run", "--json", "--workspace", "gone\x1b", "-c", ":"}, "NOT_FOUND"},
      {{"run", "--memory", "\xff", "--json", "-c", ":"}, "INVALID_REQUEST"},
      {{"run", "--memroy", "1G", "--json", "-c", ":"}, "INVALID_REQUEST"},
      {{"run", "--json"}, "INVALID_REQUEST"},
      {{"status", "--json", "--socket", workspace / "none"}, "COMMAND_UNAVAILABLE"},
      {{"doctor", "--json", "--socket", workspace / "none"}, "COMMAND_UNAVAILABLE"},
      {{"sandbox", "create", "--json", "--profile", "none"}, "POLICY_DENIED"},
      {{"detached", "wait", "abc", "--json"}, "NOT_FOUND"},
      {{"audit", "list", "--format", "json", "--since", "then"}, "INVALID_REQUEST"},
      {{"audit", "show", "--json", "nothing"}, "NOT_FOUND"},
      {{"codeact", "--json", "task"}, "INVALID_REQUEST"}};
  for (const auto& [words, code] : cases) {
    const Finished done = pinfold(words);
    EXPECT_NE(done.code, 0);
    EXPECT_THAT(Json::parse(done.out, nullptr, false), has({{"error_code", code}})) << done.out << done.err;
    EXPECT_THAT(done.out, HasSubstr("\"message\""));
    EXPECT_THAT(done.err, HasSubstr("pinfold"));
  }
  EXPECT_EQ(pinfold({"run", "--workspace", "gone", "--", "echo", "--json"}).out, "");
  EXPECT_THAT(objects({"run", "--json", "--", "true"}).at(0), has({{"error_code", nullptr}}));
}

TEST_F(CliUsage, ListingsAreOneJsonObjectALine) {
  EXPECT_EQ(printed({"sandbox", "list", "--json"}), "");
  const Json box = objects({"sandbox", "create", "--json", "--label", "a=\x1b"}).at(0);
  EXPECT_THAT(box, has({{"state", "running"}, {"workspace", workspace}}));
  const std::string other = create();
  EXPECT_THAT(objects({"sandbox", "list", "--json"}),
              ::testing::UnorderedElementsAre(box, has({{"sandbox", other}})));
  write_text(workspace / "a.txt", "abc");
  const std::string artifact = printed({"artifact", "publish", other, "a.txt"});
  EXPECT_THAT(objects({"artifact", "list", "--json"}),
              ::testing::ElementsAre(has({{"id", artifact}, {"bytes", 3}, {"name", "a.txt"}})));
  const Json job = objects({"run", "--json", "--sandbox", other, "--detach", "--", "true"}).at(0);
  EXPECT_EQ(pinfold({"detached", "wait", job["id"]}).code, 0);
}

TEST_F(CliUsage, TheStartOfAnIdWillDo) {
  const std::string whole = create();
  const std::string box = whole.substr(0, 1);
  EXPECT_EQ(pinfold({"sandbox", "write", box, "a.txt"}, "text\n").code, 0);
  EXPECT_EQ(printed({"sandbox", "read", box, "a.txt"}), "text");
  EXPECT_EQ(printed({"run", "--sandbox", box, "--", "cat", "a.txt"}), "text");

  const std::string artifact = printed({"artifact", "publish", box, "a.txt"}).substr(0, 1);
  EXPECT_EQ(pinfold({"artifact", "delete", artifact, "x"}).code, 125);
  EXPECT_EQ(printed({"artifact", "read", artifact}), "text");
  EXPECT_EQ(printed({"artifact", "delete", artifact}), "");

  const std::string job = start_of(printed({"run", "--sandbox", box, "-d", "-c", "cat; exit 3"}));
  EXPECT_EQ(pinfold({"detached", "write", job, "--eof"}, "typed\n").code, 0);
  EXPECT_EQ(pinfold({"detached", "wait", job}).code, 3);
  EXPECT_EQ(printed({"detached", "read", job}), "typed");
  const std::string endless = start_of(printed({"run", "--sandbox", box, "-d", "--", "cat"}));
  EXPECT_EQ(printed({"kill", endless}), "");
  EXPECT_THAT(objects({"detached", "wait", endless, "--json"}).at(0), has({{"status", "cancelled"}}));

  EXPECT_EQ(printed({"sandbox", "stop", box}), "");
  EXPECT_THAT(printed({"audit", "show", "--json", start_of(whole)}), HasSubstr(whole));
  EXPECT_EQ(pinfold({"sandbox", "close", ""}).code, 125);
  EXPECT_EQ(printed({"kill", start_of(whole)}), "");
  EXPECT_THAT(pinfold({"sandbox", "close", box}).err, HasSubstr("NOT_FOUND"));
}

TEST_F(CliUsage, AnAmbiguousIdListsTheCandidatesAndDoesNothing) {
  std::map<char, std::string> by_first_digit;
  std::string second = create({{"workspace", nullptr}});
  while (by_first_digit.emplace(second[0], second).second) second = create({{"workspace", nullptr}});
  const std::string first = by_first_digit[second[0]];
  const std::string digit = second.substr(0, 1);
  for (const Words& words : {Words{"sandbox", "close", digit}, {"kill", digit}}) {
    const Finished done = pinfold(words);
    EXPECT_EQ(done.code, 125);
    EXPECT_THAT(done.err, AllOf(HasSubstr("ambiguous"), HasSubstr(first), HasSubstr(second)));
  }
  EXPECT_THAT(pinfold({"audit", "show", digit}).err, HasSubstr("ambiguous"));
  EXPECT_EQ(printed({"sandbox", "close", start_of(first)}), "");
  EXPECT_EQ(objects({"sandbox", "list", "--json"}).size(), by_first_digit.size());
}

TEST_F(CliUsage, ABorrowedHandleMustBeGivenWhole) {
  const std::string handle = printed({"sandbox", "borrow", start_of(create())});
  const std::string nearly = handle.substr(0, handle.size() - 1);
  for (const Words& words : {Words{"run", "--sandbox", nearly, "--", "true"},
                             {"sandbox", "close", nearly},
                             {"kill", nearly},
                             {"audit", "show", nearly}}) {
    const Finished done = pinfold(words);
    EXPECT_NE(done.code, 0) << words[0];
    EXPECT_THAT(done.out + done.err, Not(HasSubstr(handle)));
  }
  EXPECT_EQ(printed({"run", "--sandbox", handle, "--", "echo", "ran"}), "ran");
  EXPECT_EQ(pinfold({"audit", "show", handle}).code, 0);
}

class CliUsageByOthers : public CliUsage {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    serve({.policy = fmt::format("[profiles.root]\ncallers = \"root\"\nexecute = \"allow\"\n"
                                 "[profiles.p]\ncallers = {}\nexecute = \"confirm\"\napprovers = \"root\"\n",
                                 kAlice)});
  }
};

TEST_F(CliUsageByOthers, AnApproverGivesTheStartOfAnId) {
  Wire alice(connect_as(daemon->socket(), kAlice));
  const auto answer = [&](const std::string& decision) {
    const int call = alice.start("exec", {{"command", "echo ran"}});
    std::vector<Json> waiting;
    EXPECT_TRUE(eventually([&] { return !(waiting = objects({"approvals", "list", "--json"})).empty(); }));
    EXPECT_EQ(pinfold({"approvals", decision, ""}).code, 125);
    const std::string id = waiting.at(0)["approval"];
    if (pinfold({"approvals", decision, start_of(id)}).code != 0) return Json();
    return alice.wait(call);
  };
  ASSERT_THAT(answer("reject"), refused("USER_REJECTED"));
  EXPECT_EQ(out(answer("approve")), "ran\n");
}

TEST_F(CliUsageByOthers, OnlyTheCallersOwnDetachedCommandsAreListed) {
  const std::string job = printed({"run", "--sandbox", create({{"workspace", nullptr}}), "-d", "--", "true"});
  EXPECT_EQ(wire->call("exec.list", Json::object())["executions"], Json::array({job}));
  EXPECT_EQ(Wire(connect_as(daemon->socket(), kAlice)).call("exec.list", Json::object())["executions"],
            Json::array());
}

TEST_F(CliUsage, ALastingSandboxTakesVariablesAndAFolder) {
  fs::create_directory(workspace / "app");
  const std::string box = printed({"sandbox", "create", "-e", "MINE", "--env", "A=b", "--cwd", "app"});
  EXPECT_EQ(printed({"run", "--sandbox", box, "-c", "echo $MINE $A ${PWD##*/}"}), "mine b app");
}

TEST_F(CliUsage, WholeFoldersGoInAndOut) {
  const std::string box = start_of(create({{"workspace", nullptr}}));
  fs::create_directories(workspace / "tree/deep/empty");
  write_text(workspace / "tree/deep/a.txt", "text\n");
  EXPECT_EQ(printed({"sandbox", "write-folder", box, "/tmp/in", "tree"}), "");
  EXPECT_EQ(printed({"run", "--sandbox", box, "--", "cat", "/tmp/in/deep/a.txt"}), "text");
  EXPECT_EQ(pinfold({"sandbox", "read-folder", box, "/tmp/in", "back", "--max-size", "4"}).code, 125);
  EXPECT_FALSE(fs::exists(workspace / "back/deep"));
  EXPECT_EQ(printed({"sandbox", "read-folder", box, "/tmp/in", "back"}), "");
  EXPECT_EQ(read_text(workspace / "back/deep/a.txt"), "text\n");
  EXPECT_TRUE(fs::is_directory(workspace / "back/deep/empty"));
  EXPECT_THAT(pinfold({"sandbox", "write-folder", box, "/tmp/in", "absent"}).err, HasSubstr("absent"));
}

TEST_F(CliUsageByOthers, AnApproverSeesWhatAFolderHolds) {
  daemon->reload(fmt::format(
      "[profiles.root]\ncallers = \"root\"\n"
      "[profiles.p]\ncallers = {}\nexecute = \"allow\"\nwrites = \"confirm\"\napprovers = \"root\"\n",
      kAlice));
  const std::string box =
      Wire(connect_as(daemon->socket(), kAlice)).call("sandbox.create", Json::object())["sandbox"];
  const TempDir hers;
  const fs::path tree = hers.folder("tree", kAlice);
  write_text(tree / "plan.txt", "text");
  Process writer({.argv = {install_programs(hers), "sandbox", "write-folder", box, "in", tree, "--socket",
                           daemon->socket()},
                  .uid = kAlice});
  ASSERT_TRUE(eventually([&] { return writer.err().find("approvals approve") != std::string::npos; }));
  const std::string shown = pinfold({"approvals", "list"}).out;
  EXPECT_THAT(shown, AllOf(HasSubstr("plan.txt"), ::testing::ContainsRegex("write into +in")));
  ASSERT_EQ(printed({"approvals", "approve", start_of(shown)}), "");
  EXPECT_EQ(writer.wait(), 0) << writer.err();
}

class CliUsageInAnImage : public CliUsage {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    NEEDS(fs::exists(fs::path(kImageDir) / kImage), "the image of ./dev image");
    serve({.flags = {"--image-dir", kImageDir}});
  }
};

TEST_F(CliUsageInAnImage, ASandboxAndItsTransfersTakeAUser) {
  const std::string box =
      printed({"sandbox", "create", "--image", kImage, "--no-workspace", "--user", "root"});
  EXPECT_EQ(printed({"run", "--sandbox", box, "--", "id", "-un"}), "root");
  fs::create_directory(workspace / "tree");
  for (const Words& words : {Words{"sandbox", "write", box, "/root/a"},
                             {"sandbox", "read", box, "/root/a"},
                             {"sandbox", "write-folder", box, "/root/tree", "tree"},
                             {"sandbox", "read-folder", box, "/root/tree", "back"}}) {
    Words as_other = words;
    as_other.insert(as_other.end(), {"--user", "sandbox"});
    EXPECT_THAT(pinfold(as_other).err, HasSubstr("Permission denied")) << words[1];
    EXPECT_EQ(printed(words), "");
  }
}

}  // namespace
}  // namespace pinfold::test
