#include <fmt/format.h>

#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class Lasting : public OnHosts {
 protected:
  void SetUp() override {
    OnHosts::SetUp();
    if (wire) box = create();
  }

  Json in(const Json& params) { return exec_in(box, params); }
  Json on_box(const std::string& method) { return wire->call(method, {{"sandbox", box}}); }
  Json listed() { return wire->call("sandbox.list", Json::object())["sandboxes"]; }
  /// Starts `service` in the background.
  void start_service() {
    in(fmt::format("setsid {0} & until pgrep -xf '{0}' >/dev/null; do :; done", service));
    ASSERT_EQ(count_processes(service), 1);
  }

  std::string box;
  std::string service = unique_sleep();
};
ON_EVERY_BACKEND(Lasting);

using Story = Lasting;
ON_ISOLATING_BACKENDS(Story);

TEST_P(Story, TwoClientsShareASandboxThroughATimeoutAStopAndAClose) {
  Wire second = daemon->connect();
  const Json fetch{{"sandbox", box},
                   {"argv",
                    {"python3", "-c",
                     "import urllib.request as u; "
                     "print(u.urlopen('http://localhost:8000/in.csv').read().decode(), end='')"}}};
  const std::string table = "item,n\na,3\nb,4\nc,5\n";
  wire->call("file.write", {{"sandbox", box}, {"path", "in.csv"}, {"text", table}});
  EXPECT_THAT(in("echo kept >/tmp/note; echo kept >~/note; python3 -m http.server 8000 &"),
              has({{"exit_code", 0}}));
  ASSERT_TRUE(eventually([&] { return out(second.call("exec", fetch)) == table; }));

  EXPECT_THAT(in({{"command", service}, {"timeout_seconds", 0.2}}), has({{"status", "timed_out"}}));
  EXPECT_EQ(out(second.call("exec", fetch)), table);

  EXPECT_THAT(on_box("sandbox.stop"), has({{"state", "stopped"}}));
  EXPECT_THAT(err(second.call("exec", fetch)), HasSubstr("URLError"));
  EXPECT_EQ(out(in("cat /tmp/note ~/note")), "kept\nkept\n");

  in(R"(python3 -c 'import csv, json; r = list(csv.DictReader(open("in.csv"))); print(json.dumps({"rows": len(r), "total": sum(int(x["n"]) for x in r)}))' >report.json)");
  const Json artifact = wire->call("artifact.publish", {{"sandbox", box}, {"path", "report.json"}});
  EXPECT_THAT(artifact, has({{"name", "report.json"}, {"media_type", "application/json"}}));

  start_service();
  const bool container = GetParam().backend == "docker";
  const pid_t init =
      container ? std::stoi(docker({"inspect", "--format={{.State.Pid}}", daemon->containers().at(0)}))
                : child_named(daemon->helper("pinfold-launcher"), "pinfold-init");
  const auto cgroups = has_cgroups() ? cgroups_of(init) : std::vector<fs::path>();
  EXPECT_EQ(on_box("sandbox.close"), Json::object());
  EXPECT_EQ(count_processes(service), 0);
  EXPECT_FALSE(fs::exists(fmt::format("/proc/{}", init)));
  for (const fs::path& group : cgroups) EXPECT_FALSE(fs::exists(group)) << group;
  EXPECT_THAT(read_text("/proc/self/mountinfo"), Not(HasSubstr(workspace)));
  EXPECT_TRUE(!container || daemon->containers().empty());
  EXPECT_EQ(read_text(workspace / "report.json"), "{\"rows\": 3, \"total\": 12}\n");
  EXPECT_EQ(second.read_artifact(artifact), read_text(workspace / "report.json"));
}

TEST_P(Lasting, EachCommandIsANewShellAndTheSandboxOutlivesItsConnection) {
  start_service();
  in("export A=1; mkdir d; cd d; touch f");
  wire.emplace(daemon->connect());
  EXPECT_EQ(out(in("echo \"[$A]\" d/*")), "[] d/f\n");
  EXPECT_EQ(count_processes(service), 1);
  EXPECT_THAT(listed().at(0), has({{"sandbox", box}, {"state", "running"}, {"workspace", workspace}}));
  EXPECT_THAT(in({{"command", "true"}, {"network", "none"}}),
              refused("INVALID_REQUEST", "network cannot go with sandbox"));
  EXPECT_THAT(in({{"argv", {"no-such-program"}}}), has({{"os_error", "ENOENT"}}));
}

TEST_P(Lasting, AServiceMayGoOnWritingToItsOutput) {
  EXPECT_EQ(out(in("(until [ -e go ]; do sleep 0.01; done; head -c 3M /dev/zero && echo >&2 && touch ready) "
                   "& echo started")),
            "started\n");
  EXPECT_EQ(out(in("touch go")), "");
  await_ready();
}

TEST_P(Lasting, ADeadlineOrCancelEndsOneTreeAndSparesTheRest) {
  start_service();
  const int spared = start_in(box, {{"command", "cat"}, {"stdin_open", true}});
  const std::string doomed = unique_sleep();
  const std::string tree = fmt::format("trap '' TERM; (setsid {0} &); setsid {0} & touch ready; {0}", doomed);
  const int cancelled = start_in(box, tree);
  await_ready();
  wire->call("cancel", {{"request", cancelled}});
  EXPECT_THAT(wire->wait(cancelled), has({{"status", "cancelled"}}));
  EXPECT_THAT(in({{"command", tree}, {"timeout_seconds", 0.2}}), has({{"status", "timed_out"}}));
  EXPECT_EQ(count_processes(doomed), 0);
  EXPECT_EQ(count_processes(service), 1);
  wire->call("exec.stdin", {{"request", spared}, {"text", "alive"}, {"eof", true}});
  EXPECT_EQ(out(wire->wait(spared)), "alive");
}

TEST_P(Lasting, StopRepliesAfterTheOldCallsAndReplaysNothing) {
  start_service();
  const int running = start_in(box, "echo so far; echo once >>log; touch ready; " + unique_sleep());
  await_ready();
  const int first = wire->start("sandbox.stop", {{"sandbox", box}});
  const int next = start_in(box, "cat log");
  const int second = wire->start("sandbox.stop", {{"sandbox", box}, {"generation", 1}});
  wire->wait(first);
  ASSERT_TRUE(wire->answered(running));
  EXPECT_EQ(count_processes(service), 0);
  EXPECT_THAT(
      wire->wait(running),
      has({{"status", "environment_interrupted"}, {"generation", 1}, {"stdout", {{"text", "so far\n"}}}}));
  EXPECT_THAT(wire->wait(second), has({{"sandbox", box}}));
  EXPECT_THAT(wire->wait(next), has({{"generation", 2}, {"stdout", {{"text", "once\n"}}}}));

  start_service();
  EXPECT_THAT(wire->call("sandbox.stop", {{"sandbox", box}, {"generation", 1}}), has({{"state", "running"}}));
  EXPECT_EQ(count_processes(service), 1);
}

TEST_P(Lasting, CloseInterruptsAndCanBeRepeated) {
  const int running = start_in(box, "touch ready; " + service);
  await_ready();
  wire->start("sandbox.stop", {{"sandbox", box}});
  EXPECT_EQ(on_box("sandbox.close"), Json::object());
  ASSERT_TRUE(wire->answered(running));
  EXPECT_THAT(wire->wait(running), has({{"status", "environment_interrupted"}}));
  EXPECT_EQ(on_box("sandbox.close"), Json::object());
  EXPECT_THAT(in("true"), refused("NOT_FOUND", box));
  EXPECT_THAT(wire->call("sandbox.close", {{"sandbox", "never"}}), refused("NOT_FOUND"));
  EXPECT_TRUE(listed().empty());
}

// The command's parent is its own reaper.
TEST_P(Lasting, ACommandThatKillsItsReaperStopsTheSandbox) {
  start_service();
  const std::string stray = unique_sleep();
  EXPECT_THAT(in(fmt::format("setsid {0} & sleep 0.1; kill -KILL $PPID; {0}", stray)),
              has({{"status", "environment_interrupted"}}));
  EXPECT_EQ(count_processes(stray) + count_processes(service), 0);
  EXPECT_THAT(in("kill -STOP $PPID; exit 3"), has({{"exit_code", 3}, {"generation", 2}}));
}

TEST_P(Lasting, LimitsAreSharedButEachHitIsItsOwnCommands) {
  NEEDS(GetParam().backend == "docker" || has_cgroups(), "cgroups that the daemon can use");
  box = create({{"limits", {{"memory_bytes", 32 << 20}}}, {"command_timeout_seconds", 3}});
  start_service();
  EXPECT_THAT(in({{"argv", {"dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"}}}),
              has({{"status", "out_of_memory"}}));
  EXPECT_THAT(in({{"command", "kill -KILL $$"}, {"timeout_seconds", 60}}),
              has({{"status", "signalled"},
                   {"limits_hit", Json::array()},
                   {"deadline_source", "sandbox"},
                   {"enforced", {{"memory_bytes", 32 << 20}}}}));
  EXPECT_EQ(count_processes(service), 1);
}

TEST_P(Lasting, ATightCpuQuotaCostsNeitherItsServicesNorItsLife) {
  NEEDS(GetParam().backend == "docker" || has_cgroups(), "cgroups that the daemon can use");
  box = create({{"limits", {{"cpus", 0.1}}}});
  start_service();
  const std::string busy =
      "mkfifo go; for i in $(seq 40); do (: <go; i=0; while [ $((i += 1)) -lt 300000 ]; do :; done) & done; "
      "exec 3>go; : >ready; wait";
  const int id = start_in(box, "trap '' TERM; " + busy);
  await_ready();
  wire->call("cancel", {{"request", id}});
  EXPECT_THAT(wire->wait(id), has({{"status", "cancelled"}}));
  EXPECT_EQ(count_processes(service), 1);
  start_in(box, "rm go; " + busy);
  await_ready();
  EXPECT_THAT(on_box("sandbox.stop"), has({{"state", "stopped"}}));
}

TEST_P(Lasting, AnIdleSandboxExpiresButABusyOneDoesNot) {
  on_box("sandbox.close");
  box = create({{"idle_timeout_seconds", 1}, {"workspace", nullptr}});
  const Json result = in(service + " & sleep 1.3; printf $PWD");
  EXPECT_THAT(result, has({{"exit_code", 0}}));
  EXPECT_TRUE(eventually([&] { return listed().empty() && count_processes(service) == 0; }));
  EXPECT_TRUE(out(result) == "/workspace" || eventually([&] { return !fs::exists(out(result)); }));
}

TEST_P(Lasting, NoServiceOutlivesTheDaemon) {
  start_service();
  ::kill(daemon->helper("pinfold-supervisor"), SIGKILL);
  daemon->wait();
  EXPECT_TRUE(eventually([&] { return count_processes(service) == 0; }));
}

TEST_P(Lasting, ABorrowerHasItsOwnCwdAndCanWidenNothing) {
  in("mkdir sub; echo inner >sub/f");
  const std::string child = wire->call(
      "sandbox.borrow",
      {{"sandbox", box}, {"cwd", "sub"}, {"writes", "deny"}, {"command_timeout_seconds", 30}})["sandbox"];
  EXPECT_THAT(exec_in(child, "cat f"),
              has({{"stdout", {{"text", "inner\n"}}}, {"deadline_source", "sandbox"}}));
  EXPECT_THAT(wire->call("file.read", {{"sandbox", child}, {"path", "f"}}), has({{"file_bytes", 6}}));
  EXPECT_THAT(wire->call("file.write", {{"sandbox", child}, {"path", "f"}, {"text", ""}}),
              refused("POLICY_DENIED"));
  EXPECT_THAT(exec_in(child, {{"command", "true"}, {"backend", "native"}}),
              refused("INVALID_REQUEST", "backend"));
  EXPECT_THAT(exec_in(child, {{"command", "true"}, {"user", "root"}}), refused("POLICY_DENIED", "borrowed"));
  EXPECT_THAT(wire->call("sandbox.borrow", {{"sandbox", child}, {"writes", "allow"}}),
              refused("POLICY_DENIED"));
  EXPECT_THAT(wire->call("sandbox.borrow", {{"sandbox", child}, {"command_timeout_seconds", 31}}),
              refused("POLICY_DENIED"));
  EXPECT_THAT(wire->call("sandbox.stop", {{"sandbox", child}}), refused("POLICY_DENIED"));
  const std::string grandchild = wire->call("sandbox.borrow", {{"sandbox", child}})["sandbox"];
  EXPECT_THAT(err(exec_in(grandchild, "echo >f")), HasSubstr("Permission denied"));
  wire->call("sandbox.close", {{"sandbox", child}});
  EXPECT_THAT(exec_in(grandchild, "true"), refused("NOT_FOUND"));
  EXPECT_EQ(out(in("cat sub/f")), "inner\n");
}

TEST_P(Lasting, DeniedWritesAreDeniedByTheKernelInEveryForm) {
  const std::string attempts = R"py(
import os, tempfile
forms = dict(
    write=lambda: open("f", "a"), create=lambda: open("new", "w"), mkdir=lambda: os.mkdir("d"),
    symlink=lambda: os.symlink("f", "s"), link=lambda: os.link("f", "l"), chmod=lambda: os.chmod("f", 0o600),
    fchmod=lambda: os.fchmod(os.open("f", os.O_RDONLY), 0o640), chown=lambda: os.chown("f", -1, os.getgid()),
    utime=lambda: os.utime("f"), xattr=lambda: os.setxattr("f", "user.a", b"b"), truncate=lambda: os.truncate("f", 1),
    read_truncate=lambda: os.open("f", os.O_RDONLY | os.O_TRUNC),
    reopen=lambda: open(f"/proc/self/fd/{os.open('f', os.O_RDONLY)}", "w"),
    rename=lambda: os.rename("f", "g"), unlink=lambda: os.unlink("other"))
for name, form in forms.items():
    try: form(); print(name)
    except PermissionError: pass
with tempfile.TemporaryFile(dir="/tmp") as scratch, open("/dev/stdout", "a") as out: scratch.write(b"x"); out.write("scratch\n")
)py";
  in("echo text >f; touch other");
  const std::string child = wire->call("sandbox.borrow", {{"sandbox", box}, {"writes", "deny"}})["sandbox"];
  const Json denied = exec_in(child, {{"argv", {"python3", "-uc", attempts}}});
  EXPECT_EQ(out(denied), "scratch\n") << err(denied);
  EXPECT_EQ(read_text(workspace / "f"), "text\n");
  if (GetParam().backend != "native") {
    EXPECT_THAT(err(exec_in(child, "echo >~/.profile")), HasSubstr("Permission denied"));
  }
  EXPECT_EQ(out(in({{"argv", {"python3", "-uc", attempts}}})),
            "write\ncreate\nmkdir\nsymlink\nlink\nchmod\nfchmod\nchown\nutime\nxattr\ntruncate\nread_"
            "truncate\nreopen\nrename\nunlink\nscratch\n");
}

}  // namespace
}  // namespace pinfold::test
