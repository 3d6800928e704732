// Turns what each family supplies into both directions.

#include "transforms/autodiff/rules.h"

#include "passes/aliases.h"
#include "transforms/autodiff/tape.h"

namespace plait::detail {
namespace {

using ir::Derivative;
using ir::Op;

Derivative derivative_of(const ir::Operation& operation) {
  const Derivative kind = traits(operation.op).derivative;
  const bool sums =
      kind == Derivative::by_combiner && (operation.combine() == Op::add || operation.combine() == Op::select);
  return sums ? Derivative::linear : kind;
}

/// A linear op is its own derivative. Its floating operands are its data, and the rest say where the data goes.
Tensor linear_tangent(const Step& step, const Tensors& tangents) {
  Tensors operands = step.operands;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (is_floating(operands[i].dtype()))
      operands[i] = tangents[i].defined() ? tangents[i] : zeros_of(operands[i].type());
  }
  return emit(step.operation, operands);
}

Tensor sum_of_terms(const Step& step, const Tensors& tangents, Derivative kind) {
  Tensor total;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].defined()) continue;
    if (kind == Derivative::elementwise) {
      accumulate(total, times_partial(step, i, tangents[i]));
    } else {
      accumulate(total, emit(step.operation,
                             {i == 0 ? tangents[0] : step.operands[0], i == 1 ? tangents[1] : step.operands[1]}));
    }
  }
  const Shape& shape = step.results[0].shape();
  return total.shape() == shape ? total : emit(ir::broadcast(shape), {total});
}

/// The forward rule is linear, so reverse mode through it, at any point, gives its transpose.
Tensors transpose_forward_rule(const Step& step, const Tensors& cotangents, const Mask& wanted) {
  const auto rule = [&](const Tensors& tangents) {
    return Tensors{combined_tangent(step, at_marks(tangents, wanted))};
  };
  return at_marks(record("grad", Sweep::backward, rule, marked(step.operands, wanted)).record->backward(cotangents),
                  wanted);
}

}  // namespace

Tensors push_forward(const Step& step, const Tensors& tangents) {
  switch (const Derivative kind = derivative_of(step.operation)) {
    case Derivative::by_regions: return push_forward_control(step, tangents);
    case Derivative::by_combiner: return {combined_tangent(step, tangents)};
    case Derivative::linear: return {linear_tangent(step, tangents)};
    case Derivative::elementwise:
    case Derivative::bilinear: return {sum_of_terms(step, tangents, kind)};
    case Derivative::zero: break;
  }
  return Tensors(step.results.size());
}

Tensors pull_back(const Step& step, const Tensors& cotangents, const Mask& wanted) {
  const Derivative kind = derivative_of(step.operation);
  if (kind == Derivative::by_regions) return pull_back_control(step, cotangents, wanted);
  const bool is_wide = cotangents[0].dtype() != step.results[0].dtype();
  if (is_wide && kind == Derivative::elementwise) {
    return pull_back({step.operation, each(step.operands, widened), each(step.results, widened)}, cotangents, wanted);
  }
  // The transpose of a linear op reads no operand's values, so it takes a cotangent of any dtype.
  if (is_wide && kind != Derivative::linear)
    return pull_back(step, narrowed(cotangents, types_of(step.results)), wanted);
  if (kind == Derivative::by_combiner) return transpose_forward_rule(step, cotangents, wanted);
  Tensors results(wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    results[i] = kind == Derivative::elementwise
                     ? sum_to(times_partial(step, i, cotangents[0]), step.operands[i].shape())
                     : transposed(step, i, cotangents[0]);
  }
  return results;
}

Tensor zeros_of(const Type& type) { return emit(passes::empty_sum(type)); }

Tensors filled(Tensors tangents, const std::vector<Type>& types) {
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].defined()) tangents[i] = zeros_of(types[i]);
  }
  return tangents;
}

Mask nonzero(const Tensors& tangents) {
  return each(tangents, [](const Tensor& t) { return t.defined(); });
}

void accumulate(Tensor& total, const Tensor& term) {
  if (term.defined()) total = total.defined() ? emit(Op::add, {total, term}) : term;
}

void accumulate_cotangent(Tensor& total, const Tensor& term) {
  if (term.defined()) total = total.defined() ? emit(Op::add, Tensors{widened(total), widened(term)}) : term;
}

Tensor converted(const Tensor& t, DType dtype) {
  return t.defined() && t.dtype() != dtype ? emit(ir::convert(dtype), {t}) : t;
}

Tensor widened(const Tensor& t) {
  return t.defined() && is_floating(t.dtype()) ? converted(t, accumulator_of(t.dtype())) : t;
}

Tensors narrowed(Tensors cotangents, const std::vector<Type>& types) {
  for (std::size_t i = 0; i < cotangents.size(); ++i) cotangents[i] = converted(cotangents[i], types[i].dtype);
  return cotangents;
}

Tensor sum_to(const Tensor& t, const Shape& shape) {
  if (t.shape() == shape) return t;
  const int added = t.rank() - shape.size();
  Dims axes = Dims::range(0, added);
  for (int axis = added; axis < t.rank(); ++axis) {
    if (shape[axis - added] != t.shape()[axis]) axes.push_back(axis);
  }
  const Tensor sums = emit(ir::reduce(Op::add, axes), {t});
  return sums.shape() == shape ? sums : emit(ir::reshape(shape), {sums});
}

}  // namespace plait::detail
