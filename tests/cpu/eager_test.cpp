// Paths that eager code takes only for some sizes.

#include <gtest/gtest.h>
#include <plait/plait.h>
#include <sys/resource.h>

#include <cstdlib>
#include <vector>

#include "expectations.h"

namespace plait {
namespace {

TEST(Eager, FlipsLongRowsAndPixels) {
  for (const Shape& shape : {Shape{3, 101}, {2, 16}, {5, 9, 2}, {5, 9, 3}, {5, 9, 4}}) {
    for (const DType dtype : {u8, f32, f64}) {
      const Tensor x = astype(reshape(arange(shape.product()) % 251, shape), dtype);
      EXPECT_TRUE(is_same(flip(x, 1), take(x, shape[1] - 1 - arange(shape[1]), 1))) << to_string(x.type());
    }
  }
}

TEST(Eager, ScattersManyRowsInOrder) {
  const random::Generator seed(0);
  const std::vector<int> places = random::integers(seed, {3000}, -3, 53).to_vector<int>();
  std::vector<int> last(50), sums(50);
  for (int i = 0; i < std::ssize(places); ++i) {
    if (places[i] < 0 || places[i] >= 50) continue;
    last[places[i]] = i;
    sums[places[i]] += i;
  }
  const auto spread = [](const Tensor& rows) { return broadcast_to(expand_dims(rows, 1), {3, rows.size(), 40}); };
  const Tensor start = zeros({3, 50, 40}, i32), updates = spread(arange(3000));
  EXPECT_TRUE(
      is_same(scatter(start, {tensor(places)}, updates, 1, Combine::replace, OutOfRange::drop), spread(tensor(last))));
  EXPECT_TRUE(
      is_same(scatter(start, {tensor(places)}, updates, 1, Combine::add, OutOfRange::drop), spread(tensor(sums))));
}

/// The page faults of the third round through sizes whose sum is two and a half times the largest.
long faults_when_warm() {
  rusage before{}, after{};
  for (int round = 0; round < 3; ++round) {
    getrusage(RUSAGE_SELF, &before);
    for (const int mebibytes : {80, 64, 56}) std::ignore = ones({mebibytes << 20}, u8);
    getrusage(RUSAGE_SELF, &after);
  }
  return after.ru_minflt - before.ru_minflt;
}

TEST(Eager, KeepsTheMemoryThatItComesBackTo) {
  if (std::getenv("PLAIT_GUARD_PAGES") != nullptr) GTEST_SKIP() << "guarded memory is never reused";
  // In a new process, since what is kept depends on all earlier work.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // AddressSanitizer would keep stack frames on the heap, in fresh pages whose faults count too.
  setenv("ASAN_OPTIONS", "detect_stack_use_after_return=0:verify_asan_link_order=0", 1);
  EXPECT_EXIT(std::_Exit(faults_when_warm() < 25 ? 0 : 1), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace plait
