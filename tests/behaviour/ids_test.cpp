// Whose the files are that a sandbox's users make, and the caller's groups and ids of any size.
#include <sys/stat.h>

#include <algorithm>
#include <csignal>

#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

constexpr gid_t kCrew = 61100;
constexpr const char* kForEveryone = R"(
[profiles.p]
callers = "*"
workspaces = "/"
execute = "allow"
backends = ["namespace", "docker"]
other_users = ["namespace", "docker"]
)";

/// "uid:gid mode", as on the host.
std::string ids_of(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return "absent";
  return fmt::format("{}:{} {:o}", status.st_uid, status.st_gid, status.st_mode & ALLPERMS);
}

/// A root daemon, and a caller who need not be root.
class CallersIds : public OnHosts {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    policy = kForEveryone;
    OnHosts::SetUp();
  }

  void call_as(uid_t uid, const std::vector<gid_t>& groups = {}) {
    wire.emplace(connect_as(daemon->socket(), uid, groups));
    workspace = daemon->home().folder(std::to_string(uid), uid);
  }

  void add_file(const std::string& name, uid_t uid, gid_t gid, mode_t mode = 0664) {
    write_text(workspace / name, "old\n");
    set_owner(workspace / name, uid, gid, mode);
  }
};
ON_HOSTS(CallersIds, Host{"namespace"}, Host{"docker"});

TEST_P(CallersIds, AnEditKeepsAGroupOfTheCallersAndSaysWhenItLosesAnother) {
  for (const uid_t caller : {kAlice, uid_t{0}}) {
    call_as(caller, {kCrew});
    add_file("ours", caller, kCrew);
    add_file("theirs", caller, kBob);
    const Json kept = exec("sed -i s/old/new/ ours && cp -p ours copy && cp -p /etc/passwd . && cat ours");
    EXPECT_EQ(out(kept), "new\n") << kept;
    EXPECT_THAT(kept["body"], Not(HasSubstr("lost its group")));
    EXPECT_EQ(ids_of(workspace / "ours"), fmt::format("{}:{} 664", caller, kCrew));
    EXPECT_EQ(ids_of(workspace / "copy"), ids_of(workspace / "ours"));
    EXPECT_THAT(exec("sed -i s/old/new/ theirs")["body"], HasSubstr("lost its group"));
    add_file("bobs", kBob, kBob, 0666);
    EXPECT_THAT(exec("sed -i s/old/new/ bobs")["body"], HasSubstr("lost its group"));
  }
}

TEST_P(CallersIds, ASharedRepositoryOfSeveralOwnersKeepsItsGroup) {
  call_as(0, {kCrew});
  // The folder's group is the repository's, and then only one of the caller's.
  for (const gid_t group : {kCrew, kAlice}) {
    workspace = daemon->home().folder(std::to_string(group), kAlice);
    set_owner(workspace, kAlice, group, 0755);
    fs::create_directories(workspace / "team/bobs");
    set_owner(workspace / "team", kBob, kCrew, 02775);
    set_owner(workspace / "team/bobs", kBob, kCrew, 02775);
    add_file("team/bobs/file", kBob, kCrew);
    const Json result = exec(
        "cd team; echo more >>bobs/file && git init -q --shared repo && cp -a bobs repo && chmod 770 "
        "repo/bobs && git -C repo add bobs");
    EXPECT_THAT(result, has({{"exit_code", 0}})) << err(result);
    EXPECT_EQ(ids_of(workspace / "team/repo/bobs"), fmt::format("{}:{} 2770", kAlice, kCrew));
    EXPECT_EQ(ids_of(workspace / "team/repo/.git/objects"), fmt::format("{}:{} 2775", kAlice, kCrew));
  }
}

TEST_P(CallersIds, OfAnySizeAreServed) {
  constexpr gid_t kHighGroup = 3'000'000'007;
  const std::string pinfold = install_programs(daemon->home());
  // The first is among the ids that sandboxes get.
  for (const uid_t id : {2'100'000'000U, 4'294'967'294U}) {
    workspace = daemon->home().folder(std::to_string(id), id);
    add_file("shared", kBob, kHighGroup, 0660);
    add_file("closed", id - 1, id - 1, 0660);
    const Finished done = run({.argv = {pinfold, "run", "--backend", GetParam().backend, "-c",
                                        "sed -i s/old/new/ shared && cat shared >own; cat own closed"},
                               .env = {"PINFOLD_SOCKET=" + daemon->socket().native()},
                               .cwd = workspace,
                               .uid = id,
                               .groups = {kHighGroup}});
    EXPECT_EQ(done.out, "new\n") << done.err;
    EXPECT_EQ(owner_of(workspace / "own"), id);
    EXPECT_EQ(ids_of(workspace / "shared"), fmt::format("{}:{} 660", id, kHighGroup));
  }
  wire.emplace(daemon->connect());
  EXPECT_THAT(exec("touch roots"), has({{"exit_code", 0}}));
  EXPECT_EQ(ids_of(workspace / "roots"), "4294967294:4294967294 644");
  // The supervisor's uid is no caller's, and nor is a sandbox's whose process cannot be seen to have it.
  for (const uid_t id : {2'013'265'920U, 2'100'000'001U}) {
    call_as(id);
    EXPECT_THAT(exec("true"), refused("POLICY_DENIED", "Pinfold uses itself"));
  }
}

TEST_P(CallersIds, EachOfManyGroupsCounts) {
  std::vector<gid_t> groups(300);
  std::ranges::generate(groups, [gid = 1'500'000'000U]() mutable { return gid += 2; });
  call_as(kAlice, groups);
  add_file("first", kBob, groups.front(), 0660);
  add_file("last", kBob, groups.back(), 0660);
  add_file("other", kBob, groups.back() - 1, 0660);
  EXPECT_EQ(out(exec("cat first last other")), "old\nold\n");
}

TEST_P(CallersIds, AnImagesRootWritesAsTheCallerAndCanGiveNothingAway) {
  call_as(kAlice, {kCrew});
  with_image = true;
  set_owner(workspace, GetParam().backend == "docker" ? kAlice : kBob, kCrew, 0770);
  const Json result = exec({{"user", "root"}, {"command", R"(
      git init -q repo && echo x >repo/file && git -C repo add file && mkdir -m 777 open && touch open/mine || exit
      for id in 1 1000 61002 65534 2013265921 2013266920; do
        chown $id open/mine; chgrp $id open/mine; setpriv --reuid $id --regid $id --keep-groups touch open/$id
      done
      chmod 6755 open/mine; install -m 4755 /bin/true open; exit 0)"}});
  EXPECT_THAT(result, has({{"exit_code", 0}})) << result;
  EXPECT_EQ(ids_of(workspace / "open/mine"), fmt::format("{0}:{0} 644", kAlice));
  EXPECT_EQ(run({.argv = {"/usr/bin/find", workspace, "-mindepth", "1", "(", "!", "-uid", "61001", "-o", "!",
                          "-gid", "61001", "-o", "-perm", "/6000", ")"}})
                .out,
            "");
  // A spare that was built for root is not one for another user.
  EXPECT_THAT(exec({{"user", "sandbox"}, {"command", "touch sandboxes"}}), has({{"exit_code", 0}}));
  const std::string box = create({{"user", "root"}});
  EXPECT_THAT(exec_in(box, {{"user", "root"}, {"command", "touch lasting"}}), has({{"exit_code", 0}}));
  EXPECT_EQ(owner_of(workspace / "lasting"), kAlice);
  EXPECT_THAT(exec_in(box, {{"user", "sandbox"}, {"command", "touch open/other"}})["body"],
              HasSubstr("Only one user"));
}

TEST_P(CallersIds, CopiesOfOtherUsersFilesAreTheCallers) {
  call_as(kAlice);
  with_image = true;
  add_file("bobs", kBob, kBob);
  const std::string copy =
      "mkdir $USER && cp -a bobs /etc/skel $USER && tar -c --owner 7 --group 8 bobs | tar -x -C $USER/skel";
  for (const Json& result : {exec_in(create(), copy), exec({{"user", "root"}, {"command", copy}})})
    EXPECT_THAT(result, has({{"exit_code", 0}})) << err(result);
  for (const char* path : {"sandbox/bobs", "sandbox/skel", "root/bobs", "root/skel/bobs"})
    EXPECT_THAT(ids_of(workspace / path), ::testing::StartsWith("61001:61001 ")) << path;
}

TEST_P(CallersIds, RootReadsAFolderThatOnlyTheCallersGroupMayEnter) {
  call_as(kAlice, {kCrew});
  with_image = true;
  exec("git init -q");
  add_file("shared", kBob, kCrew, 0660);
  set_owner(workspace, kBob, kCrew, 0770);
  const Json result = exec({{"user", "root"}, {"command", "cat shared; echo more >>.git/config"}});
  EXPECT_EQ(out(result), "old\n") << result;
  EXPECT_THAT(err(result), HasSubstr("Read-only file system"));
}

TEST_P(CallersIds, AnImagesRootInstallsAPackageWithSetIdFiles) {
  with_image = true;
  const Json result = exec({{"user", "root"}, {"command", R"(set -e
      mkdir -p p/DEBIAN p/usr/bin; cp /usr/bin/id p/usr/bin/demo; cp -r p /tmp; chmod 4755 /tmp/p/usr/bin/demo
      printf 'Package: demo\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: demo\n' >/tmp/p/DEBIAN/control
      dpkg-deb -b /tmp/p demo.deb >&2; apt-get -qq install ./demo.deb >&2; adduser --system ann >&2
      make='import os, sys; os.open(sys.argv[1], os.O_CREAT, 0o4755)'
      python3 -c "$make" /usr/bin/opened; ln -s /workspace/linked /tmp/link
      for path in opened /tmp/link /tmp/../workspace/opened; do python3 -c "$make" $path || true; done
      stat -c %a /usr/bin/demo /usr/bin/opened; id -gn ann; ls)"}});
  EXPECT_EQ(out(result), "4755\n4755\nnogroup\ndemo.deb\np\n") << err(result);
  EXPECT_EQ(out(exec({{"user", "nobody"}, {"command", "id -un"}, {"workspace", nullptr}})), "nobody\n");
}

using ImageFolders = Served;

TEST_F(ImageFolders, CanBeRenamed) {
  NEEDS_ROOT();
  const Json result =
      exec({{"image", kImage},
            {"user", "root"},
            {"command",
             R"(python3 -c 'import os; os.rename("/etc/skel", "/opt/moved")'; ls /opt/moved/.bashrc)"}});
  EXPECT_EQ(out(result), "/opt/moved/.bashrc\n") << err(result);
}

/// Alice's own daemon, on what looks like a host where she has an account.
class SubordinateIds : public ::testing::Test {
 protected:
  void SetUp() override {
    NEEDS_ROOT();
    NEEDS(fs::exists("/usr/bin/newuidmap"), "the package uidmap");
    workspace = home_.folder("workspace", kAlice);
  }
  void TearDown() override {
    if (!server_) return;
    server_->signal(SIGTERM);
    EXPECT_EQ(server_->wait(), 0);
    EXPECT_EQ(server_->err(), "");
  }

  void serve(const std::string& ranges) {
    write_text(home_.path() / "passwd",
               "root:x:0:0::/root:/bin/sh\nalice:x:61001:61001::/nonexistent:/bin/sh\n");
    write_text(home_.path() / "ranges", ranges);
    const fs::path own = home_.folder("own", kAlice);
    fs::create_directory(home_.path() / "images");
    server_.emplace(Launch{.argv = {"/usr/bin/unshare", "-m", "sh", "-ec", R"(
        chmod 644 passwd ranges; mount --bind passwd /etc/passwd; mount --bind "$2" images
        mount --bind ranges /etc/subuid; mount --bind ranges /etc/subgid
        exec setpriv --reuid 61001 --regid 61001 --groups 61100 "$0" serve --socket "$1/socket" \
          --state-dir "$1/state" --image-dir "$PWD/images")",
                                    install_programs(home_), own, kImageDir},
                           .cwd = home_.path()});
    ASSERT_TRUE(comes_to_listen(own / "socket")) << server_->err();
    wire.emplace(connect_as(own / "socket", kAlice));
  }

  Json as(const std::string& user, const std::string& command) {
    return wire->call("exec", {{"image", kImage},
                               {"workspace", workspace},
                               {"home", workspace},
                               {"user", user},
                               {"command", command}});
  }

  std::optional<Wire> wire;
  fs::path workspace;

 private:
  TempDir home_;
  std::optional<Process> server_;
};

TEST_F(SubordinateIds, OtherUsersFilesCountAgainstTheDiskLimit) {
  serve("alice:200000:65536\n");
  const auto limits_hit = [this](int mebibytes) {
    const std::string command = "mkdir /tmp/d; for f in /tmp/d/f /var/tmp/f; do fallocate -l " +
                                std::to_string(mebibytes) +
                                "M $f; done; chown -R nobody /tmp/d; chmod 0 /tmp/d";
    return wire->call("exec", {{"image", kImage},
                               {"user", "root"},
                               {"command", command},
                               {"limits", {{"disk_bytes", 8 << 20}}}})["limits_hit"];
  };
  EXPECT_EQ(limits_hit(3), Json::array());
  EXPECT_EQ(limits_hit(5), Json::array({"disk"}));
}

TEST_F(SubordinateIds, GiveAUsersDaemonRootAndOtherUsers) {
  serve("bob:100000:65536\nalice:300000:10\nalice:200000:65536\n");
  const Json root =
      as("root",
         "id -un; touch mine; chown 7:7 mine; setpriv --reuid nobody id -un; grep CapEff /proc/self/status");
  EXPECT_EQ(out(root), "root\nnobody\nCapEff:\t00000000000000eb\n") << root;
  EXPECT_EQ(ids_of(workspace / "mine"), "61001:61001 644");
  EXPECT_EQ(out(as("nobody", "id -un")), "nobody\n");

  const Json box = wire->call("sandbox.create", {{"image", kImage}, {"workspace", workspace}})["sandbox"];
  EXPECT_EQ(out(wire->call(
                "exec", {{"sandbox", box}, {"command", "touch own; id -un; grep CapPrm /proc/self/status"}})),
            "sandbox\nCapPrm:\t0000000000000000\n");
  EXPECT_EQ(ids_of(workspace / "own"), "61001:61001 644");
  EXPECT_EQ(out(wire->call("exec", {{"sandbox", box}, {"user", "root"}, {"command", "id -un"}})), "root\n");
}

TEST_F(SubordinateIds, DoNotKeepTheGuardOut) {
  serve("61001:200000:65536\n");
  const Json result = as("root", "chmod 777 .; setpriv --reuid 7 mkdir -p .local/bin; chmod 700 .");
  EXPECT_EQ(owner_of(workspace / ".local"), 200006U) << result;
  EXPECT_FALSE(fs::exists(workspace / ".local/bin"));
}

TEST_F(SubordinateIds, WithoutThemThereIsRootAloneAndTheRemedy) {
  serve("bob:100000:65536\n");
  EXPECT_EQ(out(as("root", "id -un; touch mine")), "root\n");
  EXPECT_EQ(ids_of(workspace / "mine"), "61001:61001 644");
  EXPECT_EQ(out(as("sandbox", "id -un")), "sandbox\n");
  EXPECT_THAT(as("nobody", "true"), refused("COMMAND_UNAVAILABLE", "/etc/subuid"));
}

TEST_F(SubordinateIds, NeverIncludeTheUsersGroupsSoAnEditSaysThatItLostOne) {
  serve("");
  write_text(workspace / "shared", "old\n");
  set_owner(workspace / "shared", kBob, kCrew, 0664);
  const auto body = [&](const char* command) {
    return wire->call("exec", {{"workspace", workspace}, {"command", command}})["body"];
  };
  EXPECT_THAT(body("echo more >>shared; echo old >own; sed -i s/old/new/ own"),
              Not(HasSubstr("lost its group")));
  EXPECT_THAT(body("sed -i s/old/new/ shared"), HasSubstr("lost its group"));
}

}  // namespace
}  // namespace pinfold::test
