// A lasting sandbox's `env`, `cwd` and `user`, and the ways to name a path in it.

#include <fmt/format.h>

#include "pinfold/client.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class SandboxDefaults : public OnHosts {
 protected:
  Json file(const std::string& method, const std::string& path, Json params = Json::object()) {
    params.update({{"sandbox", box}, {"path", path}});
    if (method == "file.write") params["text"] = "hi";
    return wire->call(method, params);
  }
  Json try_create(const Json& params) { return wire->call("sandbox.create", request(params)); }
  std::string borrow() { return wire->call("sandbox.borrow", {{"sandbox", box}})["sandbox"]; }

  std::string box;
};
ON_EVERY_BACKEND(SandboxDefaults);

using SandboxPaths = SandboxDefaults;
ON_ISOLATING_BACKENDS(SandboxPaths);

using DefaultsAndPolicy = SandboxDefaults;
ON_HOSTS(DefaultsAndPolicy, Host{"namespace"});

class DefaultUser : public SandboxDefaults {
 protected:
  void SetUp() override {
    SandboxDefaults::SetUp();
    if (wire) NEEDS_ROOT();
    if (wire) serve({.flags = {"--allow-docker-root"}}, GetParam().backend);
  }
};
ON_HOSTS(DefaultUser, Host{"namespace", false, true}, Host{"docker"});

TEST_P(SandboxDefaults, ServeEachCallThatHasNoneOfItsOwn) {
  exec("mkdir one two");
  box = create({{"env", {{"A", "sandbox-a"}, {"B", "sandbox-b"}}}, {"cwd", "one"}});
  const std::string show = "echo $A $B ${PWD##*/}";
  EXPECT_EQ(out(exec_in(box, show)), "sandbox-a sandbox-b one\n");
  EXPECT_EQ(out(exec_in(borrow(), show)), "sandbox-a sandbox-b one\n");
  EXPECT_EQ(out(exec_in(box, {{"command", show}, {"env", {{"B", "own"}}}, {"cwd", "two"}})),
            "sandbox-a own two\n");
  const std::string code = "import os; print(os.environ['A'], os.getcwd()[-3:])";
  EXPECT_EQ(out(exec_in(box, {{"code", code}, {"context", "c"}})), "sandbox-a one\n");
  const Json reply{{"type", "code"}, {"language", "python"}, {"code", code}};
  wire->serve = [&reply](const Json&) { return Json{{"result", {{"text", reply.dump()}}}}; };
  EXPECT_THAT(
      wire->call("codeact.run", {{"task", "Go."}, {"sandbox", box}, {"command_timeout_seconds", 100}}),
      has({{"output", "sandbox-a one\n"}}));
  file("file.write", "f");
  EXPECT_EQ(read_text(workspace / "one/f"), "hi");
  EXPECT_THAT(file("artifact.publish", "f"), has({{"bytes", 2}}));
}

TEST_P(SandboxDefaults, AWrongCwdIsToldAtOnce) {
  EXPECT_THAT(try_create({{"cwd", "missing"}}), refused("NOT_FOUND", "cwd missing"));
  if (GetParam().backend == "native") {
    EXPECT_THAT(try_create({{"cwd", "/"}}), refused("PATH_OUTSIDE_WORKSPACE"));
  }
  EXPECT_EQ(wire->call("sandbox.list", Json::object())["sandboxes"], Json::array());
}

TEST_P(SandboxDefaults, TheWorkspacesHostPathLeadsIntoIt) {
  box = create();
  file("file.write", workspace / "d/f");
  EXPECT_EQ(read_text(workspace / "d/f"), "hi");
  const std::string untidy = "/" + workspace.parent_path().native() + "/.//workspace/d/f";
  EXPECT_THAT(file("file.read", untidy), has({{"file_bytes", 2}}));
  EXPECT_THAT(file("artifact.publish", workspace / "d/f"), has({{"bytes", 2}}));
  EXPECT_EQ(out(exec_in(box, {{"command", "ls"}, {"cwd", workspace}})), "d\n");
  EXPECT_EQ(out(exec({{"command", "ls"}, {"cwd", workspace / "d"}})), "f\n");
  EXPECT_EQ(out(exec_in(create({{"cwd", workspace / "d"}}), "ls")), "f\n");
  EXPECT_TRUE(file("file.read", workspace.native() + "d/f").contains("refused"));
}

TEST_P(SandboxPaths, TheTildeIsTheShellsHome) {
  box = create();
  file("file.write", "~/d/f");
  EXPECT_EQ(out(exec_in(box, "cat ~/d/f")), "hi");
  EXPECT_EQ(out(exec_in(box, {{"command", "ls"}, {"cwd", "~/d"}})), "f\n");
  EXPECT_EQ(out(exec({{"command", "pwd"}, {"cwd", "~"}, {"env", {{"HOME", "/tmp"}}}})), "/tmp\n");
  EXPECT_THAT(file("artifact.publish", "~/d/f"), refused("PATH_OUTSIDE_WORKSPACE"));
  box = create({{"env", {{"HOME", "/var/tmp"}}}, {"cwd", "/workspace"}});
  for (const char* path : {"~/f", "./~", "~f"}) file("file.write", path);
  EXPECT_EQ(out(exec_in(box, "cat /var/tmp/f ./~ ./~f")), "hihihi");
  EXPECT_THAT(file("artifact.publish", "/workspace/~f"), has({{"bytes", 2}}));
}

TEST_P(DefaultUser, AFolderOfTheSandboxesOwnAtTheHostPathKeepsItsMeaning) {
  box = create({{"user", "root"}});
  write_text(workspace / "f", "the host's");
  exec_in(box, fmt::format("mkdir -p {0} && echo own >{0}/f", workspace.native()));
  EXPECT_THAT(file("file.read", workspace / "f"), has({{"file_bytes", 4}}));
  EXPECT_THAT(file("file.write", workspace / "new"), has({{"file_bytes", 2}}));
  EXPECT_FALSE(fs::exists(workspace / "new"));
}

TEST_P(DefaultUser, RunsCommandsAndTransfersUnlessTheyNameAnother) {
  EXPECT_THAT(try_create({{"user", "nobody-at-all"}}), refused("NOT_FOUND", "no user"));
  EXPECT_THAT(try_create({{"user", "daemon"}, {"cwd", "/root"}}), refused("POLICY_DENIED", "cwd /root"));
  box = create({{"user", "root"}, {"cwd", "~"}});
  EXPECT_EQ(out(exec_in(box, "id -un; pwd")), "root\n/root\n");
  file("file.write", "f", {{"mode", 0600}});
  EXPECT_EQ(daemon->records("file.write").back()["user"], "root");
  box = create({{"user", "root"}});
  file("file.write", "~/f");
  file("file.write", "/tmp/f", {{"user", "daemon"}});
  EXPECT_THAT(file("file.read", "/root/f", {{"user", "daemon"}}), has({{"os_error", "EACCES"}}));
  file("file.write", "/tmp/g", {{"more", true}});
  EXPECT_THAT(file("file.write", "/tmp/g", {{"append", true}, {"user", "daemon"}}),
              refused("INVALID_REQUEST", "same user"));

  Client client({.socket = daemon->socket()});
  const TempDir local;
  client.read_folder(box, "~", local.path());
  EXPECT_THROW(client.read_folder(box, "/root", local.path(), {.user = "daemon"}), Error);
  client.write_folder(box, "/tmp/d", local.path(), {.user = "daemon"});
  EXPECT_EQ(out(exec_in(box, {{"command", "id -un; stat -c %U /tmp/f /tmp/d /tmp/d/f"}, {"user", "daemon"}})),
            "daemon\ndaemon\ndaemon\ndaemon\n");
}

TEST_P(DefaultUser, IsNotLentWithAHandle) {
  box = create({{"user", "root"}});
  EXPECT_THAT(file("file.write", "/root/f"), has({{"file_bytes", 2}}));
  box = borrow();
  EXPECT_EQ(out(exec_in(box, "id -un")), "sandbox\n");
  for (const char* method : {"file.read", "file.write", "artifact.publish"}) {
    EXPECT_THAT(file(method, "/root/f", {{"user", "root"}}), refused("POLICY_DENIED", "borrowed"));
    EXPECT_TRUE(file(method, "/root/f").contains("refused")) << method;
  }
}

TEST_P(DefaultsAndPolicy, AreCheckedAtCreationAndAfterAReloadAndNoValueIsLogged) {
  NEEDS_ROOT();
  const std::string profile =
      "[profiles.p]\ncallers = ['$self']\nworkspaces = ['%home%']\nexecute = 'allow'\n";
  serve({.policy =
             profile + "other_users = ['namespace']\nenv = { barred = ['BAD'], set = { HOME = '/tmp' } }\n"});
  const std::string value = "heron-value";
  EXPECT_THAT(try_create({{"env", {{"BAD", value}}}}), refused("POLICY_DENIED", "BAD"));
  EXPECT_THAT(try_create({{"env", {{"HOME", value}}}}), refused("POLICY_DENIED", "HOME"));
  EXPECT_THAT(try_create({{"env", {{"A=" + value, ""}}}}), refused("INVALID_REQUEST"));
  EXPECT_THAT(try_create({{"env", {{"A", std::string(300 << 10, 'x')}}}}), refused("TOO_LARGE"));
  EXPECT_THAT(try_create({{"user", "root"}}), refused("INVALID_REQUEST", "image"));
  const std::string plain = create();
  const std::string as_root = create({{"image", kImage}, {"user", "root"}});
  box = create({{"env", {{"GOOD", value}}}});
  EXPECT_THAT(file("file.read", "f", {{"user", "root"}}), refused("INVALID_REQUEST", "image"));
  file("file.write", "~/f");
  EXPECT_EQ(out(exec_in(box, "cat /tmp/f; echo ${#GOOD}")), "hi11\n");

  daemon->reload(profile + "env = { barred = ['GOOD'] }\n");
  EXPECT_THAT(exec_in(box, "true"), refused("POLICY_DENIED", "GOOD"));
  box = as_root;
  EXPECT_THAT(exec_in(box, "true"), refused("POLICY_DENIED", "other_users"));
  EXPECT_THAT(file("file.write", "/etc/shadow"), refused("POLICY_DENIED", "other_users"));
  EXPECT_THAT(file("file.read", "/etc/shadow"),
              has({{"eof", true}}));  // Its owner can always copy files out.
  EXPECT_EQ(exec_in(plain, "true")["exit_code"], 0);
  EXPECT_EQ(daemon->records("sandbox.create").back()["env_names"], Json::array({"GOOD"}));
  EXPECT_THAT(Json(daemon->records()).dump(), Not(HasSubstr(value)));
}

}  // namespace
}  // namespace pinfold::test
