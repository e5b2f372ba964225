// What a profile hides, protects or makes read-only, on each back end.
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Guarded : public OnHosts {
 protected:
  void SetUp() override {
    policy = text_with("");
    OnHosts::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    ASSERT_EQ(
        exec("mkdir -p .git/hooks keys; echo a >.env; echo b >keys/k; echo c >.git/hooks/h; echo d >plain")
            ["exit_code"],
        0);
  }
  [[nodiscard]] static std::string text_with(const std::string& keys) {
    return "[profiles.p]\ncallers = \"$self\"\nbackends = \"" + GetParam().backend +
           "\"\nworkspaces = \"%home%\"\nexecute = \"allow\"\nnative_root = true\n" + keys;
  }
  void use(const std::string& keys) { daemon->reload(text_with(keys)); }
};

using Masks = Guarded;
ON_ISOLATING_BACKENDS(Masks);

TEST_P(Masks, HiddenPathsShowAsEmptyAndCannotBeMovedIntoView) {
  use("hidden_paths = [\".env\", \"%home%/workspace/keys\", \".git/hooks/h\", \"absent\"]");
  EXPECT_EQ(out(exec("mv .env x; mv keys y; mv .git g; ln .env z; cat .env x z keys/k y/k .git/hooks/h "
                     "plain; echo >.env")),
            "d\n");
  EXPECT_EQ(out(exec("cat x z y/k g/hooks/h plain")), "d\n");
  EXPECT_EQ(read_text(workspace / ".env"), "a\n");
  EXPECT_FALSE(fs::exists(workspace / "absent"));
  EXPECT_THAT(exec({{"command", "cat k"}, {"workspace", workspace / "keys"}}), refused("POLICY_DENIED"));
}

TEST_P(Masks, AHiddenFileThatTheHostReplacesOrAddsIsHiddenFromLaterCommands) {
  use("hidden_paths = [\".env\", \"keys/later\"]");
  const std::string box = create();
  for (int round = 0; round < 2; ++round) {
    for (const char* name : {".env", "keys/later"}) {
      write_text(workspace / "draft", "secret");
      fs::rename(workspace / "draft", workspace / name);
    }
    if (round == 1) {
      EXPECT_THAT(wire->call("file.read", {{"sandbox", box}, {"path", ".env"}}), has({{"base64", ""}}));
    }
    EXPECT_EQ(out(exec_in(box, "cat .env keys/later plain")), "d\n");
  }
}

TEST_P(Masks, ProtectedPathsCanBeReadButNotChangedOrReplaced) {
  use("protected_paths = [\".git/hooks\"]");
  EXPECT_EQ(out(exec("echo x >.git/hooks/h; touch .git/hooks/new; mv .git/hooks .git/old; mv .git old; rm -r "
                     ".git; cat .git/hooks/h; touch .git/index && echo wrote")),
            "c\nwrote\n");
  EXPECT_EQ(read_text(workspace / ".git/hooks/h"), "c\n");
  EXPECT_FALSE(fs::exists(workspace / ".git/hooks/new"));
  EXPECT_TRUE(wire->call("file.write", {{"sandbox", create()}, {"path", ".git/hooks/h"}, {"text", "x"}})
                  .contains("refused"));
}

TEST_P(Masks, NamingAnotherFolderDoesNotGetPastThem) {
  std::string text = text_with("hidden_paths = [\"keys/k\", \"link\"]\nprotected_paths = [\".git/hooks\"]");
  daemon->reload(text.replace(text.find("%home%"), 6, "%home%/*"));
  fs::create_symlink(".env", workspace / "link");
  const auto within = [&](const fs::path& folder, const std::string& command) {
    return exec({{"command", command}, {"workspace", folder}});
  };
  EXPECT_EQ(out(exec("cat link .env plain")), "d\n");
  EXPECT_EQ(out(within(workspace / "keys", "cat k; ls")), "k\n");
  EXPECT_EQ(out(within(workspace / ".git", "echo x >hooks/h; touch new; ls")), "hooks\nnew\n");
  EXPECT_EQ(out(within(workspace / ".git/hooks", "echo x >h; cat h")), "c\n");
  EXPECT_THAT(within(workspace.parent_path(), ":"), refused("POLICY_DENIED"));
  EXPECT_TRUE(exec({{"command", ":"}, {"workspace", nullptr}, {"read_only_paths", {workspace / "keys/k"}}})
                  .contains("refused"));
  fs::rename(workspace / ".git/hooks", workspace / "hooks");
  EXPECT_THAT(err(within(workspace / ".git", "mkdir hooks")), HasSubstr("Read-only"));
  fs::rename(workspace / "hooks", workspace / ".git/hooks");
  use("read_only_paths = [\"%home%/workspace/.git\"]");
  EXPECT_EQ(out(within(workspace / ".git/hooks", "echo x >h; cat h")), "c\n");
}

TEST_P(Masks, ThePolicyFileIsHidden) {
  EXPECT_EQ(out(exec({{"command", "cat policy.toml; ls -d workspace"}, {"workspace", daemon->home().path()}}))
                .find("profiles"),
            std::string::npos);
}

using DeniedWrites = Guarded;
ON_EVERY_BACKEND(DeniedWrites);

TEST_P(DeniedWrites, MeanAReadOnlyWorkspace) {
  use("writes = \"deny\"");
  const std::string probe = "echo x >plain; rm -f .env; chmod 777 plain; mkdir new; cat plain";
  const std::string box = create();
  EXPECT_EQ(out(exec(probe)), "d\n");
  EXPECT_EQ(out(exec_in(box, probe)), "d\n");
  EXPECT_THAT(wire->call("file.write", {{"sandbox", box}, {"path", "new"}, {"text", "x"}}),
              refused("POLICY_DENIED", "writes"));
  EXPECT_TRUE(fs::exists(workspace / ".env"));
  EXPECT_FALSE(fs::exists(workspace / "new"));
  EXPECT_NE(fs::status(workspace / "plain").permissions(), fs::perms::all);
}

using NativeGuards = Guarded;
ON_HOSTS(NativeGuards, Host{"native"});

TEST_P(NativeGuards, WhatCannotBeEnforcedIsRefused) {
  for (const std::string key :
       {"hidden_paths = [\".env\"]", "protected_paths = [\".git\"]", "network = \"none\""}) {
    use(key);
    EXPECT_THAT(exec("cat .env"), refused("POLICY_DENIED", key.substr(0, key.find(' '))));
    EXPECT_THAT(daemon->take_complaints(), HasSubstr("refuses every native command"));
  }
}

}  // namespace
}  // namespace pinfold::test
