#include "plait/ops/random.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "ops/axes.h"
#include "ops/composite.h"
#include "ops/threefry.h"
#include "plait/ops/effects.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reductions.h"
#include "plait/ops/sorting.h"

namespace plait::random {

namespace {

using detail::Draws;
using detail::scalar;
using detail::working_dtype;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// `formula(draws, dtype, parameters...)` for each element of `shape`, in one loop. `dtype` fixes the dtypes of the
/// parameters, which broadcast to the shape.
template <std::uint32_t FirstBlock = 0, class Formula, class... Parameters>
Tensor sample(std::string_view op, const Key& key, const Shape& shape, DType dtype, Formula /*formula*/,
              const Parameters&... parameters) {
  check_shape(op, shape);
  if (shape.product() > UINT32_MAX) fail(op, ": one sample must have fewer than 2^32 elements, but is ", shape);
  (detail::check_broadcasts_to(op, parameters.shape(), shape), ...);
  const Tensor positions = detail::with_shape(detail::emit(ir::iota(u32, {shape.product()}, 0)), shape);
  const auto each = [](const Tensor& like, const Tensor& seed, const Tensor& position, const Parameters&... given) {
    Draws draws(seed, position, FirstBlock);
    return Formula()(draws, like.dtype(), given...);
  };
  return detail::fuse(each, scalar(0, dtype), key.value(), positions, parameters...);
}

DType checked_floating(std::string_view op, DType dtype) {
  if (!is_floating(dtype)) fail(op, ": the dtype must be floating, but is ", dtype);
  return dtype;
}

DType checked_integer(std::string_view op, DType dtype) {
  if (!is_integer(dtype)) fail(op, ": the dtype must be an integer type, but is ", dtype);
  return dtype;
}

double normal_probability_below(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

/// Its inverse, to about 7 digits: PPND7 of Wichura's algorithm AS 241. `q` is p - 0.5, with the digits that p lacks
/// near the middle.
Tensor normal_quantile(const Tensor& p, const Tensor& q) {
  const Tensor r = 0.180625 - square(q);
  const Tensor centre = q * polyval({59.109374720, 159.29113202, 50.434271938, 3.3871327179}, r) /
                        polyval({67.187563600, 78.757757664, 17.895169469, 1}, r);
  const Tensor t = sqrt(-log(minimum(p, 1 - p)));
  const Tensor near = polyval({0.17023821103, 1.3067284816, 2.7568153900, 1.4234372777}, t - 1.6) /
                      polyval({0.12021132975, 0.73700164250, 1}, t - 1.6);
  const Tensor far = polyval({0.017337203997, 0.42868294337, 3.0812263860, 6.6579051150}, t - 5) /
                     polyval({0.012258202635, 0.24197894225, 1}, t - 5);
  return where(r >= 0, centre, copysign(where(t <= 5, near, far), q));
}

/// `scale * exp(exponent)`. The variate of a small `alpha` may round to 0, and the logarithm of a large one would
/// round its noise away.
struct GammaVariate {
  Tensor scale, exponent;
};

/// This is Marsaglia and Tsang's method. It accepts over 95% of its proposals, so all of 8 fail less than once in
/// 10^10, and then the proposals' median stands in. An alpha below 1 uses gamma(alpha + 1) * uniform^(1 / alpha).
GammaVariate gamma_variate(std::string_view op, const Key& key, const Tensor& given) {
  constexpr int proposal_count = 8;
  constexpr std::uint32_t blocks_per_proposal = 3;
  const DType working = working_dtype(given.dtype());
  const Tensor alpha = stop_gradient(astype(given, working));
  check(alpha >= 0, op, ": alpha must not be negative or NaN, but is ", alpha);
  const Tensor median = where(alpha < 1, alpha + 1, alpha) - 1.0 / 3;

  const auto propose = [](Draws& draws, DType dtype, const Tensor& d) {
    const Tensor x = draws.normal(dtype);
    const Tensor y = x * rsqrt(9 * d);
    const Tensor log_cube = 3 * log1p(y);
    const Tensor cube_less_one = y * (3 + y * (3 + y));
    // The terms of the bound cancel for a small y, and leave the rest of the logarithm's series.
    const Tensor bound =
        where(abs(y) < 0x1p-7, square(x * y) * (y / 15 - 1.0 / 12), square(x) / 2 + d * (log_cube - cube_less_one));
    const Tensor accepted = log(draws.open_unit(dtype)) < bound;
    return where(accepted, log_cube, -infinity);
  };
  const Tensor proposals =
      sample(op, key, alpha.shape() + Dims{proposal_count}, working, propose, expand_dims(median, -1));
  const Tensor first =
      squeeze(take_along_axis(proposals, argmax(proposals > -infinity, -1, keepdims), -1, OutOfRange::zero), -1);

  const auto finish = [](Draws& draws, DType dtype, const Tensor& a, const Tensor& log_cube) {
    // Only an alpha of 0 may give -inf, or a Dirichlet sample could have nothing to share out.
    const Tensor divisor = where(a == 0, 0, maximum(a, 64 * finfo(dtype).smallest_normal));
    const Tensor shrink = where(a < 1, log(draws.open_unit(dtype)) / divisor, 0);
    return where(log_cube > -infinity, log_cube, 0) + shrink;
  };
  return {median, sample<blocks_per_proposal>(op, key, alpha.shape(), working, finish, alpha, first)};
}

/// The high half of the 128-bit product of two `u64`.
Tensor high_product(const Tensor& a, const Tensor& b) {
  const auto low = [](const Tensor& x) { return x & UINT32_MAX; };
  const Tensor middle = (a >> 32) * low(b) + (low(a) * low(b) >> 32);
  return (a >> 32) * (b >> 32) + (middle >> 32) + ((low(a) * (b >> 32) + low(middle)) >> 32);
}

/// A `u64` below `count`, for a result of `dtype`.
Tensor integer_below(Draws& draws, const Tensor& count, DType dtype) {
  const Tensor first = draws.bits(u64);
  if (size_of(dtype) < 8) return first % count;
  // The remainders of 64 bits favour the low end of a long range. That one is scaled by a fraction of 128 bits.
  const Tensor low = first * count;
  const Tensor carries = low + high_product(draws.bits(u64), count) < low;
  return where(count <= std::uint64_t{1} << 40, first % count, high_product(first, count) + carries);
}

/// Throws unless the numbers among the bounds leave some values, all of which `dtype` holds.
void check_integer_bounds(const Operand& low, const Operand& high, DType dtype) {
  const DType wide = dtype == u64 ? u64 : i64;
  for (const Operand& bound : {low, high}) {
    if (!is_integer(detail::own_dtype(bound))) {
      fail("integers: a bound must be an integer, not ", detail::own_dtype(bound));
    }
    if (bound.tensor() == nullptr) detail::check_fits("integers", bound.number(), wide);
  }
  if (low.tensor() == nullptr) detail::check_fits("integers", low.number(), dtype);
  if (high.tensor() != nullptr) return;
  const Scalar first = low.tensor() == nullptr ? low.number() : Scalar::lowest(dtype);
  const Scalar end = high.number();
  if (wide == u64 ? first.as<std::uint64_t>() >= end.as<std::uint64_t>()
                  : first.as<std::int64_t>() >= end.as<std::int64_t>()) {
    fail("integers: there is no integer from ", first, " up to but not including ", end);
  }
  detail::check_fits("integers", Scalar::from_bits(end.as<std::uint64_t>() - 1, wide), dtype);
}

}  // namespace

Key::Key(Tensor value) : value_(std::move(value)) {
  if (value_.type() != Type{u64, {}}) {
    fail("random: a key must be a u64 scalar, but is ", value_.type(), "; pass a Generator or its next_key()");
  }
}

Tensor bits(const Key& key, const Shape& shape, DType dtype) {
  return sample("bits", key, shape, checked_integer("bits", dtype),
                [](Draws& draws, DType as) { return draws.bits(as); });
}

Tensor uniform(const Key& key, const Shape& shape, DType dtype) {
  const auto formula = [](Draws& draws, DType as) { return draws.unit(as); };
  return sample("uniform", key, shape, checked_floating("uniform", dtype), formula);
}

Tensor uniform(const Key& key, const Shape& shape, Operand low, Operand high, DType dtype) {
  if (low.tensor() == nullptr && high.tensor() == nullptr) {
    if (!(low.number().as<double>() <= high.number().as<double>())) {
      fail("uniform: the bounds must be finite and in order, but are ", low.number(), " and ", high.number());
    }
  }
  const detail::Pair bounds("uniform", low, high, accumulator_of(checked_floating("uniform", dtype)));
  for (const Operand& bound : {low, high}) {
    if (bound.tensor() == nullptr && std::isinf(Scalar::from_bits(bound.number().to_bits(dtype), dtype).as<double>()))
      fail("uniform: the bounds must be finite in ", dtype, ", but one is ", bound.number());
  }
  if (low.tensor() != nullptr || high.tensor() != nullptr) {
    const Tensor &start = bounds.first(), &end = bounds.second();
    check(start <= end && isfinite(start) && isfinite(end), "uniform: the bounds must be finite and in order, but are ",
          start, " and ", end);
  }
  const auto formula = [](Draws& draws, DType as, const Tensor& start, const Tensor& end) {
    // Half of the width cannot overflow.
    const Tensor shrink = where(isinf(end - start), 0.5, scalar(1, start.dtype()));
    const Tensor value =
        astype((start * shrink + draws.unit(start.dtype()) * (end * shrink - start * shrink)) / shrink, as);
    // Rounding may reach the end, or go below the start.
    const Tensor outward = where(value < start, infinity, where(value >= end && start < end, -infinity, value));
    return where(outward == value, value, nextafter(value, outward));
  };
  return sample("uniform", key, shape, dtype, formula, bounds.first(), bounds.second());
}

Tensor integers(const Key& key, const Shape& shape, Operand low, Operand high, DType dtype) {
  check_integer_bounds(low, high, checked_integer("integers", dtype));
  const detail::Pair bounds("integers", low, high, dtype == u64 ? u64 : i64);
  if (low.tensor() != nullptr || high.tensor() != nullptr) {
    const Tensor &start = bounds.first(), &end = bounds.second();
    check(start < end && start >= Scalar::lowest(dtype) && end - 1 <= Scalar::highest(dtype),
          "integers: there must be integers of ", dtype, ", and no others, from ", start, " up to but not including ",
          end);
  }
  const auto formula = [](Draws& draws, DType as, const Tensor& start, const Tensor& end) {
    const Tensor count = where(start < end, astype(end - start, u64), 1);
    return astype(astype(start, u64) + integer_below(draws, count, as), as);
  };
  return sample("integers", key, shape, dtype, formula, bounds.first(), bounds.second());
}

Tensor normal(const Key& key, const Shape& shape, DType dtype) {
  const auto formula = [](Draws& draws, DType as) { return astype(draws.normal(accumulator_of(as)), as); };
  return sample("normal", key, shape, checked_floating("normal", dtype), formula);
}

Tensor truncated_normal(const Key& key, const Shape& shape, double low, double high, DType dtype) {
  // Probabilities near 1 are coarse, so the upper tail is sampled as the mirror image of the lower.
  if (low < high && low + high > 0) return -truncated_normal(key, shape, -high, -low, dtype);
  const DType working = accumulator_of(checked_floating("truncated_normal", dtype));
  if (!(low < high)) fail("truncated_normal: the bounds must be in order, but are ", low, " and ", high);
  const double below = normal_probability_below(low);
  const auto from_middle = [](double x) { return std::erf(x / std::numbers::sqrt2) / 2; };
  const double within = high > -1 ? from_middle(high) - from_middle(low) : normal_probability_below(high) - below;
  if (below + within < finfo(working).smallest_normal / finfo(working).eps) {
    fail("truncated_normal: a bound ", -high, " standard deviations out is too far for ", working);
  }
  const auto formula = [](Draws& draws, DType as, const Tensor& first, const Tensor& centred, const Tensor& width,
                          const Tensor& start, const Tensor& end) {
    const Tensor part = width * draws.open_unit(first.dtype());
    return astype(clip(normal_quantile(first + part, centred + part), start, end), as);
  };
  return sample("truncated_normal", key, shape, dtype, formula, scalar(below, working),
                scalar(from_middle(low), working), scalar(within, working), scalar(low, working),
                scalar(high, working));
}

Tensor bernoulli(const Key& key, const Shape& shape, Operand probability) {
  if (const auto p = probability.number().as<double>(); probability.tensor() == nullptr && !(p >= 0 && p <= 1)) {
    fail("bernoulli: the probability must be from 0 to 1, but is ", p);
  }
  if (const Tensor* p = probability.tensor())
    check(*p >= 0 && *p <= 1, "bernoulli: the probability must be from 0 to 1, but is ", *p);
  const DType working = working_dtype(detail::own_dtype(probability));
  const auto formula = [](Draws& draws, DType as, const Tensor& p) {
    // A second draw adds digits to the first, which alone is 0 once in 2^24.
    const Tensor rest = p - draws.unit(as);
    return as == f64 ? rest > 0 : rest > draws.unit(as) * (finfo(as).eps / 2);
  };
  return sample("bernoulli", key, shape, working, formula, detail::as_tensor("bernoulli", probability, working));
}

Tensor categorical(const Key& key, const Tensor& logits, std::int64_t axis) {
  const int along = resolve_axis("categorical", axis, logits.shape());
  if (logits.shape()[along] == 0) fail("categorical: axis ", along, " of ", logits.shape(), " has nothing to draw");
  // The largest of the logits plus Gumbel noise falls on each with its softmax probability.
  const auto noisy = [](Draws& draws, DType as, const Tensor& logit, const Tensor& peak) {
    // The winner among many has a draw near 1, so a second one adds the digits that break ties there.
    const double eps = finfo(as).eps;
    const Tensor coarse = -log(draws.open_unit(as));
    const Tensor exponential = maximum(coarse + (draws.open_unit(as) - 0.5) * eps, eps * eps);
    // A large logit would round the noise away.
    return where(logit == peak, 0, logit - peak) - log(exponential);
  };
  const Tensor wide = astype(stop_gradient(logits), working_dtype(logits.dtype()));
  const Tensor peak = max(wide, along, keepdims);
  check(peak > -infinity, "categorical: the logits must hold no NaN, and one above -inf, but their maximum is ", peak);
  return argmax(sample("categorical", key, logits.shape(), wide.dtype(), noisy, wide, peak), along);
}

Tensor gamma(const Key& key, const Tensor& alpha) {
  const auto [scale, exponent] = gamma_variate("gamma", key, alpha);
  return astype(scale * exp(exponent), detail::floating_of(alpha.dtype()));
}

Tensor dirichlet(const Key& key, const Tensor& alpha) {
  detail::check_min_rank("dirichlet", alpha, 1);
  const auto [scale, exponent] = gamma_variate("dirichlet", key, alpha);
  if (alpha.size() > 0) check(max(alpha, -1) > 0, "dirichlet: some alpha must be above 0");
  const Tensor logs = alpha.size() > 0 ? log(scale / max(scale, -1, keepdims)) + exponent : exponent;
  return astype(softmax(logs), detail::floating_of(alpha.dtype()));
}

Tensor permutation(const Key& key, std::int64_t count) {
  check_shape("permutation", {count});
  return argsort(bits(key, {count}, u64));
}

Tensor permutation(const Key& key, const Tensor& x, std::int64_t axis) {
  const int along = resolve_axis("permutation", axis, x.shape());
  return gather(x, {permutation(key, x.shape()[along])}, along, OutOfRange::zero);
}

}  // namespace plait::random
