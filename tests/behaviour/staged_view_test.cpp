// What a staged sandbox sees of the host's folder.

#include <sys/mount.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class StagedView : public OnHosts {
 protected:
  StagedView() {
    policy = R"(version = 1
        [profiles.p]
        callers = ["$self"]
        execute = "allow"
        backends = ["namespace", "docker"]
        workspaces = ["%home%"]
        workspace_mode = "staged"
        hidden_paths = ["secret"]
        protected_paths = ["Makefile"]
    )";
  }

  /// By a rename, as editors do.
  void save(const std::string& name, const std::string& text) {
    write_text(workspace / "draft", text);
    set_owner(workspace / "draft", daemon->uid(), daemon->uid(), 0644);
    fs::rename(workspace / "draft", workspace / name);
  }
};
ON_ISOLATING_BACKENDS(StagedView);

TEST_P(StagedView, ItFollowsTheHostWithThePolicysPathsStillCovered) {
  for (const char* name : {"plain", "Makefile", "secret"}) save(name, "one\n");
  const std::string box = create();
  const std::string look =
      "grep -s . plain Makefile secret new; for f in Makefile secret; do touch $f && echo wrote $f; done";
  EXPECT_EQ(out(exec_in(box, look)), "plain:one\nMakefile:one\n");
  for (const char* name : {"plain", "Makefile", "secret", "new"}) save(name, "two\n");
  EXPECT_EQ(out(exec_in(box, look)), "plain:two\nMakefile:two\nnew:two\n");
  EXPECT_THAT(exec_in(box, "echo own >plain"), has({{"changes", {{"modified", 1}}}}));
}

TEST_P(StagedView, AFileThatIsHiddenLaterDoesNotShowInItsRenamedFolder) {
  daemon->reload(std::string(policy).replace(policy.find("\"secret\""), 8, "\"settings/secret\""));
  const fs::path folder = daemon->home().folder("workspace/settings", daemon->uid());
  save("settings/plain", "plain\n");
  const std::string box = create();
  exec_in(box,
          "mv settings moved; python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('moved/s')\"");
  save(folder / "secret", "key\n");
  EXPECT_EQ(out(exec_in(box, "cat moved/plain moved/secret")), "plain\n");
}

TEST_P(StagedView, AFolderWithAMountInItOrWithTheStateFolderIsRefused) {
  NEEDS_ROOT();
  const fs::path inner = workspace / "a b";
  fs::create_directory(inner);
  ASSERT_EQ(::mount("none", inner.c_str(), "tmpfs", 0, "size=64k"), 0);
  const Json with_mount = exec("true");
  ASSERT_EQ(::umount2(inner.c_str(), MNT_DETACH), 0);
  EXPECT_THAT(with_mount, refused("COMMAND_UNAVAILABLE", "another file system is mounted at"));
  EXPECT_THAT(exec("true"), has({{"exit_code", 0}}));
  EXPECT_THAT(exec({{"command", "true"}, {"workspace", daemon->home().path()}}),
              refused("COMMAND_UNAVAILABLE", "state folder"));
}

}  // namespace
}  // namespace pinfold::test
