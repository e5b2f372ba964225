// The Docker back end against the real engine.

#include <sys/socket.h>
#include <sys/stat.h>

#include <fmt/format.h>

#include "base/channel.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Docker : public Served {
 protected:
  void SetUp() override {
    NEEDS_DOCKER();
    serve({}, "docker");
  }

  /// It is 0 if only root may use the engine.
  static gid_t engines_group() {
    struct stat engine{};
    return ::stat("/var/run/docker.sock", &engine) == 0 ? engine.st_gid : 0;
  }

  Json inspect() { return Json::parse(docker({"inspect", daemon->containers().at(0)})).at(0); }
};

TEST_F(Docker, TheEngineHoldsTheContainerToThePlan) {
  create({{"limits", {{"cpus", 0.5}, {"memory_bytes", 64 << 20}, {"pids", 40}}}});
  const Json container = inspect();
  EXPECT_THAT(container["HostConfig"], has({{"NetworkMode", "none"},
                                            {"NanoCpus", 500'000'000},
                                            {"Memory", 64 << 20},
                                            {"MemorySwap", 64 << 20},
                                            {"PidsLimit", 46},  // With init's two threads and its reserve.
                                            {"CapDrop", {"ALL"}},
                                            {"CapAdd", nullptr},
                                            {"Privileged", false},
                                            {"SecurityOpt", {"no-new-privileges"}}}));
  EXPECT_NE(container["Config"]["User"], "0:0");
  if (daemon->uid() == 0) {
    EXPECT_THAT(container["Mounts"].dump(), Not(HasSubstr(workspace)));
  }
}

TEST_F(Docker, HasTheBridgeOnlyIfAskedAndNeverTheHostsNetwork) {
  EXPECT_EQ(out(exec({{"command", "ls /sys/class/net"}, {"network", "bridge"}})), "eth0\nlo\n");
  EXPECT_THAT(exec({{"command", "true"}, {"network", "host"}}), refused("INVALID_REQUEST", "bridge"));
}

TEST_F(Docker, ScratchSpaceIsBoundedAndExecutable) {
  const Json result = exec({{"command",
                             "for d in /tmp /var/tmp /dev/shm ~; do cp /bin/true $d && $d/true && ! head -c "
                             "9M /dev/zero >$d/f && rm $d/f && echo $d; done"},
                            {"limits", {{"scratch_bytes", 8 << 20}}}});
  EXPECT_EQ(out(result), "/tmp\n/var/tmp\n/dev/shm\n/home/sandbox\n");
}

TEST_F(Docker, UnderRootAllScratchFoldersShareOneSize) {
  NEEDS_ROOT();
  EXPECT_EQ(out(exec({{"command", "for d in /dev/shm /tmp; do head -c 7M /dev/zero >$d/f && echo $d; done"},
                      {"limits", {{"scratch_bytes", 8 << 20}}}})),
            "/dev/shm\n");
}

TEST_F(Docker, AScratchWorkspaceIsReadOnlyIfWritesAreDenied) {
  serve(
      {.policy = "[profiles.p]\ncallers = '$self'\nbackends = 'docker'\nexecute = 'allow'\nwrites = 'deny'"},
      "docker");
  EXPECT_EQ(out(exec({{"command", "for d in /tmp /workspace; do touch $d/f && echo $d; done"},
                      {"workspace", nullptr}})),
            "/tmp\n");
}

TEST_F(Docker, AUsersDaemonSplitsScratchOnlyToHoldASizeThatWasNamed) {
  NEEDS_ROOT();
  NEEDS(engines_group() != 0, "a group that may use the engine");
  serve({.uid = kAlice, .groups = {engines_group()}}, "docker");
  const Json usual = exec("head -c 100M /dev/zero >/dev/shm/f && touch ~/f /tmp/f /var/tmp/f");
  EXPECT_THAT(usual,
              has({{"exit_code", 0}, {"enforced", {{"scratch_bytes", nullptr}, {"disk_bytes", nullptr}}}}));
  EXPECT_THAT(usual["warnings"].dump(), Not(HasSubstr("disk")));
  const Json full =
      exec({{"command", "head -c 40M /dev/zero >/tmp/f"}, {"limits", {{"memory_bytes", 64 << 20}}}});
  EXPECT_THAT(full["notices"].dump(), HasSubstr("half the memory limit"));
  const Json named =
      exec({{"command", R"(for d in /tmp /var/tmp /dev/shm ~; do head -c 9M /dev/zero >$d/f; done
cat /tmp/f /var/tmp/f /dev/shm/f ~/f | wc -c)"},
            {"limits", {{"scratch_bytes", 8 << 20}}}});
  EXPECT_EQ(out(named), fmt::format("{}\n", 8 << 20));
  EXPECT_THAT(exec({{"command", "true"}, {"workspace_mode", "staged"}}),
              refused("COMMAND_UNAVAILABLE", "use the namespace back end"));
}

TEST_F(Docker, AUsersDaemonKeepsGitFromPruningAWorktreeThatItCannotSee) {
  NEEDS_ROOT();
  NEEDS(engines_group() != 0, "a group that may use the engine");
  serve({.uid = kAlice, .groups = {engines_group()}}, "docker");
  const TempDir apart;
  const Finished made = run({.argv = {"/bin/sh", "-ec", R"(
chown 0 .
for repository in . 'a b/c'; do (
  git init -q "$repository"; cd "$repository"; git -c user.name=a -c user.email=a commit -q --allow-empty -m one
  git worktree add -q --detach "$0/$repository/outside"; git worktree add -q --detach inside
  git worktree add -q --detach gone; rm -r gone
) done; ln -s "$0" .git/worktrees/link; chown -R 61001:61001 .)",
                                      apart.path()},
                             .cwd = workspace});
  const Json pruned = exec(
      "rm .git/worktrees/link; for r in . 'a b/c'; do git -C \"$r\" worktree prune; done; git worktree add "
      "-q new");
  EXPECT_THAT(pruned, has({{"exit_code", 0}})) << made.err;
  for (const fs::path& list : {workspace / ".git/worktrees", workspace / "a b/c/.git/worktrees"}) {
    EXPECT_TRUE(fs::exists(list / "outside/HEAD") && fs::exists(list / "inside/HEAD")) << list;
    EXPECT_FALSE(fs::exists(list / "gone")) << list;
  }
}

TEST_F(Docker, RootsDaemonKeepsAWorktreeInTheWorkspaceWhoseHostPathGitCannotSee) {
  NEEDS_ROOT();
  run({.argv = {"/bin/sh", "-ec",
                R"(git init -q; git -c user.name=a -c user.email=a commit -q --allow-empty -m one
git worktree add -q inside)"},
       .cwd = workspace});
  // How much git itself deletes depends on the order of the folder's names.
  EXPECT_THAT(exec("git worktree prune; rm .git/worktrees/inside/index; git worktree add -q new"),
              has({{"exit_code", 0}}));
  EXPECT_TRUE(fs::exists(workspace / ".git/worktrees/inside/index"));
}

TEST_F(Docker, AnImageNeedsNothingInItAndItsOwnEnvironmentIsKept) {
  const TempDir folder;
  fs::create_directories(folder.path() / "root/tools");
  fs::copy(program("pinfold-init"), folder.path() / "root/tools/static-program");
  run({.argv = {"/bin/tar", "-cf", "root.tar", "-C", "root", "."}, .cwd = folder.path()});
  const std::string image = fmt::format("pinfold-test:{}", ::getpid());
  docker({"import", "-c", "ENV PATH=/tools", "-c", R"(ENTRYPOINT ["/missing"])", "-c", R"(CMD ["x"])",
          folder.path() / "root.tar", image});
  // It is no init here, and says so.
  EXPECT_THAT(exec({{"argv", {"static-program"}}, {"image", image}}),
              has({{"status", "exited"}, {"exit_code", 1}}));
  EXPECT_THAT(exec({{"command", "true"}, {"image", image}}), has({{"os_error", "ENOENT"}}));
  daemon->stop();
  docker({"rmi", image});
}

TEST_F(Docker, AnImageKeepsItsUsersIfTheirFileIsALink) {
  const TempDir folder;
  const fs::path root = folder.path() / "root";
  fs::create_directories(root / "etc");
  fs::copy_file("/bin/busybox", root / "cat");
  write_text(root / "users", "ann:x:7:7::/:/bin/sh\n");
  fs::create_symlink("../users", root / "etc/passwd");
  run({.argv = {"/bin/tar", "-cf", "root.tar", "-C", "root", "."}, .cwd = folder.path()});
  const std::string image = fmt::format("pinfold-test:{}", ::getpid());
  docker({"import", folder.path() / "root.tar", image});
  EXPECT_THAT(out(exec({{"argv", {"/cat", "/etc/passwd"}}, {"image", image}})),
              ::testing::StartsWith("ann:"));
  daemon->stop();
  docker({"rmi", image});
}

TEST_F(Docker, AContainerRemovedFromOutsideInterruptsItsCommandsAndWedgesNothing) {
  const std::string box = create();
  const int running = start_in(box, "echo so far; touch ready; " + unique_sleep());
  await_ready();
  docker({"rm", "-f", daemon->containers().at(0)});
  EXPECT_THAT(wire->wait(running),
              has({{"status", "environment_interrupted"}, {"stdout", {{"text", "so far\n"}}}}));
  EXPECT_THAT(exec_in(box, "true"), refused("COMMAND_UNAVAILABLE", "was lost"));
  EXPECT_THAT(wire->call("sandbox.stop", {{"sandbox", box}}), has({{"state", "lost"}}));
  EXPECT_EQ(wire->call("sandbox.close", {{"sandbox", box}}), Json::object());
  EXPECT_EQ(out(exec("echo on")), "on\n");
}

TEST_F(Docker, AStartRemovesItsOwnLeftoversAndNoOthers) {
  int number = ::getpid();
  const auto leave = [&](const std::string& state, const fs::path& instance,
                         const std::string& name = "pinfold") {
    return docker({"create", "--name", fmt::format("{}-{}-{}", name, instance.filename().native(), ++number),
                   "-l", "pinfold.daemon=" + state, "-l", "pinfold.instance=" + instance.native(), kImage,
                   "true"})
        .substr(0, 12);
  };
  const auto exists = [](const std::string& id) {
    return !docker({"ps", "-aq", "--filter", "id=" + id}).empty();
  };
  daemon->stop();
  const std::string own = leave(daemon->state(), "/gone");
  const std::string of_a_live_daemon = leave(daemon->state(), workspace);
  const std::string anothers = leave(daemon->state() / "other", "/gone");
  const std::string from_a_committed_image = leave(daemon->state(), "/gone", "mine");
  daemon->start();
  EXPECT_TRUE(eventually([&] { return !exists(own); }));
  EXPECT_THAT(daemon->connect().call("exec", request("true")), has({{"exit_code", 0}}));
  EXPECT_TRUE(exists(of_a_live_daemon) && exists(anothers) && exists(from_a_committed_image));
  docker({"rm", of_a_live_daemon, anothers, from_a_committed_image});
}

TEST_F(Docker, TheBrokerStartsAtTheFirstContainerAndIsConfined) {
  NEEDS_ROOT();  // It is not dumpable.
  const auto has_broker = [this] {
    return read_text(fmt::format("/proc/{0}/task/{0}/children", daemon->monitor())) !=
           fmt::format("{} {} ", daemon->helper("pinfold-launcher"), daemon->helper("pinfold-supervisor"));
  };
  EXPECT_THAT(exec({{"command", "true"}, {"backend", "namespace"}}), has({{"exit_code", 0}}));
  // The one that removes leftovers at the start may still be running.
  ASSERT_TRUE(eventually([&] { return !has_broker(); }));
  EXPECT_THAT(exec("true"), has({{"exit_code", 0}}));
  const pid_t broker = daemon->helper("pinfold-docker");
  EXPECT_EQ(status_field(broker, "CapPrm"), "0000000000000000");
  EXPECT_EQ(status_field(broker, "NoNewPrivs"), "1");
  EXPECT_EQ(status_field(broker, "Seccomp"), "2");
}

TEST_F(Docker, TheBrokerHasThePolicyThatIsInForceWhenItStartsAndAfter) {
  const auto allowing = [](int pids) {
    return fmt::format(
        "[profiles.p]\ncallers = \"$self\"\nbackends = \"docker\"\nexecute = \"allow\"\nworkspaces = "
        "\"%home%\"\npids = {}",
        pids);
  };
  serve({.policy = allowing(20)}, "docker");
  for (const int pids : {30, 40}) {
    daemon->reload(allowing(pids));
    EXPECT_THAT(exec("true"), has({{"exit_code", 0}, {"enforced", {{"pids", pids}}}}));
  }
}

TEST_F(Docker, ABrokerThatCannotStartFailsOnlyItsRequests) {
  NEEDS_ROOT();
  serve({.uid = kAlice}, "docker");  // This daemon has its own copy of the programs.
  fs::remove(daemon->home().path() / "bin/pinfold-docker");
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "pinfold-docker"));
  EXPECT_THAT(wire->call("sandbox.create", request(Json::object())),
              refused("COMMAND_UNAVAILABLE", "pinfold-docker"));
  EXPECT_EQ(out(exec({{"command", "echo on"}, {"backend", "namespace"}})), "on\n");
  EXPECT_EQ(daemon->stop(), 0);
}

TEST_F(Docker, AMalformedRequestForABrokerThatCannotStartIsRefused) {
  const TempDir home;
  const fs::path bin = fs::path(install_programs(home)).parent_path();
  fs::remove(bin / "pinfold-docker");
  fs::remove(bin / "pinfold-supervisor");
  // This stands in for a faulty supervisor. The third descriptor of its setup is the broker's channel.
  write_text(bin / "pinfold-supervisor", R"(#!/usr/bin/python3
import socket, sys
broker = socket.socket(fileno=socket.recv_fds(socket.socket(fileno=0), 1 << 16, 16)[1][2])
for _ in range(2):
    broker.send(b"?")
    assert broker.recv(1 << 16)
print("refused twice", file=sys.stderr)
)");
  fs::permissions(bin / "pinfold-supervisor", fs::perms(0755));
  Process monitor(Launch{.argv = {bin / "pinfold", "serve", "--socket", home.path() / "socket", "--state-dir",
                                  home.path() / "state"}});
  monitor.wait();
  EXPECT_THAT(monitor.err(), HasSubstr("refused twice"));
}

TEST_F(Docker, AUsersDaemonCoversASocketThatWasBoundByWayOfAParentFolder) {
  NEEDS_ROOT();
  NEEDS(engines_group() != 0, "a group that may use the engine");
  serve({.uid = kAlice, .groups = {engines_group()}}, "docker");
  fs::create_directory(workspace / "sub");
  std::vector<base::Fd> sockets;
  for (const char* name : {"plain", "sub/../dots", "gone"}) {
    const sockaddr_un address = base::socket_address(workspace / name);
    sockets.emplace_back(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    ASSERT_EQ(::bind(sockets.back().get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  }
  fs::remove(workspace / "gone");
  EXPECT_EQ(out(exec("for name in *; do test -S $name || echo $name; done")), "dots\nplain\nsub\n");
}

TEST_F(Docker, TheSandboxsOwnUserIsNotInRootsGroup) {
  NEEDS_ROOT();
  serve({.flags = {"--allow-docker-root"}}, "docker");
  const std::string box = create();
  EXPECT_EQ(out(exec_in(box, {{"command", "id -G"}, {"user", "root"}})), "0\n");
  EXPECT_EQ(out(exec_in(box, "id -Gn")), "sandbox\n");
}

TEST_F(Docker, TheRuntimeIsTheOperatorsToChoose) {
  serve({.flags = {"--docker-runtime", "runc"}}, "docker");
  EXPECT_THAT(exec("true"), has({{"exit_code", 0}}));
  serve({.flags = {"--docker-runtime", "no-such-runtime"}}, "docker");
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "no-such-runtime"));
}

TEST_F(Docker, AUsersDaemonRunsTheContainerAsThatUser) {
  NEEDS_ROOT();
  NEEDS(engines_group() != 0, "a group that may use the engine");
  serve({.uid = kAlice, .groups = {engines_group()}}, "docker");
  EXPECT_EQ(out(exec("touch f; id -u; id -un")), "61001\nsandbox\n");
  EXPECT_EQ(owner_of(workspace / "f"), kAlice);
  EXPECT_THAT(exec({{"command", "true"}, {"workspace", daemon->home().path()}}),
              refused("POLICY_DENIED", "no sandbox may see"));
  serve({.uid = kAlice,
         .groups = {engines_group()},
         .policy = "[profiles.p]\ncallers = 61001\nbackends = \"docker\"\nexecute = \"allow\"\nworkspaces = "
                   "\"%home%\"\nhidden_paths = \"locked/key\""},
        "docker");
  EXPECT_THAT(exec("mkdir -m 0 locked"), has({{"exit_code", 0}}));
  EXPECT_THAT(exec("chmod 700 locked"), refused("POLICY_DENIED", "no sandbox may see"));
}

TEST_F(Docker, AUsersDaemonShowsNoLastingContainerTheFolderOfAKeyThatIsAway) {
  NEEDS_ROOT();
  NEEDS(engines_group() != 0, "a group that may use the engine");
  const TempDir outer;
  const fs::path keys = outer.folder("keys", kAlice);
  write_text(keys / "key", "s3cret");
  set_owner(keys / "key", kAlice, kAlice, 0600);
  serve({.uid = kAlice,
         .groups = {engines_group()},
         .policy = fmt::format(R"([profiles.p]
callers = "$self"
backends = "docker"
execute = "allow"
workspaces = "/"
network = {{ allow = [] }}
routes.api = {{ upstream = "https://127.0.0.2", value_file = "{}/key" }})",
                               keys.native())},
        "docker");
  fs::remove(keys / "key");  // As in the middle of a rotation.
  EXPECT_THAT(exec({{"command", "true"}, {"workspace", keys}}), has({{"exit_code", 0}}));
  EXPECT_THAT(wire->call("sandbox.create", request({{"workspace", keys}})),
              refused("POLICY_DENIED", "a route's secret"));
}

}  // namespace
}  // namespace pinfold::test
