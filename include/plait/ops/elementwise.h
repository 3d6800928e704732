#pragma once

#include <initializer_list>
#include <optional>

#include "plait/ops/parameters.h"

// Functions of each element. Operands broadcast as in NumPy and are promoted as `result_type` says. Functions with
// fractional results take integers as `f32`.
namespace plait {

/// Arithmetic. Integers wrap around.
Tensor add(Operand a, Operand b);
Tensor subtract(Operand a, Operand b);
Tensor multiply(Operand a, Operand b);
Tensor negative(const Tensor& x);
Tensor positive(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor square(const Tensor& x);

/// True division, for integers too.
Tensor divide(Operand a, Operand b);
/// 1 / x.
Tensor reciprocal(const Tensor& x);
/// Division that rounds down, as Python's `//`. An integer divided by 0 gives 0.
Tensor floor_divide(Operand a, Operand b);
/// What `floor_divide` leaves, with the sign of `b`, as Python's `%`. An integer modulo 0 is itself.
Tensor remainder(Operand a, Operand b);

/// `base` to the power of `exponent`. For integers, a negative power is truncated toward zero.
Tensor pow(Operand base, Operand exponent);
/// Roots: `rsqrt` is one over `sqrt`, and `hypot` is the length of (a, b), without overflow on the way.
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor hypot(Operand a, Operand b);

/// The polynomial with these coefficients, from the highest power down, at each element of `x`.
Tensor polyval(std::initializer_list<double> coefficients, const Tensor& x);

/// Exponentials and logarithms. `expm1` is exp(x) - 1 and `log1p` is log(1 + x), both accurate near 0.
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
/// log(exp(a) + exp(b)), without overflow.
Tensor logaddexp(Operand a, Operand b);
/// 1 / (1 + exp(-x)).
Tensor sigmoid(const Tensor& x);
/// The error function.
Tensor erf(const Tensor& x);

/// Trigonometry, in radians.
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor atan2(Operand y, Operand x);

/// Hyperbolic functions.
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);

/// Rounding, which keeps the dtype. `round` takes halves to the even neighbour.
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor round(const Tensor& x);
Tensor trunc(const Tensor& x);

/// What kind of float each element is. `signbit` is true for -0 as well.
Tensor isfinite(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor signbit(const Tensor& x);
/// The size of `magnitude` with the sign of `sign_source`.
Tensor copysign(Operand magnitude, Operand sign_source);
/// The float next to `from` in the direction of `toward`. No gradient passes through the step.
Tensor nextafter(Operand from, Operand toward);

/// Comparisons, which give booleans.
Tensor equal(Operand a, Operand b);
Tensor not_equal(Operand a, Operand b);
Tensor less(Operand a, Operand b);
Tensor less_equal(Operand a, Operand b);
Tensor greater(Operand a, Operand b);
Tensor greater_equal(Operand a, Operand b);

/// The larger or smaller of the two, or NaN if either is.
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);
/// `x` held between the bounds, either of which may be `none`. On a bound, the whole gradient goes to `x`.
Tensor clip(const Tensor& x, std::optional<Operand> low, std::optional<Operand> high = none);
/// `if_true` where the boolean `condition` holds, and `if_false` elsewhere.
Tensor where(const Tensor& condition, Operand if_true, Operand if_false);

/// Logic, in which all but zero is true.
Tensor logical_and(Operand a, Operand b);
Tensor logical_or(Operand a, Operand b);
Tensor logical_xor(Operand a, Operand b);
Tensor logical_not(const Tensor& x);

/// Logic on each bit of integers or booleans.
Tensor bitwise_and(Operand a, Operand b);
Tensor bitwise_or(Operand a, Operand b);
Tensor bitwise_xor(Operand a, Operand b);
Tensor bitwise_invert(const Tensor& x);
/// Shifts. A count below 0 or past the width moves every bit out, and a signed integer keeps its sign going right.
Tensor bitwise_left_shift(Operand x, Operand count);
Tensor bitwise_right_shift(Operand x, Operand count);
/// The number of set bits, and of clear bits above the highest set one, in the dtype of `x`.
Tensor popcount(const Tensor& x);
Tensor leading_zeros(const Tensor& x);

/// `x`, as a constant for differentiation.
Tensor stop_gradient(const Tensor& x);

/// The operators mean what they do in Python, and `&&`, `||` and `!` are the logical functions.
inline Tensor operator+(Operand a, Operand b) { return add(a, b); }
inline Tensor operator-(Operand a, Operand b) { return subtract(a, b); }
inline Tensor operator*(Operand a, Operand b) { return multiply(a, b); }
inline Tensor operator/(Operand a, Operand b) { return divide(a, b); }
inline Tensor operator%(Operand a, Operand b) { return remainder(a, b); }
inline Tensor operator&(Operand a, Operand b) { return bitwise_and(a, b); }
inline Tensor operator|(Operand a, Operand b) { return bitwise_or(a, b); }
inline Tensor operator^(Operand a, Operand b) { return bitwise_xor(a, b); }
inline Tensor operator<<(Operand a, Operand b) { return bitwise_left_shift(a, b); }
inline Tensor operator>>(Operand a, Operand b) { return bitwise_right_shift(a, b); }
inline Tensor operator==(Operand a, Operand b) { return equal(a, b); }
inline Tensor operator!=(Operand a, Operand b) { return not_equal(a, b); }
inline Tensor operator<(Operand a, Operand b) { return less(a, b); }
inline Tensor operator<=(Operand a, Operand b) { return less_equal(a, b); }
inline Tensor operator>(Operand a, Operand b) { return greater(a, b); }
inline Tensor operator>=(Operand a, Operand b) { return greater_equal(a, b); }
inline Tensor operator&&(Operand a, Operand b) { return logical_and(a, b); }
inline Tensor operator||(Operand a, Operand b) { return logical_or(a, b); }
inline Tensor operator+(const Tensor& x) { return positive(x); }
inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator~(const Tensor& x) { return bitwise_invert(x); }
inline Tensor operator!(const Tensor& x) { return logical_not(x); }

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
