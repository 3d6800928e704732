#include <algorithm>

#include "backends/cpu/graph/graph_passes.h"

namespace plait::cpu {
namespace {

/// Inner axes with this many elements together get a total of their own.
constexpr std::int64_t enough_for_a_stage = 1024;

ir::Value reduce_in_stages(ir::Builder& builder, ir::Op combine, const Dims& reduced, ir::Value x) {
  const Type type = builder.type(x);
  const auto [shape, axes] = merge_reduced_axes(type.shape, reduced);
  // From the inside out, so that no total takes in so many terms that it rounds them away.
  for (int i = axes.size() - 1; i >= 0; --i) {
    if (const Dims inner = axes.slice(i + 1, axes.size()); shape.at(inner).product() >= enough_for_a_stage) {
      x = builder.add(ir::reduce(combine, inner), {builder.add(ir::reshape(shape), {x})});
      x = reduce_in_stages(builder, combine, axes.slice(0, i + 1), x);
      return builder.add(ir::reshape(type.shape.without(reduced)), {x});
    }
    const std::int64_t axis = axes[i];
    const Shape after = shape.slice(axis + 1, shape.size());
    const std::int64_t rows = rows_in_partial_reduction(shape[axis], after.product());
    if (rows == shape[axis] || shape.size() == max_rank) continue;
    const std::int64_t parts = (shape[axis] + rows - 1) / rows;
    const Dims none = Dims::filled(shape.size(), 0);
    const ir::Value identity = builder.add(ir::constant(ir::identity_of(combine, type.dtype), type.dtype));
    x = builder.add(ir::reshape(shape), {x});
    x = builder.add(ir::pad(none, none.with(axis, parts * rows - shape[axis]), none), {x, identity});
    x = builder.add(ir::reshape(shape.slice(0, axis) + Shape{parts, rows} + after), {x});
    Dims first;
    Dims second;
    for (const std::int64_t other : axes) {
      if (other >= axis) first.push_back(other + 1);
      if (other <= axis) second.push_back(other);
    }
    x = reduce_in_stages(builder, combine, second, builder.add(ir::reduce(combine, first), {x}));
    return builder.add(ir::reshape(type.shape.without(reduced)), {x});
  }
  return builder.add(ir::reduce(combine, reduced), {x});
}

}  // namespace

MergedReduction merge_reduced_axes(const Shape& shape, const Dims& axes) {
  MergedReduction merged;
  bool reducing = false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (merged.shape.empty() || reducing != axes.contains(axis)) {
      reducing = axes.contains(axis);
      if (reducing) merged.axes.push_back(merged.shape.size());
      merged.shape.push_back(1);
    }
    merged.shape[merged.shape.size() - 1] *= shape[axis];
  }
  return merged;
}

std::int64_t rows_in_partial_reduction(std::int64_t rows, std::int64_t row_size) {
  // Few enough rows for the prefetcher to follow each, and enough elements to pay for the partial result.
  const std::int64_t wanted = std::max<std::int64_t>(16, 8192 / row_size);
  if (rows < 4 * wanted) return rows;
  for (std::int64_t even = wanted; even < std::min(2 * wanted, wanted + 256); ++even) {
    if (rows % even == 0) return even;
  }
  return wanted;
}

ir::ProgramPtr split_reductions(const ir::Program& program) {
  return passes::rewrite(program, [](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
    if (operation.op != ir::Op::reduce) return builder.add_all(operation, std::move(operands));
    return ir::Values{reduce_in_stages(builder, operation.combine(), operation.dims(ir::Attr::axes), operands[0])};
  });
}

}  // namespace plait::cpu
