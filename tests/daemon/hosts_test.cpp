// Hosts that lack something, each forced for real: it works, or the refusal names the step and the fix.
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>

#include <fmt/format.h>

#include "base/channel.hpp"
#include "base/error.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Hosts : public ::testing::Test {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    NEEDS(!fs::exists("/run/pinfold/socket"), "a host with no system daemon");
  }
  /// In a mount namespace of its own. $0 is the command. Returns both streams.
  std::string shell(const std::string& script, std::optional<uid_t> uid = {}) {
    const fs::path here = home.folder("here", uid.value_or(0));
    const Finished done =
        run({.argv = {"/usr/bin/unshare", uid ? "-Urm" : "-m", "sh", "-c", "exec 2>&1; " + script, pinfold},
             .env = {"PINFOLD_STATE_DIR=" + (here / "state").native(), "PROBE=" PINFOLD_PROBE},
             .cwd = here,
             .uid = uid});
    return done.out + done.err;
  }

  TempDir home;
  std::string pinfold = install_programs(home);
};

TEST_F(Hosts, WithUserNamespacesBarredNativeWorksAndTheRestNamesTheSetting) {
  // One is allowed, and is spent on becoming an ordinary user.
  const std::string said = shell(R"(echo 1 >/proc/sys/user/max_user_namespaces
exec unshare --map-user=1000 --map-group=1000 sh -c '$0 run -- true; $0 run --backend native -y -- echo native works; $0 doctor' $0)",
                                 kAlice);
  EXPECT_THAT(said, ::testing::ContainsRegex("max_user_namespaces.*COMMAND_UNAVAILABLE.*native works.*FAIL "
                                             "+namespace exec[^\n]*max_user_namespaces"));
}

TEST_F(Hosts, AFileSystemWithoutIdMappingIsNamedWithTheFix) {
  EXPECT_THAT(shell("mkdir ram; mount -t ramfs none ram; cd ram; $0 run -- true; $0 run --no-workspace -- "
                    "echo scratch works"),
              ::testing::ContainsRegex("id-map the workspace.*ext4.*scratch works"));
}

TEST_F(Hosts, InsideADefaultContainerNativeWorksAndTheRestNamesTheCapability) {
  NEEDS_DOCKER();
  const std::string script =
      "exec 2>&1; /pinfold/pinfold run -- true; /pinfold/pinfold run --backend native -y -- echo native "
      "works";
  const std::string said = docker({"run", "--rm", "--network=none", "-v",
                                   fs::path(pinfold).parent_path().native() + ":/pinfold:ro", "-v",
                                   "/usr:/usr:ro", "-w", "/tmp", kImage, "sh", "-c", script});
  EXPECT_THAT(said, ::testing::ContainsRegex("CAP_SYS_ADMIN.*native works"));
}

TEST_F(Hosts, WithoutLandlockDeniedWritesAreRefusedWhereNoMountCanHoldThem) {
  write_text(home.path() / "policy.toml",
             "[profiles.p]\ncallers = 0\nbackends = [\"native\", \"namespace\"]\nnative_root = true\nexecute "
             "= \"allow\"\nwrites = \"deny\"\nworkspaces = \"/\"");
  const std::string said = shell(R"sh(mkdir work; cd work; export PINFOLD_SOCKET=$PWD/../socket
$PROBE without-landlock $0 serve --policy ../../policy.toml & trap 'kill $!; wait' EXIT
until $0 sandbox list >/dev/null 2>&1; do kill -0 $! || exit; sleep 0.02; done
$0 run --backend native -- touch ran; $0 run -- touch ran; $0 sandbox borrow $($0 sandbox create) --writes deny; ls | wc -l)sh");
  EXPECT_THAT(said, ::testing::ContainsRegex("Landlock.*Read-only file system.*lsm=.*\n0\n"));
}

TEST_F(Hosts, AWorkspaceThatFillsTheLogsDiskCanStillBeEmptied) {
  const std::string said = shell(
      R"sh(mkdir disk; mount -t tmpfs -o size=8m none disk; mkdir disk/work; cd disk/work; export PINFOLD_STATE_DIR=$PWD/../state
$0 run -c 'head -c 9000000 /dev/zero >filler'; $0 run -c "rm filler # $(seq -s. 2000)"; ls | wc -l; $0 audit verify)sh");
  EXPECT_THAT(said, ::testing::ContainsRegex("head:[^\n]*No space left.*\n0\nIntact"));
}

TEST_F(Hosts, PastTheReserveAFullDiskStopsCommandsUntilThereIsRoom) {
  const std::string said = shell(
      R"sh(mkdir state work; mount -t tmpfs -o size=256k,mode=700 none state; cd work; export PINFOLD_SOCKET=$PWD/../socket
$0 serve & trap 'kill $!; wait' EXIT
until $0 sandbox list >/dev/null 2>&1; do kill -0 $! || exit; sleep 0.02; done
head -c 300000 /dev/zero >../state/filler 2>/dev/null
$0 run -c "touch ran # $(seq -s. 12000)"; rm ../state/filler; ls | wc -l; $0 run -- echo again; $0 audit verify)sh");
  EXPECT_THAT(said,
              ::testing::ContainsRegex("log cannot be written[^\n]*No space left.*\n0\nagain\n.*Intact"));
}

TEST_F(Hosts, WhatIsMountedOnANativeScratchWorkspaceIsNotEmptied) {
  EXPECT_THAT(shell(R"sh(mkdir kept; touch kept/file
where=$($0 run --backend native -y --no-workspace -c "mount --bind $PWD/kept . && pwd"); umount $where; rmdir $where; ls kept)sh"),
              ::testing::StrEq("file\n"));
}

TEST_F(Hosts, InAUsersOwnInstallationInitsFileCannotBeChangedFromASandbox) {
  const fs::path programs = home.folder("own", kAlice);
  fs::copy(PINFOLD_BIN_DIR, programs);
  set_owner(programs / "pinfold-init", kAlice, kAlice, 0755);
  const fs::path socket = programs / "socket";
  Process server(
      {.argv = {programs / "pinfold", "serve", "--socket", socket, "--state-dir", programs / "state"},
       .uid = kAlice});
  ASSERT_TRUE(eventually([&] {
    return run({.argv = {pinfold, "sandbox", "create", "--no-workspace", "--socket", socket}, .uid = kAlice})
               .code == 0;
  }));
  // The way that a command would have if it won the race for a second init.
  const pid_t init = child_named(child_named(server.pid(), "pinfold-launcher"), "pinfold-init");
  EXPECT_EQ(::chmod(fmt::format("/proc/{}/exe", init).c_str(), 0755) == 0 ? 0 : errno, EROFS);
  server.signal(SIGTERM);
  EXPECT_EQ(server.wait(), 0);
}

using Descriptors = Served;

TEST_F(Descriptors, AClientCannotPassOne) {
  int allowed = 0;
  socklen_t size = sizeof allowed;
  NEEDS(::getsockopt(wire->fd(), SOL_SOCKET, 83, &allowed, &size) == 0, "SO_PASSRIGHTS, of Linux 6.16");
  EXPECT_THROW(base::send_packet(wire->fd(), "\n", {STDERR_FILENO}), base::Failure);
  EXPECT_EQ(base::send_packet(wire->fd(), "\n"), base::Transfer::kDone);
}

TEST_F(Descriptors, RunningOutIsAClearErrorAndPasses) {
  NEEDS_ROOT();
  for (const char* part : {"pinfold-supervisor", "pinfold-launcher"}) {
    const pid_t pid = daemon->helper(part);
    const auto limit = [pid](int files) {
      const auto uid = static_cast<uid_t>(std::stoul(status_field(pid, "Uid")));
      ASSERT_EQ(
          run({.argv = {"/usr/bin/prlimit", "--pid", std::to_string(pid), fmt::format("--nofile={}:", files)},
               .uid = uid == 0 ? std::nullopt : std::optional(uid)})
              .code,
          0);
    };
    int refusals = 0;
    for (int files = 8; files < 48; ++files) {
      limit(files);
      const Json result = exec({{"command", "cat"}, {"stdin", "in"}, {"limits", {{"pids", 100 + files}}}});
      refusals += result.contains("refused") ? 1 : 0;
      EXPECT_THAT(result, ::testing::AnyOf(has({{"stdout", {{"text", "in"}}}}), refused("BUSY"),
                                           refused("COMMAND_UNAVAILABLE")))
          << part << files;
    }
    EXPECT_GT(refusals, 0) << part;
    limit(1024);
    EXPECT_EQ(out(exec("echo again")), "again\n");
    daemon->take_complaints();  // Of clean-up that had to wait.
  }
}

}  // namespace
}  // namespace pinfold::test
