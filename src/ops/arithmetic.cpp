// Elementwise arithmetic, comparisons and logic.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/composite.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "tensor/trace.h"

namespace plait {

namespace {

using detail::apply_unrounded;
using detail::dtype_holding;
using detail::emit;
using detail::floating_of;
using detail::fuse;
using detail::fuse_floats;
using detail::Pair;
using detail::promote;
using ir::Op;

constexpr double infinity = std::numeric_limits<double>::infinity();

Tensor apply(Op op, const Pair& x) { return emit(op, {x.first(), x.second()}); }

bool are_alike(const Operand& a, const Operand& b) {
  return a.tensor() != nullptr && b.tensor() != nullptr && a.tensor()->type() == b.tensor()->type();
}

template <Op Primitive>
Tensor binary(std::string_view name, const Operand& a, const Operand& b, DType dtype) {
  return apply_unrounded(name, [](const Tensor& x, const Tensor& y) { return emit(Primitive, {x, y}); }, a, b, dtype);
}

template <Op Primitive>
Tensor binary(std::string_view name, const Operand& a, const Operand& b) {
  if (are_alike(a, b)) return emit(Primitive, {*a.tensor(), *b.tensor()});
  return binary<Primitive>(name, a, b, promote(name, a, b));
}

/// A product or quotient has the relative error of its factors, so any integer is near enough in `f32`.
template <Op Primitive>
Tensor scaled(std::string_view name, const Operand& a, const Operand& b, DType dtype) {
  if (dtype == f32 && a.number().kind() != f64 && b.number().kind() != f64)
    return apply(Primitive, Pair(name, a, b, dtype));
  return binary<Primitive>(name, a, b, dtype);
}

/// Arithmetic on a `double` that was passed for a tensor, and on other numbers, is a number again, as it is in C++.
void note_number(const Tensor& result, Op op, std::initializer_list<Operand> operands) {
  using detail::TracedNumber;
  constexpr int deepest = 256;  // A formula is walked by recursion.
  const auto is_tensor = [](const Operand& x) { return x.tensor() != nullptr; };
  if (result.type() != Type{f32, {}} || std::ranges::none_of(operands, is_tensor)) return;
  std::vector<TracedNumber::Ptr> terms;
  for (const Operand& x : operands) {
    terms.push_back(is_tensor(x) ? TracedNumber::of(*x.tensor()) : std::make_shared<const TracedNumber>(x.number()));
    if (!terms.back() || terms.back()->depth() == deepest) return;
  }
  static_cast<const detail::Tracer&>(result.array()).number =
      std::make_shared<const TracedNumber>(op, std::move(terms));
}

template <Op Primitive, class... Operands>
Tensor keeping_digits(Tensor result, const Operands&... operands) {
  if (result.array().is_traced()) [[unlikely]] {
    note_number(result, Primitive, {operands...});
  }
  return result;
}

Tensor compare(std::string_view name, Op op, const Operand& a, const Operand& b) {
  if (are_alike(a, b)) return emit(op, {*a.tensor(), *b.tensor()});
  const bool number_first = a.tensor() == nullptr;
  if (number_first == (b.tensor() == nullptr)) return apply(op, Pair(name, a, b));
  const Tensor& x = number_first ? *b.tensor() : *a.tensor();
  const detail::Threshold threshold(name, number_first ? a.number() : b.number(), x.dtype());
  if (threshold.is_below || threshold.is_above) {
    if (op == Op::equal || op == Op::not_equal) return full_like(x, op == Op::not_equal, boolean);
    op = threshold.is_below == number_first ? Op::less : Op::less_equal;
  }
  return apply(op, number_first ? Pair(name, threshold.element, x) : Pair(name, x, threshold.element));
}

Tensor logical(std::string_view name, Op op, const Operand& a, const Operand& b) {
  const auto truth = [](const Operand& x) { return x.tensor() != nullptr ? x : Operand(x.number().as<bool>()); };
  return apply(op, Pair(name, truth(a), truth(b), boolean));
}

Tensor shift(std::string_view name, Op op, const Operand& x, const Operand& count) {
  // No dtype holds both u64 and a signed integer, but a negative count means the same as a huge one.
  if (detail::own_dtype(x) == u64 && is_integer(detail::own_dtype(count))) return apply(op, Pair(name, x, count, u64));
  return apply(op, Pair(name, x, count));
}

Tensor rounded(Op op, const Tensor& x) { return is_floating(x.dtype()) ? emit(op, {x}) : x; }

DType signed_like(DType floating) { return floating == f64 ? i64 : floating == f32 ? i32 : i16; }

/// Whether division toward zero, which left `rest`, went up rather than down.
Tensor was_rounded_up(const Tensor& rest, const Tensor& divisor) {
  return (rest < 0 && divisor > 0) || (rest > 0 && divisor < 0);
}

Tensor floor_quotient_of_integers(const Tensor& a, const Tensor& b) {
  const Tensor quotient = emit(Op::div, {a, b});
  return quotient - was_rounded_up(a - quotient * b, b);
}

Tensor floor_quotient_of_floats(const Tensor& a, const Tensor& b) {
  // a / b may round up to a whole number, so start from the remainder, which is exact.
  const Tensor rest = emit(Op::rem, {a, b});
  const Tensor quotient = round((a - rest) / b) - was_rounded_up(rest, b);
  return where(b == 0, floor(a / b), copysign(quotient, a / b));
}

Tensor floor_remainder(const Tensor& a, const Tensor& b) {
  const Tensor rest = emit(Op::rem, {a, b});
  Tensor moved = rest + where(was_rounded_up(rest, b), b, 0);
  if (!is_floating(a.dtype())) return moved;
  return where(b < 0, -(0 - moved), moved);  // A zero takes the sign of b too.
}

Tensor integer_power(const Tensor& base, const Tensor& exponent) {
  Tensor result = ones_like(base);
  Tensor squared = base;
  for (int bit = 0; bit < iinfo(base.dtype()).bits; ++bit) {
    result = where(((exponent >> bit) & 1) != 0, result * squared, result);
    squared = square(squared);
  }
  if (is_unsigned_integer(base.dtype())) return result;
  return where(exponent < 0 && abs(base) != 1, 0, result);
}

Tensor repeated_product(const Tensor& x, std::int64_t count) {
  if (count == 1) return x;
  Tensor even = square(repeated_product(x, count / 2));
  return count % 2 == 0 ? even : even * x;
}

/// `x` to a power that needs no logarithm, or nothing.
std::optional<Tensor> simple_power(const Tensor& x, double exponent) {
  if (exponent == 0) return ones_like(x);
  if (exponent == 1) return x;
  if (exponent == 2) return square(x);
  const auto cube = [](const Tensor& v) { return repeated_product(v, 3); };
  if (exponent == 3) return is_floating(x.dtype()) ? fuse_floats(cube, x) : fuse(cube, x);
  // Each product of floats rounds, so long chains are left to the general formula.
  if (exponent > 3 && exponent <= (is_floating(x.dtype()) ? 8 : INT32_MAX) && exponent == std::floor(exponent)) {
    const auto count = static_cast<std::int64_t>(exponent);
    return detail::composite("pow", x, {{count}}, [&](const Tensor& v) {
      return astype(repeated_product(astype(v, accumulator_of(v.dtype())), count), v.dtype());
    });
  }
  if (!is_floating(x.dtype())) return none;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -1) return reciprocal(x);
  if (exponent == -2) return fuse_floats([](const Tensor& v) { return square(1 / v); }, x);
  return none;
}

/// A power multiplies the error of its base, so what `f32` drops of a number gets a factor of its own. Rounding the
/// base toward 1 or -1 makes both factors grow, or both shrink.
Tensor power_of_number(double base, const Tensor& exponent) {
  float rounded = Scalar(base).as<float>();
  if ((std::abs(rounded) > std::abs(base)) == (std::abs(base) > 1))
    rounded = std::nextafter(rounded, std::copysign(1.0F, rounded));
  const auto formula = [](const Tensor& y, const Tensor& x, const Tensor& rest) { return pow(x, y) * exp(y * rest); };
  return fuse_floats(formula, exponent, detail::scalar(rounded, f32),
                     detail::scalar(std::log1p((base - rounded) / rounded), f32));
}

Tensor next_float(const Tensor& from, const Tensor& toward) {
  // Floats of one sign are ordered as their bits are.
  const DType integer = signed_like(from.dtype());
  const Tensor bits = bitcast(from, integer);
  const Tensor stepped = bitcast(where((from < toward) == (from > 0), bits + 1, bits - 1), from.dtype());
  const Tensor smallest = bitcast((bitcast(toward, integer) & Scalar::lowest(integer)) | 1, from.dtype());
  const Tensor next = where(from == toward, toward, where(from == 0, smallest, stepped));
  return where(isnan(from) || isnan(toward), from + toward, next);
}

Tensor at_least(const Tensor& x, const Tensor& low) { return where(x < low || isnan(low), low, x); }
Tensor at_most(const Tensor& x, const Tensor& high) { return where(x > high || isnan(high), high, x); }

}  // namespace

Tensor add(Operand a, Operand b) { return keeping_digits<Op::add>(binary<Op::add>("add", a, b), a, b); }
Tensor subtract(Operand a, Operand b) { return keeping_digits<Op::sub>(binary<Op::sub>("subtract", a, b), a, b); }

Tensor multiply(Operand a, Operand b) {
  return keeping_digits<Op::mul>(are_alike(a, b) ? emit(Op::mul, {*a.tensor(), *b.tensor()})
                                                 : scaled<Op::mul>("multiply", a, b, promote("multiply", a, b)),
                                 a, b);
}

Tensor negative(const Tensor& x) { return keeping_digits<Op::neg>(emit(Op::neg, {x}), x); }
Tensor positive(const Tensor& x) { return x; }
Tensor abs(const Tensor& x) { return emit(Op::abs, {x}); }
Tensor sign(const Tensor& x) { return emit(Op::sign, {x}); }
Tensor square(const Tensor& x) { return keeping_digits<Op::mul>(emit(Op::mul, {x, x}), x, x); }

Tensor divide(Operand a, Operand b) {
  return keeping_digits<Op::div>(scaled<Op::div>("divide", a, b, floating_of(promote("divide", a, b))), a, b);
}

Tensor reciprocal(const Tensor& x) { return 1 / x; }

Tensor floor_divide(Operand a, Operand b) {
  const auto formula = [](const Tensor& x, const Tensor& y) {
    if (is_floating(x.dtype())) return fuse_floats([](auto&&... v) { return floor_quotient_of_floats(v...); }, x, y);
    if (!is_signed_integer(x.dtype())) return emit(Op::div, {x, y});
    return fuse([](auto&&... v) { return floor_quotient_of_integers(v...); }, x, y);
  };
  return apply_unrounded("floor_divide", formula, a, b, promote("floor_divide", a, b));
}

Tensor remainder(Operand a, Operand b) {
  const auto formula = [](const Tensor& x, const Tensor& y) {
    if (x.dtype() == boolean || is_unsigned_integer(x.dtype())) return emit(Op::rem, {x, y});
    return fuse([](auto&&... v) { return floor_remainder(v...); }, x, y);
  };
  return apply_unrounded("remainder", formula, a, b, promote("remainder", a, b));
}

Tensor pow(Operand base, Operand exponent) {
  const DType dtype = promote("pow", base, exponent);
  if (dtype == boolean) fail("pow: the operands must be numbers, but both are bool; convert one with astype");
  if (base.tensor() != nullptr && exponent.tensor() == nullptr) {
    detail::check_fits("pow", exponent.number(), dtype);
    if (auto power = simple_power(astype(*base.tensor(), dtype), exponent.number().as<double>()))
      return *std::move(power);
  }
  if (base.number().kind() == f64 && exponent.tensor() != nullptr && dtype != f64) {
    const auto rounded = base.number().as<float>();
    if (std::isnormal(rounded) && rounded != base.number().as<double>())
      return power_of_number(base.number().as<double>(), *exponent.tensor());
  }
  if (is_floating(dtype)) return binary<Op::pow>("pow", base, exponent, dtype);
  const Pair x("pow", base, exponent);
  return fuse([](auto&&... v) { return integer_power(v...); }, x.first(), x.second());
}

Tensor polyval(std::initializer_list<double> coefficients, const Tensor& x) {
  if (coefficients.size() < 2)
    return full_like(x, std::empty(coefficients) ? 0 : *coefficients.begin(), floating_of(x.dtype()));
  const Tensor wide = astype(x, detail::working_dtype(x.dtype()));
  Tensor value;
  for (const double next : coefficients)
    value = value.defined() ? value * wide + next : detail::scalar(next, wide.dtype());
  return astype(value, floating_of(x.dtype()));
}

Tensor floor(const Tensor& x) { return rounded(Op::floor, x); }
Tensor ceil(const Tensor& x) { return rounded(Op::ceil, x); }
Tensor round(const Tensor& x) { return rounded(Op::round, x); }

Tensor trunc(const Tensor& x) {
  if (!is_floating(x.dtype())) return x;
  return fuse([](const Tensor& v) { return where(v < 0, ceil(v), floor(v)); }, x);
}

Tensor isfinite(const Tensor& x) {
  if (!is_floating(x.dtype())) return ones_like(x, boolean);
  return fuse([](const Tensor& v) { return abs(v) < infinity; }, x);
}

Tensor isinf(const Tensor& x) {
  if (!is_floating(x.dtype())) return zeros_like(x, boolean);
  return fuse([](const Tensor& v) { return abs(v) == infinity; }, x);
}

Tensor isnan(const Tensor& x) { return not_equal(x, x); }

Tensor signbit(const Tensor& x) {
  if (!is_floating(x.dtype())) return x < 0;
  return fuse([](const Tensor& v) { return bitcast(v, signed_like(v.dtype())) < 0; }, x);
}

Tensor copysign(Operand magnitude, Operand sign_source) {
  const Pair x("copysign", magnitude, sign_source, floating_of(promote("copysign", magnitude, sign_source)));
  const auto formula = [](const Tensor& a, const Tensor& b) { return where(signbit(a) != signbit(b), -a, a); };
  return fuse(formula, x.first(), x.second());
}

Tensor nextafter(Operand from, Operand toward) {
  const Pair x("nextafter", from, toward, floating_of(promote("nextafter", from, toward)));
  const bool is_exact = dtype_holding(toward, x.dtype()) == x.dtype();
  const Tensor target = is_exact ? x.second() : astype(where(x.first() < toward, infinity, -infinity), x.dtype());
  return fuse([](auto&&... v) { return next_float(v...); }, x.first(), target);
}

Tensor equal(Operand a, Operand b) { return compare("equal", Op::equal, a, b); }
Tensor not_equal(Operand a, Operand b) { return compare("not_equal", Op::not_equal, a, b); }
Tensor less(Operand a, Operand b) { return compare("less", Op::less, a, b); }
Tensor less_equal(Operand a, Operand b) { return compare("less_equal", Op::less_equal, a, b); }
Tensor greater(Operand a, Operand b) { return compare("greater", Op::less, b, a); }
Tensor greater_equal(Operand a, Operand b) { return compare("greater_equal", Op::less_equal, b, a); }

Tensor maximum(Operand a, Operand b) { return binary<Op::max>("maximum", a, b); }
Tensor minimum(Operand a, Operand b) { return binary<Op::min>("minimum", a, b); }

Tensor clip(const Tensor& x, std::optional<Operand> low, std::optional<Operand> high) {
  if (!low && !high) return x;
  if (!low || !high) {
    const auto raise = [](const Tensor& a, const Tensor& b) {
      return fuse([](auto&&... v) { return at_least(v...); }, a, b);
    };
    const auto lower = [](const Tensor& a, const Tensor& b) {
      return fuse([](auto&&... v) { return at_most(v...); }, a, b);
    };
    return low ? apply_unrounded("clip", raise, x, *low, promote("clip", x, *low))
               : apply_unrounded("clip", lower, x, *high, promote("clip", x, *high));
  }
  const DType dtype = promote("clip", promote("clip", x, *low), *high);
  if (dtype_holding(*low, dtype_holding(*high, dtype)) != dtype) return clip(clip(astype(x, dtype), low), none, high);
  const Pair bounds("clip", *low, *high, dtype);
  broadcast_shapes("clip", broadcast_shapes("clip", x.shape(), bounds.first().shape()), bounds.second().shape());
  const auto formula = [](const Tensor& v, const Tensor& a, const Tensor& b) { return at_most(at_least(v, a), b); };
  return fuse(formula, astype(x, dtype), bounds.first(), bounds.second());
}

Tensor where(const Tensor& condition, Operand if_true, Operand if_false) {
  if (condition.dtype() != boolean) {
    fail("where: the condition must be bool, but is ", condition.type(), "; compare it with 0");
  }
  const Pair x("where", if_true, if_false);
  for (const Shape* shape : {&x.first().shape(), &x.second().shape()}) {
    if (!shape->empty() && *shape != condition.shape()) broadcast_shapes("where", condition.shape(), *shape);
  }
  return emit(Op::select, {condition, x.first(), x.second()});
}

Tensor logical_and(Operand a, Operand b) { return logical("logical_and", Op::bit_and, a, b); }
Tensor logical_or(Operand a, Operand b) { return logical("logical_or", Op::bit_or, a, b); }
Tensor logical_xor(Operand a, Operand b) { return logical("logical_xor", Op::bit_xor, a, b); }
Tensor logical_not(const Tensor& x) { return x.dtype() == boolean ? ~x : x == 0; }

Tensor bitwise_and(Operand a, Operand b) { return binary<Op::bit_and>("bitwise_and", a, b); }
Tensor bitwise_or(Operand a, Operand b) { return binary<Op::bit_or>("bitwise_or", a, b); }
Tensor bitwise_xor(Operand a, Operand b) { return binary<Op::bit_xor>("bitwise_xor", a, b); }
Tensor bitwise_invert(const Tensor& x) { return emit(Op::bit_not, {x}); }
Tensor bitwise_left_shift(Operand x, Operand count) { return shift("bitwise_left_shift", Op::shift_left, x, count); }
Tensor bitwise_right_shift(Operand x, Operand count) { return shift("bitwise_right_shift", Op::shift_right, x, count); }
Tensor popcount(const Tensor& x) { return emit(Op::popcount, {x}); }
Tensor leading_zeros(const Tensor& x) { return emit(Op::leading_zeros, {x}); }

Tensor stop_gradient(const Tensor& x) { return emit(Op::stop_gradient, {x}); }

}  // namespace plait
