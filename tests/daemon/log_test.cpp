// What the daemon records, and when.
#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>
#include <list>

#include <fmt/format.h>

#include "audit/reader.hpp"
#include "base/files.hpp"
#include "base/sha256.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using ::testing::ElementsAre;

std::string with_audit(const std::string& keys) {
  return "[profiles.p]\ncallers = \"$self\"\nworkspaces = \"%home%\"\nexecute = \"allow\"\n[audit]\n" + keys +
         "\n";
}

class Log : public Served {
 protected:
  [[nodiscard]] std::string whole_text() const {
    std::string text;
    for (const fs::path& file : log_files_in(daemon->state())) text += read_text(file);
    return text;
  }
  void expect_intact() {
    const Finished verdict = daemon->audit({"verify"});
    EXPECT_EQ(verdict.code, 0) << verdict.out << verdict.err;
  }
  /// As a full disk would: the write that reaches the limit is torn, and later ones fail.
  void limit_file_size(rlim_t bytes) {
    const auto uid =
        static_cast<uid_t>(std::stoul(status_field(daemon->helper("pinfold-supervisor"), "Uid")));
    const std::string size = bytes == RLIM_INFINITY ? "unlimited" : std::to_string(bytes);
    for (const auto& [pid, owner] :
         {std::pair(daemon->helper("pinfold-supervisor"), uid), {daemon->monitor(), daemon->uid()}}) {
      const Finished done =
          run({.argv = {"/usr/bin/prlimit", "--pid", std::to_string(pid), "--fsize=" + size + ":"},
               .uid = owner == ::geteuid() ? std::nullopt : std::optional(owner)});
      ASSERT_EQ(done.code, 0) << done.err;
    }
  }
};

TEST_F(Log, SaysWhoRanWhatWhereAndHowItEndedBeforeTheReply) {
  const Json result = exec({{"command", "seq 20000; exit 3"},
                            {"cwd", "."},
                            {"env", {{"KEY", "s3cret"}}},
                            {"stdin", "s3cret"},
                            {"labels", {{"agent", "a"}}}});
  EXPECT_THAT(daemon->records("exec.result"),
              ElementsAre(has({{"id", result["id"]},
                               {"status", "exited"},
                               {"exit_code", 3},
                               {"usage", result["usage"]},
                               {"stdout", {{"sha256", result["stdout"]["sha256"]}}},
                               {"artifact", {{"sha256", result["artifact"]["sha256"]}}}})));
  EXPECT_THAT(
      daemon->records("exec.start"),
      ElementsAre(has(
          {{"version", 1},
           {"id", result["id"]},
           {"command", "seq 20000; exit 3"},
           {"cwd", "."},
           {"workspace", workspace},
           {"env_names", {"KEY"}},
           {"labels", {{"agent", "a"}}},
           {"policy", "built-in"},
           {"enforced", result["enforced"]},
           {"caller",
            {{"uid", ::geteuid()}, {"pid", ::getpid()}, {"program", fs::read_symlink("/proc/self/exe")}}}})));
  for (const Json& env : {Json{{"A=s3cret", "x"}}, Json{{"A", {"s3cret"}}}, Json("A=s3cret"),
                          Json{{"A", std::string("s3cret\0", 7)}}})
    EXPECT_THAT(exec({{"command", ":"}, {"env", env}}), refused("INVALID_REQUEST"));
  EXPECT_EQ(daemon->records("refusal").size(), 4U);
  EXPECT_THAT(whole_text(), Not(HasSubstr("s3cret")));
}

TEST_F(Log, TheStartIsRecordedBeforeTheCommandStarts) {
  EXPECT_EQ(
      out(exec({{"backend", "native"},
                {"argv", {"grep", "-c", R"("type":"exec.start")", log_files_in(daemon->state()).back()}}})),
      "1\n");
}

TEST_F(Log, HasEverySandboxEventAndTransfer) {
  const std::string box = create();
  wire->call("sandbox.borrow", {{"sandbox", box}});
  wire->call("file.write", {{"sandbox", box}, {"path", "f"}, {"text", "one"}});
  wire->call("file.read", {{"sandbox", box}, {"path", "f"}});
  const Json artifact = wire->call("artifact.publish", {{"sandbox", box}, {"path", "f"}});
  wire->read_artifact(artifact);
  wire->call("artifact.delete", {{"artifact", artifact["id"]}});
  wire->call("sandbox.stop", {{"sandbox", box}});
  exec_in(box, ":");
  wire->call("sandbox.close", {{"sandbox", box}});
  wire->call("no.such", Json::object());
  EXPECT_EQ(daemon->stop(), 0);
  std::vector<std::string> types;
  for (const Json& record : daemon->records()) {
    if (record["type"] != "checkpoint") types.push_back(record["type"]);
  }
  EXPECT_THAT(
      types,
      ElementsAre("log.open", "daemon.start", "policy.load", "sandbox.create", "sandbox.borrow", "file.write",
                  "file.read", "artifact.publish", "artifact.read", "artifact.delete", "sandbox.stop",
                  "exec.start", "sandbox.restart", "exec.result", "sandbox.close", "refusal", "daemon.stop"));
  for (const char* type : {"file.write", "file.read"})
    EXPECT_THAT(daemon->records(type).at(0),
                has({{"path", "f"}, {"sandbox", box}, {"sha256", base::sha256_of("one")}}));
  expect_intact();
}

TEST_F(Log, SecretsAreRedactedInItButNotInTheCommand) {
  serve({.policy = with_audit(R"(redact = ['token[= ](\S+)'])")});
  EXPECT_EQ(out(exec("echo token=s3cret")), "token=s3cret\n");
  exec({{"argv", {"echo", "token", "s3cret"}}, {"labels", {{"note", "token=s3cret"}}}});
  exec({{"command", "echo token=s3cret"}, {"network", "host"}});
  EXPECT_EQ(daemon->records("exec.start").at(0)["command"], "echo token=[redacted]");
  EXPECT_EQ(daemon->records("refusal").at(0)["command"], "echo token=[redacted]");
  EXPECT_THAT(whole_text(), Not(HasSubstr("s3cret")));
}

TEST_F(Log, NothingRunsAndNoResultLeavesWhileItCannotBeWritten) {
  const int running = start_and_await_ready("touch ready; until [ -e go ]; do sleep 0.01; done");
  limit_file_size(fs::file_size(log_files_in(daemon->state()).back()) + 20);
  EXPECT_THAT(exec("touch ran"), refused("COMMAND_UNAVAILABLE", "log cannot be written"));
  write_text(workspace / "go", "");
  EXPECT_THAT(wire->wait(running), refused("COMMAND_OUTCOME_UNKNOWN", "the command ran"));
  EXPECT_FALSE(fs::exists(workspace / "ran"));
  limit_file_size(RLIM_INFINITY);
  EXPECT_EQ(out(exec("echo again")), "again\n");
  EXPECT_THAT(daemon->records("exec.result"), ElementsAre(has({{"exit_code", 0}}), has({{"exit_code", 0}})));
  EXPECT_THAT(daemon->records("refusal"), ElementsAre(has({{"error_code", "COMMAND_UNAVAILABLE"}})));
  expect_intact();
}

TEST_F(Log, AWithheldDetachedResultComesOnceThereIsRoom) {
  const Json job =
      exec_in(create(), {{"command", "until [ -e go ]; do sleep 0.01; done; echo done"}, {"detach", true}});
  limit_file_size(fs::file_size(log_files_in(daemon->state()).back()));
  write_text(workspace / "go", "");
  EXPECT_THAT(wire->call("exec.wait", {{"execution", job["id"]}}), refused("COMMAND_OUTCOME_UNKNOWN"));
  limit_file_size(RLIM_INFINITY);
  EXPECT_EQ(out(wire->call("exec.wait", {{"execution", job["id"]}}).at("result")), "done\n");
  EXPECT_THAT(daemon->records("exec.result"), ElementsAre(has({{"id", job["id"]}})));
}

TEST_F(Log, AFileThatWasDeletedOrMovedIsMadeAgain) {
  for (const bool moved : {false, true}) {
    exec("true");
    const fs::path newest = log_files_in(daemon->state()).back();
    ::usleep(moved ? 50'000 : 0);  // Within one tick of the clock, a move shows only at the next checkpoint.
    if (moved) fs::rename(newest, daemon->home().path() / "moved");
    fs::remove(newest);
    EXPECT_EQ(out(exec("echo recorded")), "recorded\n");
    EXPECT_THAT(daemon->records("exec.start"), ElementsAre(has({{"command", "echo recorded"}})));
  }
}

TEST_F(Log, TheDaemonEndsSayingWhyIfItsStateOrSocketGoes) {
  for (const char* part : {"var/state", "var/state/audit/public.key", "var/state/audit",
                           "var/state/audit.key", "var/state/artifacts", "run/socket"}) {
    serve();
    fs::rename(daemon->socket().parent_path().parent_path() / part, daemon->home().path() / "moved");
    ASSERT_TRUE(eventually([&] { return daemon->take_complaints().find(part) != std::string::npos; }))
        << part;
    EXPECT_EQ(daemon->wait(), 1);
  }
}

TEST_F(Log, CommonSecretsAreKeptOutOfItAndOfStatusWithNoSettings) {
  const std::string box = create({{"labels", {{"team", "blue"}, {"api_key", "made-up-value-1"}}}});
  const int id = start_in(box, "touch ready; DB_PASSWORD=made-up-value-2 " + unique_sleep());
  await_ready();
  const Json status = wire->call("server.status", Json::object());
  EXPECT_THAT(status["sandboxes"].at(0), has({{"labels", {{"team", "blue"}}}}));
  wire->call("cancel", {{"request", id}});
  wire->wait(id);
  exec({{"argv", {"true", "--token", "made-up-value-3"}}});
  for (const std::string& text : {whole_text(), status.dump(), daemon->audit({"export"}).out})
    EXPECT_THAT(text, ::testing::AllOf(HasSubstr("DB_PASSWORD=[redacted] sleep"), Not(HasSubstr("made-up"))));

  serve({.policy = with_audit("redact_common = false")});
  exec("DB_PASSWORD=made-up-value true");
  EXPECT_THAT(whole_text(), HasSubstr("made-up-value"));
  EXPECT_THAT(daemon->records("policy.load").at(0), has({{"redact_common", false}}));
}

TEST_F(Log, AfterACrashTheChainGoesOnAndOpenCommandsAreUnknown) {
  const std::string sleeper = unique_sleep();
  exec("true");
  start_and_await_ready("touch ready; " + sleeper);
  const pid_t supervisor = daemon->helper("pinfold-supervisor");
  daemon->signal(SIGSTOP);
  ::kill(supervisor, SIGKILL);
  daemon->signal(SIGKILL);
  daemon->wait();
  ASSERT_TRUE(eventually([&] { return count_processes(sleeper) == 0; }));
  const fs::path newest = log_files_in(daemon->state()).back();
  write_text(newest, read_text(newest) + R"({"version":1,"seq":99,"ti)");
  EXPECT_THAT(daemon->audit({"verify"}).out, HasSubstr("torn"));
  daemon->start();
  EXPECT_THAT(
      daemon->records("exec.result"),
      ElementsAre(has({{"status", "exited"}}),
                  has({{"status", "outcome_unknown"}, {"id", daemon->records("exec.start").at(1)["id"]}})));
  EXPECT_THAT(daemon->records("log.torn"), ElementsAre(has({{"bytes", 25}})));
  EXPECT_EQ(daemon->records("daemon.crashed").size(), 1U);
  expect_intact();
}

TEST_F(Log, IfTheSupervisorDiesTheMonitorClosesItsCommands) {
  start_and_await_ready("touch ready; " + unique_sleep());
  ::kill(daemon->helper("pinfold-supervisor"), SIGKILL);
  EXPECT_EQ(daemon->wait(), 1);
  EXPECT_THAT(daemon->records("exec.result"), ElementsAre(has({{"status", "outcome_unknown"}})));
  expect_intact();
}

TEST_F(Log, IsChainedAcrossRotatedFiles) {
  serve({.policy = with_audit("rotate = \"4K\"\nsync = \"each\"\ncompress = false")});
  ASSERT_TRUE(
      eventually([&] { return exec(":")["exit_code"] == 0 && log_files_in(daemon->state()).size() >= 4; }));
  daemon->stop();
  expect_intact();
  const std::vector<fs::path> files = log_files_in(daemon->state());
  fs::remove(files[0]);
  EXPECT_EQ(daemon->audit({"verify"}).code, 1);
  EXPECT_EQ(daemon->audit({"verify", "--partial"}).code, 0);
  fs::remove(files[2]);
  EXPECT_THAT(daemon->audit({"verify", "--partial"}).out,
              HasSubstr(fmt::format("DAMAGED at record {} ", std::stoi(files[2].stem()))));
}

TEST_F(Log, OnlyTheMonitorHoldsTheKey) {
  NEEDS_ROOT();
  exec(":");
  const fs::path key = daemon->state() / "audit.key";
  EXPECT_EQ(fs::status(key).permissions(), fs::perms(0600));
  const fs::path supervisor = fmt::format("/proc/{}", daemon->helper("pinfold-supervisor"));
  EXPECT_TRUE(fs::equivalent(supervisor / "root", daemon->state() / "artifacts"));
  for (const auto& entry : fs::directory_iterator(supervisor / "fd")) {
    std::error_code closed;
    EXPECT_THAT(fs::read_symlink(entry, closed),
                ::testing::AllOf(Not(key), Not(daemon->state()), Not(daemon->state() / "audit")));
  }
}

TEST_F(Log, PrivateRunsAtOnceShareOneChainWithADaemon) {
  std::list<Process> runs;
  for (int index = 0; index < 6; ++index) {
    runs.emplace_back(
        Launch{.argv = {program(), "run", "--state-dir", daemon->state(), "-c",
                        fmt::format("touch {}; until [ $(ls | wc -l) = 6 ]; do sleep 0.01; done", index)},
               .cwd = workspace});
  }
  for (Process& process : runs) EXPECT_EQ(process.wait(), 0) << process.err();
  exec(":");
  EXPECT_THAT(daemon->records("exec.result"),
              ::testing::AllOf(::testing::SizeIs(7), ::testing::Each(has({{"exit_code", 0}}))));
  expect_intact();
}

TEST_F(Log, AReloadWhileItIsLockedTakesEffectOnceItIsRecorded) {
  serve({.policy = with_audit("")});
  const auto in_force = [this] { return daemon->connect().call("server.info", Json::object())["policy"]; };
  const Json first = in_force();
  base::Fd lock = base::open_at(AT_FDCWD, daemon->state() / "audit" / audit::kLockFile, O_RDONLY);
  ASSERT_EQ(::flock(lock.get(), LOCK_EX), 0);
  write_text(daemon->policy_file(), read_text(daemon->policy_file()) + "\n# This changes its hash.\n");
  // The monitor takes the second signal only after it has done all that it can for the first.
  for (int sent = 0; sent < 2; ++sent) {
    daemon->signal(SIGHUP);
    ASSERT_TRUE(eventually([this] {
      return (std::stoull(status_field(daemon->monitor(), "ShdPnd"), nullptr, 16) & (1U << (SIGHUP - 1))) ==
             0;
    }));
  }
  EXPECT_EQ(in_force(), first);
  EXPECT_EQ(daemon->records("policy.load").size(), 1U);
  lock.reset();
  ASSERT_TRUE(eventually([&] { return in_force() != first; }));
  EXPECT_THAT(daemon->records("policy.load").back(), has({{"policy", in_force()}}));
  expect_intact();
}

TEST_F(Log, AReloadThatCannotBeRecordedStillLowersTheLaunchersCeilings) {
  serve({.policy = with_audit("")});
  // The limit on file size also binds the memory files that carry the grants, so the log must be the larger.
  EXPECT_EQ(exec(": " + std::string(20'000, 'x'))["exit_code"], 0);
  limit_file_size(fs::file_size(log_files_in(daemon->state()).back()));
  write_text(daemon->policy_file(), "[profiles.nobody]\ncallers = 61003");
  daemon->signal(SIGHUP);
  EXPECT_TRUE(
      eventually([this] { return daemon->take_complaints().find("incomplete") != std::string::npos; }));
  limit_file_size(RLIM_INFINITY);
  EXPECT_THAT(exec(":"), refused("POLICY_DENIED", "beyond what the policy gives"));
  EXPECT_EQ(daemon->records("policy.load").size(), 1U);
}

TEST_F(Log, ADaemonStopsWhileItIsLockedAndTheNextOneClosesIt) {
  base::Fd lock = base::open_at(AT_FDCWD, daemon->state() / "audit" / audit::kLockFile, O_RDONLY);
  ASSERT_EQ(::flock(lock.get(), LOCK_EX), 0);
  EXPECT_EQ(daemon->stop(), 0);
  lock.reset();
  daemon->start();
  EXPECT_EQ(daemon->records("daemon.crashed").size(), 1U);
  expect_intact();
}

TEST_F(Log, ARunningDaemonDoesNotGoOnFromACutTail) {
  const fs::path file = log_files_in(daemon->state()).back();
  const std::uintmax_t before = fs::file_size(file);
  exec(":");
  fs::resize_file(file, before);
  EXPECT_EQ(exec(":")["exit_code"], 0);
  daemon->stop();
  EXPECT_THAT(daemon->audit({"verify"}).out, HasSubstr("removed"));
}

}  // namespace
}  // namespace pinfold::test
