// Exact cases beside the table of ranges: C++ numbers, integers, progressions and long sums.

#include <cmath>
#include <limits>

#include "expectations.h"
#include "plait/plait.h"

namespace plait {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Tensor half(double value) { return tensor(value, f16); }
double number(const Tensor& x) { return x.item<double>(); }

TEST(Numbers, AreNotRoundedBeforeArithmetic) {
  EXPECT_TRUE(is_same(half(50000) / 1e5, half(0.49984)));  // The nearest `f16` to 50000 is 49984.
  EXPECT_TRUE(is_same(jit([](const Tensor& x) { return x / 1e5; })(half(50000)), half(0.49984)));
  EXPECT_TRUE(is_same(half(2048) - 2049, half(-1)));
  EXPECT_TRUE(is_same(tensor(256, bf16) - 257, tensor(-1, bf16)));
  EXPECT_TRUE(is_same(tensor(16777216.0) - 16777217, tensor(-1.0)));
  EXPECT_TRUE(is_same(pow(half(-1), 2049), half(-1)));
  EXPECT_TRUE(is_same(pow(1.0001, half(10000)), half(2.718)));
  EXPECT_TRUE(is_same(pow(1 + 1e-9, tensor(infinity)), tensor(infinity)));
  EXPECT_TRUE(is_same(half(0) * 1e6, half(0)));
  EXPECT_TRUE(is_close(tensor(1'000'000'000) * 1e-46 * 1e37, tensor(1.0)));
  EXPECT_EQ(number(nextafter(half(0), 1e-9)), 0x1p-24);
  EXPECT_EQ(number(nextafter(half(2048), 2047.9)), 2047);
}

/// Checks all comparisons of `x` with a number, from both sides, against those of `long double`.
template <class T>
void expect_exact_comparisons(const Tensor& x, T n) {
  const auto got = [](const Tensor& truth) { return truth.to_vector<int>(); };
  const auto wanted = [&](auto compare) {
    std::vector<int> truths;
    for (const double element : x.to_vector<double>())
      truths.push_back(compare(static_cast<long double>(element), static_cast<long double>(n)));
    return truths;
  };
  SCOPED_TRACE(detail::text(x.dtype(), " with ", n));
  EXPECT_EQ(got(x < n), wanted(std::less()));
  EXPECT_EQ(got(x <= n), wanted(std::less_equal()));
  EXPECT_EQ(got(n < x), wanted(std::greater()));
  EXPECT_EQ(got(x >= n), wanted(std::greater_equal()));
  EXPECT_EQ(got(n == x), wanted(std::equal_to()));
  EXPECT_EQ(got(x != n), wanted(std::not_equal_to()));
}

TEST(Numbers, AreNotRoundedBeforeComparisons) {
  const Tensor x =
      tensor({-infinity, -3.0, -2.0, 0.0, 2.0, 3.0, 2048.0, 2050.0, 0x1p24, 0x1p24 + 1, infinity, std::nan("")}, f64);
  for (const DType dtype : {f16, bf16, f32, i32, u8}) {
    for (const double n : {1e-50, -1e-50, 2.5, -2.5, 3.0, 2049.0, 2049.5, 1e5, 1e50, -infinity, std::nan("")})
      expect_exact_comparisons(astype(x, dtype), n);
  }
  expect_exact_comparisons(astype(x, i32), 0x1p24 + 0.5);
  expect_exact_comparisons(astype(x, f32), 16777217);
  EXPECT_EQ(searchsorted(tensor({2048, 2050}, f16), 2048.5).item<int>(), 1);
  EXPECT_EQ(searchsorted(tensor({2048, 2050}, f16), 2049.5, Side::right).item<int>(), 1);
  EXPECT_EQ(searchsorted(tensor({16777216, 16777217}), 16777216.5).item<int>(), 1);
}

TEST(Numbers, MeanTheSameBesideF32AsInATensor) {
  EXPECT_TRUE((tensor(0.1) == 0.1).item<bool>());
  EXPECT_EQ(number(tensor(0.1) - 0.1), 0);
  const auto program = jit([](const Tensor& x) { return x * 0.1 / 16777217 + 1e-30; }).program(tensor(1.0));
  EXPECT_EQ(program.find("f64"), std::string::npos) << program;
}

TEST(Statistics, OfIntegersComeFromExactSums) {
  constexpr std::int64_t large = std::int64_t{1} << 62;
  EXPECT_EQ(number(mean(tensor({16777217, -16777216}))), 0.5);
  EXPECT_EQ(number(mean(tensor({large + 1, -large}, i64))), 0.5);
  EXPECT_EQ(number(mean(full({8}, large, i64))), 0x1p62);
  EXPECT_EQ(number(mean(full({8}, UINT64_MAX, u64))), 0x1p64);
  EXPECT_EQ(number(var(tensor({large + 1, large + 3}, i64))), 1);
  EXPECT_EQ(number(stddev(tensor({INT32_MIN, INT32_MAX}))), 0x1p31);
}

TEST(Statistics, HoldAtTheEndsOfTheRange) {
  EXPECT_FLOAT_EQ(number(vector_norm(tensor({3e20, 4e20}))), 5e20);
  EXPECT_FLOAT_EQ(number(vector_norm(tensor({3e-30, 4e-30}))), 5e-30);
  EXPECT_FLOAT_EQ(number(vector_norm(tensor({3e-30, 4e-30}), none, {}, -2)), 2.4e-30);
  EXPECT_EQ(number(var(tensor({1e8, 1e8 + 8}))), 16);
  for (const std::int64_t count : {7, 1000, 100'000}) {
    EXPECT_NEAR(number(mean(full({count}, 3e38))), 3e38, 1e33);
    EXPECT_EQ(number(var(full({count}, 1.1e30))), 0);
    const Tensor outlier = where(arange(count) == 0, 2e19, 0);
    EXPECT_NEAR(number(var(outlier)), 4e38 * (count - 1) / count / count, 1e33);
  }
}

TEST(Products, OfManyFactorsStayInRange) {
  EXPECT_TRUE(is_close(prod(repeat(tensor({3.0, 3.0, 1 / 9.0}), 1000, 0)), tensor(1.0), 1e-4));
}

TEST(Products, RoundSixteenBitsOnlyAtTheEnd) {
  const Tensor large = full({2, 2}, 1024, f16), small = full({2, 2}, 0x1p-12, f16);
  EXPECT_TRUE(is_same(einsum("ij,jk,kl->il", large, large, small), full({2, 2}, 1024, f16)));
  EXPECT_TRUE(is_same(einsum("i,j->j", full({128}, 1024, f16), small[0]), full({2}, 32, f16)));
  EXPECT_TRUE(
      is_same(diff(tensor({0, 1, 0, 3}, f16) * 0x1p-10 + tensor({2048, 0, 0, 0}, f16), 0, 3), half(-2048)[newaxis]));
}

TEST(Progressions, AreAccurateNearZeroAndAtTheEndsOfTheRange) {
  const Tensor thousandths = astype(arange(-1000, 1001, f64) / 1000, f32);
  EXPECT_TRUE(is_same(linspace(-1, 1, 2001), thousandths));
  EXPECT_TRUE(is_same(arange(-1, 1.0005, 0.001), thousandths));
  EXPECT_TRUE(is_same(linspace(-3e38, 3e38, 4), tensor({-3e38, -1e38, 1e38, 3e38})));
  EXPECT_TRUE(is_same(arange(-3e38, 3.1e38, 2e38), tensor({-3e38, -1e38, 1e38, 3e38})));
  EXPECT_TRUE(is_same(linspace(-1.5e308, 1.5e308, 3, f64), tensor({-1.5e308, 0.0, 1.5e308}, f64)));
  EXPECT_TRUE(is_same(arange(-1e308, 1.5e308, 1e308, f64), tensor({-1e308, 0.0, 1e308}, f64)));
  EXPECT_EQ(linspace(0, 1e-36, 10'001)[5000].item<float>(), 5e-37F);
  EXPECT_TRUE(is_same(linspace(2, 2, 3), full({3}, 2.0)));
}

}  // namespace
}  // namespace plait
