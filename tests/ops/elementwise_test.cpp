#include "ops/samples.h"

namespace plait::samples {
namespace {

// There are 19 edge values, so a column and a row of 19 meet in every pair. No size is a multiple of a vector width.
const std::vector<Input> one = {in({3, 19})};
const std::vector<Input> two = {in({19, 1}), in({19})};

Table arithmetic() {
  Table t;
  t.rules = {.dtypes = numbers, .elementwise = true, .ulps = 1};
  t.add(OP(a + b), "a + b", two);
  t.add(OP(a - b), "a - b", two);
  t.add(OP(a * b), "a * b", two);
  t.add(OP(a / b), "real(a) / real(b)", two);
  t.add(OP(floor_divide(a, b)), "a // b", two);
  t.add(OP(a % b), "remainder(a, b)", two);
  t.add(OP(-a), "-a", one);
  t.add(OP(abs(a)), "abs(a)", one);
  t.add(OP(sign(a)), "np.sign(a)", one).signed_zeros = false;
  t.add(OP(pow(a, b)), "power(a, b)", {in({19, 1}, 0.1, 3), in({19})}).ulps = 4;

  t.rules.dtypes = {f32, bf16, i8, u32};
  t.add(OP(+a), "a", one);
  t.add(OP(square(a)), "a * a", one);
  t.add(OP(reciprocal(a)), "1 / real(a)", {in({57}, 0.2, 2)});
  t.add(OP(3 - a), "3 - a", one);
  t.add(OP(a * 0.5), "real(a) * 0.5", one);
  t.add(OP(a / 256), "real(a) / 256", one);
  t.add(OP(pow(a, 0)), "a ** 0", one);
  t.add(OP(pow(a, 2)), "a ** 2", one);
  t.rules.ulps = 4;
  t.add(OP(pow(a, 3)), "a ** 3", one);
  t.add(OP(pow(a, 4)), "a ** 4", one);
  t.add(OP(pow(a, 7)), "a ** 7", one);
  t.add(OP(pow(a, 21)), "a ** 21", one);
  t.add(OP(polyval({0.5, 0, 3}, a)), "(0.5 * real(a) + 0) * real(a) + 3", one);
  t.add(OP(pow(a, 0.5)), "np.sqrt(real(a))", {in({57}, 0.1, 3)});
  t.add(OP(pow(a, -2.0)), "real(a) ** -2.0", {in({57}, 0.2, 3)});
  t.add(OP(pow(2.0, a)), "2.0 ** real(a)", one);

  t.rules = {.dtypes = {f32, i64}, .elementwise = true, .ulps = 1};
  t.add(OP(a + b), "a + b", {in({0, 3}), in({3})});
  t.add(OP(a * b), "a * b", {in({}), in({})});
  t.add(OP(a - b), "a - b", {in({2, 1, 5, 1}), in({3, 1, 7})});
  t.add(OP(a * b), "a * b", {in({301, 257}), in({301, 1})});
  t.add(OP(a * b), "a * b", {in({57}), fixed(u8, {57}, 0, 255)});
  t.add(OP(a + b), "a + b", {in({57}), fixed(boolean, {57}, 0, 1)});
  return t;
}

Table transcendental() {
  Table t;
  t.rules = {.dtypes = {f32, f64, f16, bf16, i8}, .elementwise = true, .ulps = 4};
  const std::vector<Input> above_zero = {in({3, 19}, 0.1, 5)};
  const std::vector<Input> within_one = {in({3, 19}, -0.95, 0.95)};
  t.add(OP(sqrt(a)), "np.sqrt(real(a))", above_zero);
  t.add(OP(rsqrt(a)), "1 / np.sqrt(real(a))", above_zero);
  t.add(OP(hypot(a, b)), "np.hypot(real(a), real(b))", two);
  t.add(OP(exp(a)), "np.exp(real(a))", one);
  t.add(OP(expm1(a)), "np.expm1(real(a))", one);
  t.add(OP(log(a)), "np.log(real(a))", above_zero);
  t.add(OP(log1p(a)), "np.log1p(real(a))", within_one);
  t.add(OP(log2(a)), "np.log2(real(a))", above_zero);
  t.add(OP(log10(a)), "np.log10(real(a))", above_zero);
  // Where logaddexp crosses 0, only its absolute error is small.
  t.add(OP(logaddexp(a, b)), "np.logaddexp(real(a), real(b))", {in({19, 1}, 0, 3), in({19})}).elementwise = false;
  t.add(OP(logaddexp(abs(a), b)), "np.logaddexp(real(abs(a)), real(b))", two);
  t.add(OP(sigmoid(a)), "1 / (1 + np.exp(-real(a)))", one);
  t.add(OP(erf(a)), "erf(real(a))", one);
  t.add(OP(sin(a)), "np.sin(real(a))", one);
  t.add(OP(cos(a)), "np.cos(real(a))", one);
  t.add(OP(tan(a)), "np.tan(real(a))", within_one);
  t.add(OP(asin(a)), "np.arcsin(real(a))", within_one);
  t.add(OP(acos(a)), "np.arccos(real(a))", within_one);
  t.add(OP(atan(a)), "np.arctan(real(a))", one);
  t.add(OP(atan2(a, b)), "np.arctan2(real(a), real(b))", two);
  t.add(OP(sinh(a)), "np.sinh(real(a))", one);
  t.add(OP(cosh(a)), "np.cosh(real(a))", one);
  t.add(OP(tanh(a)), "np.tanh(real(a))", one);
  t.add(OP(asinh(a)), "np.arcsinh(real(a))", one);
  t.add(OP(acosh(a)), "np.arccosh(real(a))", {in({3, 19}, 1.1, 5)});
  t.add(OP(atanh(a)), "np.arctanh(real(a))", within_one);
  t.add(OP(sigmoid(a)), "real(a)", {in({2, 0})});
  return t;
}

Table exact() {
  Table t;
  t.rules = {.dtypes = {f32, f64, f16, bf16, i64, u8}, .elementwise = true};
  t.add(OP(floor(a)), "np.floor(a)", one);
  t.add(OP(ceil(a)), "np.ceil(a)", one);
  t.add(OP(round(a)), "np.round(a)", one);
  t.add(OP(trunc(a)), "np.trunc(a)", one);
  t.add(OP(isfinite(a)), "np.isfinite(a)", one);
  t.add(OP(isinf(a)), "np.isinf(a)", one);
  t.add(OP(isnan(a)), "np.isnan(a)", one);
  t.add(OP(signbit(a)), "np.signbit(a)", one);
  t.add(OP(copysign(a, b)), "np.copysign(real(a), real(b))", two);
  t.add(OP(stop_gradient(a)), "a", one).smooth = false;
  t.add(OP(a > b), "a > b", two);
  t.add(OP(a >= b), "a >= b", two);
  t.add(OP(a && b), "np.logical_and(a, b)", two);
  t.add(OP(a || b), "np.logical_or(a, b)", two);
  t.add(OP(logical_xor(a, b)), "np.logical_xor(a, b)", two);
  t.add(OP(!a), "np.logical_not(a)", one);
  t.add(OP(clip(a, b, c)), "np.clip(a, b, c)", {in({19, 1, 1}), in({19, 1}), in({19})}).signed_zeros = false;
  t.add(OP(clip(a, 1)), "np.clip(a, 1, None)", one);
  t.add(OP(clip(a, none, 1)), "np.clip(a, None, 1)", one);
  t.add(OP(nextafter(a, b)), "nextafter(a, b, dtype)", two) = {.dtypes = floats, .elementwise = true, .smooth = false};

  t.rules.dtypes = every_dtype;
  t.add(OP(a == b), "a == b", two);
  t.add(OP(a != b), "a != b", two);
  t.add(OP(a < b), "a < b", two);
  t.add(OP(a <= b), "a <= b", two);
  t.add(OP(maximum(a, b)), "np.maximum(a, b)", two).signed_zeros = false;
  t.add(OP(minimum(a, b)), "np.minimum(a, b)", two).signed_zeros = false;
  t.add(OP(where(c, a, b)), "np.where(c, a, b)", {in({19, 1}), in({19}), fixed(boolean, {19, 19}, 0, 1)});
  t.add(OP(astype(a, boolean)), "a.astype(bool)", one);
  t.add(OP(astype(a, i8)), "saturated(a, 'i8')", one);
  t.add(OP(astype(a, i32)), "saturated(a, 'i32')", one);
  t.add(OP(astype(a, u64)), "saturated(a, 'u64')", one);
  t.add(OP(astype(astype(a, f64), is_floating(a.dtype()) ? a.dtype() : f32)), "real(a)", one);
  t.add(OP(astype(astype(a, f16), f32)), "real(a.astype(np.float16))", one) = {
      .dtypes = {f32, i32, u64}, .elementwise = true, .smooth = false};

  t.rules.dtypes = bit_patterns;
  t.add(OP(a & b), "a & b", two);
  t.add(OP(a | b), "a | b", two);
  t.add(OP(a ^ b), "a ^ b", two);
  t.add(OP(~a), "~a", one);
  t.rules.dtypes = integers;
  t.add(OP(a << b), "a << b", two);
  t.add(OP(a >> b), "a >> b", two);
  t.add(OP(popcount(a)), "count_bits(lambda v, width: v.bit_count(), a)", one);
  t.add(OP(leading_zeros(a)), "count_bits(lambda v, width: width - v.bit_length(), a)", one);
  t.rules.dtypes = {u64};
  t.add(OP((a >> arange(64)) & 1), "(a >> np.arange(64, dtype=np.uint64)) & 1", {in({13, 1})});
  t.add(OP(bitcast(a, i64)), "a.view(np.int64)", one);
  t.rules.dtypes = {f32};
  t.add(OP(bitcast(a, u32)), "a.astype(np.float32).view(np.uint32)", one).smooth = false;
  return t;
}

INSTANTIATE_TEST_SUITE_P(Arithmetic, Op, arithmetic().rows());
INSTANTIATE_TEST_SUITE_P(Transcendental, Op, transcendental().rows());
INSTANTIATE_TEST_SUITE_P(Exact, Op, exact().rows());

}  // namespace
}  // namespace plait::samples
