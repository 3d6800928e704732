// Gradients where finite differences cannot tell: at kinks, and where a careless formula gives NaN.

#include <limits>

#include "expectations.h"
#include "plait/ops/ops.h"
#include "plait/transforms/grad.h"
#include "plait/transforms/jit.h"

namespace plait {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Checks the gradient of `sum(function(x))`, eagerly and compiled.
testing::AssertionResult has_gradient(Tensor (*function)(const Tensor&), const Tensor& x, const Tensor& expected) {
  const auto gradient = grad([=](const Tensor& v) { return sum(function(v)); });
  const auto compiled = jit([&](const Tensor& v) { return gradient(v); });
  const testing::AssertionResult eager = is_close(gradient(x), expected);
  return eager ? is_close(compiled(x), expected) << " when compiled" : eager;
}

#define EXPECT_GRADIENT(formula, at, expected) \
  EXPECT_TRUE(has_gradient([](const Tensor& x) { return formula; }, at, expected))

TEST(OpGradients, AreZeroForNormsAtZero) {
  EXPECT_GRADIENT(vector_norm(x), zeros({3}), zeros({3}));
  EXPECT_GRADIENT(vector_norm(x, 0, {}, 1), zeros({3}), zeros({3}));
  EXPECT_GRADIENT(vector_norm(x, 0, {}, 3), zeros({3}), zeros({3}));
  EXPECT_GRADIENT(vector_norm(x, 0, {}, 0.5), zeros({3}), zeros({3}));
  EXPECT_GRADIENT(vector_norm(x, 0, {}, infinity), zeros({3}), zeros({3}));
  EXPECT_GRADIENT(hypot(x, x), zeros({3}), zeros({3}));
  EXPECT_GRADIENT(stddev(x), ones({3}), zeros({3}));
}

TEST(OpGradients, AreFiniteForHugeLogits) {
  const Tensor logits = tensor({1e4F, 1e4F, -1e4F});
  EXPECT_TRUE(is_close(softmax(logits), tensor({0.5, 0.5, 0.0})));
  EXPECT_TRUE(is_close(log_softmax(logits), tensor({-0.693147, -0.693147, -20000.693})));
  EXPECT_GRADIENT(logsumexp(x), logits, tensor({0.5, 0.5, 0.0}));
  EXPECT_GRADIENT(softmax(x)[0], logits, tensor({0.25, -0.25, 0.0}));
  EXPECT_GRADIENT(log_softmax(x)[2], logits, tensor({-0.5, -0.5, 1.0}));
}

TEST(OpGradients, SkipMaskedLogits) {
  const Tensor logits = tensor({{1.0F, -infinity, 1.0F}, {-infinity, -infinity, -infinity}});
  EXPECT_TRUE(is_close(softmax(logits), tensor({{0.5, 0.0, 0.5}, {0.0, 0.0, 0.0}})));
  EXPECT_GRADIENT(logsumexp(x, 1), logits, softmax(logits));
  EXPECT_GRADIENT(take(softmax(x), tensor(0), 1), logits, tensor({{0.25, 0.0, -0.25}, {0.0, 0.0, 0.0}}));
  EXPECT_GRADIENT(log_softmax(x)[0][0], logits, tensor({{0.5, 0.0, -0.5}, {0.0, 0.0, 0.0}}));
}

TEST(OpGradients, SurviveTheSeamsAndEndsOfFormulas) {
  const Tensor at = tensor({-1e30F, -0.0F, 0.0F, 1e30F});
  EXPECT_GRADIENT(sigmoid(x), at, tensor({0.0, 0.25, 0.25, 0.0}));
  EXPECT_GRADIENT(logaddexp(x, 0), at, tensor({0.0, 0.5, 0.5, 1.0}));
  EXPECT_GRADIENT(asinh(x), at, tensor({0.0, 1.0, 1.0, 0.0}));
  EXPECT_GRADIENT(hypot(x, 1), at, tensor({-1.0, 0.0, 0.0, 1.0}));
  EXPECT_GRADIENT(acosh(x), tensor(1e30), tensor(0.0));
  EXPECT_GRADIENT(sinh(x) + cosh(x) + atanh(x), tensor(0.0), tensor(2.0));
  EXPECT_GRADIENT(log2(x), tensor(8.0), tensor(0.18033688));
  EXPECT_GRADIENT(pow(x, 5), tensor({-1.0, 0.0}), tensor({5.0, 0.0}));
  EXPECT_GRADIENT(x % -2, tensor({4.0, 3.0}), ones({2}));
}

TEST(OpGradients, CountTiesOnce) {
  EXPECT_GRADIENT(max_pool(x, 2), ones({1, 4, 1}), reshape(tensor({1.0, 0.0, 1.0, 0.0}), {1, 4, 1}));
  EXPECT_GRADIENT(clip(x, 0, 1), tensor({-1.0, 0.0, 1.0, 2.0}), tensor({0.0, 1.0, 1.0, 0.0}));
  EXPECT_GRADIENT(maximum(x, x), ones({2}), ones({2}));
  EXPECT_GRADIENT(max(broadcast_to(x, {4})), ones({}), ones({}));
  EXPECT_GRADIENT(max(broadcast_to(x, {1 << 17})), ones({}, f16), ones({}, f16));
}

TEST(OpGradients, PassThroughZerosInProducts) {
  EXPECT_GRADIENT(prod(x), tensor({2.0, 0.0, 3.0}), tensor({0.0, 6.0, 0.0}));
  EXPECT_GRADIENT(cumulative_prod(x), tensor({2.0, 0.0, 3.0}), tensor({1.0, 8.0, 0.0}));
}

TEST(OpGradients, IgnoreTheSlopeOfWhatIsNotChosen) {
  const Tensor at = tensor({-1.0, 0.0, 4.0});
  EXPECT_GRADIENT(where(x > 0, sqrt(x), 0), at, tensor({0.0, 0.0, 0.25}));
  EXPECT_GRADIENT(where(x > 0, x * log(x), 0), at, tensor({0.0, 0.0, 2.386294}));
  EXPECT_GRADIENT(where(x != 0, 1 / x, 0), at, tensor({-1.0, 0.0, -0.0625}));
  EXPECT_GRADIENT(where(x < 1, exp(100 * x), 0), at, tensor({0.0, 100.0, 0.0}));
  EXPECT_GRADIENT(where(x > 0, tanh(pow(x, -0.5)) + atan2(x, x), 0), at, tensor({0.0, 0.0, -0.049153}));
  EXPECT_GRADIENT(log(x)[2], at, tensor({0.0, 0.0, 0.25}));
  EXPECT_GRADIENT(softmax(log(x))[1][0], tensor({{-1.0, 1.0}, {1.0, 1.0}}), tensor({{0.0, 0.0}, {0.25, -0.25}}));
  EXPECT_TRUE(
      is_same(jvp([](const Tensor& x) { return sum(sqrt(x)); }, at, tensor({0.0, 0.0, 1.0})).second, tensor(0.25)));
}

TEST(OpGradients, KeepTheirOwnSlopesWhereACotangentIsZero) {
  // At the minimum of this loss, every cotangent inside it is 0.
  const auto loss = [](const Tensor& x) { return square(exp(2 * x) - 1); };
  EXPECT_TRUE(is_close(grad(grad(loss))(tensor(0.0)), tensor(8.0)));
}

TEST(OpGradients, StopWhereAsked) { EXPECT_GRADIENT(x * stop_gradient(x), tensor(3.0), tensor(3.0)); }

}  // namespace
}  // namespace plait
