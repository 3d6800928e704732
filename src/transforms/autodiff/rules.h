#pragma once

#include "base/lists.h"
#include "tensor/emit.h"

// The derivative of each primitive, written once for both directions. In a list of tangents or cotangents, a tensor
// with no value stands for zero, and costs nothing. The cotangent of a 16-bit float may be `f32`: it becomes so where
// it is a sum, since 16 bits stop counting at 256 or 2,048, and stays so through elementwise ops and regions.
namespace plait::detail {

/// An op that has been applied.
struct Step {
  ir::Operation operation;
  Tensors operands;
  Tensors results;
};

/// The tangents of the results, from those of the operands, of which at least one is not zero.
Tensors push_forward(const Step& step, const Tensors& tangents);
/// The cotangents of the `wanted` operands, from those of the results, of which at least one is not zero.
Tensors pull_back(const Step& step, const Tensors& cotangents, const Mask& wanted);

// What each family supplies.

/// For an elementwise op, `t` times the partial derivative in one operand. Both directions use it.
Tensor times_partial(const Step& step, std::size_t operand, const Tensor& t);
/// For an op that is linear in this operand, the transpose applied to `t`.
Tensor transposed(const Step& step, std::size_t operand, const Tensor& t);
/// For an op that combines elements by `mul`, `max` or `min`, the result's tangent, as linear ops on `tangents`.
Tensor combined_tangent(const Step& step, const Tensors& tangents);
Tensors push_forward_control(const Step& step, const Tensors& tangents);
Tensors pull_back_control(const Step& step, const Tensors& cotangents, const Mask& wanted);

/// Applies a `scan`, and gives after its results what `pull_back` will need: the carries that each step began with.
Tensors scan_keeping_carries(const ir::Operation& scan, const Tensors& operands);

// For rules and sweeps.

Tensor zeros_of(const Type& type);
/// The tangents, with real zeros of `types` for those that have no value.
Tensors filled(Tensors tangents, const std::vector<Type>& types);
Mask nonzero(const Tensors& tangents);
void accumulate(Tensor& total, const Tensor& term);
/// The same in `f32` for 16-bit floats.
void accumulate_cotangent(Tensor& total, const Tensor& term);
/// `t` as `dtype`, unless it has no value.
Tensor converted(const Tensor& t, DType dtype);
/// `t` in the dtype in which it adds up.
Tensor widened(const Tensor& t);
/// The cotangents in the dtypes of their values.
Tensors narrowed(Tensors cotangents, const std::vector<Type>& types);
/// The transpose of broadcasting from `shape`.
Tensor sum_to(const Tensor& t, const Shape& shape);

}  // namespace plait::detail
