#include <gtest/gtest.h>
#include <plait/plait.h>
#include <plait/runtime/memory.h>

#include "together.h"

namespace plait {
namespace {

TEST(MemoryThreads, ReleasingMeetsTensorsThatComeAndGo) {
  together(6, [](int thread) {
    for (int round = 1; round <= 40; ++round) {
      const std::int64_t size = 20'000 * round;
      const Tensor x = full({size}, thread) + 1;
      if (round % 6 == thread) release_idle_memory();
      EXPECT_EQ(sum(x).item<std::int64_t>(), size * (thread + 1));
    }
  });
}

}  // namespace
}  // namespace plait
