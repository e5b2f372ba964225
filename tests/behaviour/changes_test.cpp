// Each method on change sets, on each back end that has them. tests/outside/ has the details.
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Changes : public OnHosts {
 protected:
  Json on(const Json& changes, const std::string& method) {
    return wire->call(method, {{"changes", changes.at("id")}});
  }
};
ON_ISOLATING_BACKENDS(Changes);

TEST_P(Changes, AStagedSetIsListedShownAppliedUndoneOrDiscarded) {
  ASSERT_EQ(exec("echo old >a")["exit_code"], 0);
  const Json edit{{"command", "echo new >a; touch \"$(printf 'b\\377')\""}, {"workspace_mode", "staged"}};
  const Json changes = exec(edit)["changes"];
  ASSERT_THAT(changes, has({{"state", "staged"}, {"added", 1}, {"modified", 1}}));
  EXPECT_EQ(out(exec("cat a")), "old\n");
  EXPECT_EQ(wire->call("changes.sets", {{"workspace", workspace}})["sets"].at(0)["id"], changes["id"]);
  EXPECT_THAT(on(changes, "changes.list")["files"].at(1), has({{"path", R"("b\377")"}, {"change", "added"}}));
  EXPECT_THAT(on(changes, "changes.diff")["text"].get<std::string>(), ::testing::HasSubstr("-old\n+new\n"));

  EXPECT_EQ(on(changes, "changes.apply")["state"], "applied");
  EXPECT_EQ(out(exec("cat a")), "new\n");
  EXPECT_EQ(on(changes, "changes.undo")["state"], "undone");
  EXPECT_EQ(out(exec("cat a; ls")), "old\na\n");

  const Json again = exec(edit)["changes"];
  exec("echo mine >a");
  EXPECT_THAT(on(again, "changes.apply"), refused("CONFLICT", "since: a"));
  EXPECT_EQ(on(again, "changes.discard")["state"], "discarded");
}

TEST_P(Changes, ATrackedSandboxAppliesEachTaskAndFollowsTheHost) {
  const std::string box = create({{"workspace_mode", "tracked"}});
  const Json written = wire->call("file.write", {{"sandbox", box}, {"path", "a"}, {"text", "one\n"}});
  EXPECT_THAT(written, has({{"changes", {{"state", "applied"}, {"added", 1}}}}));
  exec("echo two >>a");
  const Json changes = exec_in(box, "echo three >>a")["changes"];
  EXPECT_EQ(out(exec("cat a")), "one\ntwo\nthree\n");
  EXPECT_EQ(on(changes, "changes.undo")["state"], "undone");
  EXPECT_EQ(out(exec_in(box, "cat a")), "one\ntwo\n");
}

TEST_P(Changes, GitsSettingsStayReadOnlyInTheViewAndFollowTheHost) {
  const auto on_host = [this](const std::string& script) {
    ASSERT_EQ(exec({{"command", script}, {"permit", {"git"}}})["exit_code"], 0);
  };
  on_host("mkdir .git; echo 'ref: refs/heads/main' >.git/HEAD; echo '# one' >.git/config");
  const std::string box = create({{"workspace_mode", "staged"}});
  on_host("echo '# two' >new; mv new .git/config");
  const Json result = exec_in(box, "echo '# mine' >>.git/config; cat .git/config; echo . >.git/commondir");
  EXPECT_EQ(out(result), "# two\n");
  EXPECT_EQ(result["changes"], nullptr);
  EXPECT_FALSE(fs::exists(workspace / ".git/commondir"));
}

class ChangeApproval : public Served {
 protected:
  void SetUp() override {
    serve({.policy = R"(version = 1
[profiles.p]
callers = ["$self"]
workspaces = ["/"]
execute = "allow"
[[profiles.p.change_rules]]
paths = ["a"]
action = "confirm"
)"});
  }
};

TEST_F(ChangeApproval, IsAskedWithTheFilesAndTheDiffForAnApplyAndAnUndo) {
  const Json changes = exec_in(create(), "echo new >a")["changes"];
  ASSERT_EQ(changes["state"], "applied");
  EXPECT_EQ(wire->call("changes.undo", {{"changes", changes["id"]}})["state"], "undone");
  ASSERT_EQ(wire->questions.size(), 2U);
  EXPECT_THAT(wire->questions[0]["files"].at(0), has({{"path", "a"}, {"change", "added"}}));
  EXPECT_THAT(wire->questions[1]["files"].at(0), has({{"path", "a"}, {"change", "deleted"}}));
  EXPECT_THAT(wire->questions[1]["diff"].get<std::string>(), ::testing::HasSubstr("-new\n"));
}

}  // namespace
}  // namespace pinfold::test
