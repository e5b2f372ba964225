// The pool and a sandbox's life, against a launcher that only answers.
#include <array>
#include <cstdint>
#include <memory>
#include <set>

#include "supervisor/sandbox/pool.hpp"
#include "tests/support/loop.hpp"

namespace pinfold::test {
namespace {

using supervisor::Lease;
using supervisor::Sandbox;
using SandboxState = Sandbox::State;

class Pooling : public ::testing::Test {
 protected:
  Pooling() { pool.reset(policy); }

  /// Leases one and gives it back. Returns whether it came from stock.
  bool use(const ExecRequest& request = {.command = "true"}, std::uint32_t uid = 1000) {
    const policy::Caller caller{.uid = uid};
    const supervisor::Pool::Order order{
        std::make_shared<policy::Plan>(policy::decide(policy, {}, caller, request)), caller,
        [] { return STDERR_FILENO; }};
    loop::Cancellation cancel;
    std::unique_ptr<Lease> lease = result_of(pool.lease(order, cancel));
    const std::uint64_t ticket = lease->sandbox().backing().ticket();
    EXPECT_TRUE(used.insert(ticket).second) << "a sandbox was used twice";
    const bool from_stock = lease->from_stock;
    lease.reset();
    run_until([&] { return !launcher.inits.contains(ticket); });
    settle();
    return from_stock;
  }

  void make_stock() {
    ASSERT_FALSE(use());
    ASSERT_EQ(pool.count(), 0U);
    ASSERT_FALSE(use());
    ASSERT_EQ(pool.count(), 1U);
  }

  policy::Shared policy = policy_with("execute = \"allow\"");
  PaperLauncher launcher;
  MemoryLog log;
  supervisor::Pool pool{launcher.helpers, log, {.stock = 2}};
  std::set<std::uint64_t> used;
};

TEST_F(Pooling, AKindThatRecursIsBuiltAheadWhateverItsCommands) {
  make_stock();
  EXPECT_TRUE(launcher.created.back().ahead);
  EXPECT_TRUE(use({.command = "other", .env = {{"A", "b"}}, .timeout_seconds = 3}));
  EXPECT_TRUE(use());
}

TEST_F(Pooling, ASpareGetsTheLimitsOfItsClaim) {
  make_stock();
  EXPECT_TRUE(use({.command = "true", .limits = {.pids = 9}, .home = "/home/ann"}));
  EXPECT_EQ(launcher.claimed.back().limits.pids, 9U);
  EXPECT_EQ(launcher.claimed.back().home, "/home/ann");
}

TEST_F(Pooling, StockIsOnlyForItsCallerAndForWhatAClaimCannotChange) {
  make_stock();
  EXPECT_FALSE(use({.command = "true"}, 1001));
  EXPECT_FALSE(use({.command = "true", .limits = {.scratch_bytes = 1 << 20}}));
  EXPECT_TRUE(use());
}

TEST_F(Pooling, AClaimThatFailsForItsFoldersLeavesTheKindInStock) {
  make_stock();
  launcher.mounters_answer = base::Fault{.message = "there is no such folder"};
  EXPECT_FALSE(use());
  EXPECT_EQ(pool.count(), 1U);
}

TEST_F(Pooling, ABusyKindLeavesAnotherItsShare) {
  make_stock();
  const policy::Caller caller{.uid = 1000};
  const supervisor::Pool::Order order{
      std::make_shared<policy::Plan>(policy::decide(policy, {}, caller, {.command = "true"})), caller,
      [] { return STDERR_FILENO; }};
  loop::Cancellation cancel;
  std::array at_once{result_of(pool.lease(order, cancel)), result_of(pool.lease(order, cancel))};
  at_once = {};
  run_until([this] { return pool.count() == 2; });
  EXPECT_FALSE(use({.command = "true"}, 1001));
  EXPECT_FALSE(use({.command = "true"}, 1001));
  EXPECT_TRUE(use({.command = "true"}, 1001));
  EXPECT_TRUE(use());
}

TEST_F(Pooling, ASpareThatIsOutOfDateIsReplacedByANewSandbox) {
  make_stock();
  launcher.refuses_claims = true;
  EXPECT_FALSE(use());
  EXPECT_EQ(pool.count(), 0U);
}

TEST_F(Pooling, ANewPolicyEmptiesIt) {
  make_stock();
  pool.reset(policy_with("execute = \"allow\""));
  run_until([this] { return launcher.inits.empty(); });
  for (int count = 0; count < 3; ++count) EXPECT_FALSE(use());
}

TEST_F(Pooling, ItHoldsNoMoreThanItsBound) {
  for (const std::uint32_t uid : {1U, 1U, 2U, 2U, 3U, 3U}) use({.command = "true"}, uid);
  EXPECT_EQ(pool.count(), 2U);
}

class Lifecycle : public ::testing::Test {
 protected:
  void SetUp() override {
    const auto plan = std::make_shared<policy::Plan>(policy::decide_sandbox(policy_with(""), {}, {}, {}));
    sandbox = std::make_shared<Sandbox>(launcher.helpers, log, "box", plan, supervisor::Disk{});
    sandbox->begin_build(STDERR_FILENO);
    ticket = sandbox->backing().ticket();
    ASSERT_EQ(sandbox->state(), SandboxState::kBuilding);
    ASSERT_EQ(Started(sandbox->await_built(cancel)).error(), "");
    ASSERT_EQ(Started(sandbox->open(*plan, {}, STDERR_FILENO)).error(), "");
    ASSERT_EQ(sandbox->state(), SandboxState::kRunning);
  }

  /// A task that is left on the loop would hold the sandbox for longer than its helpers last.
  void TearDown() override { settle(); }

  PaperLauncher launcher;
  MemoryLog log;
  loop::Cancellation cancel;
  std::shared_ptr<Sandbox> sandbox;
  std::uint64_t ticket = 0;
};

TEST_F(Lifecycle, AStopInterruptsItsCallsAndIsOverOnlyWhenTheyHaveLeft) {
  launcher.holds_halts = true;
  auto lease = std::make_unique<Lease>(sandbox, cancel);
  sandbox->begin_stop();
  EXPECT_EQ(cancel.status(), Status::kEnvironmentInterrupted);
  const Started killed(sandbox->await_stop(false));
  Started drained(sandbox->await_stop(true));
  EXPECT_EQ(sandbox->state(), SandboxState::kKilling);
  EXPECT_FALSE(killed.done());
  launcher.confirm_halt(ticket);
  EXPECT_EQ(sandbox->state(), SandboxState::kDraining);
  EXPECT_TRUE(killed.done());
  EXPECT_FALSE(drained.done());
  lease.reset();
  EXPECT_EQ(drained.error(), "");
  EXPECT_EQ(sandbox->info().state, "stopped");
}

TEST_F(Lifecycle, ACallThatComesDuringAStopWaitsAndStartsTheNextLife) {
  launcher.holds_halts = true;
  sandbox->begin_stop();
  Lease lease(sandbox, cancel);
  Started admitted(lease.await_admission([] { return STDERR_FILENO; }));
  EXPECT_FALSE(admitted.done());
  launcher.confirm_halt(ticket);
  EXPECT_EQ(admitted.error(), "");
  EXPECT_FALSE(cancel.requested());
  EXPECT_EQ(sandbox->revive(), 2U);
  EXPECT_EQ(sandbox->revive(), 2U);
  sandbox->begin_stop(1);
  EXPECT_EQ(sandbox->state(), SandboxState::kRunning);
}

TEST_F(Lifecycle, ProcessesThatCannotBeEndedCostTheSandbox) {
  launcher.holds_halts = true;
  sandbox->begin_stop();
  settle();
  launcher.confirm_halt(ticket, false);
  EXPECT_EQ(sandbox->info().state, "lost");
  EXPECT_TRUE(launcher.inits.empty());
  EXPECT_THROW(Lease(sandbox, cancel), Error);
  EXPECT_THAT(log.types, ::testing::ElementsAre("sandbox.lost"));
}

TEST_F(Lifecycle, ItIsLostWithItsInit) {
  launcher.inits.clear();
  run_until([this] { return sandbox->state() == SandboxState::kStopped; });
  EXPECT_EQ(sandbox->info().state, "lost");
}

TEST_F(Lifecycle, ACloseThatComesDuringAStopStillDestroysIt) {
  launcher.holds_halts = true;
  sandbox->begin_stop();
  settle();
  sandbox->begin_close();
  launcher.holds_halts = false;
  launcher.confirm_halt(ticket);
  EXPECT_EQ(Started(sandbox->await_stop(true)).error(), "");
  EXPECT_TRUE(launcher.inits.empty());
  EXPECT_TRUE(log.types.empty());
}

}  // namespace

}  // namespace pinfold::test
