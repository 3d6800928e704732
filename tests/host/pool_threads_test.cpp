#include <gtest/gtest.h>

#include <stdexcept>
#include <vector>

#include "base/thread_pool.h"
#include "together.h"

namespace plait {
namespace {

TEST(PoolThreads, RunsEachTaskOnceForAnyNumberOfCallers) {
  for (const int callers : {1, 3, 40}) {
    together(callers, [](int caller) {
      for (int count = 0; count < 150; ++count) {
        std::vector<int> runs(count + caller);
        detail::run_tasks(count + caller, [&](int task) { ++runs[task]; });
        ASSERT_EQ(runs, std::vector(count + caller, 1));
      }
    });
  }
}

TEST(PoolThreads, ThrowsToTheCallerWhoseTaskFailed) {
  together(4, [](int caller) {
    for (int round = 0; round < 100; ++round) {
      const auto run = [&] {
        detail::run_tasks(20, [&](int task) {
          if (caller % 2 == 1 && task >= round % 20) throw std::range_error("failed");
        });
      };
      if (caller % 2 == 0) {
        run();
      } else {
        EXPECT_THROW(run(), std::range_error);
      }
    }
  });
}

TEST(PoolThreads, TasksInheritAPlanForOneThread) {
  const int size = detail::pool_size();
  detail::run_tasks(6, [&](int) {
    {
      const detail::SingleThreadScope scope;
      detail::run_tasks(30, [](int) { EXPECT_EQ(detail::pool_size(), 1); });
    }
    EXPECT_EQ(detail::pool_size(), size);
  });
}

}  // namespace
}  // namespace plait
