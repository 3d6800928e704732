#include "ops/scaling.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/axes.h"
#include "ops/composite.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"

namespace plait::detail {

namespace {

int largest_exponent(DType dtype) { return std::ilogb(finfo(dtype).max); }

/// For the exponent of a normal number.
Tensor power_of_two(const Tensor& exponent) {
  const DType dtype = exponent.dtype();
  const Tensor biased = astype(exponent + largest_exponent(dtype), dtype == f64 ? i64 : i32);
  return bitcast(biased << -std::ilogb(finfo(dtype).eps), dtype);
}

Tensor nearest_exponent(const Tensor& x) {
  const Tensor exponent = round(log(abs(stop_gradient(x))) * std::numbers::log2e);
  return where(isfinite(exponent), exponent, 0);
}

}  // namespace

Tensor scale_for_squares(const Tensor& peak) {
  return fuse([](const Tensor& x) { return power_of_two(round(nearest_exponent(x) * (-11.0 / 16))); }, peak);
}

Scaled Scaled::of(const Tensor& x) {
  const Tensor exponent = fuse([](const Tensor& v) { return nearest_exponent(v); }, x);
  return {Scaled{x, -exponent}.value(), exponent};
}

Tensor Scaled::value() const {
  // Three normal factors reach from any number to any other.
  const auto formula = [](const Tensor& x, const Tensor& given) {
    const int reach = 3 * (largest_exponent(x.dtype()) - 2);
    const Tensor whole = clip(given, -reach, reach);
    const Tensor third = round(whole * (1.0 / 3));
    const Tensor factor = power_of_two(third);
    return x * factor * factor * power_of_two(whole - 2 * third);
  };
  return fuse(formula, mantissa, exponent);
}

Scaled scaled_product(const Tensor& x, const Dims& axes) {
  // The product of this many mantissas is between 2^-64 and 2^64.
  constexpr std::int64_t most_factors = 128;
  const Shape result = x.shape().without(axes);
  const std::int64_t size = result.product();
  std::int64_t count = x.shape().at(axes).product();
  Tensor rows = with_shape(permute_dims(x, Dims::range(0, x.rank()).without(axes) + axes), {size, count});
  Tensor exponent = scalar(0, x.dtype());
  do {
    const auto [mantissas, exponents] = Scaled::of(rows);
    exponent += emit(ir::reduce(ir::Op::add, {1}), {exponents});
    const std::int64_t parts = std::max<std::int64_t>((count + most_factors - 1) / most_factors, 1);
    const std::int64_t factors = (count + parts - 1) / parts;
    const Tensor padded = with_shape(pad(mantissas, {{}, {0, factors * parts - count}}, 1), {size, factors, parts});
    rows = emit(ir::reduce(ir::Op::mul, {1}), {padded});
    count = parts;
  } while (count > 1);
  return {with_shape(rows, result), with_shape(exponent, result)};
}

Tensor average(FunctionRef<Tensor(const Tensor&)> total, const Tensor& x, const Tensor& count, double most_terms,
               int degree) {
  // Smaller terms cannot overflow, but they could underflow, so their total serves only where the plain one fails.
  const int halvings = std::ilogb(std::max(most_terms, 1.0)) / degree + 1;
  const auto formula = [](const Tensor& plain, const Tensor& shrunk, const Tensor& n, const Tensor& factor) {
    const Tensor fits = isfinite(plain);
    return where(fits, plain, shrunk) / where(fits, n, n * factor);
  };
  const auto in_range = [&](const Tensor& v) {
    const Tensor plain = total(v);
    return fuse(formula, plain, total(v * std::ldexp(1.0, -halvings)), count,
                scalar(std::ldexp(1.0, -halvings * degree), v.dtype()));
  };
  return with_derivatives_of([&](const Tensor& v) { return total(v) / count; }, in_range, x);
}

}  // namespace plait::detail
