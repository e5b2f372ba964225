// Steps the wall clock, so it exists only in the virtual machine of tests/vm, which sets the variable.
#include <ctime>

#include "base/locations.hpp"
#include "tests/support/daemon.hpp"

namespace pinfold::test {
namespace {

class ClockStep : public Served, public ::testing::WithParamInterface<int> {
 protected:
  static void step(int seconds) {
    timespec now{};
    ASSERT_EQ(::clock_gettime(CLOCK_REALTIME, &now), 0);
    now.tv_sec += seconds;
    ASSERT_EQ(::clock_settime(CLOCK_REALTIME, &now), 0);
  }
  void TearDown() override { step(-GetParam()); }
};

TEST_P(ClockStep, MovesNoDeadlineAndLeavesTheLogWhole) {
  const std::string box = create({{"idle_timeout_seconds", 600}});
  const int lasting = start_and_await_ready({{"command", "touch ready; until [ -e go ]; do sleep 0.05; done"},
                                             {"deadline_unix", std::time(nullptr) + 100}});
  const int doomed = start_and_await_ready({{"command", "touch ready; sleep 100"}, {"timeout_seconds", 5}});
  step(GetParam());
  EXPECT_THAT(wire->wait(doomed), has({{"status", "timed_out"}}));
  write_text(workspace / "go", "");
  const Json result = wire->wait(lasting);
  EXPECT_THAT(result, has({{"exit_code", 0}, {"deadline_source", "deadline_unix"}}));
  EXPECT_THAT(result["duration_seconds"].get<double>(),
              ::testing::AllOf(::testing::Gt(0), ::testing::Lt(100)));
  EXPECT_EQ(out(exec_in(box, "echo still")), "still\n");
  EXPECT_EQ(daemon->audit({"verify"}).code, 0);
  EXPECT_EQ(json_lines(daemon->audit({"list", "--json", "--status", "exited"}).out).size(), 2U);
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(ClockStep);
INSTANTIATE_TEST_SUITE_P(ByAWeek, ClockStep,
                         ::testing::ValuesIn(base::environment_value("PINFOLD_TEST_MAY_SET_CLOCK")
                                                 ? std::vector{604'800, -604'800}
                                                 : std::vector<int>{}));

}  // namespace
}  // namespace pinfold::test
