// Disk scratch and change sets in the containers of a root daemon. restart_test.cpp has their restarts.

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class DockerLayers : public Served {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    NEEDS_DOCKER();
    serve({.policy = R"([profiles.p]
callers = "$self"
backends = "docker"
workspaces = "%home%"
execute = "allow"
other_users = "docker"
change_rules = { paths = "ci/*.yml", action = "deny" })"},
          "docker");
    write_text(workspace / "a", "old\n");
    write_text(workspace / "b", "notes\n");
  }

  Json act(const std::string& method, const Json& result) {
    return wire->call(method, {{"changes", result["changes"]["id"]}});
  }
  std::string on_host() { return read_text(workspace / "a") + (fs::exists(workspace / "b") ? "and b" : ""); }
};

TEST_F(DockerLayers, ScratchHoldsMoreThanMemoryButNoMoreThanTheDiskLimit) {
  const std::string box = create({{"limits", {{"memory_bytes", 64 << 20}, {"disk_bytes", 128 << 20}}}});
  EXPECT_THAT(exec_in(box, "head -c 100M /dev/zero >/dev/shm/f"),
              has({{"exit_code", 0}, {"enforced", {{"disk_bytes", 128 << 20}, {"scratch_bytes", nullptr}}}}));
  EXPECT_THAT(exec_in(box, "head -c 40M /dev/zero >/tmp/f; sleep 30"), has({{"limits_hit", {"disk"}}}));
}

TEST_F(DockerLayers, StagedChangesWaitToBeAppliedAndCanBeUndone) {
  const Json result =
      exec({{"command", "echo new >a; rm b; mkdir d; echo c >d/c"}, {"workspace_mode", "staged"}});
  EXPECT_THAT(result, has({{"changes", {{"state", "staged"}, {"modified", 1}, {"deleted", 1}}}}));
  EXPECT_EQ(on_host(), "old\nand b");
  EXPECT_THAT(act("changes.apply", result), has({{"state", "applied"}}));
  EXPECT_EQ(on_host(), "new\n");
  EXPECT_EQ(owner_of(workspace / "d/c"), 0U);
  EXPECT_THAT(act("changes.undo", result), has({{"state", "undone"}}));
  EXPECT_EQ(on_host(), "old\nand b");
}

TEST_F(DockerLayers, TrackedChangesAreAppliedUnlessARuleHoldsThemAndSoAfterARestart) {
  const std::string box = create({{"user", "root"}});
  const Json first = exec_in(box, "echo new >a");
  EXPECT_EQ(on_host(), "new\nand b");
  EXPECT_THAT(exec_in(box, "rm b; mkdir ci; touch ci/x.yml"), has({{"changes", {{"state", "staged"}}}}));
  EXPECT_EQ(on_host(), "new\nand b");
  act("changes.undo", first);
  EXPECT_EQ(out(exec_in(box, "cat a b; ls")), "old\nnotes\na\nb\n");

  EXPECT_EQ(daemon->stop(), 0);
  write_text(workspace / "a", "mine\n");
  daemon->start();
  wire.emplace(daemon->connect());
  EXPECT_THAT(exec_in(box, "echo more >>a"), has({{"changes", {{"state", "applied"}}}}));
  EXPECT_EQ(on_host(), "mine\nmore\nand b");
  EXPECT_THAT(first["warnings"].dump(), Not(HasSubstr("new container")));
  EXPECT_THAT(exec_in(box, "true")["warnings"].dump(), HasSubstr("changes to its image are gone"));
}

}  // namespace
}  // namespace pinfold::test
