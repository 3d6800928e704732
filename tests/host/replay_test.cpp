// The model of the pool behind plait-replay.

#include <gtest/gtest.h>

#include "../../bench/replay/schedule.h"

namespace plait::bench {
namespace {

double time_of(const Step& step, int cores, const PoolCosts& costs = {0, 0}) {
  return SimulatedPool(cores, costs).run(step);
}

TEST(Replay, SharesTasksAndNotSerialWork) {
  EXPECT_EQ(time_of({3, {}}, 64), 3);
  EXPECT_EQ(time_of({3, std::vector(128, 1.0)}, 64), 5);
  EXPECT_EQ(time_of({0, std::vector(65, 1.0)}, 64), 2);
  EXPECT_EQ(time_of({0, {1, 9, 1}}, 64), 9);
  EXPECT_EQ(time_of({1, {1, 9, 1}}, 1), 12);
}

TEST(Replay, StealsFromTheBackOfALongQueue) {
  EXPECT_EQ(time_of({0, {4, 1, 1, 1, 0.5, 0.5}}, 2), 4);
  // An offer, the worker's own two tasks, a theft, the stolen task, and a join.
  EXPECT_EQ(time_of({0, {4, 8, 1, 1}}, 2, {0.25, 0}), 0.25 + 2 + 0.25 + 8 + 0.25);
}

TEST(Replay, PaysForEachLevelOfTheTree) {
  // The last thread starts after three offers at each of three levels.
  EXPECT_EQ(time_of({0, std::vector(64, 100.0)}, 64, {1, 0}), 9 + 100 + 3);
}

TEST(Replay, WakesWorkersAfterALongSerialStep) {
  EXPECT_EQ(time_of({0, {8, 8}}, 2, {0, 1}), 8);
  EXPECT_EQ(time_of({2, {8, 8}}, 2, {0, 1}), 2 + 1 + 8);
}

}  // namespace
}  // namespace plait::bench
