#include "ops/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace plait::ranges {
namespace {

using std::abs, std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::cos, std::cosh,
    std::erf, std::erfc, std::exp, std::expm1, std::hypot, std::log, std::log10, std::log1p, std::log2, std::pow,
    std::sin, std::sinh, std::sqrt, std::tan, std::tanh;

constexpr Real unchecked = std::numeric_limits<Real>::quiet_NaN();
constexpr Real pi = std::numbers::pi_v<Real>;

Real only_if(bool condition, Real x) { return condition ? x : unchecked; }
Real logistic(Real x) { return 1 / (1 + exp(-x)); }
Real softplus(Real x) { return std::max(x, 0.0L) + log1p(exp(-abs(x))); }
Real normal_below(Real x) { return erfc(-x / sqrt(2.0L)) / 2; }
Real gelu_gate(Real x) { return sqrt(8 / pi) * x * (1 + 0.044715L * x * x); }

Real modulo(Real a, Real b) {
  const Real rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
Real whole_quotient(Real a, Real b) { return std::round((a - modulo(a, b)) / b); }

Row mixing(Row row) {
  row.slopes_mix = true;
  return row;
}

const Row elementwise[] = {
    BINARY(a + b, a + b, 1, 1),
    BINARY(a - b, a - b, 1, -1),
    BINARY(a* b, a* b, b, a),
    BINARY(a / b, a / b, 1 / b, -a / (b * b)),
    BINARY(floor_divide(a, b), whole_quotient(a, b), only_if(b != 0, 0), only_if(b != 0, 0)),
    BINARY(a % b, modulo(a, b), only_if(b != 0, 1), -whole_quotient(a, b)),
    BINARY(pow(a, b), pow(a, b), b* pow(a, b) / a, pow(a, b) * log(a)),
    mixing(BINARY(hypot(a, b), hypot(a, b), a / hypot(a, b), b / hypot(a, b))),
    BINARY(atan2(a, b), atan2(a, b), b / (a * a + b * b), -a / (a * a + b * b)),
    BINARY(logaddexp(a, b), std::max(a, b) + softplus(-abs(a - b)), logistic(a - b), logistic(b - a)),
    BINARY(maximum(a, b), std::max(a, b), a > b ? 1.0L : 0, a > b ? 0 : 1.0L),
    UNARY(abs(x), abs(x), x / abs(x)),
    UNARY(square(x), x* x, 2 * x),
    UNARY(reciprocal(x), 1 / x, -1 / (x * x)),
    UNARY(pow(x, 3), x * x * x, 3 * x * x),
    UNARY(pow(x, 7), pow(x, 7), 7 * pow(x, 6)),
    UNARY(pow(x, -2), 1 / (x * x), -2 / (x * x * x)),
    UNARY(pow(x, -0.75), pow(x, -0.75L), -0.75L * pow(x, -1.75L)),
    UNARY(pow(0.9999, x), pow(Real{0.9999}, x), pow(Real{0.9999}, x) * log(Real{0.9999})),
    UNARY(sqrt(x), sqrt(x), 0.5L / sqrt(x)),
    UNARY(rsqrt(x), 1 / sqrt(x), -0.5L / (x * sqrt(x))),
    UNARY(exp(x), exp(x), exp(x)),
    UNARY(expm1(x), expm1(x), exp(x)),
    UNARY(log(x), log(x), only_if(x > 0, 1 / x)),
    UNARY(log1p(x), log1p(x), only_if(x > -1, 1 / (1 + x))),
    UNARY(log2(x), log2(x), only_if(x > 0, 1 / (x * log(2.0L)))),
    UNARY(log10(x), log10(x), only_if(x > 0, 1 / (x * log(10.0L)))),
    UNARY(sigmoid(x), logistic(x), logistic(x) * logistic(-x)),
    UNARY(erf(x), erf(x), 2 / sqrt(pi) * exp(-x * x)),
    UNARY(sin(x), sin(x), cos(x)),
    UNARY(cos(x), cos(x), -sin(x)),
    UNARY(tan(x), tan(x), 1 / (cos(x) * cos(x))),
    UNARY(asin(x), asin(x), 1 / sqrt((1 - x) * (1 + x))),
    UNARY(acos(x), acos(x), -1 / sqrt((1 - x) * (1 + x))),
    UNARY(atan(x), atan(x), 1 / (1 + x * x)),
    UNARY(sinh(x), sinh(x), cosh(x)),
    UNARY(cosh(x), cosh(x), sinh(x)),
    UNARY(tanh(x), tanh(x), 1 / (cosh(x) * cosh(x))),
    UNARY(asinh(x), asinh(x), 1 / sqrt(1 + x * x)),
    UNARY(acosh(x), acosh(x), only_if(x > 1, 1 / sqrt((x - 1) * (x + 1)))),
    UNARY(atanh(x), atanh(x), only_if(abs(x) < 1, 1 / ((1 - x) * (1 + x)))),
};

// Numbers that 16-bit floats cannot hold, and some that `f32` cannot.
const Row with_numbers[] = {
    UNARY(x / 1e5, x / 1e5L, 1e-5L),
    UNARY(1e-9 / x, 1e-9L / x, -1e-9L / (x * x)),
    UNARY(x * 1e-50, x * 1e-50L, 1e-50L),
    UNARY(x / 1e45, x / 1e45L, 1e-45L),
    UNARY(4097 - x, 4097 - x, -1),
    UNARY(x % 2049, modulo(x, 2049), 1),
    UNARY(floor_divide(100001, x), whole_quotient(100001, x), only_if(x != 0, 0)),
    UNARY(atan2(x, 1e6), atan2(x, 1e6L), 1e6L / (x * x + 1e12L)),
    UNARY(hypot(x, 1e-7), hypot(x, 1e-7L), x / hypot(x, 1e-7L)),
    UNARY(logaddexp(x, -70000), std::max(x, -70000.0L) + softplus(-abs(x + 70000)), logistic(x + 70000)),
    UNARY(clip(x, 1e-9, 1e5), std::clamp(x, 1e-9L, 1e5L), x >= 1e-9L && x <= 1e5L ? 1.0L : 0),
};

const Row activations[] = {
    UNARY(nn::relu(x), std::max(x, 0.0L), x > 0 ? 1.0L : 0),
    UNARY(nn::relu6(x), std::clamp(x, 0.0L, 6.0L), x > 0 && x < 6 ? 1.0L : 0),
    UNARY(nn::leaky_relu(x, 1e-7), x > 0 ? x : 1e-7L * x, x > 0 ? 1 : 1e-7L),
    UNARY(nn::elu(x), x > 0 ? x : expm1(x), x > 0 ? 1 : exp(x)),
    UNARY(nn::gelu(x), x* normal_below(x), normal_below(x) + x * exp(-x * x / 2) / sqrt(2 * pi)),
    UNARY(nn::gelu_tanh(x), x* logistic(gelu_gate(x)),
          logistic(gelu_gate(x)) * (1 + x * logistic(-gelu_gate(x)) * sqrt(8 / pi) * (1 + 3 * 0.044715L * x * x))),
    UNARY(nn::silu(x), x* logistic(x), logistic(x) * (1 + x * logistic(-x))),
    UNARY(nn::hard_swish(x), x* std::clamp(x + 3, 0.0L, 6.0L) / 6,
          x <= -3  ? 0
          : x >= 3 ? 1
                   : (2 * x + 3) / 6),
    UNARY(nn::softplus(x), softplus(x), logistic(x)),
    UNARY(nn::mish(x), x* tanh(softplus(x)), tanh(softplus(x)) + x * logistic(x) / pow(cosh(softplus(x)), 2)),
};

Real total(const Reals& x, const auto& term) {
  Real sum = 0;
  for (const Real number : x) sum += term(number);
  return sum;
}

/// `value`, then `slope(i)` for each number.
Reals with_slopes(Real value, const auto& slope) { return {value, slope(0), slope(1), slope(2), slope(3)}; }

Reals deviations(Reals x) {
  const Real mean = total(x, [&](Real v) { return v - x[0]; }) / 4, first = x[0];
  for (Real& number : x) number = number - first - mean;
  return x;
}

Real mean_square(const Reals& x) {
  return total(x, [](Real v) { return v * v; }) / 4;
}

Reals exact_mean(const Reals& x) {
  return with_slopes(total(x, [](Real v) { return v; }) / 4, [](int) { return 0.25L; });
}

Reals exact_variance(const Reals& x) {
  return with_slopes(mean_square(deviations(x)), [&](int i) { return deviations(x)[i] / 2; });
}

Reals exact_deviation(const Reals& x) {
  const Real root = sqrt(mean_square(deviations(x)));
  return with_slopes(root, [&](int i) { return deviations(x)[i] / 4 / root; });
}

template <int Halves>
Reals exact_norm(const Reals& x) {
  constexpr Real order = Halves / 2.0L;
  const Real norm = pow(total(x, [](Real v) { return pow(abs(v), order); }), 1 / order);
  return with_slopes(norm, [&](int i) { return pow(abs(x[i]) / norm, order - 1) * x[i] / abs(x[i]); });
}

Reals exact_product(const Reals& x) {
  return with_slopes(x[0] * x[1] * x[2] * x[3],
                     [&](int i) { return x[(i + 1) % 4] * x[(i + 2) % 4] * x[(i + 3) % 4]; });
}

/// The logarithm of the probability that softmax gives to number `i`.
Real log_share(const Reals& x, int i) {
  const auto top = std::ranges::max_element(x) - x.begin();
  Real others = 0;
  for (int j = 0; j < 4; ++j) others += j == top ? 0 : exp(x[j] - x[top]);
  return x[i] - x[top] - log1p(others);
}

Reals exact_logsumexp(const Reals& x) {
  const auto top = static_cast<int>(std::ranges::max_element(x) - x.begin());
  return with_slopes(x[top] - log_share(x, top), [&](int i) { return exp(log_share(x, i)); });
}

Reals exact_log_softmax(const Reals& x) {
  return with_slopes(log_share(x, 0), [&](int i) { return i == 0 ? -expm1(log_share(x, 0)) : -exp(log_share(x, i)); });
}

Reals exact_softmax(const Reals& x) {
  return with_slopes(exp(log_share(x, 0)), [&](int i) { return exp(log_share(x, 0)) * exact_log_softmax(x)[1 + i]; });
}

/// The second number, normalized. Its slopes are differences of terms as large as 1 / deviation.
template <bool Centres>
Reals exact_standard(const Reals& x) {
  const Reals d = Centres ? deviations(x) : x;
  const Real factor = 1 / sqrt(mean_square(d) + 1e-5L);
  return with_slopes(d[1] * factor, [&](int i) {
    const Real slope = (i == 1 ? 1 : 0) - (Centres ? 0.25L : 0) - d[1] * d[i] * factor * factor / 4;
    return only_if(abs(d[1]) * factor < 1.5, slope * factor);
  });
}

Tensor second(const Tensor& x) { return x[{slice(), 1}]; }
Tensor first(const Tensor& x) { return x[{slice(), 0}]; }
nn::NormOptions like(const Tensor& x) { return {.dtype = x.dtype()}; }
Tensor as_images(const Tensor& x) { return expand_dims(x, -1); }

/// Layers hold variables, which must be made outside traces.
template <class Layer, class... Sizes>
Layer made(const Tensor& x, Sizes... sizes) {
  Layer layer;
  eagerly([&] { layer = Layer(sizes..., like(x)); });
  return layer;
}

const Row reductions[] = {
    GROUPED(mean(x, 1), exact_mean),
    GROUPED(flatten(avg_pool(as_images(x), 4)), exact_mean),
    GROUPED(var(x, 1), exact_variance, 4, true),
    GROUPED(stddev(x, 1), exact_deviation, 4, true),
    GROUPED(vector_norm(x, 1), exact_norm<4>, 4, true),
    GROUPED(vector_norm(x, 1, {}, 1), exact_norm<2>),
    GROUPED(vector_norm(x, 1, {}, 3), exact_norm<6>, 8, true),
    GROUPED(vector_norm(x, 1, {}, 0.5), exact_norm<1>, 8),
    GROUPED(prod(x, 1), exact_product),
    GROUPED(logsumexp(x, 1), exact_logsumexp),
    GROUPED(first(softmax(x)), exact_softmax),
    GROUPED(first(log_softmax(x)), exact_log_softmax),
    GROUPED(second(made<nn::LayerNorm>(x, 4)(x)), exact_standard<true>, 8, true),
    GROUPED(second(made<nn::GroupNorm>(x, 1, 4)(x)), exact_standard<true>, 8, true),
    GROUPED(second(made<nn::RmsNorm>(x, 4)(x)), exact_standard<false>, 8, true),
    GROUPED(made<nn::BatchNorm>(x, x.shape(0))(matrix_transpose(x), nn::train)[1], exact_standard<true>, 8, true),
};

const nn::LossOptions each = {.reduction = nn::Reduction::none};

Reals exact_huber(Real error) {
  const Real slope = std::clamp(error, -1.0L, 1.0L);
  return {slope * (error - slope / 2), slope, -slope};
}

const Row losses[] = {
    GROUPED(-nn::cross_entropy(x, zeros({x.shape(0)}, i32), each), exact_log_softmax),
    GROUPED(-nn::soft_cross_entropy(x, one_hot(zeros({x.shape(0)}, i32), 4), each), exact_log_softmax),
    UNARY(nn::binary_cross_entropy(x, ones_like(x), each), softplus(-x), -logistic(-x)),
    UNARY(nn::binary_cross_entropy(x, zeros_like(x), each), softplus(x), logistic(x)),
    BINARY(nn::squared_error(a, b, each), (a - b) * (a - b), 2 * (a - b), 2 * (b - a)),
    BINARY(nn::huber(a, b, 1, each), exact_huber(a - b)),
};

INSTANTIATE_TEST_SUITE_P(Elementwise, Range, testing::ValuesIn(elementwise));
INSTANTIATE_TEST_SUITE_P(WithNumbers, Range, testing::ValuesIn(with_numbers));
INSTANTIATE_TEST_SUITE_P(Activations, Range, testing::ValuesIn(activations));
INSTANTIATE_TEST_SUITE_P(Reductions, Range, testing::ValuesIn(reductions));
INSTANTIATE_TEST_SUITE_P(Losses, Range, testing::ValuesIn(losses));

}  // namespace
}  // namespace plait::ranges
