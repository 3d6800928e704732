#include <gtest/gtest.h>
#include <plait/plait.h>

#include <atomic>

#include "together.h"

namespace plait {
namespace {

// Each call takes from one account, reads it, and gives to another. Every other call fails in between.
TEST(InPlaceThreads, ReadersNeverSeeHalfOfACall) {
  const Variable accounts(zeros({1 << 14}, i32));
  const auto transfer = jit([&](const Tensor& from, const Tensor& to) {
    accounts.assign(index_update(accounts.value(), {from}, -1, Combine::add));
    const Tensor left = accounts.value()[from];
    accounts.assign(index_update(accounts.value(), {to}, 1, Combine::add));
    return left;
  });
  ASSERT_NE(transfer.optimized_program(tensor(0), tensor(0)).find("undo log"), std::string::npos);
  std::atomic<int> writers = 2;
  together(4, [&](int thread) {
    while (thread >= 2 && writers > 0) {
      ASSERT_EQ(sum(accounts.value()).item<int>(), 0);
      std::this_thread::yield();
    }
    for (int i = 0; thread < 2 && i < 300; ++i) {
      transfer(tensor(0), tensor(1 + i));
      EXPECT_THROW(transfer(tensor(0), tensor(1 << 20)), Error);
    }
    if (thread < 2) --writers;
  });
  EXPECT_EQ(accounts.value()[0].item<int>(), -600);
}

}  // namespace
}  // namespace plait
