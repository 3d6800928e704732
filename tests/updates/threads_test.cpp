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

TEST(InPlaceThreads, ReadersGetTheOldValuesWhileALoopGoesOn) {
  const Variable counts(zeros({1 << 14}, i32)), calls(tensor(0));
  const auto count = jit([&](const Tensor& steps, const Tensor& read) {
    const auto step = [&](const Tensor& i) {
      counts.assign(index_update(counts.value(), {i % 4}, 1, Combine::add));
      return i + 1;
    };
    while_loop([&](const Tensor& i) { return i < steps; }, step, tensor(0));
    calls.assign(calls.value() + 1);
    return counts.value()[read];
  });
  ASSERT_NE(count.optimized_program(tensor(0), tensor(0)).find("undo log"), std::string::npos);
  constexpr int steps = 40'000;
  std::atomic<bool> done = false;
  together(2, [&](int thread) {
    while (thread == 1 && !done) ASSERT_EQ(sum(counts.value()).item<int>() % steps, 0);
    for (int i = 0; thread == 0 && i < 5; ++i) {
      EXPECT_EQ(count(tensor(steps), tensor(3)).item<int>(), (i + 1) * steps / 4);
      EXPECT_THROW(count(tensor(steps), tensor(1 << 20)), Error);
      EXPECT_EQ(calls.value().item<int>(), i + 1);
    }
    done = true;
  });
  EXPECT_EQ(sum(counts.value()).item<int>(), 5 * steps);

  // A short loop stays in the variable's memory. A long one leaves the variable a copy, as a failure shows.
  const auto memory = [&] { return host_data(counts.value()).get(); };
  const void* const before = memory();
  EXPECT_THROW(count(tensor(4), tensor(1 << 20)), Error);
  EXPECT_EQ(memory(), before);
  EXPECT_THROW(count(tensor(steps), tensor(1 << 20)), Error);
  EXPECT_NE(memory(), before);
}

}  // namespace
}  // namespace plait
