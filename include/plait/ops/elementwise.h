#pragma once

#include <initializer_list>
#include <optional>

#include "plait/ops/parameters.h"

// Functions of each element. Operands broadcast as in NumPy and are promoted as `result_type` says. Functions with
// fractional results take integers as `f32`.
namespace plait {

/// Arithmetic. Integers wrap around.
[[nodiscard]] Tensor add(Operand a, Operand b);
[[nodiscard]] Tensor subtract(Operand a, Operand b);
[[nodiscard]] Tensor multiply(Operand a, Operand b);
[[nodiscard]] Tensor negative(const Tensor& x);
[[nodiscard]] Tensor positive(const Tensor& x);
[[nodiscard]] Tensor abs(const Tensor& x);
[[nodiscard]] Tensor sign(const Tensor& x);
[[nodiscard]] Tensor square(const Tensor& x);

/// True division, for integers too.
[[nodiscard]] Tensor divide(Operand a, Operand b);
/// 1 / x.
[[nodiscard]] Tensor reciprocal(const Tensor& x);
/// Division that rounds down, as Python's `//`. An integer divided by 0 gives 0.
[[nodiscard]] Tensor floor_divide(Operand a, Operand b);
/// What `floor_divide` leaves, with the sign of `b`, as Python's `%`. An integer modulo 0 is itself.
[[nodiscard]] Tensor remainder(Operand a, Operand b);

/// `base` to the power of `exponent`. For integers, a negative power is truncated toward zero.
[[nodiscard]] Tensor pow(Operand base, Operand exponent);
/// Roots: `rsqrt` is one over `sqrt`, and `hypot` is the length of (a, b), without overflow on the way.
[[nodiscard]] Tensor sqrt(const Tensor& x);
[[nodiscard]] Tensor rsqrt(const Tensor& x);
[[nodiscard]] Tensor hypot(Operand a, Operand b);

/// The polynomial with these coefficients, from the highest power down, at each element of `x`.
[[nodiscard]] Tensor polyval(std::initializer_list<double> coefficients, const Tensor& x);

/// Exponentials and logarithms. `expm1` is exp(x) - 1 and `log1p` is log(1 + x), both accurate near 0.
[[nodiscard]] Tensor exp(const Tensor& x);
[[nodiscard]] Tensor expm1(const Tensor& x);
[[nodiscard]] Tensor log(const Tensor& x);
[[nodiscard]] Tensor log1p(const Tensor& x);
[[nodiscard]] Tensor log2(const Tensor& x);
[[nodiscard]] Tensor log10(const Tensor& x);
/// log(exp(a) + exp(b)), without overflow.
[[nodiscard]] Tensor logaddexp(Operand a, Operand b);
/// 1 / (1 + exp(-x)).
[[nodiscard]] Tensor sigmoid(const Tensor& x);
/// The error function.
[[nodiscard]] Tensor erf(const Tensor& x);

/// Trigonometry, in radians.
[[nodiscard]] Tensor sin(const Tensor& x);
[[nodiscard]] Tensor cos(const Tensor& x);
[[nodiscard]] Tensor tan(const Tensor& x);
[[nodiscard]] Tensor asin(const Tensor& x);
[[nodiscard]] Tensor acos(const Tensor& x);
[[nodiscard]] Tensor atan(const Tensor& x);
[[nodiscard]] Tensor atan2(Operand y, Operand x);

/// Hyperbolic functions.
[[nodiscard]] Tensor sinh(const Tensor& x);
[[nodiscard]] Tensor cosh(const Tensor& x);
[[nodiscard]] Tensor tanh(const Tensor& x);
[[nodiscard]] Tensor asinh(const Tensor& x);
[[nodiscard]] Tensor acosh(const Tensor& x);
[[nodiscard]] Tensor atanh(const Tensor& x);

/// Rounding, which keeps the dtype. `round` takes halves to the even neighbour.
[[nodiscard]] Tensor floor(const Tensor& x);
[[nodiscard]] Tensor ceil(const Tensor& x);
[[nodiscard]] Tensor round(const Tensor& x);
[[nodiscard]] Tensor trunc(const Tensor& x);

/// What kind of float each element is. `signbit` is true for -0 as well.
[[nodiscard]] Tensor isfinite(const Tensor& x);
[[nodiscard]] Tensor isinf(const Tensor& x);
[[nodiscard]] Tensor isnan(const Tensor& x);
[[nodiscard]] Tensor signbit(const Tensor& x);
/// The size of `magnitude` with the sign of `sign_source`.
[[nodiscard]] Tensor copysign(Operand magnitude, Operand sign_source);
/// The float next to `from` in the direction of `toward`. No gradient passes through the step.
[[nodiscard]] Tensor nextafter(Operand from, Operand toward);

/// Comparisons, which give booleans.
[[nodiscard]] Tensor equal(Operand a, Operand b);
[[nodiscard]] Tensor not_equal(Operand a, Operand b);
[[nodiscard]] Tensor less(Operand a, Operand b);
[[nodiscard]] Tensor less_equal(Operand a, Operand b);
[[nodiscard]] Tensor greater(Operand a, Operand b);
[[nodiscard]] Tensor greater_equal(Operand a, Operand b);

/// The larger or smaller of the two, or NaN if either is.
[[nodiscard]] Tensor maximum(Operand a, Operand b);
[[nodiscard]] Tensor minimum(Operand a, Operand b);
/// `x` held between the bounds, either of which may be `none`. On a bound, the whole gradient goes to `x`.
[[nodiscard]] Tensor clip(const Tensor& x, std::optional<Operand> low, std::optional<Operand> high = none);
/// `if_true` where the boolean `condition` holds, and `if_false` elsewhere.
[[nodiscard]] Tensor where(const Tensor& condition, Operand if_true, Operand if_false);

/// Logic, in which all but zero is true.
[[nodiscard]] Tensor logical_and(Operand a, Operand b);
[[nodiscard]] Tensor logical_or(Operand a, Operand b);
[[nodiscard]] Tensor logical_xor(Operand a, Operand b);
[[nodiscard]] Tensor logical_not(const Tensor& x);

/// Logic on each bit of integers or booleans.
[[nodiscard]] Tensor bitwise_and(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_or(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_xor(Operand a, Operand b);
[[nodiscard]] Tensor bitwise_invert(const Tensor& x);
/// Shifts. A count below 0 or past the width moves every bit out, and a signed integer keeps its sign going right.
[[nodiscard]] Tensor bitwise_left_shift(Operand x, Operand count);
[[nodiscard]] Tensor bitwise_right_shift(Operand x, Operand count);
/// The number of set bits, and of clear bits above the highest set one, in the dtype of `x`.
[[nodiscard]] Tensor popcount(const Tensor& x);
[[nodiscard]] Tensor leading_zeros(const Tensor& x);

/// `x`, as a constant for differentiation.
[[nodiscard]] Tensor stop_gradient(const Tensor& x);

/// The operators mean what they do in Python, and `&&`, `||` and `!` are the logical functions.
[[nodiscard]] inline Tensor operator+(Operand a, Operand b) { return add(a, b); }
[[nodiscard]] inline Tensor operator-(Operand a, Operand b) { return subtract(a, b); }
[[nodiscard]] inline Tensor operator*(Operand a, Operand b) { return multiply(a, b); }
[[nodiscard]] inline Tensor operator/(Operand a, Operand b) { return divide(a, b); }
[[nodiscard]] inline Tensor operator%(Operand a, Operand b) { return remainder(a, b); }
[[nodiscard]] inline Tensor operator&(Operand a, Operand b) { return bitwise_and(a, b); }
[[nodiscard]] inline Tensor operator|(Operand a, Operand b) { return bitwise_or(a, b); }
[[nodiscard]] inline Tensor operator^(Operand a, Operand b) { return bitwise_xor(a, b); }
[[nodiscard]] inline Tensor operator<<(Operand a, Operand b) { return bitwise_left_shift(a, b); }
[[nodiscard]] inline Tensor operator>>(Operand a, Operand b) { return bitwise_right_shift(a, b); }
[[nodiscard]] inline Tensor operator==(Operand a, Operand b) { return equal(a, b); }
[[nodiscard]] inline Tensor operator!=(Operand a, Operand b) { return not_equal(a, b); }
[[nodiscard]] inline Tensor operator<(Operand a, Operand b) { return less(a, b); }
[[nodiscard]] inline Tensor operator<=(Operand a, Operand b) { return less_equal(a, b); }
[[nodiscard]] inline Tensor operator>(Operand a, Operand b) { return greater(a, b); }
[[nodiscard]] inline Tensor operator>=(Operand a, Operand b) { return greater_equal(a, b); }
[[nodiscard]] inline Tensor operator&&(Operand a, Operand b) { return logical_and(a, b); }
[[nodiscard]] inline Tensor operator||(Operand a, Operand b) { return logical_or(a, b); }
[[nodiscard]] inline Tensor operator+(const Tensor& x) { return positive(x); }
[[nodiscard]] inline Tensor operator-(const Tensor& x) { return negative(x); }
[[nodiscard]] inline Tensor operator~(const Tensor& x) { return bitwise_invert(x); }
[[nodiscard]] inline Tensor operator!(const Tensor& x) { return logical_not(x); }

/// `a += b` is `a = a + b`: it gives the name a new tensor, and copies of the old one keep their value.
inline Tensor& operator+=(Tensor& a, Operand b) { return a = a + b; }
inline Tensor& operator-=(Tensor& a, Operand b) { return a = a - b; }
inline Tensor& operator*=(Tensor& a, Operand b) { return a = a * b; }
inline Tensor& operator/=(Tensor& a, Operand b) { return a = a / b; }
inline Tensor& operator%=(Tensor& a, Operand b) { return a = a % b; }
inline Tensor& operator&=(Tensor& a, Operand b) { return a = a & b; }
inline Tensor& operator|=(Tensor& a, Operand b) { return a = a | b; }
inline Tensor& operator^=(Tensor& a, Operand b) { return a = a ^ b; }
inline Tensor& operator<<=(Tensor& a, Operand b) { return a = a << b; }
inline Tensor& operator>>=(Tensor& a, Operand b) { return a = a >> b; }

}  // namespace plait
