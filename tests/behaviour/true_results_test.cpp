// A result stays right when the supervisor stalls, a file system hangs, or something else uses up a limit.
#include <sys/mount.h>

#include <csignal>

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using Stalled = OnHosts;
ON_EACH_BACKEND_ONCE(Stalled);

TEST_P(Stalled, InitHoldsTheDeadlineAndTheTimes) {
  const std::string box = create();
  const pid_t supervisor = daemon->helper("pinfold-supervisor");
  // Each waits for the stall, so that none can end before it.
  const auto waits = [](const std::string& name, const std::string& then) {
    return fmt::format("touch {}; until [ -e go ]; do sleep 0.01; done; {}", name, then);
  };
  const int in_time = start({{"command", waits("a", "exit 3")}, {"timeout_seconds", 4}});
  ASSERT_TRUE(
      eventually([&] { return (wire->has_input() && wire->receive()), fs::exists(workspace / "a"); }));
  const int late =
      start_in(box, {{"command", waits("ready", "sleep 4; touch survived")}, {"timeout_seconds", 2}});
  await_ready();
  ::kill(supervisor, SIGSTOP);
  write_text(workspace / "go", "");
  ::sleep(5);
  ::kill(supervisor, SIGCONT);
  const Json cut = wire->wait(late);
  EXPECT_THAT(cut, has({{"status", "timed_out"}, {"deadline_source", "request"}}));
  EXPECT_LT(cut["duration_seconds"], 4);
  EXPECT_FALSE(fs::exists(workspace / "survived"));
  const Json ended = wire->wait(in_time);
  EXPECT_THAT(ended, has({{"status", "exited"}, {"exit_code", 3}}));
  EXPECT_LT(ended["duration_seconds"], 4);
}

/// The workspace is on FUSE, whose server waits for another that the test can stop. Not even SIGKILL ends the
/// wait for a request that a server has taken. Only a user's daemon can do without id-mapping.
class Frozen : public Served {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    NEEDS(fs::exists("/usr/bin/bindfs") && fs::exists("/dev/fuse"), "bindfs and FUSE");
    serve({.uid = kAlice});
    const fs::path real = daemon->home().folder("real", kAlice);
    write_text(real / "file", "text");
    middle_ = daemon->home().folder("middle", kAlice);
    server.emplace(Launch{{"/usr/bin/bindfs", "-f", real, middle_}});
    ASSERT_TRUE(eventually([&] { return fs::exists(middle_ / "file"); })) << server->err();
    front_.emplace(Launch{{"/usr/bin/bindfs", "-f", "--multithreaded", middle_, workspace}});
    ASSERT_TRUE(eventually([&] { return fs::exists(workspace / "file"); })) << front_->err();
  }
  void TearDown() override {
    if (!server) return;
    server->signal(SIGCONT);
    for (const fs::path& mounted : {workspace, middle_}) ::umount2(mounted.c_str(), MNT_DETACH);
    front_.reset();
    server.reset();
  }

  std::optional<Process> server;

 private:
  fs::path middle_;
  std::optional<Process> front_;
};

TEST_F(Frozen, AStuckCommandGetsItsResultAndItsSandboxCloses) {
  const std::string box = create();
  const Json stuck{{"command", "echo so far; touch ready; read go; cat file"},
                   {"stdin_open", true},
                   {"timeout_seconds", 3}};
  const int lasting = start_in(box, stuck);
  await_ready();
  const int fresh = start_and_await_ready(stuck);
  server->signal(SIGSTOP);
  for (const int id : {lasting, fresh}) wire->call("exec.stdin", {{"request", id}, {"text", "\n"}});
  for (const int id : {lasting, fresh})
    EXPECT_THAT(wire->wait(id), has({{"status", "timed_out"}, {"stdout", {{"text", "so far\n"}}}}));
  EXPECT_EQ(wire->call("sandbox.close", {{"sandbox", box}}), Json::object());
  EXPECT_EQ(out(exec({{"command", "echo served"}, {"workspace", nullptr}})), "served\n");
}

class Blame : public OnHosts {
 protected:
  void SetUp() override {
    OnHosts::SetUp();
    if (wire) NEEDS(has_cgroups(), "cgroups that the daemon can use");
  }
};
ON_EACH_BACKEND_ONCE(Blame);

TEST_P(Blame, OnlyTheCommandThatRanOutOfMemoryIsToldSo) {
  const std::string box = create({{"limits", {{"memory_bytes", 64 << 20}}}});
  const int bystander =
      start_in(box, {{"command", "touch ready; read go; kill -9 $$"}, {"stdin_open", true}});
  await_ready();
  EXPECT_THAT(exec_in(box, "exec dd if=/dev/zero of=/dev/null bs=128M count=1"),
              has({{"status", "out_of_memory"}, {"limits_hit", {"memory"}}}));
  wire->call("exec.stdin", {{"request", bystander}, {"text", "\n"}});
  EXPECT_THAT(wire->wait(bystander), has({{"status", "signalled"}, {"limits_hit", Json::array()}}));
}

TEST_P(Blame, ManySmallProcessesBesideAServiceStillHearOfAKill) {
  const std::string box = create({{"limits", {{"memory_bytes", 64 << 20}}}});
  exec_in(box, unique_sleep() + " &");
  const Json result =
      exec_in(box, "for i in $(seq 60); do dd if=/dev/zero bs=1500K count=1 | sleep 2 & done; wait");
  EXPECT_THAT(result["body"], HasSubstr("killed for want of memory"));
}

TEST_P(Blame, OnlyTheCommandThatCouldNotForkIsToldSo) {
  const std::string box = create({{"limits", {{"pids", 16}}}});
  const int bystander = start_in(box, {{"command", ": >ready; read go"}, {"stdin_open", true}});
  await_ready();
  EXPECT_THAT(exec_in(box, "for i in $(seq 20); do sleep 5 & done"), has({{"limits_hit", {"pids"}}}));
  wire->call("exec.stdin", {{"request", bystander}, {"text", "\n"}});
  EXPECT_THAT(wire->wait(bystander), has({{"exit_code", 0}, {"limits_hit", Json::array()}}));
}

using OuterLimits = Served;

TEST_F(OuterLimits, AreNamedAsSuch) {
  NEEDS_ROOT();
  serve({.uid = kAlice});
  // The first sandbox gives these groups their totals, which the test then lowers behind the daemon's back.
  exec("true");
  for (const fs::path& group : daemon->cgroup_parents()) {
    for (const auto& [file, value] : {std::pair("memory.limit_in_bytes", "150M"),
                                      {"memory.memsw.limit_in_bytes", "150M"},
                                      {"memory.max", "150M"},
                                      {"memory.swap.max", "0"},
                                      {"pids.max", "40"}}) {
      if (fs::exists(group / file)) write_text(group / file, value);
    }
  }
  for (const char* command :
       {"exec dd if=/dev/zero of=/dev/null bs=300M count=1", "for i in $(seq 60); do sleep 5 & done"}) {
    const Json result = exec(command);
    EXPECT_EQ(result["limits_hit"], Json::array()) << command;
    EXPECT_THAT(result["body"], HasSubstr("outer limit")) << command;
  }
}

using Shells = OnHosts;
ON_EACH_BACKEND_ONCE(Shells);

TEST_P(Shells, TheRequestsComesBeforeTheSandboxesAndShIsTheDefault) {
  const std::string plain = create();
  const std::string bash = create({{"shell", "/bin/bash"}});
  const std::string name = "echo ${BASH_VERSION:+bash}";
  EXPECT_EQ(out(exec_in(plain, name)), "\n");
  EXPECT_EQ(out(exec_in(bash, name)), "bash\n");
  EXPECT_EQ(out(exec_in(bash, {{"command", name}, {"shell", "/bin/sh"}})), "\n");
  for (const char* shell : {"bash", "auto"}) {
    EXPECT_THAT(exec_in(plain, {{"command", "false &>/dev/null && echo PASSED"}, {"shell", shell}}),
                has({{"exit_code", 1}, {"stdout", {{"text", ""}}}}));
  }
  EXPECT_EQ(out(exec_in(bash, "#" + std::string(300'000, 'x') + "\n" + name)), "bash\n");
  EXPECT_THAT(exec_in(plain, {{"command", ":"}, {"shell", "absent"}}), has({{"status", "start_failed"}}));
  EXPECT_THAT(exec_in(plain, {{"argv", {"true"}}, {"shell", "bash"}}), refused("INVALID_REQUEST", "shell"));
}

using ProfileShell = Served;

TEST_F(ProfileShell, IsTheDefaultAndNoOtherProgramGetsPastARule) {
  serve({.policy = R"([profiles.p]
callers = "$self"
workspaces = "%home%"
execute = "allow"
shell = "/bin/bash"
rules = [{ prefix = "git push", action = "deny" }])"});
  EXPECT_EQ(out(exec("echo ${BASH_VERSION:+bash}")), "bash\n");
  EXPECT_THAT(daemon->records("exec.start").back(), has({{"shell", "/bin/bash"}}));
  EXPECT_THAT(exec({{"command", "import os; os.system('git push')"}, {"shell", "python3"}}),
              refused("POLICY_DENIED"));
}

}  // namespace
}  // namespace pinfold::test
