// When a sandbox's layers are walked, and when its writes below the floor are too many.
#include "supervisor/sandbox/disk_budget.hpp"

#include <gtest/gtest.h>

namespace pinfold::test {
namespace {

using supervisor::DiskBudget;
using supervisor::WatchedDisk;

constexpr std::uint64_t kOneMiB = 1 << 20;
constexpr std::uint64_t kOneGiB = 1 << 30;

void walk_finds(DiskBudget& budget, std::uint64_t bytes, double seconds) {
  budget.on_walk_begun();
  budget.on_walk_done(bytes, seconds);
}

TEST(DiskBudgets, AShortCommandNeedsAWalkOnlyUnderATightLimit) {
  DiskBudget usual(10 * kOneGiB);
  DiskBudget tight(8 * kOneMiB);
  for (DiskBudget* budget : {&usual, &tight}) budget->note(0.5, kOneMiB);
  EXPECT_FALSE(usual.wants_walk() || usual.is_in_doubt());
  EXPECT_TRUE(tight.wants_walk() && tight.is_in_doubt());
}

TEST(DiskBudgets, ALargeTreeIsWalkedSeldomUnlessItsDiskFills) {
  DiskBudget budget(kOneGiB);
  walk_finds(budget, 400 * kOneMiB, 0.3);
  budget.note(30, kOneMiB);
  EXPECT_FALSE(budget.wants_walk() || budget.is_in_doubt());
  budget.note(31, 0);
  EXPECT_TRUE(budget.wants_walk());
  walk_finds(budget, 400 * kOneMiB, 0.3);
  budget.note(0.001, 700 * kOneMiB);
  EXPECT_TRUE(budget.wants_walk());
}

TEST(DiskBudgets, WhatIsWrittenDuringAWalkIsStillInDoubtAfterIt) {
  DiskBudget budget(kOneGiB);
  budget.on_walk_begun();
  budget.note(0, 2 * kOneGiB);
  budget.on_walk_done(0, 1);
  EXPECT_TRUE(budget.is_in_doubt());
  walk_finds(budget, 0, 1);
  EXPECT_FALSE(budget.is_in_doubt());
}

TEST(DiskBudgets, ATotalThatIsNearlyFullBringsTheRoutineWalkForward) {
  DiskBudget budget(10 * kOneGiB);
  budget.note(0.1, 0);
  EXPECT_FALSE(budget.wants_walk(kOneGiB));
  EXPECT_TRUE(budget.wants_walk(64 * kOneMiB));
  walk_finds(budget, 0, 0.3);
  budget.note(30, 0);
  EXPECT_FALSE(budget.wants_walk(0));
}

TEST(UncountedGrowths, AWalkAnswersOnlyForTheTimeBeforeIt) {
  supervisor::UncountedGrowth growth;
  growth.note(2, kOneMiB);
  EXPECT_EQ(growth.hidden(), 0U);
  growth.on_walk_begun();
  growth.note(1, kOneGiB);
  growth.on_use_ended();
  EXPECT_EQ(growth.hidden(), 3 * supervisor::kFastestWriter);
  growth.on_walk_done();
  EXPECT_EQ(growth.hidden(), supervisor::kFastestWriter);
  EXPECT_EQ(growth.seen(), kOneGiB);
  growth.on_walk_begun();
  growth.on_walk_done();
  EXPECT_EQ(growth.hidden() + growth.seen(), 0U);
}

TEST(DiskBudgets, TheCeilingFollowsASandboxDownAndNotUp) {
  DiskBudget budget(8 * kOneMiB);
  walk_finds(budget, 20 * kOneMiB, 0);
  const std::uint64_t first = budget.ceiling();
  walk_finds(budget, first, 0);
  EXPECT_EQ(budget.ceiling(), first);
  walk_finds(budget, 10 * kOneMiB, 0);
  EXPECT_EQ(budget.ceiling(), first - (10 * kOneMiB));
  walk_finds(budget, kOneMiB, 0);
  EXPECT_EQ(budget.ceiling(), budget.limit());
}

TEST(DiskBudgets, OnlyWhatIsTakenFromBelowTheFloorCounts) {
  WatchedDisk disk("", {.size = 100 * kOneGiB, .available = kOneGiB - kOneMiB}, std::nullopt);
  EXPECT_EQ(disk.floor, kOneGiB);
  EXPECT_FALSE(disk.charge(kOneGiB));
  disk.room.available = kOneGiB / 2;
  EXPECT_FALSE(disk.charge(0));
  EXPECT_FALSE(disk.charge(10 * kOneMiB));
  EXPECT_TRUE(disk.charge(10 * kOneMiB));
}

}  // namespace
}  // namespace pinfold::test
