// A root daemon with a policy file, and callers of several real uids.
#include <linux/keyctl.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include <csignal>
#include <list>

#include <fmt/format.h>

#include "base/files.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

constexpr gid_t kAgents = 61200;
constexpr uid_t kStranger = 61003;

std::string shared_host(const std::string& more = "") {
  return R"([profiles.agents]
callers = ["root", "@61200"]
backends = ["namespace", "docker", "native"]
workspaces = ["%home%"]
execute = "allow"
)" + more +
         "\n";
}

class Profiles : public Served {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    serve({.policy = shared_host()});
  }
  Wire as(uid_t uid) { return Wire(connect_as(daemon->socket(), uid, {kAgents})); }
  Json run_as(uid_t uid, const Json& params) { return as(uid).call("exec", params); }
};

TEST_F(Profiles, GoToCallersByUserAndGroup) {
  daemon->reload(
      shared_host("pids = 50\n[profiles.bobs]\ncallers = [61002]\nexecute = \"allow\"\npids = 60"));
  EXPECT_THAT(run_as(kAlice, {{"command", ":"}}), has({{"enforced", {{"pids", 50}}}}));
  EXPECT_THAT(run_as(kBob, {{"command", ":"}, {"profile", "bobs"}}), has({{"enforced", {{"pids", 60}}}}));
  EXPECT_THAT(run_as(kAlice, {{"command", ":"}, {"profile", "bobs"}}), refused("POLICY_DENIED", "bobs"));
  EXPECT_THAT(run_as(kAlice, {{"command", ":"}, {"limits", {{"pids", 51}}}}),
              refused("POLICY_DENIED", "pids, line 6"));
  EXPECT_THAT(Wire(connect_as(daemon->socket(), kStranger)).call("exec", {{"command", ":"}}),
              refused("POLICY_DENIED", "61003"));
  EXPECT_THAT(daemon->records("refusal").back(),
              has({{"method", "connect"}, {"caller", {{"uid", kStranger}}}}));
}

TEST_F(Profiles, NobodyCanUseAnothersSandboxOrArtifact) {
  Wire alice = as(kAlice);
  const Json box = alice.call("sandbox.create", Json::object())["sandbox"];
  const Json handle = alice.call("sandbox.borrow", {{"sandbox", box}})["sandbox"];
  alice.call("file.write", {{"sandbox", box}, {"path", "f"}, {"text", "hers"}});
  const Json artifact = alice.call("artifact.publish", {{"sandbox", box}, {"path", "f"}});
  for (const uid_t uid : {kBob, 0U}) {
    Wire other = as(uid);
    for (const Json& id : {box, handle}) {
      EXPECT_THAT(other.call("exec", {{"sandbox", id}, {"command", ":"}}), refused("NOT_FOUND"));
      EXPECT_THAT(other.call("file.write", {{"sandbox", id}, {"path", "f"}, {"text", "x"}}),
                  refused("NOT_FOUND"));
      for (const char* method : {"file.read", "artifact.publish"})
        EXPECT_THAT(other.call(method, {{"sandbox", id}, {"path", "f"}}), refused("NOT_FOUND"));
      for (const char* method : {"sandbox.borrow", "sandbox.tie", "sandbox.stop", "sandbox.close"})
        EXPECT_THAT(other.call(method, {{"sandbox", id}}), refused("NOT_FOUND"));
    }
    for (const char* method : {"artifact.read", "artifact.delete"})
      EXPECT_THAT(other.call(method, {{"artifact", artifact["id"]}}), refused("NOT_FOUND"));
    EXPECT_EQ(other.call("sandbox.list", Json::object())["sandboxes"], Json::array());
    EXPECT_EQ(other.call("artifact.list", Json::object())["artifacts"], Json::array());
  }
  EXPECT_EQ(out(alice.call("exec", {{"sandbox", handle}, {"command", "cat f"}})), "hers");
  EXPECT_EQ(alice.read_artifact(artifact), "hers");
}

TEST_F(Profiles, NobodyReachesAPathThatTheyCouldNotOpenThemselves) {
  NEEDS_DOCKER();
  const fs::path hers = daemon->home().folder("hers", kAlice);
  const fs::path his = daemon->home().folder("his", kBob);
  const fs::path open = daemon->home().folder("open", kAlice, 0755);
  for (const fs::path& folder : {hers, open}) {
    write_text(folder / "secret", "hers");
    set_owner(folder / "secret", kAlice, kAlice, 0600);
  }
  fs::create_directory_symlink(hers, his / "link");
  for (const char* backend : {"namespace", "docker", "native"}) {
    const auto cat = [&](uid_t uid, const fs::path& folder) {
      return run_as(uid, {{"backend", backend}, {"workspace", folder}, {"command", "cat secret; touch new"}});
    };
    EXPECT_EQ(out(cat(kAlice, hers)), "hers") << backend;
    EXPECT_EQ(owner_of(hers / "new"), kAlice);
    for (const fs::path& folder : {hers, his / "link", daemon->state()})
      EXPECT_TRUE(cat(kBob, folder).contains("refused")) << backend << folder;
    EXPECT_EQ(cat(kBob, open).value("stdout", Json::object()).value("text", ""), "") << backend;
    EXPECT_FALSE(fs::exists(open / "new")) << backend;
  }
  EXPECT_TRUE(run_as(kBob, {{"read_only_paths", {hers / "secret"}}, {"command", ":"}}).contains("refused"));
}

TEST_F(Profiles, AWorkspaceMustLieUnderARootWhereverItsLinksLead) {
  fs::create_directory_symlink("/usr/share", workspace / "out");
  EXPECT_EQ(exec(":")["exit_code"], 0);
  for (const fs::path& path : {fs::path("/usr/share"), workspace / "out", workspace / "../.."})
    EXPECT_THAT(exec({{"command", ":"}, {"workspace", path}}), refused("POLICY_DENIED")) << path;
}

TEST_F(Profiles, NativeRunsAsRootOnlyIfTheFileSaysSo) {
  const Json id{{"backend", "native"}, {"command", "id -u"}};
  EXPECT_EQ(out(run_as(kAlice, id)), "61001\n");
  EXPECT_THAT(run_as(0, id), refused("POLICY_DENIED", "native_root"));
  daemon->reload(shared_host("native_root = true"));
  EXPECT_EQ(out(run_as(0, id)), "0\n");
}

TEST_F(Profiles, SetTheEnvironmentAndShowExtraPaths) {
  write_text(daemon->home().folder("tools", 0, 0755) / "kit", "kit");
  daemon->reload(shared_host(R"(read_only_paths = ["%home%/tools"]
env = { passed = ["A*"], barred = ["AB"], set = { SET = "1" } })"));
  EXPECT_EQ(out(exec({{"command", "echo $SET $A; cd $A; cat kit; touch x"},
                      {"env", {{"A", daemon->home().path() / "tools"}}}})),
            fmt::format("1 {}/tools\nkit", daemon->home().path().native()));
  EXPECT_FALSE(fs::exists(daemon->home().path() / "tools/x"));
  for (const char* name : {"AB", "B", "SET"})
    EXPECT_THAT(exec({{"command", ":"}, {"env", {{name, "1"}}}}), refused("POLICY_DENIED", name));
}

TEST_F(Profiles, ARuleGivesItsReason) {
  daemon->reload(shared_host(
      R"(rules = [{ prefix = "touch no", action = "deny", reason = "use yes" }, { prefix = "touch", action = "confirm" }])"));
  EXPECT_THAT(exec("true && touch no"), refused("POLICY_DENIED", "use yes"));
  EXPECT_EQ(exec("true")["exit_code"], 0);
  EXPECT_TRUE(wire->questions.empty());
  EXPECT_EQ(exec("touch yes")["exit_code"], 0);
  EXPECT_EQ(wire->questions.size(), 1U);
  EXPECT_FALSE(fs::exists(workspace / "no"));
}

TEST_F(Profiles, ConcurrencyAndSandboxesAreCountedForEachCaller) {
  daemon->reload(shared_host("concurrency = 1\nsandboxes = 1"));
  create();
  EXPECT_THAT(wire->call("sandbox.create", Json::object()), refused("BUSY"));
  EXPECT_TRUE(as(kAlice).call("sandbox.create", Json::object()).contains("sandbox"));
  const int first =
      start_and_await_ready("touch ready; until [ -e go ]; do sleep 0.01; done; echo first >>order");
  Wire second = daemon->connect();
  const int waiting = second.start("exec", request("echo second >>order"));
  EXPECT_EQ(run_as(kAlice, {{"command", "sleep 0.1"}})["exit_code"], 0);
  write_text(workspace / "go", "");
  wire->wait(first);
  second.wait(waiting);
  EXPECT_EQ(read_text(workspace / "order"), "first\nsecond\n");
}

TEST_F(Profiles, AGreedyCallerCannotStarveAnother) {
  serve({.flags = {"--max-running", "8", "--max-queued", "8"}, .policy = shared_host()});
  std::list<Wire> greedy;
  for (int connection = 0; connection < 5; ++connection) {
    greedy.push_back(as(kAlice));
    for (int call = 0; call < 4; ++call) greedy.back().start("exec", {{"command", "sleep 170"}});
    greedy.back().call("server.info", Json::object());
  }
  EXPECT_THAT(run_as(kAlice, {{"command", ":"}}), refused("BUSY", "other callers"));
  EXPECT_EQ(run_as(kBob, {{"command", ":"}})["exit_code"], 0);
}

TEST_F(Profiles, AGreedyCallerCannotTakeAllTheRoomForArtifacts) {
  serve({.flags = {"--artifact-quota", "1M"}, .policy = shared_host()});
  const Json save{{"command", "head -c 32768 /dev/zero"},
                  {"capture", {{"save_bytes", 1 << 20}}},
                  {"body_limits", {{"max_chars", 1 << 20}}}};
  int saved = 0;
  while (saved < 40 && run_as(kAlice, save)["stdout"]["artifact_error"].is_null()) ++saved;
  EXPECT_EQ(saved, 28);
  EXPECT_THAT(run_as(kBob, save), has({{"stdout", {{"artifact", {{"bytes", 32768}}}}}}));
}

TEST_F(Profiles, ANativeCommandDoesNotHaveTheDaemonsKeyring) {
  ASSERT_GT(::syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr), 0);
  ASSERT_GT(::syscall(SYS_add_key, "user", "daemons-key", "x", 1, KEY_SPEC_SESSION_KEYRING), 0);
  serve({.policy = shared_host()});
  const std::string count = "grep -c daemons-key /proc/keys";
  EXPECT_EQ(run({.argv = {"/bin/sh", "-c", count}, .uid = kAlice}).out, "1\n");
  EXPECT_EQ(out(run_as(kAlice, {{"command", count}, {"backend", "native"}})), "0\n");
}

TEST_F(Profiles, AReloadReachesNewRequestsAndTheLauncherButNoRunningCommand) {
  const Json big{{"command", ":"}, {"limits", {{"pids", 600}}}};
  const std::string box = create();
  const int running = start_and_await_ready("touch ready; until [ -e go ]; do sleep 0.01; done");
  EXPECT_THAT(exec(big), refused("POLICY_DENIED"));
  daemon->reload(shared_host("pids = 600"));
  EXPECT_EQ(exec(big)["exit_code"], 0);
  EXPECT_EQ(exec_in(box, ":")["exit_code"], 0);
  daemon->reload(shared_host("pids = 20"));
  EXPECT_THAT(exec_in(box, ":"), refused("POLICY_DENIED", "has changed"));
  EXPECT_THAT(wire->call("file.read", {{"sandbox", box}, {"path", "x"}}), refused("POLICY_DENIED"));
  EXPECT_EQ(wire->call("sandbox.close", {{"sandbox", box}}), Json::object());
  write_text(workspace / "go", "");
  EXPECT_THAT(wire->wait(running), has({{"exit_code", 0}, {"enforced", {{"pids", 512}}}}));
  EXPECT_EQ(daemon->records("policy.load").size(), 3U);
}

TEST_F(Profiles, ABadFileLeavesTheOldPolicyInForce) {
  daemon->reload(shared_host("pids = 20\nmemroy = \"1G\""));
  EXPECT_THAT(daemon->take_complaints(),
              ::testing::AllOf(HasSubstr("policy.toml:7"), HasSubstr("old policy stays")));
  EXPECT_THAT(exec(":"), has({{"exit_code", 0}, {"enforced", {{"pids", 512}}}}));
}

TEST_F(Profiles, ARootDaemonRefusesAFileThatOthersCanWrite) {
  const fs::path folder = daemon->home().folder("etc", 0, 0755);
  const fs::path file = folder / "policy.toml";
  fs::copy(daemon->policy_file(), file);
  const auto refusal = [&] {
    const Finished done = run({{program(), "serve", "--socket", folder / "socket", "--state-dir",
                                folder / "state", "--policy", file}});
    return done.code == 125 ? done.err : "";
  };
  set_owner(file, 0, 0, 0664);
  EXPECT_THAT(refusal(), HasSubstr("policy.toml is writable"));
  set_owner(file, kAlice, 0, 0644);
  EXPECT_THAT(refusal(), HasSubstr("does not belong to root"));
  set_owner(file, 0, 0, 0644);
  set_owner(folder, 0, 0, 0777);
  EXPECT_THAT(refusal(), HasSubstr("etc is writable"));
}

TEST_F(Profiles, CheckAndExplainNameTheLines) {
  daemon->reload(
      shared_host("memory = { default = \"1G\", max = \"2G\" }\nrules = [{ prefix = \"rm\", action = "
                  "\"deny\", reason = \"keep it\" }]"));
  const std::string file = daemon->policy_file();
  EXPECT_THAT(run({{program(), "policy", "check", file}}).out,
              HasSubstr(wire->call("server.info", Json::object())["policy"].get<std::string>()));
  const auto explain = [&](std::vector<std::string> words) {
    words.insert(words.begin(), {program(), "policy", "explain", file, "--caller", "61001"});
    const Finished done = run({words});
    return fmt::format("{} {}", done.code, done.out);
  };
  EXPECT_THAT(explain({"--group", "61200", "--memory", "2G", "--", "ls"}),
              ::testing::ContainsRegex("^0 allowed.*memory +2 GiB +the request, within [^ ]*policy.toml:6"));
  EXPECT_THAT(explain({"--group", "61200", "--", "rm", "x"}),
              ::testing::ContainsRegex("^1 refused.*line 7.*keep it"));
  EXPECT_THAT(explain({}), ::testing::ContainsRegex("^1 refused.*no profile"));
  write_text(file, shared_host("memroy = 1\ncpus = \"many\""));
  const Finished check = run({{program(), "policy", "check", file}});
  EXPECT_EQ(check.code, 1);
  EXPECT_THAT(check.err,
              ::testing::ContainsRegex("policy.toml:6: error.*memory.*policy.toml:7: error.*cpus"));
}

TEST(PolicyCheck, GivesTheWidestNetworkThatAProfileAllows) {
  const TempDir folder;
  const std::string file = folder.path() / "policy.toml";
  for (const auto& [keys, words] : std::map<std::string, std::string>{
           {"", "none"},
           {"backends = 'native'", "host"},
           {"backends = ['native', 'namespace']", "none, but host on native"},
           {"backends = ['native', 'namespace']\nnetwork = 'none'", "none"},
           {"network = { allow = ['a.test:1'] }", "the allow-list (a.test:1)"}}) {
    write_text(file, "[profiles.p]\ncallers = 0\n" + keys);
    EXPECT_THAT(run({{program(), "policy", "check", file}}).out,
                HasSubstr("network at most " + words + "\n"));
  }
}

}  // namespace
}  // namespace pinfold::test
