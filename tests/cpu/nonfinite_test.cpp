// An infinity, a NaN or an outlier reaches only the outputs of a convolution that depend on it, whichever kernel runs.

#include <limits>

#include "expectations.h"
#include "plait/plait.h"

namespace plait {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Against `f64`, which has only a plain kernel.
testing::AssertionResult agrees(const Tensor& got, const Tensor& exact) {
  const auto marked = [](const Tensor& x) { return where(isnan(x), 1234, where(isinf(x), sign(x) * 5678, x)); };
  return is_close(marked(got), marked(astype(exact, f32)), 1e-3);
}

Tensor with_element(const Tensor& x, std::int64_t row, std::int64_t column, double value) {
  return index_update(x, {0, row, column, 5}, value);
}

/// Checks a convolution whose weights are prepared, with a bias, a residual and a ReLU, and gives its plan.
std::string expect_contained(std::int64_t size, std::int64_t channels, std::int64_t groups) {
  const random::Generator seed(1);
  const Variable filter(random::normal(seed, {size, size, channels / groups, channels}) * 0.1);
  const Variable bias(random::normal(seed, {channels}));
  const auto layer = [&](const Tensor& x, const Tensor& residual) {
    return nn::relu(conv(x, filter.value(), {.padding = Padding::same, .groups = groups}) + bias.value() + residual);
  };
  const auto compiled = jit(layer);
  const Tensor clean = random::normal(seed, {2, 14, 14, channels});
  for (const double value : {not_a_number, infinity, -infinity}) {
    SCOPED_TRACE(detail::text(size, "x", size, " in ", groups, " groups of ", channels, " with ", value));
    const Tensor x = with_element(with_element(clean, 6, 5, value), 13, 0, value);
    const Tensor exact = layer(astype(x, f64), clean);
    EXPECT_TRUE(agrees(compiled(x, clean), exact));
    EXPECT_TRUE(agrees(layer(x, clean), exact));
  }
  return compiled.optimized_program(clean, clean);
}

TEST(NonFinite, StaysInItsWindowsUnderWinograd) {
  EXPECT_NE(expect_contained(3, 72, 1).find("Winograd"), std::string::npos);
  expect_contained(3, 128, 2);
}

TEST(Outliers, StayInTheirWindowsUnderWinograd) {
  const random::Generator seed(2);
  const Variable filter(random::normal(seed, {3, 3, 64, 64}) * 0.05);
  const auto convolve = [&](const Tensor& x) { return conv(x, filter.value(), {.padding = 1}); };
  const auto compiled = jit(convolve);
  const Tensor noise = random::normal(seed, {1, 13, 14, 64});
  for (const double background : {1.0, 0.0, 1e-24, 1e20}) {
    for (int place = 0; place < 13; ++place) {
      const int row = place, column = place * 5 % 14;
      const Tensor x = with_element(noise * background, row, column, -1e9 * (background == 0 ? 1 : background));
      const Tensor is_far =
          abs(reshape(arange(13), {13, 1, 1}) - row) > 1 || abs(reshape(arange(14), {14, 1}) - column) > 1;
      for (const Tensor& found : {compiled(x), convolve(x)}) {
        const Tensor errors = where(is_far, abs(found - convolve(astype(x, f64))), 0);
        EXPECT_LE(max(errors).item<double>(), 2e-5 * background) << "at " << row << ", " << column;
      }
    }
  }
  EXPECT_NE(compiled.optimized_program(noise).find("Winograd"), std::string::npos);
}

TEST(NonFinite, StaysInItsGroup) {
  for (const std::int64_t size : {1, 3, 5}) {
    expect_contained(size, 16, 4);
    expect_contained(size, 128, 32);
    expect_contained(size, 96, 12);
  }
}

TEST(NonFinite, IsNotMadeByWinogradsTransforms) {
  const Tensor x = full({2, 14, 14, 64}, 3e38), filter = full({3, 3, 64, 64}, 1e-4);
  EXPECT_TRUE(agrees(conv(x, filter), conv(astype(x, f64), filter)));
}

TEST(NonFinite, StaysInItsTapsInGradients) {
  const random::Generator seed(1);
  const Tensor clean = random::normal(seed, {4, 16, 16, 64}), filter = random::normal(seed, {3, 3, 64, 64}) * 0.1;
  const auto gradients = [&](const Tensor& x, const Tensor& t) {
    const auto convolve = [](const std::pair<Tensor, Tensor>& in) { return conv(in.first, in.second); };
    return vjp(convolve, std::pair(x, astype(filter, x.dtype()))).second(astype(t, x.dtype()));
  };
  const Tensor t = random::normal(seed, {4, 14, 14, 64});
  const Tensor x = with_element(clean, 0, 0, infinity);
  EXPECT_TRUE(agrees(gradients(x, t).second, gradients(astype(x, f64), t).second));
  const Tensor spoiled = with_element(t, 6, 5, not_a_number);
  EXPECT_TRUE(agrees(gradients(clean, spoiled).first, gradients(astype(clean, f64), spoiled).first));
}

}  // namespace
}  // namespace plait
