// Roots, exponentials and trigonometry. Derivatives follow these formulas, so they must not cancel or overflow either.

#include <limits>
#include <numbers>

#include "ops/composite.h"
#include "ops/scaling.h"
#include "plait/ops/elementwise.h"

namespace plait {

namespace {

using detail::emit;
using detail::floating_of;
using detail::fuse_floats;
using ir::Op;

Tensor floating(Op op, const Tensor& x) {
  if (is_floating(x.dtype())) return emit(op, {x});
  const Tensor converted = astype(x, f32);
  return emit(op, {converted});
}

/// `formula(a, b)` as one loop on `f32` or `f64`.
template <class Formula>
Tensor floating(std::string_view name, Formula /*formula*/, const Operand& a, const Operand& b) {
  const auto fused = [](const Tensor& x, const Tensor& y) { return fuse_floats(Formula(), x, y); };
  return detail::apply_unrounded(name, fused, a, b, floating_of(detail::promote(name, a, b)));
}

/// Unlike `abs`, this is one smooth branch at 0, so formulas that are smooth there keep all of their derivatives.
Tensor negated_if(const Tensor& condition, const Tensor& x) { return where(condition, -x, x); }

/// A logarithm in another base. A result within rounding of a whole number becomes it, so that log10(1000) is 3.
Tensor rescaled_log(const Tensor& x, double scale) {
  const Tensor estimate = log(x) * scale;
  const Tensor whole = round(estimate);
  const Tensor gap = stop_gradient(whole - estimate);
  return estimate + where(abs(gap) <= abs(whole) * finfo(x.dtype()).eps, gap, 0);
}

/// sqrt(1 - x^2), without cancellation near 1.
Tensor other_leg(const Tensor& x) { return sqrt((1 - x) * (1 + x)); }

/// log1p(`near(x)`), which for large x tends to log(2x): the shape of both `asinh` and `acosh`.
Tensor inverse_hyperbolic(const Tensor& x, Tensor (*near)(const Tensor&)) {
  const Tensor large = x > 0x1p28;
  const Tensor logarithm = log1p(where(large, x - 1, near(where(large, 2, x))));
  return where(large, logarithm + std::numbers::ln2, logarithm);
}

/// cosh(x) or sinh(x) for x >= 0. Both are made of u = expm1(x) below 1. From there on they are made of exp(x - 1),
/// since exp(x) overflows before they do.
Tensor hyperbolic(const Tensor& x, bool is_cosh) {
  const Tensor small = x < 1;
  const Tensor u = expm1(where(small, x, x - 1));
  const Tensor half = (u + 1) * (std::numbers::e / 2);
  const Tensor part = where(small, 0.5 * u, 0.25) / where(small, u + 1, half);
  return is_cosh ? where(small, 1 + u * part, half + part) : where(small, 0.5 * u + part, half - part);
}

}  // namespace

Tensor sqrt(const Tensor& x) { return floating(Op::sqrt, x); }
Tensor exp(const Tensor& x) { return floating(Op::exp, x); }
Tensor expm1(const Tensor& x) { return floating(Op::expm1, x); }
Tensor log(const Tensor& x) { return floating(Op::log, x); }
Tensor log1p(const Tensor& x) { return floating(Op::log1p, x); }
Tensor sin(const Tensor& x) { return floating(Op::sin, x); }
Tensor cos(const Tensor& x) { return floating(Op::cos, x); }
Tensor tanh(const Tensor& x) { return floating(Op::tanh, x); }
Tensor erf(const Tensor& x) { return floating(Op::erf, x); }

Tensor atan2(Operand y, Operand x) {
  return floating("atan2", [](const Tensor& a, const Tensor& b) { return emit(Op::atan2, {a, b}); }, y, x);
}

Tensor rsqrt(const Tensor& x) {
  return fuse_floats([](const Tensor& v) { return 1 / sqrt(v); }, x);
}

Tensor hypot(Operand a, Operand b) {
  const auto formula = [](const Tensor& x, const Tensor& y) {
    const Tensor scale = detail::scale_for_squares(maximum(abs(x), abs(y)));
    const Tensor squares = square(x * scale) + square(y * scale);
    const Tensor length = where(squares == 0, 0, sqrt(squares)) / scale;
    return where(isinf(x) || isinf(y), std::numeric_limits<double>::infinity(), length);
  };
  return floating("hypot", formula, a, b);
}

Tensor log2(const Tensor& x) {
  return fuse_floats([](const Tensor& v) { return rescaled_log(v, std::numbers::log2e); }, x);
}

Tensor log10(const Tensor& x) {
  return fuse_floats([](const Tensor& v) { return rescaled_log(v, std::numbers::log10e); }, x);
}

Tensor logaddexp(Operand a, Operand b) {
  const auto formula = [](const Tensor& x, const Tensor& y) {
    const Tensor first_is_larger = x > y;
    const Tensor gap = where(x == y && isinf(x), 0, negated_if(first_is_larger, x - y));
    return where(first_is_larger, x, y) + log1p(exp(gap));
  };
  return floating("logaddexp", formula, a, b);
}

Tensor sigmoid(const Tensor& x) {
  const auto formula = [](const Tensor& v) {
    const Tensor above = v > 0;
    const Tensor small = exp(negated_if(above, v));
    return where(above, 1, small) / (1 + small);
  };
  return fuse_floats(formula, x);
}

Tensor tan(const Tensor& x) {
  return fuse_floats([](const Tensor& v) { return sin(v) / cos(v); }, x);
}

Tensor asin(const Tensor& x) {
  return fuse_floats([](const Tensor& v) { return atan2(v, other_leg(v)); }, x);
}

Tensor acos(const Tensor& x) {
  return fuse_floats([](const Tensor& v) { return atan2(other_leg(v), v); }, x);
}

Tensor atan(const Tensor& x) { return atan2(x, 1); }

Tensor sinh(const Tensor& x) {
  const auto formula = [](const Tensor& v) {
    const Tensor below = signbit(v);
    return negated_if(below, hyperbolic(negated_if(below, v), false));
  };
  return fuse_floats(formula, x);
}

Tensor cosh(const Tensor& x) {
  return fuse_floats([](const Tensor& v) { return hyperbolic(negated_if(v < 0, v), true); }, x);
}

Tensor asinh(const Tensor& x) {
  const auto formula = [](const Tensor& v) {
    const auto near = [](const Tensor& m) { return m + square(m) / (1 + sqrt(1 + square(m))); };
    const Tensor below = signbit(v);
    return negated_if(below, inverse_hyperbolic(negated_if(below, v), near));
  };
  return fuse_floats(formula, x);
}

Tensor acosh(const Tensor& x) {
  const auto formula = [](const Tensor& v) {
    return inverse_hyperbolic(v, [](const Tensor& m) { return (m - 1) + sqrt(m - 1) * sqrt(m + 1); });
  };
  return fuse_floats(formula, x);
}

Tensor atanh(const Tensor& x) {
  const auto formula = [](const Tensor& v) {
    const Tensor below = signbit(v);
    const Tensor m = negated_if(below, v);
    return negated_if(below, 0.5 * log1p(where(m > 1, -2, 2 * m / (1 - m))));
  };
  return fuse_floats(formula, x);
}

}  // namespace plait
