// An init that dies is reported with how it ended and what it wrote, and nothing waits for a deadline.

#include <csignal>

#include <fmt/format.h>

#include "base/files.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class DyingInit : public OnHosts {
 protected:
  /// The daemon has its own copy of the programs. No deadline of the engine's passes while the test runs.
  void SetUp() override {
    NEEDS_ROOT();
    if (GetParam().backend == "docker") NEEDS_DOCKER();
    serve({.uid = GetParam().as_user ? kAlice : 0, .flags = {"--docker-timeout", "1h"}}, GetParam().backend);
  }

  /// Restarts the daemon with an init whose `main` has this body.
  void replace_init(const std::string& body) {
    const fs::path init = daemon->home().path() / "bin/pinfold-init";
    daemon->stop();
    fs::remove(init);
    const Finished built = run({.argv = {"/usr/bin/cc", "-static", "-xc", "-o", init, "-"},
                                .input = "#include <stdio.h>\nint main(void) {" + body + "}"});
    ASSERT_EQ(built.code, 0) << built.err;
    fs::permissions(init, fs::perms(0755));
    daemon->start();
    wire.emplace(daemon->connect());
  }

  void kill_init() {
    if (GetParam().backend == "docker") {
      docker({"kill", daemon->containers().at(0)});
    } else {
      ::kill(child_named(daemon->helper("pinfold-launcher"), "pinfold-init"), SIGKILL);
    }
  }
};

TEST_P(DyingInit, AtTheStartItsRequestIsRefusedWithItsStatusAndItsWords) {
  replace_init(R"(fputs("no ", stderr); fputs("luck\033\n", stderr); return 7;)");
  const auto says_why = refused("COMMAND_UNAVAILABLE", R"(exited with status 7, and wrote "no luck\)");
  EXPECT_THAT(exec("true"), says_why);
  EXPECT_THAT(wire->call("sandbox.create", request(Json::object())), says_why);
}

TEST_P(DyingInit, AtTheStartItsRequestIsRefusedWithItsSignal) {
  replace_init("return *(volatile int*)0;");
  EXPECT_THAT(exec("true"), refused("COMMAND_UNAVAILABLE", "was killed by SIGSEGV"));
}

TEST_P(DyingInit, UnderACommandTheResultSaysHow) {
  const int running = start_and_await_ready("touch ready; " + unique_sleep());
  kill_init();
  const Json result = wire->wait(running);
  // The command may have got that far before init could say that it had started.
  EXPECT_THAT(result.value("status", ""), ::testing::AnyOf("environment_interrupted", "outcome_unknown"));
  EXPECT_THAT(result.value("body", ""), HasSubstr("its init was killed by SIGKILL"));
}

TEST_P(DyingInit, InALastingSandboxEachCallSaysHowButACloseBlamesNoInit) {
  const std::string box = create();
  const int running = start_in(box, "touch ready; " + unique_sleep());
  await_ready();
  kill_init();
  EXPECT_THAT(wire->wait(running).value("body", ""), HasSubstr("its init was killed by SIGKILL"));
  EXPECT_THAT(exec_in(box, "true"), refused("COMMAND_UNAVAILABLE", "its init was killed by SIGKILL"));

  const std::string other = create();
  const int closed = start_in(other, "touch ready; " + unique_sleep());
  await_ready();
  wire->call("sandbox.close", {{"sandbox", other}});
  EXPECT_THAT(wire->wait(closed).at("body").get<std::string>(), Not(HasSubstr("its init")));
}

ON_HOSTS(DyingInit, Host{"namespace"}, Host{"namespace", true}, Host{"native"}, Host{"docker"});

}  // namespace
}  // namespace pinfold::test
