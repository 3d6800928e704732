#include <optional>

#include "backends/cpu/graph/graph_passes.h"
#include "base/permutation.h"

namespace plait::cpu {
namespace {

using detail::sorting_order;
using ir::Op;
using ir::Value;

std::optional<Value> expand(ir::Builder& builder, ir::DotAxes axes, Value vector, Value matrix) {
  const auto is_vector = [&] {
    return builder.type(vector).shape.at(axes.lhs_free(builder.type(vector).rank())).product() == 1;
  };
  if (!is_vector()) {
    std::swap(vector, matrix);
    axes = {axes.rhs_contract, axes.lhs_contract, axes.rhs_batch, axes.lhs_batch};
  }
  const Type type = builder.type(matrix);
  const bool is_small = type.size() <= (axes.lhs_batch.empty() ? 1 << 16 : 0);
  if (!is_vector() || is_small || !is_floating(type.dtype) || axes.lhs_contract.empty()) return std::nullopt;

  // The vector's axes line up with the matrix's.
  const Dims shared = axes.rhs_batch + axes.rhs_contract;
  const Dims free = axes.rhs_free(type.rank());
  const Dims order =
      (axes.lhs_batch + axes.lhs_contract).at(sorting_order(shared)) + axes.lhs_free(builder.type(vector).rank());
  Shape aligned = type.shape;
  for (const std::int64_t axis : free) aligned[axis] = 1;
  vector = builder.add(ir::reshape(aligned), {builder.add(ir::transpose(order), {vector})});

  const ir::Operation widen = ir::convert(accumulator_of(type.dtype));
  const Value terms = builder.add(Op::mul, {builder.add(widen, {vector}), builder.add(widen, {matrix})});
  const Value sums = builder.add(ir::reduce(Op::add, axes.rhs_contract.at(sorting_order(axes.rhs_contract))), {terms});
  return builder.add(ir::convert(type.dtype),
                     {builder.add(ir::transpose(sorting_order(sorting_order(axes.rhs_batch + free))), {sums})});
}

}  // namespace

ir::ProgramPtr expand_matvecs(const ir::Program& program) {
  return passes::rewrite(program, [](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
    if (operation.op != Op::dot) return builder.add_all(operation, std::move(operands));
    const Value product = builder.add(operation, operands);
    const auto expanded = expand(builder, ir::DotAxes::of(operation), operands[0], operands[1]);
    return ir::Values{expanded ? builder.add(ir::reshape(builder.type(product).shape), {*expanded}) : product};
  });
}

}  // namespace plait::cpu
