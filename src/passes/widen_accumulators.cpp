#include <array>

#include "passes/passes.h"

namespace plait::passes {

using ir::Op;

bool needs_widening(const ir::Operation& operation, DType dtype) {
  if (accumulator_of(dtype) == dtype) return false;
  if (family(operation.op) == ir::Family::contraction || operation.op == Op::window_put) return true;
  if (operation.op == Op::argsort || operation.op == Op::cumulative) return true;  // Spares their routines two dtypes.
  return operation.has(ir::Attr::combine) && (operation.combine() == Op::add || operation.combine() == Op::mul);
}

ir::ProgramPtr widen_accumulators(const ir::Program& program, HasKernel has_kernel) {
  return rewrite(program, [&](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
    const DType narrow = operands.empty() ? f32 : builder.type(operands.front()).dtype;
    if (!needs_widening(operation, narrow)) return builder.add_all(operation, std::move(operands));
    if (has_kernel != nullptr && family(operation.op) == ir::Family::contraction) {
      const std::array types = {builder.type(operands[0]), builder.type(operands[1])};
      if (has_kernel(operation, std::array{&types.front(), &types.back()}))
        return builder.add_all(operation, std::move(operands));
    }
    for (ir::Value& operand : operands) {
      if (builder.type(operand).dtype == narrow) operand = builder.add(ir::convert(f32), {operand});
    }
    const ir::Value wide = builder.add(operation, std::move(operands));
    return builder.type(wide).dtype == f32 ? builder.add_all(ir::convert(narrow), {wide}) : ir::Values{wide};
  });
}

}  // namespace plait::passes
