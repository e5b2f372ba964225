// What a shared folder does not give a command: set-id files, the host's sockets, and a home's private files.
#include <sys/socket.h>
#include <sys/un.h>

#include <fmt/format.h>

#include "base/error.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class SetId : public OnHosts {
 protected:
  std::string probe(const std::string& name, const std::string& folder = ".") {
    if (!fs::exists(workspace / "probe")) fs::copy(PINFOLD_PROBE, workspace / "probe");
    if (box_.empty()) box_ = create();
    return out(exec_in(box_, fmt::format("cd {}; /workspace/probe {} | tr -d '\n'", folder, name)));
  }
  [[nodiscard]] std::string set_id_files() const {
    return run({.argv = {"/usr/bin/find", workspace, "-type", "f", "-perm", "/6000"}}).out;
  }

 private:
  std::string box_;
};
ON_ISOLATING_BACKENDS(SetId);

TEST_P(SetId, NoCallMakesSuchAFileOnTheHost) {
  EXPECT_EQ(probe("fchmod"), "ok");
  for (const char* name : {"fchmod-setuid", "fchmodat-setgid", "open-setuid", "tmpfile-setuid",
                           "creat-setuid", "mknod-setuid", "openat2-setuid"})
    EXPECT_EQ(probe(name), "EPERM") << name;
  EXPECT_NE(probe("fchmodat2-setuid"), "ok");
  exec(
      "cp probe /tmp/own; chmod u+s /tmp/own; cp -p /tmp/own copied; mv /tmp/own moved; ln -s "
      "/workspace/plain /tmp/link; chmod 6755 /tmp/link /proc/self/fd/3 3<plain");
  EXPECT_EQ(set_id_files(), "");
}

TEST_P(SetId, FoldersTheSandboxesOwnFilesAndOpenat2GoOnWorking) {
  EXPECT_EQ(probe("openat2"), "ok");
  EXPECT_EQ(probe("openat2-path"), "ok");
  EXPECT_EQ(probe("openat2-create"), "ok");
  EXPECT_EQ(fs::status(workspace / "by-openat2").permissions(), fs::perms(0644));
  EXPECT_EQ(probe("openat2-beneath"), "EXDEV");
  EXPECT_EQ(probe("fchmod-setuid", "/tmp"), "ok");
  EXPECT_EQ(
      out(exec("mkdir team; chmod 2775 team; mkdir team/sub; chmod o-rx team; git init -q --shared repo; "
               "cp -a team copy; stat -c %a team team/sub copy repo/.git/objects")),
      "2770\n2755\n2770\n2775\n");
}

TEST_P(SetId, ACommandThatMayNotWriteIsNotHelpedToOpenSuchAFile) {
  fs::copy(PINFOLD_PROBE, workspace / "probe");
  const std::string box = create();
  const Json reader = wire->call("sandbox.borrow", {{"sandbox", box}, {"writes", "deny"}})["sandbox"];
  const std::string command = "cd; /workspace/probe open-setuid";
  EXPECT_EQ(out(exec_in(reader, command)), "EPERM\n");
  EXPECT_EQ(out(exec_in(box, command)), "ok\n");
}

TEST_P(SetId, ThePermitIsForOrdinaryCallersAlone) {
  const Json result = exec({{"command", "touch file; chmod u+s file"}, {"permit", {"set_id"}}});
  EXPECT_EQ(result.contains("refused"), daemon->uid() == 0) << result;
  EXPECT_EQ(set_id_files().empty(), daemon->uid() == 0);
}

class HostSockets : public OnHosts {
 protected:
  void listen_at(const fs::path& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.native().copy(address.sun_path, sizeof address.sun_path - 1);
    const int socket = listeners_.emplace_back(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
    base::check(::bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
    base::check(::listen(socket, 8), "listen");
    set_owner(path, daemon->uid(), daemon->uid(), 0777);
  }
  static std::string connect_to(const std::string& path) {
    return fmt::format(
        R"(python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("{}"); print("in")')", path);
  }

 private:
  std::vector<base::Fd> listeners_;
};
ON_ISOLATING_BACKENDS(HostSockets);

TEST_P(HostSockets, AreOutOfReachWithoutThePermit) {
  exec("mkdir -p a/b");
  exec(":");  // A spare is now built, before the socket is there.
  listen_at(workspace / "a/b/service");
  EXPECT_EQ(out(exec("ln a/b/service link; " + connect_to("a/b/service") + "; " + connect_to("link"))), "");
  EXPECT_EQ(out(exec({{"command", connect_to("a/b/service")}, {"permit", {"sockets"}}})), "in\n");
  if (GetParam().backend == "docker") return;
  EXPECT_EQ(out(exec({{"command", connect_to(workspace / "a/b/service")},
                      {"workspace", nullptr},
                      {"read_only_paths", {workspace / "a"}}})),
            "");
}

TEST_P(HostSockets, ThatComeLaterAreOutOfReachButTheSandboxesOwnAreNot) {
  const std::string box = create();
  exec_in(box, R"(python3 -c '
import os, socket, time
own = socket.socket(socket.AF_UNIX); own.bind("own"); own.listen()
if not os.fork(): time.sleep(170)')");
  listen_at(workspace / "later");
  EXPECT_EQ(out(exec_in(box, connect_to("later"))), "");
  EXPECT_EQ(out(exec_in(box, connect_to("own"))), "in\n");
}

class Home : public OnHosts {
 protected:
  void SetUp() override {
    OnHosts::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    exec(
        "mkdir -p me/.ssh me/.config/gh; cd me; echo key | tee .ssh/id .netrc .config/gh/hosts.yml; echo "
        "mine | tee .bashrc notes");
  }
  Json at_home(const std::string& command, Json params = Json::object()) {
    params.update({{"command", "cd me; " + command}, {"home", workspace / "me"}});
    return exec(params);
  }
};
ON_ISOLATING_BACKENDS(Home);

TEST_P(Home, ItsCredentialsAreHiddenWithoutThePermit) {
  const std::string read = "mv .config c; cat .ssh/id .netrc .config/gh/hosts.yml c/gh/hosts.yml notes";
  EXPECT_EQ(out(at_home(read)), "mine\n");
  EXPECT_EQ(out(at_home(read, {{"permit", {"credentials"}}})), "key\nkey\nkey\nmine\n");
}

TEST_P(Home, ItsStartUpFilesCannotBeChangedOrAdded) {
  const Json result = at_home("echo theirs >>.bashrc; rm .bashrc; echo theirs >.profile; echo more >>notes");
  EXPECT_EQ(read_text(workspace / "me/.bashrc"), "mine\n");
  EXPECT_EQ(read_text(workspace / "me/notes"), "mine\nmore\n");
  EXPECT_FALSE(fs::exists(workspace / "me/.profile"));
  EXPECT_THAT(result["body"], HasSubstr("me/.profile.pinfold-aside-"));
}

TEST_P(Home, ClosingItDoesNotKeepTheGuardOut) {
  EXPECT_EQ(at_home("echo theirs >.zshrc; chmod 600 .")["exit_code"], 0);
  fs::permissions(workspace / "me", fs::perms::owner_all);
  EXPECT_FALSE(fs::exists(workspace / "me/.zshrc"));
}

TEST_P(Home, KeysThatTheHostMakesBesideAServiceStayInPlaceAndHidden) {
  fs::remove_all(workspace / "me/.ssh");
  const std::string box = create({{"home", workspace / "me"}});
  exec_in(box, unique_sleep() + " &");
  fs::create_directories(workspace / "me/.ssh");
  write_text(workspace / "me/.ssh/id", "key");
  EXPECT_EQ(out(exec_in(box, "cat me/.ssh*/id")), "");
  EXPECT_EQ(read_text(workspace / "me/.ssh/id"), "key");
}

TEST_P(Home, ACredentialThatTheHostReplacesOrAddsStaysHidden) {
  const std::string box = create({{"home", workspace / "me"}});
  exec_in(box, ":");
  for (const char* name : {"me/.netrc", "me/.pgpass"}) {
    write_text(workspace / "new", "key");
    set_owner(workspace / "new", daemon->uid(), daemon->uid(), 0600);
    fs::rename(workspace / "new", workspace / name);
  }
  EXPECT_EQ(out(exec_in(box, "cd me; cat .netrc .pgpass notes")), "mine\n");
}

using GroupFiles = Served;

TEST_F(GroupFiles, InSystemFoldersAreNotShownUnderARootDaemon) {
  NEEDS_ROOT();
  const fs::path shown = daemon->home().folder("shown", 0, 0755);
  // The daemon gets an /opt of its own.
  write_text(shown / "team", "team\n");
  set_owner(shown / "team", 0, kBob, 0640);
  write_text(shown / "all", "all\n");
  write_text(
      daemon->home().path() / "policy.toml",
      "[profiles.p]\ncallers = \"*\"\nworkspaces = \"/\"\nexecute = \"allow\"\npermits = \"group_files\"");
  const fs::path socket = shown.parent_path() / "socket";
  Process server(
      {.argv =
           {"/usr/bin/unshare", "-m", "sh", "-c",
            R"(mount --bind "$1" /opt && exec "$0" serve --socket "$2" --state-dir state --policy policy.toml)",
            program(), shown, socket},
       .cwd = daemon->home().path()});
  ASSERT_TRUE(comes_to_listen(socket)) << server.err();
  Wire member(connect_as(socket, kAlice, {kBob}));
  const fs::path project = daemon->home().folder("project", kAlice);
  fs::copy(shown / "team", project / "team");
  set_owner(project / "team", 0, kBob, 0640);
  Json params{{"command", "cat /opt/team /opt/all team"}, {"workspace", project}};
  EXPECT_EQ(out(member.call("exec", params)), "all\nteam\n");
  params["permit"] = {"group_files"};
  EXPECT_EQ(out(member.call("exec", params)), "team\nall\nteam\n");
  server.signal(SIGTERM);
  EXPECT_EQ(server.wait(), 0);
}

}  // namespace
}  // namespace pinfold::test
