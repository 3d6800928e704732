#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "ops/promotion.h"
#include "plait/ops/dtypes.h"
#include "tensor/fused.h"

// How an op that is made of several primitives avoids a pass over memory for each of them in eager code.
namespace plait::detail {

/// `formula(operands...)` in one loop. The formula is elementwise and captures nothing, and the dtype of the first
/// operand fixes those of the rest.
template <class Formula, class... Operands>
Tensor fuse(Formula /*formula*/, const Operands&... operands) {
  static const Fused fused([](Fused::Operands x) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Formula()(x[I]...);
    }(std::index_sequence_for<Operands...>());
  });
  return fused({operands...});
}

/// The same for a formula with a fractional result. It sees `f32` or `f64`, and its result is rounded once.
template <class Formula, class... Rest>
Tensor fuse_floats(Formula /*formula*/, const Tensor& first, const Rest&... rest) {
  const auto widened = [](const Tensor& x, const Rest&... others) {
    const DType working = working_dtype(x.dtype());
    return astype(Formula()(astype(x, working), astype(others, working)...), floating_of(x.dtype()));
  };
  return fuse(widened, first, rest...);
}

/// `formula(a, b)` with both in `dtype`. If one is a number that `dtype` would round, the formula works in a wider
/// float instead, and only its result is rounded. `op` is the name that errors carry.
template <class Formula>
Tensor apply_unrounded(std::string_view op, Formula formula, const Operand& a, const Operand& b, DType dtype) {
  const DType wide = dtype_holding(a, dtype_holding(b, dtype));
  if (wide != f32 || dtype == f32) {
    const Pair x(op, a, b, wide);
    Tensor result = formula(x.first(), x.second());
    return wide == dtype ? result : astype(result, dtype);
  }
  // A 16-bit tensor is widened and rounded in the formula's own loop.
  const auto number_last = [](const Tensor& x, const Tensor& number) {
    return astype(Formula()(astype(x, f32), number), x.dtype());
  };
  const auto number_first = [](const Tensor& x, const Tensor& number) {
    return astype(Formula()(number, astype(x, f32)), x.dtype());
  };
  return a.tensor() != nullptr ? fuse(number_last, *a.tensor(), scalar(b.number(), f32))
                               : fuse(number_first, *b.tensor(), scalar(a.number(), f32));
}

/// `value(x)`, with the derivatives of `twin(x)`: the same function, written in a way that is quicker or safer to
/// differentiate. Compiled code does not compute the twin's result.
Tensor with_derivatives_of(FunctionRef<Tensor(const Tensor&)> twin, FunctionRef<Tensor(const Tensor&)> value,
                           const Tensor& x);

/// From this many elements on, eager code gains more from a compiled composite than compiling it for one shape costs.
inline constexpr std::int64_t min_compiled_size = 1 << 16;

using CompositeBody = FunctionRef<Tensor(std::span<const Tensor>)>;

/// `body(operands)`, which runs as one compiled program if the code is eager and an operand is large. `name`, the
/// operands' types and `settings` must decide everything that the body does.
Tensor composite(std::string_view name, std::span<const Tensor> operands, std::initializer_list<Dims> settings,
                 CompositeBody body);

/// The same for one operand.
inline Tensor composite(std::string_view name, const Tensor& operand, std::initializer_list<Dims> settings,
                        FunctionRef<Tensor(const Tensor&)> body) {
  return composite(name, std::span(&operand, 1), settings, [&](std::span<const Tensor> x) { return body(x[0]); });
}

/// A function's derivative at `x`, applied to a tangent or a cotangent.
using Rule = FunctionRef<Tensor(const Tensor& x, const Tensor& t)>;

/// A composite whose result has the type of its operand, with derivatives of its own.
Tensor composite(std::string_view name, const Tensor& operand, std::initializer_list<Dims> settings,
                 FunctionRef<Tensor(const Tensor&)> body, Rule forward, Rule backward);

}  // namespace plait::detail
