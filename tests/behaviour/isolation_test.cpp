// What a sandbox cannot do, each beside a control that shows the probe can succeed.

#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Isolation : public OnHosts {
 protected:
  std::string probe(const std::string& name) {
    if (!fs::exists(workspace / "probe")) fs::copy(PINFOLD_PROBE, workspace / "probe");
    const std::string answer = out(exec({{"argv", {"./probe", name}}}));
    return answer.substr(0, answer.find('\n'));
  }

  /// With no sandbox.
  std::string control(const std::string& name) {
    const std::string answer =
        run({.argv = {PINFOLD_PROBE, name}, .cwd = daemon->home().folder("control")}).out;
    return answer.substr(0, answer.find('\n'));
  }
};
ON_ISOLATING_BACKENDS(Isolation);

using NamespaceIsolation = Isolation;
ON_NAMESPACE(NamespaceIsolation);

TEST_P(NamespaceIsolation, EveryNamespaceIsItsOwn) {
  for (const std::string kind : {"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"}) {
    const std::string inside = out(exec("readlink /proc/self/ns/" + kind));
    EXPECT_THAT(inside, ::testing::StartsWith(kind));
    EXPECT_NE(inside, fs::read_symlink("/proc/self/ns/" + kind).native() + "\n");
  }
  EXPECT_EQ(out(exec({{"argv", {"ps", "-eo", "comm="}}})), "pinfold-init\nps\n");
}

TEST_P(Isolation, NothingLiesAboveItsRoot) {
  const std::string host_path = daemon->home().folder("beside", daemon->uid());
  EXPECT_EQ(out(exec("stat -c %d:%i / /.. /workspace/../.. | uniq | wc -l; ls -d /.." + host_path + " " +
                     host_path)),
            "1\n");
}

TEST_P(Isolation, HasOnlyALoopbackAndCannotSeeTheDaemonsState) {
  EXPECT_EQ(out(exec("python3 -c 'import socket; print(*[name for _, name in socket.if_nameindex()])'")),
            "lo\n");
  EXPECT_EQ(out(exec({{"command", "find . -mindepth 1 | sort; test -S run/socket && echo socket"},
                      {"workspace", daemon->socket().parent_path().parent_path()}})),
            "./run\n./run/socket\n./var\n./var/state\n");
}

TEST_P(Isolation, HasNoPrivilegeAndCanGainNone) {
  EXPECT_EQ(out(exec("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | uniq; id -un")),
            "0000000000000000\n1\n2\nsandbox\n");
}

TEST_P(NamespaceIsolation, ReachesTheHostsNetworkOnlyIfAsked) {
  const base::Fd listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  ASSERT_EQ(::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(::listen(listener.get(), 4), 0);
  ASSERT_EQ(::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
  const Json argv{"bash", "-c", fmt::format(": >/dev/tcp/localhost/{}", ntohs(address.sin_port))};
  EXPECT_THAT(exec({{"argv", argv}, {"network", "host"}}),
              has({{"exit_code", 0}, {"enforced", {{"network", "host"}}}}));
  EXPECT_THAT(err(exec({{"argv", argv}})), HasSubstr("Connection refused"));
}

TEST_P(Isolation, ItsOwnNameAndLowPortsWork) {
  const Json result =
      exec("python3 -c 'import socket as s; s.create_server((s.gethostname(), 80)); print(s.gethostname())'");
  EXPECT_EQ(out(result), "pinfold\n") << err(result);
}

TEST_P(NamespaceIsolation, SeesOnlyTheSystemFoldersAndWritesOnlyItsOwn) {
  write_text(workspace.parent_path() / "beside", "");
  EXPECT_EQ(out(exec("find /home /run /tmp -mindepth 1; ls -d /root /var/log /var/lib/apt /dev/kmsg; ls ..")),
            "/home/sandbox\nworkspace\n");
  EXPECT_EQ(out(exec("for d in / /usr /etc /dev /run /tmp /var/tmp /dev/shm ~ /workspace; do "
                     "cp /bin/true $d/x 2>/dev/null && $d/x && echo $d; done")),
            "/tmp\n/var/tmp\n/dev/shm\n/home/sandbox\n/workspace\n");
  EXPECT_EQ(out(exec("rm x; find /tmp /var/tmp /dev/shm ~ -type f")), "");
}

TEST_P(Isolation, ALinkInTheWorkspaceLeadsNowhereOutside) {
  write_text(daemon->home().path() / "secret", "secret");
  fs::create_symlink(daemon->home().path() / "secret", workspace / "link");
  EXPECT_EQ(read_text(workspace / "link"), "secret");
  EXPECT_EQ(out(exec("cat link ../secret /proc/1/root$(readlink link)")), "");
}

TEST_P(NamespaceIsolation, AllScratchSpaceSharesOneSize) {
  const std::string fill =
      "for d in /tmp /var/tmp /dev/shm ~ .; do head -c 1M /dev/zero >$d/f && echo $d; done";
  const auto with = [&](int kibibytes) {
    return exec(
        {{"command", fill}, {"workspace", nullptr}, {"limits", {{"scratch_bytes", kibibytes << 10}}}});
  };
  EXPECT_THAT(with(5120), has({{"exit_code", 0}}));
  EXPECT_EQ(out(with(2560)), "/tmp\n/var/tmp\n");
  EXPECT_THAT(err(with(2560)), HasSubstr("No space left"));
}

TEST_P(NamespaceIsolation, ReadOnlyPathsAppearInPlaceAndCannotBeChanged) {
  const fs::path venv = daemon->home().folder("tools/venv", daemon->uid());
  const fs::path alias = daemon->home().path() / "alias";
  const fs::path single = daemon->home().path() / "single";
  write_text(venv / "tool", "tool\n");
  set_owner(venv / "tool", daemon->uid(), daemon->uid(), 0600);
  write_text(venv.parent_path() / "sibling", "sibling\n");
  write_text(single, "single\n");
  fs::create_symlink("tools/venv", alias);
  const std::string command = fmt::format("cat {0}/tool {1}/tool {0}/../sibling {2}; touch {0}/new",
                                          venv.native(), alias.native(), single.native());
  const Json result = exec({{"command", command}, {"read_only_paths", {alias, single, "/usr/bin", "/bin"}}});
  EXPECT_EQ(out(result), "tool\ntool\nsingle\n");
  EXPECT_THAT(err(result), HasSubstr("Read-only file system"));
  EXPECT_EQ(out(exec(command)), "");
  EXPECT_TRUE(fs::is_empty(workspace));
  EXPECT_THAT(exec({{"command", "true"}, {"read_only_paths", {"/no/such"}}}),
              refused("NOT_FOUND", "/no/such"));
}

TEST_P(NamespaceIsolation, AReadOnlyPathWithinTheWorkspaceIsReadOnlyThereToo) {
  exec("mkdir -p a/keep && echo old >a/keep/f");
  const std::string change = "echo new >a/keep/f || mv a/keep a/b || mv a b || touch a/free; cat a/keep/f";
  EXPECT_EQ(out(exec({{"command", change}, {"read_only_paths", {workspace / "a/keep"}}})), "old\n");
  EXPECT_TRUE(fs::exists(workspace / "a/free"));
  EXPECT_THAT(err(exec({{"command", "touch x"}, {"read_only_paths", {workspace}}})), HasSubstr("Read-only"));
  EXPECT_EQ(out(exec(change)), "new\n");
  EXPECT_THAT(exec({{"command", "true"}, {"read_only_paths", {"/tmp"}}}),
              refused("INVALID_REQUEST", "would cover"));
}

TEST_P(NamespaceIsolation, ManyReadOnlyPathsInOneFolderTakeFewMounts) {
  exec("for n in $(seq 30); do mkdir -p a/b/$n; done");
  Json paths;
  for (int number = 1; number <= 30; ++number) paths.push_back(workspace / "a/b" / std::to_string(number));
  EXPECT_EQ(
      out(exec({{"command", "grep -c ' /workspace/a' /proc/self/mountinfo"}, {"read_only_paths", paths}})),
      "32\n");
}

TEST_P(NamespaceIsolation, TheStateStaysMaskedWhenALinkToItIsChanged) {
  const TempDir other;
  const fs::path shared = other.folder("shared", daemon->uid());
  fs::create_symlink(other.folder("shared/real", daemon->uid()), shared / "link");
  serve({.uid = GetParam().as_user ? std::optional(kAlice) : std::nullopt,
         .flags = {"--state-dir", shared / "link/state"}});
  ASSERT_TRUE(fs::exists(shared / "real/state/artifacts"));
  const Json look{{"command", "find real"}, {"workspace", shared}};
  EXPECT_EQ(out(exec(look)), "real\nreal/state\n");
  fs::remove(shared / "link");
  fs::create_symlink("link", shared / "link");
  // The monitor ends the daemon when it next looks, which may be before this command or after it.
  std::string seen;
  try {
    seen = exec(look).dump();
  } catch (const std::exception& closed) {
    seen = closed.what();
  }
  EXPECT_THAT(seen, Not(HasSubstr("artifacts")));
  daemon->signal(SIGTERM);
  daemon->wait();
}

TEST_P(NamespaceIsolation, TheKernelsFileSystemsCannotBeShared) {
  fs::create_symlink("/proc", workspace / "link");
  for (const fs::path& path :
       std::vector<fs::path>{"/", "/proc", "/sys/fs/cgroup", "/dev", workspace / "link"}) {
    EXPECT_THAT(exec({{"command", "true"}, {"workspace", path}}), refused("POLICY_DENIED")) << path;
    EXPECT_THAT(exec({{"command", "true"}, {"read_only_paths", {path}}}), refused("POLICY_DENIED")) << path;
  }
  EXPECT_THAT(exec({{"command", "true"}, {"workspace", "/proc/self/root/tmp"}}), refused("INVALID_REQUEST"));
}

TEST_P(NamespaceIsolation, TheDaemonsSocketAndStateAreMaskedAndCannotBeMovedAway) {
  const fs::path own = daemon->socket().parent_path().parent_path();
  write_text(own / "var/visible", "");
  const std::string look = "find . -type s -o -name artifacts -o -name visible; ";
  EXPECT_THAT(run({.argv = {"/bin/sh", "-c", look}, .cwd = own}).out,
              ::testing::AllOf(HasSubstr("socket"), HasSubstr("artifacts")));
  const Json result = exec({{"command",
                             "test -S run/socket && echo socket; ls var/state; ls var; "
                             "mv run a || mv var b || mv var/state c || rm run/socket || touch fine"},
                            {"workspace", own}});
  EXPECT_EQ(out(result), "state\nvisible\n");
  EXPECT_TRUE(fs::exists(own / "fine"));
  EXPECT_EQ(out(exec({{"command",
                       fmt::format("cd {}; test -S run/socket || ls var/state var/visible", own.native())},
                      {"read_only_paths", {own}}})),
            "var/visible\n\nvar/state:\n");
  EXPECT_THAT(exec({{"command", "true"}, {"workspace", daemon->state()}}), refused("POLICY_DENIED", "state"));
  EXPECT_THAT(exec({{"command", "true"}, {"read_only_paths", {daemon->socket()}}}), refused("POLICY_DENIED"));
}

TEST_P(Isolation, ACallerInsideASandboxIsRefusedByAnyDaemonThatItReaches) {
  const Daemon another({.uid = GetParam().as_user ? std::optional(kAlice) : std::nullopt});
  fs::create_hard_link(another.socket(), workspace / "socket");
  const Json argv{"python3", "-c", R"(
import socket
s = socket.socket(socket.AF_UNIX); s.connect("socket")
s.sendall(b'{"jsonrpc":"2.0","id":1,"method":"server.info"}\n'); print(s.makefile().readline()))"};
  EXPECT_THAT(out(exec({{"argv", argv}, {"permit", {"sockets"}}})), HasSubstr("inside a sandbox"));
  EXPECT_THAT(out(exec({{"argv", argv}, {"backend", "native"}, {"image", nullptr}})), HasSubstr("features"));
}

TEST_P(Isolation, InitCannotBeSignalledTracedOrRead) {
  const Json result = exec(
      "[ $PPID = 1 ] || exit; for s in KILL STOP TERM SEGV; do kill -$s 1; done; kill -KILL -1; ls "
      "/proc/1/fd; prlimit -p 1 --nofile=0:0; (true &); sleep 0.05; exit 7");
  EXPECT_THAT(result, has({{"exit_code", 7}, {"stdout", {{"text", ""}}}}));
  EXPECT_EQ(probe("trace-init"), "EPERM");
}

TEST_P(Isolation, ASocketThatCodePassesCannotHoldUpTheSupervisor) {
  const Json result = exec({{"code", R"(
import socket, struct
listener = socket.create_server(("127.0.0.1", 0))
full = socket.create_connection(listener.getsockname())
full.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 5))
return struct.unpack("ii", full.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER, 8))[0])"}});
  EXPECT_THAT(result, has({{"exit_code", 0}, {"result", 0}}));
}

TEST_P(Isolation, DangerousCallsAreRefusedByTheFilter) {
  const std::map<std::string, std::string> answers{{"unshare-user", "EPERM"},
                                                   {"clone-user", "EPERM"},
                                                   {"mount", "EPERM"},
                                                   {"keyctl", "EPERM"},
                                                   {"bpf", "EPERM"},
                                                   {"clone3", "ENOSYS"},
                                                   {"io_uring", "ENOSYS"},
                                                   {"no-call", "ENOSYS"},
                                                   {"tiocsti", "EPERM"},
                                                   {"tiocsti-high-bits", "EPERM"},
                                                   {"socket-vsock", "EAFNOSUPPORT"},
                                                   {"socket-uevent", "EPROTONOSUPPORT"},
                                                   {"socket-uevent-high-bits", "EAFNOSUPPORT"},
                                                   {"kcmp", "ENOSYS"}};
  for (const auto& [name, answer] : answers) EXPECT_EQ(probe(name), answer) << name;
  for (const char* name : {"socket-inet", "socket-route"}) EXPECT_EQ(probe(name), "ok") << name;
  EXPECT_EQ(probe("unshare-files"),
            GetParam().backend == "docker" ? "EPERM" : "ok");  // The engine has a filter too.
  // Not those that a kernel may be built without, or refuse by itself.
  for (const char* name :
       {"unshare-user", "clone-user", "mount", "clone3", "socket-uevent", "socket-uevent-high-bits"}) {
    EXPECT_NE(control(name), answers.at(name)) << name;
  }
}

TEST_P(Isolation, CallsThatNeedPrivilegeFailAsTheyDoForAnyUser) {
  const std::vector<std::string> names{"clock_settime", "settimeofday", "adjtimex",      "clock_adjtime",
                                       "init_module",   "finit_module", "delete_module", "reboot",
                                       "swapon",        "sethostname",  "syslog",        "open_by_handle_at"};
  std::string command = "./probe socket-inet";
  std::string answers = "ok\n";
  for (const std::string& name : names) {
    command += fmt::format("; echo {0} $(./probe {0})", name);
    answers += name + " EPERM\n";
  }
  fs::copy(PINFOLD_PROBE, workspace / "probe");
  EXPECT_EQ(out(exec(command)), answers);
}

TEST_P(Isolation, ACallOfAnotherAbiKillsItsProcess) {
  EXPECT_EQ(probe("no-call"), "ENOSYS");
  EXPECT_EQ(exec({{"argv", {"./probe", "other-abi"}}})["signal"], SIGSYS);
#ifdef __x86_64__
  EXPECT_EQ(exec({{"argv", {"./probe", "x32"}}})["signal"], SIGSYS);
#endif
}

using RootDaemon = Served;

TEST_F(RootDaemon, GivesEachSandboxHostIdsOfItsOwn) {
  NEEDS_ROOT();
  const int first =
      start_and_await_ready({{"command", "cat /proc/self/uid_map; touch ready; cat"}, {"stdin_open", true}});
  const std::string second = out(exec("cat /proc/self/uid_map"));
  wire->call("cancel", {{"request", first}});
  EXPECT_THAT(second, ::testing::ContainsRegex("^ +0 2[0-9]{9} +65534"));
  EXPECT_NE(out(wire->wait(first)), second);
  EXPECT_THAT(err(exec("cat /etc/shadow")), HasSubstr("Permission denied"));
}

TEST_F(RootDaemon, GivesARootCallerTheRightsOfTheFoldersOwnerAndNoMore) {
  NEEDS_ROOT();
  const fs::path theirs = daemon->home().folder("theirs", kBob);
  write_text(theirs / "roots", "secret");
  set_owner(theirs / "roots", 0, 0, 0660);
  EXPECT_THAT(exec({{"command", "touch new; cat roots"}, {"workspace", theirs}}),
              has({{"stdout", {{"text", ""}}}}));
  EXPECT_EQ(owner_of(theirs / "new"), kBob);
}

}  // namespace
}  // namespace pinfold::test
