// No compiler, Plait's or a plugin's, may turn a result that is finite in eager code into NaN or infinity.

#include "support.h"

namespace plait {
namespace {

ON_EACH_BACK_END(Rewrites);

TEST_P(Rewrites, RoundEachProduct) {
  for (const DType dtype : {f32, f64}) {
    const Tensor a = random::uniform(random::Generator(0), {1000}, 0, 1, dtype).to(all[0]), squares = a * a;
    const auto both = jit([](Tensor x, Tensor y) { return sqrt(x * x - y * y); });
    const auto one = jit([](Tensor x, Tensor y) { return std::pair(sqrt(x * x - y), sqrt(-x * x + y)); });
    EXPECT_TRUE(is_same(both(a, a + 0), zeros_like(a)));
    EXPECT_TRUE(is_same(one(a, squares).first, zeros_like(a)));
    EXPECT_TRUE(is_same(one(a, squares).second, zeros_like(a)));
  }
}

TEST_P(Rewrites, FoldNoScaleThatWouldLeaveTheRange) {
  const Variable filter(ones({3, 3, 16, 16}).to(all[0])), matrix(ones({16, 16}).to(all[0])),
      scale(ones({16}).to(all[0]));
  const auto convolve = [&](Tensor x) { return conv(x, filter.value()) * scale.value(); };
  const auto multiply = [&](Tensor x) { return matmul(x, matrix.value()) * scale.value() * scale.value(); };
  const auto in_loop = [&](Tensor x) { return scan([&](Tensor) { return multiply(x); }, x, 2); };
  const auto centre = [&](Tensor x) { return (matmul(x, matrix.value()) + -16.0 * scale.value()) * scale.value(); };
  const auto compiled = std::tuple(jit(convolve), jit(multiply), jit(in_loop), jit(centre));
  const auto expect_eager = [](const Tensor& got, const Tensor& eager) {
    EXPECT_TRUE(is_close(got / eager, ones_like(eager)));
  };
  for (const int power : {1, 70, -70, 2}) {
    const auto two_to = [](int exponent) { return std::ldexp(1.0, exponent); };
    const Tensor x = full({2, 12, 12, 16}, two_to(-power - power / 14)).to(all[0]);
    filter.assign(full(filter.shape(), two_to(power)).to(all[0]));
    matrix.assign(full(matrix.shape(), two_to(power)).to(all[0]));
    scale.assign(full({16}, two_to(power)).to(all[0]));
    expect_eager(std::get<0>(compiled)(x), convolve(x));
    EXPECT_TRUE(is_same(std::get<3>(compiled)(ones_like(x)), zeros_like(x)));
    scale.assign(full({16}, two_to(power * 5 / 7)).to(all[0]));
    expect_eager(std::get<1>(compiled)(x), multiply(x));
    expect_eager(std::get<2>(compiled)(x), multiply(x));
  }
}

ON_EACH_BACK_END(Divisions);

TEST_P(Divisions, KeepTheirOrder) {
  const auto twice = jit([](Tensor x, Tensor y) { return x / y / y; });
  EXPECT_TRUE(is_close(twice(on({0.0, 1e-30}), on({1e-30, 1e-30})), tensor({0.0, 1e30})));
}

}  // namespace
}  // namespace plait
