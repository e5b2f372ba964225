// Images, and the users in them.

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Images : public OnHosts {
 protected:
  void SetUp() override {
    OnHosts::SetUp();
    if (wire) NEEDS_ROOT();
    if (wire) serve({.flags = {"--allow-docker-root"}}, GetParam().backend);
  }

  static Json as(const std::string& user, const std::string& command) {
    return {{"command", command}, {"user", user}};
  }
};
ON_HOSTS(Images, Host{"namespace", false, true}, Host{"docker"});

TEST_P(Images, TheBaseImageHasItsTools) {
  const Json result = exec(
      "for tool in bash python python3 pip node git rg cc ps adduser; do command -v $tool >/dev/null || echo "
      "no $tool; done; find /usr -perm /6000 -type f; python -m venv ~/v --without-pip && echo venv");
  EXPECT_EQ(out(result), "venv\n") << err(result);
}

TEST_P(Images, RootCanAddAUserAndItsChangesLastButStayPrivate) {
  const std::string box = create();
  const Json added = exec_in(
      box,
      as("root",
         "adduser -q --disabled-password --gecos '' ann && echo changed >/usr/bin/mine && rm /usr/bin/rg"));
  EXPECT_THAT(added, has({{"exit_code", 0}})) << err(added);
  wire->call("sandbox.stop", {{"sandbox", box}});
  Json as_ann = as("ann", "id -un; echo $HOME; id -Gn; cat /usr/bin/mine");
  as_ann["cwd"] = "/";
  EXPECT_EQ(out(exec_in(box, as_ann)), "ann\n/home/ann\nann users\nchanged\n");
  EXPECT_THAT(exec_in(box, as("nosuch", "true")), refused("NOT_FOUND", "nosuch"));
  EXPECT_EQ(out(exec("id ann; cat /usr/bin/mine; ls /usr/bin/rg")), "/usr/bin/rg\n");
}

TEST_P(Images, OnlyRootKeepsCapabilitiesAndOnlySix) {
  const std::string look = "id -un; grep -E '^Cap(Prm|Eff)|NoNewPrivs' /proc/self/status | cut -f2 | uniq";
  const std::string box = create();
  EXPECT_EQ(out(exec_in(box, as("0", look))), "root\n00000000000000eb\n1\n");
  EXPECT_EQ(out(exec_in(box, look + "; kill -KILL $PPID; touch /etc/x mine; ls")),
            "sandbox\n0000000000000000\n1\nmine\n");
  EXPECT_THAT(wire->call("file.write", {{"sandbox", box}, {"path", "/etc/x"}, {"text", ""}}),
              has({{"os_error", "EACCES"}}));
  EXPECT_EQ(
      out(exec_in(box, as("root", "ls /proc/1/fd/0/ /proc/$PPID/cwd/; chmod u+s mine || echo refused"))),
      "refused\n");
  EXPECT_EQ(out(exec("grep CapPrm /proc/1/status")), "CapPrm:\t0000000000000000\n");
}

TEST_P(Images, ADeadlineEndsAnotherUsersProcesses) {
  const std::string sleeper = unique_sleep();
  Json params = as("root", "su nobody -s /bin/sh -c 'cd /; setsid " + sleeper + "' & " + sleeper);
  params["timeout_seconds"] = 0.5;
  EXPECT_THAT(exec_in(create(), params), has({{"status", "timed_out"}}));
  EXPECT_EQ(count_processes(sleeper), 0);
}

TEST_P(Images, AMissingOneIsRefusedWithTheRemedy) {
  EXPECT_THAT(exec({{"command", "true"}, {"image", "pinfold-missing:1"}}),
              refused("COMMAND_UNAVAILABLE", "./dev image"));
  for (const char* name : {"/etc", "../x", "a/../b", "a?b", ""}) {
    EXPECT_THAT(exec({{"command", "true"}, {"image", name}}), refused("INVALID_REQUEST", "image")) << name;
  }
}

using Users = Served;

TEST_F(Users, NeedAnImageAndOnDockerAnExpressPermission) {
  NEEDS_ROOT();
  EXPECT_THAT(exec({{"command", "true"}, {"user", "root"}}), refused("INVALID_REQUEST", "image"));
  EXPECT_THAT(exec({{"command", "true"}, {"user", "root"}, {"backend", "docker"}}),
              refused("POLICY_DENIED", "--allow-docker-root"));
}

TEST_F(Users, RootInANamespaceSandboxIsNotRootOnTheHost) {
  NEEDS_ROOT();
  start_and_await_ready(
      {{"command", "touch ready; cat"}, {"user", "root"}, {"image", kImage}, {"stdin_open", true}});
  const pid_t init = child_named(daemon->helper("pinfold-launcher"), "pinfold-init");
  EXPECT_THAT(status_field(child_named(init, "cat"), "Uid"), ::testing::MatchesRegex("(2[0-9]{9}\t?){4}"));
}

TEST_F(Users, ImagesCannotBeChangedFromASandboxOrReachedByALink) {
  const TempDir other;
  fs::create_symlink("/etc", other.folder("images") / "link");
  serve({.flags = {"--image-dir", other.path() / "images"}});
  EXPECT_EQ(out(exec({{"command", "find . -mindepth 1; mkdir images/new || mv images moved || echo held"},
                      {"workspace", other.path()}})),
            "./images\nheld\n");
  EXPECT_THAT(exec({{"command", "true"}, {"image", "link"}}), refused("COMMAND_UNAVAILABLE", "with no link"));
}

TEST_F(Users, AUsersDaemonRunsAnImageAsItsOneUser) {
  NEEDS_ROOT();
  const TempDir images;
  const fs::path root = images.folder("tiny", kAlice, 0755);
  fs::copy(program("pinfold-init"), root / "static-program");
  serve({.uid = kAlice, .flags = {"--image-dir", images.path()}});
  const std::string box = create({{"image", "tiny"}});
  EXPECT_THAT(wire->call("file.write", {{"sandbox", box}, {"path", "/opt/new"}, {"text", "x"}}),
              has({{"file_bytes", 1}}));
  EXPECT_THAT(wire->call("file.read", {{"sandbox", box}, {"path", "/static-program"}, {"max_bytes", 3}}),
              has({{"base64", "f0VM"}}));
  EXPECT_FALSE(fs::exists(root / "opt"));
  EXPECT_THAT(exec({{"command", "true"}, {"image", "tiny"}, {"user", "nobody"}}),
              refused("COMMAND_UNAVAILABLE", "/etc/subuid"));
}

TEST_F(Users, AChangedImageIsNotServedStaleFromTheStock) {
  NEEDS_ROOT();
  const TempDir images;
  const fs::path root = images.folder("tiny", 0, 0755);
  fs::create_directory(root / "etc");
  write_text(root / "etc/passwd", "root:x:0:0::/:\n");
  serve({.flags = {"--image-dir", images.path()}});
  const auto as = [&](const char* user) {
    return exec({{"argv", {"/absent"}}, {"image", "tiny"}, {"user", user}});
  };
  ASSERT_TRUE(eventually([&] { return as("root")["stock"] == "sandbox"; }));
  ::usleep(100'000);
  write_text(root / "etc/passwd", "root:x:0:0::/:\nann:x:7:7::/:\n");
  EXPECT_FALSE(as("ann").contains("refused"));
}

TEST_F(Users, WhatAnImageHasAtTheSandboxesOwnPlacesGivesWay) {
  NEEDS_ROOT();
  for (const uid_t owner : {uid_t{0}, kAlice}) {
    const TempDir images;
    const fs::path root = images.folder("exported", owner, 0755);
    for (const char* folder : {"dev/fd", "dev/zero", "home", "proc/1", "var"})
      fs::create_directories(root / folder);
    for (const char* file : {"dev/console", "dev/ptmx", "dev/pts"}) write_text(root / file, "");
    for (const char* link :
         {"dev/null", "dev/shm", "dev/stdin", "home/sandbox", "tmp", "var/tmp", "workspace"})
      fs::create_symlink("/nowhere", root / link);
    serve({.uid = owner, .flags = {"--image-dir", images.path()}});
    const std::string box = create({{"image", "exported"}});
    for (const char* path :
         {"/dev/shm/new", "/home/sandbox/new", "/tmp/new", "/var/tmp/new", "/workspace/new"}) {
      EXPECT_THAT(wire->call("file.write", {{"sandbox", box}, {"path", path}, {"text", "x"}}),
                  has({{"file_bytes", 1}}))
          << path;
    }
    EXPECT_THAT(wire->call("file.read", {{"sandbox", box}, {"path", "/dev/console"}}),
                has({{"os_error", "ENOENT"}}));
  }
}

}  // namespace
}  // namespace pinfold::test
