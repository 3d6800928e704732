// Means, deviations and norms, whose sums must not leave the range when the result does not.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/reduction.h"
#include "plait/ops/reductions.h"

namespace plait {

namespace {

using detail::floating_of;
using detail::fuse;
using detail::Reduction;
using detail::scalar;
using detail::working_dtype;
using ir::Op;

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The mean of integers, from their exact sum.
Tensor integer_mean(const Reduction& over, const Tensor& x) {
  const Tensor total = astype(over.of(Op::add, astype(x, i64)), f32);
  if (size_of(x.dtype()) < 8) return total / over.count();
  // That sum may have wrapped around, but then the high halves have all the digits that `f32` can hold.
  const Tensor rough = astype(over.of(Op::add, astype(x >> 32, i64)), f32) * 0x1p32;
  return where(abs(rough) < 0x1p62, total, rough) / over.count();
}

/// Half of each element's distance from the mean, which cannot overflow, as `f32` or `f64`.
Tensor half_deviations(const Reduction& over, const Tensor& x) {
  // Distances from a nearby point are exact, so their mean has digits that the mean of the elements cannot hold.
  Tensor halves;
  if (is_integer(x.dtype())) {
    halves = 0.5 * astype(astype(x, u64) - astype(over.kept(Op::min, x), u64), f32);
  } else {
    const Tensor wide = astype(x, working_dtype(x.dtype()));
    const Tensor half_point = over.kept(Op::add, stop_gradient(wide) * (0.5 / std::max(over.count(), 1.0)));
    halves = fuse([](const Tensor& v, const Tensor& point) { return 0.5 * v - point; }, wide, half_point);
  }
  return halves - over.average(halves, over.count());
}

/// sqrt(sum(x^2) / divisor), in the shape of `kept`. Its gradient is 0 where all of `x` is.
Tensor root_of_squares(const Reduction& over, const Tensor& x, double divisor) {
  const Tensor scale = detail::scale_for_squares(over.kept(Op::max, abs(stop_gradient(x))));
  const Tensor squares = fuse([](const Tensor& v, const Tensor& factor) { return square(v * factor); }, x, scale);
  const auto formula = [](const Tensor& total, const Tensor& n, const Tensor& factor) {
    const Tensor quotient = total / n;
    return where(quotient == 0, 0, sqrt(quotient)) / factor;
  };
  return fuse(formula, over.kept(Op::add, squares), scalar(divisor, x.dtype()), scale);
}

/// pow(x, exponent) for x >= 0, with gradient 0 at 0, where the true one may be infinite.
Tensor guarded_power(const Tensor& x, double exponent) {
  return where(x == 0, exponent > 0 ? 0 : infinity, pow(x, exponent));
}

/// The norm of a finite order other than 0, in the shape of `kept`.
Tensor power_norm(const Reduction& over, const Tensor& sizes, double order) {
  const auto norm = [&](const Tensor& x) {
    return guarded_power(over.kept(Op::add, guarded_power(x, order)), 1 / order);
  };
  if (std::abs(order) < 1) return norm(sizes);
  // These powers could leave the range, so the largest is made 1.
  const Tensor extreme = over.kept(order > 0 ? Op::max : Op::min, stop_gradient(sizes));
  const Tensor unit = where(extreme > 0 && extreme < infinity, extreme, 1);
  return norm(sizes / unit) * unit;
}

}  // namespace

Tensor mean(const Tensor& x, const Axes& axes, KeepDims keep) {
  const Reduction over("mean", x, axes, keep);
  if (!is_floating(x.dtype())) return over.run(x, [&](const Tensor& v) { return integer_mean(over, v); });
  return over.run_on_floats(x, [&](const Tensor& v) { return over.finish(over.average(v, over.count())); });
}

Tensor var(const Tensor& x, const Axes& axes, KeepDims keep, double correction) {
  const Reduction over("var", x, axes, keep);
  const auto body = [&](const Tensor& v) {
    const Tensor variance = over.average(half_deviations(over, v), std::max(over.count() - correction, 0.0) / 4, 2);
    return astype(over.finish(variance), floating_of(v.dtype()));
  };
  return over.run(x, body, correction);
}

Tensor stddev(const Tensor& x, const Axes& axes, KeepDims keep, double correction) {
  const Reduction over("stddev", x, axes, keep);
  const auto body = [&](const Tensor& v) {
    const Tensor root = root_of_squares(over, half_deviations(over, v), std::max(over.count() - correction, 0.0) / 4);
    return astype(over.finish(root), floating_of(v.dtype()));
  };
  return over.run(x, body, correction);
}

Tensor vector_norm(const Tensor& x, const Axes& axes, KeepDims keep, double order) {
  const Reduction over("vector_norm", x, axes, keep);
  const auto body = [&](const Tensor& v) {
    if (order == 2) return over.finish(root_of_squares(over, v, 1));
    if (order == 0) return over.of(Op::add, astype(v != 0, v.dtype()));
    if (order == 1 || (order == infinity && over.count() == 0)) return over.of(Op::add, abs(v));
    if (std::isinf(order)) return over.of(order > 0 ? Op::max : Op::min, abs(v));
    return over.finish(power_norm(over, abs(v), order));
  };
  return over.run_on_floats(x, body, order);
}

}  // namespace plait
