#include "supervisor/run/classify.hpp"

#include <sys/wait.h>

#include <csignal>
#include <cstdint>

#include <gmock/gmock.h>

namespace pinfold::test {
namespace {

using supervisor::Observed;

constexpr std::uint64_t kMemoryLimit = 64 << 20;

class Classifier : public ::testing::Test {
 protected:
  Classifier() { plan.limits = {.memory_bytes = kMemoryLimit, .pids = 8}; }

  [[nodiscard]] ExecResult result() const { return supervisor::classify(plan, observed); }

  policy::Plan plan;
  Observed observed{
      .dispatched = true, .init = {.ready = true, .started = true}, .deadline = {5}, .seconds = 1};
};

TEST_F(Classifier, ACommandThatEndedByItselfKeepsItsStatusThoughACancelCame) {
  observed.cancelled_as = Status::kCancelled;
  observed.init.ended = {.wait_status = W_EXITCODE(137, 0)};
  EXPECT_EQ(result().status, Status::kExited);
  EXPECT_EQ(result().exit_code, 137);
  observed.init.ended = {.wait_status = W_EXITCODE(0, 0), .stopped = true};
  EXPECT_EQ(result().status, Status::kCancelled);
  EXPECT_EQ(result().exit_code, std::nullopt);
}

TEST_F(Classifier, ThePlansNoticesAreInEveryResult) {
  plan.notices = {"A toolchain was left out."};
  observed.init.ended = {.wait_status = W_EXITCODE(0, 0)};
  EXPECT_EQ(result().notices, plan.notices);
}

TEST_F(Classifier, SilenceIsAnUnknownOutcomeOnlyIfTheCommandMayHaveStarted) {
  EXPECT_EQ(result().status, Status::kEnvironmentInterrupted);
  observed.init.started = false;
  EXPECT_EQ(result().status, Status::kOutcomeUnknown);
  observed.dispatched = false;
  EXPECT_EQ(result().status, Status::kEnvironmentInterrupted);
  EXPECT_FALSE(result().started);
}

TEST_F(Classifier, AKillIsOutOfMemoryOnlyIfTheKernelCountedOne) {
  observed.init.ended = {.wait_status = SIGKILL};
  EXPECT_EQ(result().status, Status::kSignalled);
  observed.reading = {.oom_kills = 1, .memory_overruns = 1};
  EXPECT_EQ(result().status, Status::kOutOfMemory);
  EXPECT_THAT(result().limits_hit, ::testing::ElementsAre("memory"));
}

TEST_F(Classifier, AnOuterLimitIsNotReportedAsTheSandboxesOwn) {
  observed.init.ended = {.wait_status = SIGKILL};
  observed.reading = {.oom_kills = 1, .refused_forks = 1, .memory_overruns = 0, .peak_pids = 3};
  EXPECT_EQ(result().status, Status::kOutOfMemory);
  EXPECT_THAT(result().limits_hit, ::testing::IsEmpty());
  EXPECT_EQ(result().notices.size(), 2U);
}

TEST_F(Classifier, InASharedSandboxASmallCommandIsNotBlamedForAKill) {
  observed.alone = false;
  observed.reading = {.oom_kills = 1, .memory_overruns = 1};
  observed.init.ended = {.wait_status = SIGKILL, .peak_resident_bytes = 1 << 20};
  EXPECT_EQ(result().status, Status::kSignalled);
  observed.init.ended->peak_resident_bytes = kMemoryLimit / 2;
  EXPECT_EQ(result().status, Status::kOutOfMemory);
  observed.others_kills = 1;
  EXPECT_EQ(result().status, Status::kSignalled);
}

TEST_F(Classifier, ACommandWhoseReaperWasLostDuringAKillHearsOfIt) {
  observed.alone = false;
  observed.reading = {.oom_kills = 1, .memory_overruns = 1};
  EXPECT_EQ(result().status, Status::kEnvironmentInterrupted);
  EXPECT_THAT(result().notices, ::testing::Contains(::testing::HasSubstr("for want of memory")));
  observed.others_kills = 1;
  EXPECT_THAT(result().notices, ::testing::Not(::testing::Contains(::testing::HasSubstr("memory"))));
}

TEST_F(Classifier, CodeThatWasDoneInTimeHasNotTimedOutThoughThatWasHeardLate) {
  observed.seconds = 6;
  observed.cancelled_as = Status::kTimedOut;
  observed.cut_short = true;
  Observed late = observed;
  supervisor::end_in_context(observed, {.kept = true, .raised = true, .done_after = 4});
  EXPECT_EQ(result().exit_code, 1);
  EXPECT_DOUBLE_EQ(result().duration_seconds, 4);
  supervisor::end_in_context(late, {.kept = true, .done_after = 5.5});
  EXPECT_EQ(supervisor::classify(plan, late).status, Status::kTimedOut);
}

}  // namespace

}  // namespace pinfold::test
