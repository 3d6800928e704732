// Sums of millions of terms, which one running total would round away.

#include "expectations.h"
#include "plait/plait.h"

namespace plait {
namespace {

/// Equal terms are the worst case, since their rounding errors all lean one way.
void expect_accurate(Tensor (*product)(const Tensor&, const Tensor&), const Shape& left, const Shape& right,
                     std::int64_t depth, DType dtype = f32) {
  SCOPED_TRACE(detail::text(dtype, left, " by ", right));
  const Tensor a = full(left, 0.1, dtype), b = full(right, 0.7, dtype);
  const double term = tensor(0.1, dtype).item<double>() * tensor(0.7, dtype).item<double>();
  for (const Tensor& result : {product(a, b), jit(product)(a, b)})
    EXPECT_TRUE(is_close(result, full_like(result, term * static_cast<double>(depth)), dtype == f32 ? 3e-5 : 0.01));
}

TEST(LongSums, AreAccurateInProducts) {
  constexpr std::int64_t n = (1 << 22) + 77;
  expect_accurate(matmul, {1 << 25}, {1 << 25}, 1 << 25);
  expect_accurate(matmul, {1 << 25}, {1 << 25}, 1 << 25, bf16);
  expect_accurate(matmul, {3, n}, {n}, n);
  expect_accurate(matmul, {n}, {n, 3}, n);
  expect_accurate(matmul, {2, 1, n}, {2, n, 1}, n);
  expect_accurate(matmul, {2, n}, {n, 3}, n);
  expect_accurate([](const Tensor& a, const Tensor& b) { return einsum("ki,kj->ij", a, b); }, {n, 2}, {n, 3}, n);
}

TEST(LongSums, AreAccurateInLayers) {
  constexpr std::int64_t n = 1 << 22;
  const Variable weights(full({n, 2}, 0.7));
  const auto layer = jit([&](const Tensor& x) { return matmul(x, weights.value()); });
  EXPECT_TRUE(is_close(layer(full({4, n}, 0.1)), full({4, 2}, 0.07 * n), 3e-5));
}

TEST(LongSums, MeetEachTermOnce) {
  constexpr std::int64_t n = 70'001;
  const Tensor a = random::integers(random::Generator(1), {2, 3, n}, -3, 4);
  const Tensor b = random::integers(random::Generator(2), {2, n, 5}, -3, 4);
  for (const DType dtype : {f32, f64}) {
    const Tensor x = astype(a, dtype), y = astype(b, dtype), expected = astype(matmul(a, b), dtype);
    EXPECT_TRUE(is_same(matmul(x, y), expected));
    EXPECT_TRUE(is_same(einsum("bki,bjk->bij", matrix_transpose(x), matrix_transpose(y)), expected));
    EXPECT_TRUE(is_same(matmul(x[0][0], y[0]), expected[0][0]));
  }
}

TEST(RunningProducts, ComeBackIntoRange) {
  const Tensor factors = tensor({1e30, 1e30, 1e-30, 1e-30});
  EXPECT_FLOAT_EQ(cumulative_prod(factors)[3].item<float>(), 1);
  EXPECT_FLOAT_EQ(cumulative_prod(stack({factors, factors}, 1), 0)[3][0].item<float>(), 1);
}

TEST(LongSums, AreAccurateDownColumns) {
  EXPECT_TRUE(is_close(cumulative_sum(full({1 << 21, 2}, 0.1), 0)[-1], full({2}, 0.1 * (1 << 21)), 1e-6));
}

}  // namespace
}  // namespace plait
