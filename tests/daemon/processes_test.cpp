// The daemon's own processes, its socket and its state folder.

#include <elf.h>

#include <fmt/format.h>

#include "base/error.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using Processes = OnHosts;
ON_HOSTS(Processes, Host{"namespace"}, Host{"namespace", true});

TEST_P(Processes, TheSupervisorHasNoPrivilegeAndNoFileSystem) {
  NEEDS_ROOT();  // It is not dumpable.
  const pid_t supervisor = daemon->helper("pinfold-supervisor");
  EXPECT_THAT(status_field(supervisor, "Uid"), Not(::testing::ContainsRegex("(^|\t)0(\t|$)")));
  EXPECT_EQ(status_field(supervisor, "CapPrm"), "0000000000000000");
  EXPECT_EQ(status_field(supervisor, "NoNewPrivs"), "1");
  EXPECT_EQ(status_field(supervisor, "Seccomp"), "2");
  EXPECT_TRUE(fs::equivalent(fmt::format("/proc/{}/root", supervisor), daemon->state() / "artifacts"));
  EXPECT_EQ(read_text(fmt::format("/proc/{}/environ", supervisor)), "");
}

TEST_P(Processes, OnlyTheUserWhoStartedTheDaemonIsServed) {
  NEEDS_ROOT();
  Wire stranger(connect_as(daemon->socket(), GetParam().as_user ? 0 : kBob));
  EXPECT_THAT(stranger.call("exec", request("touch ran")), refused("POLICY_DENIED", "does not admit"));
  EXPECT_FALSE(stranger.receive());
  EXPECT_FALSE(fs::exists(workspace / "ran"));
}

using Serve = Served;

TEST_F(Serve, RefusesASocketOrStateFolderThatIsInUse) {
  const TempDir other;
  const Finished same_socket =
      run({{program(), "serve", "--socket", daemon->socket(), "--state-dir", other.path() / "s"}});
  const Finished same_state =
      run({{program(), "serve", "--socket", other.path() / "k", "--state-dir", daemon->state()}});
  EXPECT_EQ(same_socket.code, 125);
  EXPECT_THAT(same_socket.err, HasSubstr("another daemon is listening"));
  EXPECT_THAT(same_state.err, HasSubstr("another daemon is using"));
  EXPECT_EQ(out(daemon->connect().call("exec", {{"command", "echo on"}})), "on\n");
}

TEST(ServeAlone, NeverReplacesAFileWithItsSocket) {
  const TempDir home;
  write_text(home.path() / "file", "kept");
  EXPECT_THAT(
      run({{program(), "serve", "--socket", home.path() / "file", "--state-dir", home.path() / "s"}}).err,
      HasSubstr("not a socket"));
  EXPECT_EQ(read_text(home.path() / "file"), "kept");
}

TEST(ServeAlone, NamesTheOptionWhoseValueItRefuses) {
  const TempDir home;
  for (const auto& [flag, value] : {std::pair("--stock", "257"),
                                    {"--max-running", "0"},
                                    {"--docker-timeout", "0"},
                                    {"--artifact-quota", "much"},
                                    {"--policy", ""}}) {
    const Finished done = run(
        {{program(), "serve", "--socket", home.path() / "k", "--state-dir", home.path() / "s", flag, value}});
    EXPECT_EQ(done.code, 125);
    EXPECT_THAT(done.err, HasSubstr(flag));
    EXPECT_THAT(run({{program(), "serve", "--help"}}).out, HasSubstr(flag));
  }
}

TEST(ServeAlone, WithoutAStateFolderNoDaemonStartsAndTheRemedyIsNamed) {
  const TempDir home;
  write_text(home.path() / "file", "");
  const fs::path state = home.path() / "file/state";
  const Finished shared = run({{program(), "serve", "--socket", home.path() / "k", "--state-dir", state}});
  EXPECT_EQ(shared.code, 125);
  EXPECT_THAT(shared.err, ::testing::ContainsRegex("file/state: Not a directory.*PINFOLD_STATE_DIR"));
  NEEDS(!fs::exists("/run/pinfold/socket"), "a host with no system daemon");
  const Finished alone = run({.argv = {program(), "run", "--", "true"},
                              .env = {"PINFOLD_STATE_DIR=" + state.native()},
                              .cwd = home.path()});
  EXPECT_EQ(alone.code, 125);
  EXPECT_THAT(alone.err, ::testing::ContainsRegex("Not a directory.*PINFOLD_STATE_DIR.*COMMAND_UNAVAILABLE"));
}

TEST(Installed, NoneLinksLibseccomp) {
  for (const char* name : {"pinfold-launcher", "pinfold-supervisor", "pinfold-proxy", "pinfold-docker",
                           "pinfold-guard", "pinfold-init"}) {
    const std::string image = read_text(program(name));
    ASSERT_FALSE(image.empty()) << name;
    EXPECT_EQ(image.find("libseccomp.so"), std::string::npos) << name;
  }
}

TEST(Init, IsStatic) {
  const std::string image = read_text(program("pinfold-init"));
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image.data());
  const auto* segments = reinterpret_cast<const Elf64_Phdr*>(image.data() + header->e_phoff);
  ASSERT_GT(header->e_phnum, 0);
  for (int index = 0; index < header->e_phnum; ++index)
    EXPECT_NE(segments[index].p_type, unsigned{PT_INTERP});
}

}  // namespace
}  // namespace pinfold::test
