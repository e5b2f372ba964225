// Commands that do their worst. Each is bounded by itself, and none runs natively.
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

using Hostile = OnHosts;
ON_HOSTS(Hostile, Host{"namespace"}, Host{"namespace", true}, Host{"docker"});

TEST_P(Hostile, ACommandHarmsOnlyItsOwnSandbox) {
  NEEDS(has_cgroups(), "cgroups that the daemon can use");
  const int bystander = start_and_await_ready({{"command", "touch ready; cat"}, {"stdin_open", true}});
  const auto worst = [this](const std::string& command) {
    return exec({{"command", command},
                 {"limits", {{"pids", 40}, {"memory_bytes", 64 << 20}, {"disk_bytes", 32 << 20}}}});
  };
  EXPECT_THAT(
      worst("f() { [ $1 = 0 ] && sleep 2 || { f $(($1 - 1)) & f $(($1 - 1)) & wait; }; }; f 7")["limits_hit"],
      ::testing::Contains("pids"));
  EXPECT_THAT(worst("head -c 200M /dev/zero | tail -c 200M >/dev/null")["limits_hit"],
              ::testing::Contains("memory"));
  EXPECT_THAT(worst("head -c 100M /dev/zero >/tmp/fill")["limits_hit"], ::testing::ElementsAre("disk"));
  EXPECT_EQ(out(worst("[ $PPID = 1 ] && { kill -KILL -1; kill -KILL $PPID; kill -STOP $PPID; echo alone; }")),
            "alone\n");
  wire->call("exec.stdin", {{"request", bystander}, {"text", "unharmed"}, {"eof", true}});
  EXPECT_THAT(wire->wait(bystander),
              has({{"exit_code", 0}, {"stdout", {{"text", "unharmed"}}}, {"limits_hit", Json::array()}}));
}

}  // namespace
}  // namespace pinfold::test
