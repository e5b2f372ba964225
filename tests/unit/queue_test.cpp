#include "supervisor/calls/queue.hpp"

#include <cstdint>
#include <deque>
#include <optional>

#include <gtest/gtest.h>

#include "pinfold/error.hpp"

namespace pinfold::test {
namespace {

using supervisor::Queue;

class Turns : public ::testing::Test {
 protected:
  /// A call that has asked for its turn.
  Queue::Slot& call(Queue::Load& connection, std::uint32_t caller = 1,
                    std::optional<std::uint64_t> concurrency = {}) {
    Queue::Slot& slot = slots.emplace_back(queue, caller, connection, 0);
    slot.ask_for_turn(concurrency);
    return slot;
  }

  Queue queue{{.max_running = 4, .max_queued = 32}};
  Queue::Load first;
  Queue::Load second;
  Queue::Load third;
  std::deque<Queue::Slot> slots;
};

TEST_F(Turns, OneConnectionGetsHalfAndItsOldestGoesNext) {
  Queue::Slot& running = call(first);
  EXPECT_TRUE(call(first).running());
  const Queue::Slot& older = call(first);
  const Queue::Slot& newer = call(first);
  EXPECT_TRUE(older.held_up_by_own());
  EXPECT_TRUE(call(second).running());
  running.finish();
  EXPECT_TRUE(older.running());
  EXPECT_FALSE(newer.running());
}

TEST_F(Turns, TheCallerWithLeastRunningGoesFirst) {
  Queue::Slot& running = call(first);
  for (Queue::Load* connection : {&first, &second, &second}) ASSERT_TRUE(call(*connection).running());
  const Queue::Slot& own = call(first);
  const Queue::Slot& others = call(third, 2);
  EXPECT_FALSE(others.held_up_by_own());
  running.finish();
  EXPECT_TRUE(others.running());
  EXPECT_FALSE(own.running());
}

TEST_F(Turns, NothingStartsOnAStalledConnection) {
  first.stalled = true;
  const Queue::Slot& slot = call(first);
  EXPECT_FALSE(slot.running());
  first.stalled = false;
  queue.advance();
  EXPECT_TRUE(slot.running());
}

TEST_F(Turns, AFullQueueStillTakesACallThatMakesRoom) {
  for (int count = 0; count < 18; ++count) call(first);
  EXPECT_THROW(call(first), Error);
  EXPECT_NO_THROW(slots.emplace_back(queue, 1, first, 0, false));
  EXPECT_NO_THROW(call(second));
}

TEST_F(Turns, ATurnIsLentOnlyToALaterCallOnTheSameConnection) {
  Queue::Slot& lender = call(first);
  for (Queue::Load* connection : {&first, &second, &second}) call(*connection);
  const Queue::Slot& earlier = call(first);
  lender.set_lending(true);
  const Queue::Slot& elsewhere = call(second);
  Queue::Slot& inner = call(first);
  const Queue::Slot& next = call(first);
  EXPECT_TRUE(inner.running());
  EXPECT_FALSE(earlier.running() || elsewhere.running() || next.running());
  inner.finish();
  EXPECT_TRUE(next.running());
  EXPECT_FALSE(earlier.running());
}

TEST_F(Turns, ABorrowerThatOutlastsItsLenderKeepsThatTurn) {
  Queue::Slot& lender = call(first);
  call(first);
  lender.set_lending(true);
  Queue::Slot& inner = call(first);
  const Queue::Slot& next = call(first);
  lender.finish();
  EXPECT_FALSE(next.running());
  EXPECT_EQ(queue.running(), 2U);
  inner.finish();
  EXPECT_TRUE(next.running());
  EXPECT_EQ(first.borrowed, 0U);
}

TEST_F(Turns, LoansAreBounded) {
  for (int count = 0; count < 18; ++count) call(first).set_lending(true);
  EXPECT_EQ(first.running, 2U);
  EXPECT_EQ(first.borrowed, 7U);
}

TEST_F(Turns, CallsWithToolsLeaveLoansForThoseWithout) {
  for (int count = 0; count < 12; ++count) {
    Queue::Slot& outer = slots.emplace_back(queue, 1, first, 0);
    outer.expect_to_lend();
    outer.ask_for_turn({});
    outer.set_lending(true);
  }
  EXPECT_FALSE(slots.back().running());
  EXPECT_TRUE(call(first).running());
}

TEST_F(Turns, NoLoanGoesBeyondAProfilesConcurrency) {
  for (int count = 0; count < 4; ++count) call(first, 1, 3).set_lending(true);
  EXPECT_TRUE(slots[2].running());
  EXPECT_FALSE(slots[3].running());
}

}  // namespace

}  // namespace pinfold::test
