// Sums of 16-bit floats stop growing at 256 or 2,048, so their gradients add up in f32.

#include <plait/plait.h>

#include "expectations.h"

namespace plait {
namespace {

constexpr int steps = 4096;

class HalfGradients : public testing::TestWithParam<DType> {
 protected:
  template <class F>
  void expect_slope(F f, int slope) const {
    const Tensor x = ones({}, GetParam());
    EXPECT_TRUE(is_same(grad(f)(x), full({}, slope, GetParam())));
    EXPECT_TRUE(is_same(jit(grad(f))(x), full({}, slope, GetParam())));
  }
};

TEST_P(HalfGradients, OfAValueThatAScanReads) {
  expect_slope([](Tensor x) { return scan([&](Tensor total) { return total + astype(x, f32); }, 0.0, steps); }, steps);
}

TEST_P(HalfGradients, OfAValueThatAScanCarries) {
  const auto decay = jit([](Tensor x, Tensor rate) { return reshape(reshape(x, {1}) * rate, {}); });
  const auto step = [&](std::pair<Tensor, Tensor> carry) {
    const auto [x, total] = carry;
    return std::pair(cond(total >= 0, decay, decay, x, ones_like(x)), total + astype(x, f32));
  };
  expect_slope([&](Tensor x) { return scan(step, std::pair(x, zeros({})), steps).second; }, steps);
}

TEST_P(HalfGradients, OfAValueThatALoopInCppReads) {
  const auto f = [](Tensor x) {
    Tensor total = zeros({});
    for (int i = 0; i < steps; ++i) total = total + astype(x, f32);
    return total;
  };
  EXPECT_TRUE(is_same(grad(f)(ones({}, GetParam())), full({}, steps, GetParam())));
}

INSTANTIATE_TEST_SUITE_P(DTypes, HalfGradients, testing::Values(bf16, f16));

TEST(HalfGradients, StayWideThroughOpsThatMoveData) {
  using State = std::pair<Tensor, Tensor>;
  const auto loss = [](Tensor buffer, bool by_concat) {
    const auto step = [&](const State& s) {
      const Tensor next =
          by_concat ? concat({s.first[slice(0, 1)], zeros({1}, bf16)}) : index_update(s.first, {tensor(1)}, 0);
      return State(next, s.second + astype(s.first[0], f32));
    };
    return scan(step, State(buffer, tensor(0.0)), 4096).second;
  };
  for (const bool by_concat : {false, true}) EXPECT_EQ(grad(loss)(ones({2}, bf16), by_concat)[0].item<float>(), 4096);
}

}  // namespace
}  // namespace plait
