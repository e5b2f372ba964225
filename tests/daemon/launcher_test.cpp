// The real launcher, broker and init, with the test in the place of the monitor and of a supervisor that may
// be faulty.

#include <sched.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include <csignal>
#include <future>

#include "base/channel.hpp"
#include "base/codec.hpp"
#include "base/files.hpp"
#include "docker/setup.hpp"
#include "isolation/init_messages.hpp"
#include "isolation/launcher_messages.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using base::Cause;
using launcher::Create;
using launcher::Kind;

constexpr gid_t kTeam = 61100;

class Launcher : public ::testing::Test {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    listener = base::Fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_un address = base::socket_address(socket_);
    ASSERT_EQ(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    ASSERT_EQ(::listen(listener.get(), 4), 0);
    fs::permissions(socket_, fs::perms(0666));
    auto [monitor, monitors_peer] = base::make_channel();
    auto [supervisor, supervisors_peer] = base::make_channel();
    monitor_ = std::move(monitor);
    supervisor_ = std::move(supervisor);
    const launcher::Setup setup{.socket_path = socket_,
                                .run_dir = home.folder("run"),
                                .layers_dir = home.folder("layers"),
                                .changes_dir = home.folder("changes"),
                                .stores_dir = home.folder("stores")};
    process_.emplace(Launch{.argv = {program(is_broker ? "pinfold-docker" : "pinfold-launcher")},
                            .input_fd = monitors_peer.get()});
    if (is_broker) {
      // With no engine, a request that passes every check fails with another cause than these tests look for.
      const docker::Setup whole{.shared = setup,
                                .settings = {.sockets = {home.path() / "no-engine"}},
                                .init_path = program("pinfold-init")};
      base::send_packet(monitor_.get(), base::encode(whole), {supervisors_peer.get()});
    } else {
      std::vector<base::Fd> programs;
      std::vector<int> fds{supervisors_peer.get()};
      for (const char* name : launcher::kProgramNames)
        fds.push_back(programs.emplace_back(base::open_at(AT_FDCWD, program(name), O_PATH)).get());
      base::send_packet(monitor_.get(), base::encode(setup), fds);
      has_pids_limit = base::decode<launcher::HostReport>(base::receive_packet(monitor_.get()).bytes)
                           .pids_unavailable.empty();
    }
    grant({{.callers = {.uids = {0}}, .ceilings = {.pids = 100}},
           {.callers = {.uids = {kAlice}}, .workspaces = {home.path()}},
           {.kind = Kind::kNative,
            .callers = {.uids = {kAlice}},
            .network = true,
            .workspaces = {home.path()}}});
  }
  void grant(const launcher::Grants& grants) {
    base::send_packet(monitor_.get(), "+", {base::memory_file(base::encode(grants)).get()});
  }
  void TearDown() override {
    monitor_.reset();
    if (process_) {
      EXPECT_EQ(process_->wait(), 0) << process_->err();
    }
  }

  base::Fd accept_from(uid_t uid, const std::vector<gid_t>& groups = {}) {
    clients_.push_back(connect_as(socket_, uid, groups));
    return base::Fd(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  }

  base::Packet send(const std::string& bytes, const std::vector<int>& fds) {
    base::send_packet(supervisor_.get(), bytes, fds);
    return base::receive_packet(supervisor_.get());
  }

  base::Packet create(Create request, int connection) {
    if (request.scratch_bytes == 0) request.scratch_bytes = 1 << 20;
    return send(base::encode(launcher::Request{++ticket, request}), {connection});
  }

  static std::optional<Cause> refusal_in(const base::Packet& packet) {
    const auto reply = base::decode<launcher::Reply>(packet.bytes);
    const auto* refused = std::get_if<base::Fault>(&reply.body);
    return refused != nullptr ? std::optional(refused->cause) : std::nullopt;
  }

  /// Runs a script for Alice, who is also in the team. Returns its stdout, or why it was refused.
  std::string as_alice(const Create& request, const std::string& script) {
    const base::Packet created = create(request, accept_from(kAlice, {kTeam}).get());
    const int channel = created.fds.at(0).get();
    const auto first = base::decode<init::Event>(base::receive_packet(channel).bytes);
    if (const auto* failed = std::get_if<base::Fault>(&first)) return failed->message;
    return run_on(channel, script);
  }

  std::string run_on(int channel, const std::string& script) {
    write_text(home.path() / "program", base::encode(init::Program{.argv = {"sh", "-c", script}}));
    const base::Fd plan = base::open_at(AT_FDCWD, home.path() / "program", O_RDONLY);
    const base::Fd output = base::open_at(AT_FDCWD, home.path() / "output", O_RDWR | O_CREAT | O_TRUNC, 0600);
    const base::Fd null = base::open_at(AT_FDCWD, "/dev/null", O_WRONLY);
    base::send_packet(channel, base::encode(init::Request(init::Spawn{})),
                      {plan.get(), output.get(), null.get()});
    while (std::holds_alternative<init::Started>(
        base::decode<init::Event>(base::receive_packet(channel).bytes))) {
    }
    return base::read_all(output.get(), "output");
  }

  /// Builds a spare for Alice, and returns the channel to its init.
  base::Fd make_spare(Create request = {}) {
    request.ahead = request.awaits_workspace = true;
    base::Fd channel = std::move(create(request, accept_from(kAlice).get()).fds.at(0));
    EXPECT_TRUE(std::holds_alternative<init::Ready>(
        base::decode<init::Event>(base::receive_packet(channel.get()).bytes)));
    return channel;
  }

  /// Claims the newest sandbox. Returns why the launcher or its mounter refused.
  std::optional<Cause> claim(Create request) {
    request.scratch_bytes = 1 << 20;
    const base::Packet reply = send(base::encode(launcher::Request{ticket, launcher::Claim{request}}), {});
    if (const auto cause = refusal_in(reply)) return cause;
    const auto event = base::decode<init::Event>(base::receive_packet(reply.fds.at(0).get()).bytes);
    const auto* failed = std::get_if<base::Fault>(&event);
    return failed != nullptr ? std::optional(failed->cause) : std::nullopt;
  }

  /// The folder in /proc of the one sandbox's init.
  [[nodiscard]] fs::path inits_folder() const {
    const std::string pid = std::to_string(process_->pid());
    for (const std::string& child :
         base::split(read_text(fmt::format("/proc/{0}/task/{0}/children", pid)), ' ')) {
      if (read_text("/proc/" + child + "/cmdline").starts_with("pinfold-init")) return "/proc/" + child;
    }
    throw std::runtime_error("there is no sandbox");
  }

  TempDir home;
  base::Fd listener;
  std::uint64_t ticket = 0;
  bool has_pids_limit = false;
  bool is_broker = false;

 private:
  std::string socket_ = home.path() / "socket";
  std::optional<Process> process_;
  base::Fd monitor_;
  base::Fd supervisor_;
  std::vector<base::Fd> clients_;
};

TEST_F(Launcher, GivesACallerOnlyTheirOwnLayersAndHoldsThemToTheFloorAndTheDiskLimit) {
  grant({{.callers = {.uids = {kAlice}},
          .workspaces = {home.path()},
          .disk_bytes = 1 << 30,
          .must_stage = true}});
  const std::string workspace = home.folder("project", kAlice);
  const base::Fd alice = accept_from(kAlice);
  const auto refusal_of = [&](const Create& request) { return refusal_in(create(request, alice.get())); };
  const std::string own = std::to_string(kAlice) + "-a";
  EXPECT_EQ(refusal_of({.own_layers = {own}, .disk_bytes = 1 << 30}), std::nullopt);
  EXPECT_EQ(refusal_of({.own_layers = {own}, .disk_bytes = 2ULL << 30}), Cause::kDenied);
  EXPECT_EQ(refusal_of({.own_layers = {own}}), Cause::kInvalid);
  for (const std::string& name : {std::to_string(kBob) + "-a", own + "/../0-a"})
    EXPECT_EQ(refusal_of({.own_layers = {name, own + "b"}, .disk_bytes = 1 << 30}), Cause::kInvalid) << name;

  EXPECT_EQ(refusal_of({.workspace = workspace, .staged_layers = {own + "c"}, .disk_bytes = 1 << 30}),
            std::nullopt);
  EXPECT_EQ(refusal_of({.workspace = workspace}), Cause::kDenied);

  Create rescue{.profile = "gone", .own_layers = {own, own + "d"}, .disk_bytes = 1 << 20, .rescue = true};
  EXPECT_EQ(refusal_of(rescue), std::nullopt);
  rescue.workspace = workspace;
  EXPECT_EQ(refusal_of(rescue), Cause::kDenied);
  rescue.workspace.reset();
  rescue.network = true;
  EXPECT_EQ(refusal_of(rescue), Cause::kDenied);
}

TEST_F(Launcher, GivesOnlyTheImageThatAGrantedNameStandsFor) {
  const auto store = [this](const std::string& owner, const std::string& name, char letter) {
    const std::string hex(64, letter);
    const fs::path folder = home.path() / "stores" / owner;
    for (const std::string& path : {"layers/" + hex + "/files", "images/" + hex, std::string("names")})
      fs::create_directories(folder / path);
    write_text(folder / "images" / hex / "record", hex + "\n{}");
    for (const std::string& link : {name, "sha256:" + hex}) fs::create_symlink(hex, folder / "names" / link);
    return "sha256:" + hex;
  };
  const std::string tool = store("shared", "tool:1", 'a');
  const std::string barred = store("shared", "barred:1", 'b');
  const std::string own = store(std::to_string(kAlice), "tool:1", 'c');
  const std::string bobs = store(std::to_string(kBob), "tool:1", 'd');
  grant({{.callers = {.uids = {kAlice}}, .images = {"tool*"}},
         {.profile = "adds",
          .callers = {.uids = {kAlice}},
          .images = {"tool*"},
          .add_images = base::AddImages::kOwn}});
  const auto starts = [this](const std::string& profile, const std::string& name,
                             const launcher::InStore& image) {
    const base::Packet created =
        create({.image = name, .profile = profile, .stored_image = image}, accept_from(kAlice).get());
    return !refusal_in(created) && std::holds_alternative<init::Ready>(base::decode<init::Event>(
                                       base::receive_packet(created.fds.at(0).get()).bytes));
  };
  EXPECT_TRUE(starts("", "tool:1", {tool, true}));
  EXPECT_TRUE(starts("", "tool:1@" + tool, {tool, true}));
  EXPECT_FALSE(starts("", "tool:1", {barred, true}));
  EXPECT_FALSE(starts("", "tool:1@" + barred, {barred, true}));
  EXPECT_FALSE(starts("", "tool:1", {own, false}));
  EXPECT_TRUE(starts("adds", "tool:1", {own, false}));
  EXPECT_FALSE(starts("adds", "tool:1@" + tool, {own, false}));
  EXPECT_FALSE(starts("adds", "tool:1", {bobs, false}));
  EXPECT_FALSE(starts("adds", "tool:1", {"sha256:../../" + std::to_string(kBob), false}));

  // A helper that was taken over could leave a link in the place of a layer.
  const fs::path files = home.path() / "stores/shared/layers" / std::string(64, 'a') / "files";
  fs::remove(files);
  fs::create_symlink("/", files);
  EXPECT_FALSE(starts("", "tool:1", {tool, true}));
}

TEST_F(Launcher, TakesTheCallerOnlyFromAConnectionAcceptedOnItsSocket) {
  NEEDS(has_pids_limit, "the pids controller");
  const Create allowed{.limits = {.pids = 100}};
  const base::Fd root = accept_from(0);
  EXPECT_EQ(refusal_in(create(allowed, root.get())), std::nullopt);
  // The kernel says "root" for each of these too.
  std::array<int, 2> pair{};
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair.data()), 0);
  const base::Fd first(pair[0]);
  const base::Fd second(pair[1]);
  const base::Fd clients_end = connect_as(home.path() / "socket");
  for (const int fd : {listener.get(), first.get(), clients_end.get()}) {
    EXPECT_EQ(refusal_in(create(allowed, fd)), Cause::kDenied);
  }
}

TEST_F(Launcher, RefusesAClientsEndThatWasGivenTheDaemonsName) {
  NEEDS(has_pids_limit, "the pids controller");
  // As Alice could in a mount namespace of her own. Its peer is a listener of root's.
  const fs::path name = home.path() / "socket";
  const fs::path moved = home.path() / "moved";
  fs::rename(name, moved);
  const base::Fd forged(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_un own = base::socket_address(name);
  const sockaddr_un peer = base::socket_address(moved);
  ASSERT_EQ(::bind(forged.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own), 0);
  ASSERT_EQ(::connect(forged.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer), 0);
  ASSERT_EQ(::fchown(forged.get(), kAlice, kAlice), 0);
  EXPECT_EQ(refusal_in(create({.limits = {.pids = 100}}, forged.get())), Cause::kDenied);
  const base::Fd accepted(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  EXPECT_EQ(refusal_in(create({.limits = {.pids = 100}}, accepted.get())), std::nullopt);
}

TEST_F(Launcher, RefusesWhatTheMonitorDidNotGrant) {
  const base::Fd root = accept_from(0);
  for (const Create& request : {Create{}, Create{.limits = {.pids = 101}},
                                Create{.limits = {.pids = 9}, .image = "a", .other_users = true},
                                Create{.network = true, .limits = {.pids = 9}},
                                Create{.kind = Kind::kNative, .network = true, .limits = {.pids = 9}}}) {
    EXPECT_EQ(refusal_in(create(request, root.get())), Cause::kDenied);
  }
  EXPECT_EQ(refusal_in(create({}, accept_from(kBob).get())), Cause::kDenied);
}

TEST_F(Launcher, RefusesMalformedMessagesAndCarriesOn) {
  const base::Fd alice = accept_from(kAlice);
  EXPECT_EQ(refusal_in(send("nonsense", {})), Cause::kInvalid);
  EXPECT_EQ(refusal_in(send(base::encode(launcher::Request{1, launcher::Identify{}}), {})), Cause::kBusy);
  EXPECT_EQ(refusal_in(send(base::encode(launcher::Request{1, Create{}}), {alice.get()})), Cause::kInvalid);
  for (const Create& request : {Create{.workspace = "relative"}, Create{.image = "../etc"},
                                Create{.other_users = true}, Create{.workspace = std::string("/a\0b", 4)},
                                Create{.limits = {.pids = ~0ULL}}, Create{.kind = Kind::kNative}}) {
    EXPECT_EQ(refusal_in(create(request, alice.get())), Cause::kInvalid);
  }
  EXPECT_EQ(refusal_in(create({}, alice.get())), std::nullopt);
  --ticket;
  EXPECT_EQ(refusal_in(create({}, alice.get())), Cause::kInvalid);
}

TEST_F(Launcher, OpensPathsWithTheCallersRights) {
  const fs::path behind = home.folder("locked/open", kAlice);
  EXPECT_EQ(as_alice({.workspace = behind}, "echo in"), "in\n");
  set_owner(behind.parent_path(), kBob, kBob, 0700);
  EXPECT_THAT(as_alice({.workspace = behind}, "echo in"), HasSubstr("Permission denied"));
  EXPECT_THAT(as_alice({.read_only_paths = {behind}}, "echo in"), HasSubstr("Permission denied"));
  EXPECT_THAT(as_alice({.kind = Kind::kNative, .workspace = behind, .network = true}, "echo in"),
              HasSubstr("Permission denied"));
  EXPECT_THAT(as_alice({.workspace = behind.parent_path()}, "echo in"), HasSubstr("Permission denied"));
}

TEST_F(Launcher, GivesACallerExactlyTheirOwnAccessInTheWorkspace) {
  const fs::path shared = home.folder("shared");
  set_owner(shared, kBob, kTeam, 0770);
  const auto add = [&](const std::string& name, uid_t uid, gid_t gid, mode_t mode) {
    write_text(shared / name, name + " ");
    set_owner(shared / name, uid, gid, mode);
  };
  add("own", kAlice, kAlice, 0600);
  add("team", kBob, kTeam, 0660);
  add("bobs", kBob, kBob, 0660);
  add("roots", 0, 0, 0660);
  add("all-but-team", kBob, kTeam, 0606);
  add("all-but-alice", kBob, kAlice, 0606);
  const std::string script =
      "cat own team bobs roots all-but-team all-but-alice; : >>team && touch new && echo wrote";
  EXPECT_EQ(as_alice({.workspace = shared}, script), "own team wrote\n");
  EXPECT_EQ(owner_of(shared / "new"), kAlice);
  EXPECT_EQ(as_alice({.kind = Kind::kNative, .workspace = shared, .network = true}, script),
            "own team wrote\n");
  EXPECT_EQ(as_alice({.kind = Kind::kNative, .network = true}, "id -u; id -G; grep CapPrm /proc/self/status"),
            "61001\n61001 61100\nCapPrm:\t0000000000000000\n");
}

TEST_F(Launcher, RefusesAPathOutsideTheGrantEvenThroughALink) {
  fs::create_directory_symlink("/usr/share", home.path() / "link");
  EXPECT_EQ(as_alice({.workspace = home.folder("own", kAlice)}, "echo in"), "in\n");
  for (const std::string& path :
       {std::string("/usr/share"), (home.path() / "link").native(), (home.path() / "..").native()}) {
    for (const Create& request : {Create{.workspace = path}, Create{.read_only_paths = {path}},
                                  Create{.kind = Kind::kNative, .workspace = path, .network = true}})
      EXPECT_THAT(as_alice(request, "echo in"), HasSubstr("outside the folders")) << path;
  }
}

TEST_F(Launcher, HoldsAClaimToTheGrantAndToWhatTheSpareIs) {
  NEEDS(has_pids_limit, "the pids controller");
  grant({{.callers = {.uids = {kAlice}},
          .network = true,
          .ceilings = {.pids = 100},
          .workspaces = {home.path()}},
         {.profile = "other", .callers = {.uids = {kAlice}}, .workspaces = {home.path()}}});
  const Create allowed{.workspace = home.folder("own", kAlice), .limits = {.pids = 100}};
  const auto with = [&](const std::function<void(Create&)>& change) {
    const base::Fd spare = make_spare({.limits = {.pids = 50}});
    Create request = allowed;
    change(request);
    return claim(request);
  };
  EXPECT_EQ(with([](Create&) {}), std::nullopt);
  EXPECT_EQ(claim(allowed), Cause::kHost) << "it was claimed twice";
  EXPECT_EQ(with([](Create& request) { request.limits.pids = 101; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.workspace = "/usr/share"; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.read_only_paths = {"/usr/share"}; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.network = true; }), Cause::kInvalid);
  EXPECT_EQ(with([](Create& request) { request.profile = "other"; }), Cause::kInvalid);
  EXPECT_EQ(with([](Create& request) { request.lasting = true; }), Cause::kInvalid);

  // Such a spare has nothing that keeps set-id bits off the host's files.
  const base::Packet plain = create({.limits = {.pids = 50}, .ahead = true}, accept_from(kAlice).get());
  base::receive_packet(plain.fds.at(0).get());
  EXPECT_EQ(claim(allowed), Cause::kInvalid);
  const base::Packet cold = create(allowed, accept_from(kAlice).get());
  EXPECT_EQ(claim(allowed), Cause::kHost);
}

TEST_F(Launcher, AProcessThatRunsInASpareNeverFindsTheWorkspaceWithoutItsCovers) {
  // Each of these takes a moment to cover.
  std::vector<std::string> hidden;
  const fs::path own = home.folder("own", kAlice);
  for (int number = 0; number < 200; ++number)
    write_text(own / hidden.emplace_back("secret-" + std::to_string(100 + number)), "secret");
  write_text(own / "plain", "plain");
  grant({{.callers = {.uids = {kAlice}}, .workspaces = {home.path()}, .hidden_paths = hidden}});
  const base::Fd spare = make_spare();
  auto seen = std::async(std::launch::async, [&] {
    return run_on(
        spare.get(),
        "echo waiting; i=0; until [ -e /workspace/plain ] || [ $((i += 1)) = 9999999 ]; do :; done\n"
        "read -r a </workspace/secret-299; read -r b </workspace/plain; echo $a$b");
  });
  EXPECT_TRUE(eventually([&] { return read_text(home.path() / "output") == "waiting\n"; }));
  EXPECT_EQ(claim({.workspace = own}), std::nullopt);
  EXPECT_EQ(seen.get(), "waiting\nplain\n");
}

TEST_F(Launcher, HoldsASparesFallocateToTheGrantWhateverTheSupervisorSends) {
  grant({{.callers = {.uids = {kAlice}}, .workspaces = {home.path()}, .disk_bytes = 4 << 20}});
  const auto allocated_after = [&](std::optional<std::uint64_t> cap) {
    const base::Fd spare = make_spare(
        {.own_layers = {std::to_string(kAlice) + "-" + std::to_string(ticket)}, .disk_bytes = 1 << 20});
    if (cap) base::send_packet(spare.get(), base::encode(init::Request(init::CapAllocations{*cap})));
    return run_on(spare.get(), "for n in 1 3 5; do fallocate -l ${n}M /tmp/f$n && printf $n; done");
  };
  EXPECT_EQ(allocated_after(2 << 20), "1");
  EXPECT_EQ(allocated_after(std::nullopt), "13");
  EXPECT_EQ(allocated_after(1 << 30), "13");

  // A spare with no layer has no ceiling, and so must not get a layer by its claim.
  const Create staged{.workspace = home.folder("own", kAlice),
                      .staged_layers = {std::to_string(kAlice) + "-a"},
                      .disk_bytes = 1 << 20};
  const base::Fd unlimited = make_spare();
  EXPECT_EQ(claim(staged), Cause::kInvalid);
  const base::Fd spare = make_spare({.disk_bytes = 1 << 20, .awaits_staging = true});
  EXPECT_EQ(claim(staged), std::nullopt);
  EXPECT_EQ(run_on(spare.get(), "for n in 3 5; do fallocate -l ${n}M /workspace/f$n && printf $n; done"),
            "3");
}

TEST_F(Launcher, AClaimWritesNoFileWhereAProcessInTheSpareCouldPutALinkInItsPlace) {
  grant({{.callers = {.uids = {kAlice}}, .workspaces = {home.path()}, .read_only_paths = {"/etc"}}});
  const base::Fd spare = make_spare();
  const fs::path root = inits_folder() / "root";
  const base::Fd watcher(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  for (const char* folder : {".", "dev", "dev/shm", "home/sandbox", "run", "tmp", "var/tmp", "workspace"})
    ASSERT_GE(::inotify_add_watch(watcher.get(), (root / folder).c_str(), IN_MODIFY), 0) << folder;
  const auto saw_a_write = [&] {
    std::array<char, 4096> events{};
    return ::read(watcher.get(), events.data(), events.size()) > 0;
  };
  // The sandbox's own name files must be put over the host's again.
  EXPECT_EQ(claim({.workspace = home.folder("own", kAlice), .read_only_paths = {"/etc"}}), std::nullopt);
  EXPECT_FALSE(saw_a_write());
  EXPECT_EQ(run_on(spare.get(), "grep -c ^sandbox: /etc/passwd; echo written >/tmp/file"), "1\n");
  EXPECT_TRUE(saw_a_write());
}

TEST_F(Launcher, CoversNothingInASandboxThatStillHasTheHostsMounts) {
  NEEDS(fs::exists("/usr/bin/bindfs") && fs::exists("/dev/fuse"), "bindfs and FUSE");
  const fs::path own = home.folder("own", kAlice);
  write_text(own / "file", "text");
  const fs::path slow = home.folder("slow");
  const Process server(Launch{{"/usr/bin/bindfs", "-f", "-o", "entry_timeout=0", own, slow}});
  const std::shared_ptr<void> unmount(nullptr, [&](void*) { ::umount2(slow.c_str(), MNT_DETACH); });
  ASSERT_TRUE(eventually([&] { return fs::exists(slow / "file"); })) << server.err();
  const auto cover = [&] {
    return send(base::encode(launcher::Request{ticket, launcher::Cover{.paths = {"file"}}}), {});
  };

  // The sandbox's first process waits for the server as it opens its paths.
  server.signal(SIGSTOP);
  const base::Packet created =
      create({.workspace = own, .read_only_paths = {slow / "file"}}, accept_from(kAlice).get());
  EXPECT_EQ(refusal_in(cover()), Cause::kHost);
  server.signal(SIGCONT);
  base::receive_packet(created.fds.at(0).get());
  const base::Packet covering = cover();
  ASSERT_EQ(refusal_in(covering), std::nullopt);
  base::receive_packet(covering.fds.at(0).get());
  EXPECT_EQ(run_on(created.fds[0].get(), "touch other && echo other; touch file && echo file"), "other\n");
}

// Init lets set-id bits through on its scratch folders, which it knows by their mounts' ids.
TEST_F(Launcher, NoLaterMountGetsTheIdOfASparesScratchFolder) {
  const base::Fd spare = make_spare();
  const fs::path init = inits_folder();
  const auto mount_id = [](int dir, const fs::path& path) {
    struct statx status{};
    base::check(::statx(dir, path.c_str(), AT_EMPTY_PATH, STATX_MNT_ID, &status), "statx");
    return status.stx_mnt_id;
  };
  const std::uint64_t scratch = mount_id(AT_FDCWD, init / "root/dev/shm");
  std::async(std::launch::async, [&] {
    base::check(::unshare(CLONE_FS), "unshare");
    base::check(::setns(base::open_at(AT_FDCWD, init / "ns/mnt", O_RDONLY).get(), CLONE_NEWNS), "setns");
    base::check(::umount2("/dev/shm", MNT_DETACH), "umount");
  }).get();
  // The kernel gives out the lowest id that is free.
  std::vector<base::Fd> mounts;
  std::uint64_t id = 0;
  while (id < scratch && mounts.size() < 900) {
    mounts.emplace_back(::open_tree(AT_FDCWD, home.path().c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
    id = mount_id(mounts.back().get(), "");
  }
  EXPECT_NE(id, scratch);
}

TEST_F(Launcher, TakesNewCeilingsFromTheMonitor) {
  const base::Fd alice = accept_from(kAlice, {kTeam});
  grant({{.profile = "team", .callers = {.gids = {kTeam}}},
         {.kind = Kind::kNative, .callers = {.everyone = true}, .not_root = true, .network = true}});
  EXPECT_EQ(refusal_in(create({}, alice.get())), Cause::kDenied);
  EXPECT_EQ(refusal_in(create({.profile = "team"}, alice.get())), std::nullopt);
  EXPECT_EQ(refusal_in(create({.profile = "team"}, accept_from(kBob).get())), Cause::kDenied);
  EXPECT_EQ(refusal_in(create({.kind = Kind::kNative, .network = true}, alice.get())), std::nullopt);
  EXPECT_EQ(refusal_in(create({.kind = Kind::kNative, .network = true}, accept_from(0).get())),
            Cause::kDenied);
}

class Broker : public Launcher {
 protected:
  Broker() { is_broker = true; }
};

TEST_F(Broker, RefusesAllThatAFaultySupervisorMightAsk) {
  grant({{.kind = Kind::kDocker,
          .callers = {.uids = {kAlice, 0}},
          .ceilings = {2000, 1 << 30, 100},
          .scratch_bytes = 1 << 20,
          .images = {"good"},
          .workspaces = {home.path()}}});
  const base::Fd alice = accept_from(kAlice);
  const Create allowed{.kind = Kind::kDocker, .limits = {2000, 1 << 30, 100}, .image = "good"};
  const auto with = [&](const std::function<void(Create&)>& change) {
    Create request = allowed;
    change(request);
    return refusal_in(create(request, alice.get()));
  };
  EXPECT_EQ(with([](Create&) {}), Cause::kHost);
  EXPECT_EQ(with([](Create& request) { request.image = "other"; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.profile = "other"; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.network = true; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.other_users = true; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.limits.cpu_millis = 2001; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.limits.memory_bytes.reset(); }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.limits.pids = 101; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.scratch_bytes = 2 << 20; }), Cause::kDenied);
  EXPECT_EQ(with([](Create& request) { request.kind = Kind::kNamespace; }), Cause::kInvalid);
  EXPECT_EQ(with([](Create& request) { request.image = "good/../x?a=b"; }), Cause::kInvalid);
  EXPECT_EQ(with([](Create& request) { request.read_only_paths = {"/etc"}; }), Cause::kInvalid);
  EXPECT_EQ(refusal_in(create(allowed, accept_from(kBob).get())), Cause::kDenied);
  EXPECT_EQ(refusal_in(create(allowed, listener.get())), Cause::kDenied);
  EXPECT_EQ(refusal_in(send("nonsense", {})), Cause::kInvalid);
  EXPECT_EQ(refusal_in(send(base::encode(launcher::Request{98, launcher::Release{}}), {})), std::nullopt);
  EXPECT_EQ(refusal_in(send(base::encode(launcher::Request{99, launcher::Identify{}}), {alice.get()})),
            Cause::kInvalid);
}

}  // namespace
}  // namespace pinfold::test
