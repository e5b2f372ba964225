// Snapshots, forks and going back.

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Snapshots : public OnHosts {
 protected:
  /// With no workspace of the host's.
  std::string create_own(Json params = Json::object()) {
    params["workspace"] = nullptr;
    return create(params);
  }
  Json try_snapshot(const std::string& box) { return wire->call("sandbox.snapshot", {{"sandbox", box}}); }
  std::string snapshot(const std::string& box) { return try_snapshot(box).at("snapshot"); }
  Json try_fork(const std::string& from, Json params = Json::object()) {
    params["snapshot"] = from;
    return wire->call("sandbox.create", params);
  }
  std::string fork(const std::string& from) { return try_fork(from).at("sandbox"); }
  Json restore(const std::string& box, const std::string& to) {
    return wire->call("sandbox.restore", {{"sandbox", box}, {"snapshot", to}});
  }
  std::string run_in(const std::string& box, const Json& command) { return out(exec_in(box, command)); }
};
ON_HOSTS(Snapshots, Host{"namespace"}, Host{"namespace", true}, Host{"namespace", false, true});

constexpr const char* kEverywhere = "f /tmp/f /var/tmp/f /dev/shm/f ~/f";

TEST_P(Snapshots, ForksHaveEveryFileAndGoTheirOwnWays) {
  const std::string box = create_own();
  run_in(box, fmt::format("echo base | tee {}; mkdir d; echo gone >d/g", kEverywhere));
  const std::string base = snapshot(box);
  const std::string other = fork(base);
  const std::string read = fmt::format("cat {} | sort | uniq -c | xargs; ls", kEverywhere);
  run_in(box, fmt::format("echo one | tee {}", kEverywhere));
  EXPECT_EQ(run_in(other, read), "5 base\nd\nf\n");
  run_in(other, fmt::format("echo two | tee {}; rm -r d", kEverywhere));
  EXPECT_EQ(run_in(box, read), "5 one\nd\nf\n");
  EXPECT_EQ(run_in(fork(snapshot(other)), read), "5 two\nf\n");

  EXPECT_THAT(restore(box, base), has({{"state", "stopped"}}));
  const Json back = exec_in(box, read);
  EXPECT_EQ(out(back), "5 base\nd\nf\n");
  EXPECT_EQ(back["generation"], 2);
}

TEST_P(Snapshots, ServicesCarryOnAndAreCaughtAtOneMoment) {
  const std::string box = create_own();
  // The second file is never ahead of the first, and never more than one behind.
  run_in(box, "(n=0; while :; do n=$((n+1)); echo $n >>z; echo $n >>a; done) & until test -s a; do :; done");
  const std::string taken = snapshot(box);
  const std::string other = fork(taken);
  EXPECT_THAT(run_in(other, "echo $(($(wc -l <z) - $(wc -l <a)))"), ::testing::AnyOf("0\n", "1\n"));
  const std::string lines = run_in(other, "wc -l <a");
  EXPECT_THAT(exec_in(box, "n=$(wc -l <a); until test $(wc -l <a) -gt $n; do :; done"),
              has({{"exit_code", 0}, {"generation", 1}}));
  EXPECT_EQ(run_in(fork(taken), "wc -l <a"), lines);

  restore(box, taken);
  EXPECT_EQ(run_in(box, "sleep .1; wc -l <a"), lines);
}

TEST_P(Snapshots, AContextAndARunningCommandCarryOn) {
  const std::string box = create_own();
  exec_in(box, {{"code", "kept = 7"}, {"context", "c"}});
  snapshot(box);
  EXPECT_EQ(run_in(box, {{"code", "print(kept)"}, {"context", "c"}}), "7\n");

  const std::string second = create_own();
  const int waiting = start_in(second, "touch started; until test -e go; do sleep .01; done; echo done");
  run_in(second, "until test -e started; do sleep .01; done");
  snapshot(second);
  run_in(second, "touch go");
  EXPECT_EQ(out(wire->wait(waiting)), "done\n");
}

TEST_P(Snapshots, CallsThatArriveTogetherWithOneAllSucceed) {
  const std::string box = create_own();
  std::vector<int> commands;
  std::vector<int> snapshots;
  for (int round = 0; round < 8; ++round) {
    commands.push_back(start_in(box, "echo line >>f"));
    snapshots.push_back(wire->start("sandbox.snapshot", {{"sandbox", box}}));
  }
  for (const int id : commands) EXPECT_THAT(wire->wait(id), has({{"exit_code", 0}}));
  for (const int id : snapshots) EXPECT_THAT(wire->wait(id), has({{"sandbox", box}}));
  EXPECT_EQ(run_in(box, "wc -l <f"), "8\n");
}

TEST_P(Snapshots, AForkHasWhatItLeavesOutAsItsSourceHadIt) {
  const std::string box = create_own(
      {{"env", {{"A", "a"}, {"B", "b"}}}, {"cwd", "/tmp"}, {"limits", {{"disk_bytes", 64 << 20}}}});
  const std::string taken = snapshot(box);
  const Json made = try_fork(taken, {{"env", {{"B", "own"}}}, {"limits", {{"file_bytes", 1 << 20}}}});
  EXPECT_THAT(made, has({{"enforced", {{"disk_bytes", 64 << 20}, {"file_bytes", 1 << 20}}}}));
  EXPECT_EQ(run_in(made.at("sandbox"), "echo $A $B $PWD"), "a own /tmp\n");

  EXPECT_THAT(try_fork(taken, {{"workspace", workspace}, {"workspace_mode", "staged"}}),
              refused("INVALID_REQUEST", "its own workspace"));
  EXPECT_THAT(try_fork(taken, {{"limits", {{"scratch_bytes", 1 << 20}}}}),
              refused("COMMAND_UNAVAILABLE", "in memory"));
  EXPECT_THAT(restore(create({{"workspace_mode", "staged"}}), taken),
              refused("INVALID_REQUEST", "its own workspace"));
}

TEST_P(Snapshots, StagedChangesComeAlongAndEachForkCanApplyThem) {
  write_text(workspace / "a", "old\n");
  set_owner(workspace / "a", daemon->uid(), daemon->uid(), 0644);
  const std::string box = create({{"workspace_mode", "staged"}});
  const Json first = exec_in(box, "echo new >a")["changes"];
  const std::string taken = snapshot(box);
  wire->call("changes.discard", {{"changes", first["id"]}});
  EXPECT_EQ(run_in(box, "cat a"), "old\n");

  const Json result = exec_in(fork(taken), "cat a; echo more >b");
  EXPECT_EQ(out(result), "new\n");
  EXPECT_EQ(read_text(workspace / "a"), "old\n");
  EXPECT_THAT(wire->call("changes.apply", {{"changes", result["changes"]["id"]}}),
              has({{"state", "applied"}}));
  EXPECT_EQ(read_text(workspace / "a") + read_text(workspace / "b"), "new\nmore\n");
}

TEST_P(Snapshots, ARunningCommandKeepsItsOwnChanges) {
  const std::string box = create({{"workspace_mode", "tracked"}});
  const int running = start_in(box, "echo half >f; touch ~/ready; until test -e /tmp/go; do sleep .01; done");
  ASSERT_TRUE(eventually(
      [&] { return wire->call("file.read", {{"sandbox", box}, {"path", "~/ready"}}).contains("eof"); }));
  snapshot(box);
  EXPECT_TRUE(fs::is_empty(workspace));
  EXPECT_EQ(run_in(box, "touch /tmp/go"), "");
  wire->wait(running);
  EXPECT_EQ(read_text(workspace / "f"), "half\n");
}

TEST_P(Snapshots, AHandleThatDeniesWritesCanBeBorrowedWhileTheSandboxWakes) {
  const std::string box = create_own();
  snapshot(box);
  const int waking = start_in(box, "true");
  const Json handle = wire->call("sandbox.borrow", {{"sandbox", box}, {"writes", "deny"}});
  wire->wait(waking);
  EXPECT_THAT(err(exec_in(handle.at("sandbox"), "touch f")), HasSubstr("Permission denied"));
}

TEST_P(Snapshots, ADirectWorkspaceAndABorrowedHandleAreRefused) {
  EXPECT_THAT(try_snapshot(create()), refused("INVALID_REQUEST", "workspace_mode 'staged' or 'tracked'"));
  const std::string box = create_own();
  const std::string handle = wire->call("sandbox.borrow", {{"sandbox", box}})["sandbox"];
  EXPECT_THAT(try_snapshot(handle), refused("POLICY_DENIED", "borrowed"));
  const std::string taken = snapshot(box);
  EXPECT_THAT(restore(handle, taken), refused("POLICY_DENIED", "borrowed"));
  EXPECT_EQ(run_in(handle, "echo awake"), "awake\n");
}

TEST_P(Snapshots, OneThatIsDeletedLeavesItsForksWhole) {
  const std::string box = create_own();
  run_in(box, "echo base >f");
  const std::string taken = snapshot(box);
  const std::string other = fork(taken);
  wire->call("sandbox.close", {{"sandbox", box}});
  const auto listed = [this] { return wire->call("snapshot.list", Json::object())["snapshots"]; };
  ASSERT_EQ(listed().size(), 1U);
  EXPECT_THAT(listed()[0], has({{"snapshot", taken}, {"sandbox", box}, {"damaged", false}}));
  wire->call("snapshot.delete", {{"snapshot", taken}});
  EXPECT_EQ(listed(), Json::array());
  EXPECT_THAT(try_fork(taken), refused("NOT_FOUND", "no snapshot"));
  EXPECT_EQ(run_in(fork(snapshot(other)), "cat f"), "base\n");
}

using ImageSnapshots = Snapshots;
ON_HOSTS(ImageSnapshots, Host{"namespace", false, true});

TEST_P(ImageSnapshots, AnImagesChangesComeAlongWithTheirOwners) {
  const std::string box = create_own({{"user", "root"}});
  run_in(box,
         "useradd ada; echo hers >/opt/f; chown ada /opt/f; rm /usr/bin/rg; mv /usr/share/git-core /opt");
  const std::string check = "stat -c %U /opt/f; command -v rg; ls /opt/git-core | grep templates";
  EXPECT_EQ(run_in(fork(snapshot(box)), check), "ada\ntemplates\n");
  EXPECT_EQ(run_in(box, check), "ada\ntemplates\n");
}

using SnapshotsElsewhere = Snapshots;
ON_HOSTS(SnapshotsElsewhere, Host{"docker"}, Host{"native"});

TEST_P(SnapshotsElsewhere, TheBackEndIsNamed) {
  EXPECT_THAT(try_snapshot(create_own()),
              refused("COMMAND_UNAVAILABLE", GetParam().backend + " back end has no snapshots"));
}

TEST(SnapshotOwners, AnotherCallerFindsNoneAndEachHasAQuota) {
  NEEDS_ROOT();
  const Daemon daemon({.flags = {"--snapshot-quota", "1M"},
                       .policy = "version = 1\n[profiles.p]\ncallers = \"*\"\nexecute = \"allow\"\n"});
  Wire alice(connect_as(daemon.socket(), kAlice));
  Wire bob(connect_as(daemon.socket(), kBob));
  const Json box = alice.call("sandbox.create", Json::object())["sandbox"];
  alice.call("exec", {{"sandbox", box}, {"command", "head -c 2M /dev/urandom >f"}});
  const Json taken = alice.call("sandbox.snapshot", {{"sandbox", box}})["snapshot"];
  const Json own = bob.call("sandbox.create", Json::object())["sandbox"];
  EXPECT_THAT(bob.call("sandbox.create", {{"snapshot", taken}}), refused("NOT_FOUND"));
  EXPECT_THAT(bob.call("sandbox.restore", {{"sandbox", own}, {"snapshot", taken}}), refused("NOT_FOUND"));
  EXPECT_THAT(bob.call("snapshot.delete", {{"snapshot", taken}}), refused("NOT_FOUND"));
  EXPECT_EQ(bob.call("snapshot.list", Json::object())["snapshots"], Json::array());

  ASSERT_TRUE(eventually(
      [&] { return alice.call("snapshot.list", Json::object())["snapshots"][0]["bytes"].is_number(); }));
  EXPECT_THAT(alice.call("sandbox.snapshot", {{"sandbox", box}}), refused("BUSY", "--snapshot-quota"));
  EXPECT_THAT(bob.call("sandbox.snapshot", {{"sandbox", own}}), has({{"sandbox", own}}));
}

}  // namespace
}  // namespace pinfold::test
