// The Docker back end on real engines that each test starts for itself: Podman, as root and rootless, and a
// Docker engine with userns-remap.

#include <sched.h>
#include <sys/mount.h>

#include <csignal>

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

/// While it lives, the test and all that it starts have mounts of their own, with an empty /run.
class OwnMounts {
 public:
  OwnMounts() {
    base::check(::unshare(CLONE_NEWNS), "unshare");
    base::check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make the mounts private");
    for (const char* folder : {"/run", "/dev/shm", "/var/lib", "/etc/containers", "/etc/docker"}) {
      if (fs::exists(folder)) base::check(::mount("none", folder, "tmpfs", 0, "mode=1777"), "cover", folder);
    }
    // The engine must see what the daemon attaches there.
    base::check(::mount(nullptr, "/run", nullptr, MS_SHARED, nullptr), "share /run");
  }
  OwnMounts(const OwnMounts&) = delete;
  OwnMounts& operator=(const OwnMounts&) = delete;
  ~OwnMounts() {
    EXPECT_EQ(::setns(hosts_.get(), CLONE_NEWNS), 0);
    EXPECT_EQ(::fchdir(cwd_.get()), 0);
  }

  static void replace(const fs::path& file, const std::string& text) {
    const fs::path copy = "/run" / file.filename();
    write_text(copy, text);
    base::check(::mount(copy.c_str(), file.c_str(), nullptr, MS_BIND, nullptr), "replace", file.native());
  }

 private:
  base::Fd hosts_ = base::open_at(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY);
  base::Fd cwd_ = base::open_at(AT_FDCWD, ".", O_PATH);
};

class OwnEngine : public Served {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    NEEDS(fs::exists("/bin/busybox") && fs::exists("/usr/bin/podman") && fs::exists("/usr/bin/newuidmap"),
          "busybox-static, podman, crun and uidmap");
    NEEDS_DOCKER();
    mounts_.emplace();
    OwnMounts::replace("/etc/passwd", read_text("/etc/passwd") + "alice:x:61001:61001::/:/bin/sh\n");
    OwnMounts::replace("/etc/group", read_text("/etc/group") + "alice:x:61001:\n");
    for (const char* file : {"/etc/subuid", "/etc/subgid"}) OwnMounts::replace(file, "alice:400000:65536\n");
  }

  void TearDown() override {
    wire.reset();
    daemon.reset();
    if (!engine_) return;
    EXPECT_EQ(ask_engine({"ps", "-aq"}), "");
    engine_->signal(SIGTERM);
    engine_->wait();
  }

  /// Starts the engine, which must listen on `socket`, and gives it a small image by the usual name.
  void start_engine(std::vector<std::string> command, std::vector<std::string> env = {}) {
    command.insert(command.begin(),
                   {PINFOLD_SOURCE_DIR "/tests/daemon/own_engine.sh", "env", "PATH=/usr/sbin:/usr/bin"});
    // Podman leaves a file in its working folder when a container runs out of memory.
    engine_.emplace(Launch{.argv = std::move(command), .env = std::move(env), .cwd = folder.path()});
    const auto answers = [this] { return fs::exists(socket) && !ask_engine({"ps"}).empty(); };
    if (!eventually([&] { return !engine_->running() || answers(); }) || !engine_->running())
      throw std::runtime_error("the engine did not start: " + engine_->err());
    run({.argv = {"/bin/sh", "-ec",
                  R"(mkdir -pm 1777 image/tmp; touch image/tmp/from-the-image
mkdir image/bin; cp /bin/busybox image/bin
for name in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox image/bin/$name; done
tar -cf image.tar -C image .)"},
         .cwd = folder.path()});
    EXPECT_THAT(ask_engine({"import", folder.path() / "image.tar", kImage}), HasSubstr("sha256:"));
  }

  /// It listens where it usually does, so that the daemon must find it.
  void start_podman(uid_t uid) {
    const fs::path own = folder.folder("podman", uid);
    const fs::path runtime = uid == 0 ? fs::path("/run") : folder.folder("run", uid);
    socket = runtime / "podman/podman.sock";
    fs::create_directory(socket.parent_path());
    set_owner(socket.parent_path(), uid, uid, 0700);
    write_text("/etc/containers/policy.json", R"({"default": [{"type": "insecureAcceptAnything"}]})");
    write_text("/etc/containers/containers.conf",
               "[engine]\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\n");
    write_text(folder.folder("keys", uid) / "key", "s3cret");
    write_text("/etc/containers/mounts.conf", (folder.path() / "keys").native() + ":/run/secrets\n");
    const std::string id = std::to_string(uid);
    start_engine({"setpriv", "--reuid", id, "--regid", id, "--clear-groups", "podman", "--root", own / "root",
                  "--runroot", own / "run", "--storage-driver", "vfs", "system", "service", "--time", "0",
                  "unix://" + socket.native()},
                 {"HOME=" + own.native(), "XDG_RUNTIME_DIR=" + runtime.native(), "https_proxy=s3cret"});
  }

  [[nodiscard]] std::string ask_engine(std::vector<std::string> words) const {
    words.insert(words.begin(), {"--host", "unix://" + socket.native()});
    return docker(std::move(words));
  }

  /// What holds on any engine, for a daemon that was started as root.
  void expect_a_whole_sandbox() {
    run({.argv = {"/usr/bin/git", "init", "-q"}, .cwd = workspace});
    const Json fresh = exec({{"command", R"(id -un; echo made >file; touch ~/a /tmp/b; ls /tmp /sys/class/net
grep -E '^(CapEff|NoNewPrivs)' /proc/self/status; cat /proc/sys/net/ipv4/ip_unprivileged_port_start
head -c 9000000 /dev/zero >/tmp/b || echo full
touch .git/other && ! touch .git/config && ! touch .git/hooks/pre-commit && echo covered)"},
                             {"limits", {{"scratch_bytes", 8 << 20}, {"cpus", 0.57}}}});
    EXPECT_EQ(out(fresh),
              "sandbox\n/sys/class/net:\nlo\n\n/"
              "tmp:\nb\nCapEff:\t0000000000000000\nNoNewPrivs:\t1\n0\nfull\ncovered\n");
    EXPECT_EQ(fresh.value("warnings", Json::array()), Json::array());
    EXPECT_EQ(read_text(workspace / "file"), "made\n");
    EXPECT_EQ(owner_of(workspace / "file"), 0U);

    const std::string box =
        create({{"workspace", nullptr}, {"limits", {{"memory_bytes", 32 << 20}, {"pids", 20}}}});
    EXPECT_EQ(out(exec_in(box, "echo kept | tee file >~/file; id -un")), "sandbox\n");
    EXPECT_EQ(out(exec_in(box, {{"command", "id -u; cat file /home/sandbox/file"}, {"user", "root"}})),
              "0\nkept\nkept\n");
    EXPECT_THAT(exec_in(box, {{"argv", {"dd", "if=/dev/zero", "of=/dev/null", "bs=128M", "count=1"}}}),
                has({{"status", "out_of_memory"}}));
    EXPECT_THAT(exec_in(box, "for i in $(seq 40); do sleep 60 & done"), has({{"limits_hit", {"pids"}}}));
  }

  TempDir folder;
  fs::path socket;

 private:
  std::optional<OwnMounts> mounts_;
  std::optional<Process> engine_;
};

using Podman = OwnEngine;
using Remapped = OwnEngine;

TEST_F(Podman, GivesAWholeSandboxAndNothingOfItsOwnSettings) {
  start_podman(0);
  serve({.flags = {"--allow-docker-root", "--docker-runtime", "crun"}}, "docker");
  expect_a_whole_sandbox();
  const std::string shown = "env; cat /run/secrets/*";
  EXPECT_THAT(out(exec({{"command", "touch file ~/file && id -un; " + shown}, {"workspace", nullptr}})),
              ::testing::AllOf(::testing::StartsWith("sandbox\n"), Not(HasSubstr("s3cret"))));
  EXPECT_THAT(ask_engine({"run", "--rm", "--network=none", "--ulimit=nofile=64", "--ulimit=nproc=9999",
                          kImage, "sh", "-c", shown}),
              HasSubstr("s3cret"));
  serve({.flags = {"--docker-runtime", "runsc"}}, "docker");
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "not with 'runsc'"));
}

TEST_F(Podman, RootsClosedFolderForItsSocketIsNoObstacleToAUser) {
  fs::create_directory("/run/podman");
  set_owner("/run/podman", 0, 0, 0700);
  serve({.uid = kAlice});
  EXPECT_THAT(exec({{"command", "test -d /run/podman"}, {"read_only_paths", {"/run"}}}),
              has({{"exit_code", 0}}));
}

TEST_F(Podman, ARootlessOneRunsWithoutTheDefaultLimitsThatItLacksAndSaysSo) {
  start_podman(kAlice);
  const std::vector<std::string> env{"XDG_RUNTIME_DIR=" + (folder.path() / "run").native()};
  serve({.uid = kAlice, .env = env}, "docker");
  const Json without{{"cpus", nullptr}, {"memory_bytes", nullptr}, {"pids", nullptr}};
  const Json result = exec("touch file ~/file /tmp/file && id -u");
  EXPECT_EQ(out(result), "0\n");
  EXPECT_EQ(owner_of(workspace / "file"), kAlice);
  EXPECT_THAT(result, has({{"enforced", without}}));
  EXPECT_THAT(result["warnings"].dump(), HasSubstr("limits.cpus is not enforced: the Docker engine lacks"));
  EXPECT_THAT(exec({{"command", "true"}, {"limits", {{"pids", 20}}}}),
              refused("COMMAND_UNAVAILABLE", "limits.pids cannot be enforced"));

  const std::string policy =
      "[profiles.p]\ncallers = \"$self\"\nbackends = \"docker\"\nexecute = \"allow\"\nworkspaces = "
      "\"%home%\"\n";
  serve({.uid = kAlice, .env = env, .policy = policy}, "docker");
  const std::string box = create();
  daemon->reload(policy + "timeout = \"1m\"");
  EXPECT_THAT(exec_in(box, "true"), has({{"exit_code", 0}, {"enforced", without}}));
  daemon->reload(policy + "cpus = 1");
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "limits.cpus cannot be enforced"));
  EXPECT_THAT(exec_in(box, "true"), refused("POLICY_DENIED", "built without it"));
}

TEST_F(Remapped, ADockerEngineWithUsernsRemapGivesAWholeSandbox) {
  socket = "/run/engine.sock";
  // Its own network namespace keeps it from removing the host's bridge.
  start_engine({"unshare", "--net", "dockerd", "--host", "unix://" + socket.native(), "--data-root",
                folder.path() / "data", "--storage-driver=vfs", "--userns-remap=alice", "--bridge=none",
                "--iptables=false", "--ip-forward=false"});
  ASSERT_THAT(ask_engine({"info", "--format={{.SecurityOptions}}"}), HasSubstr("name=userns"));
  serve({.flags = {"--allow-docker-root", "--docker-socket", socket}}, "docker");
  expect_a_whole_sandbox();
}

}  // namespace
}  // namespace pinfold::test
