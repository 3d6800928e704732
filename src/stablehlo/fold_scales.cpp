// Gives layers the form that XLA hands to cuDNN as one kernel: a convolution, a bias and a maximum with zero.

#include <algorithm>

#include "passes/passes.h"
#include "runtime/prepared_weights.h"
#include "stablehlo/stablehlo.h"

namespace plait::stablehlo {
namespace {

using ir::Instruction;
using ir::Op;

const Instruction* made_by(const ir::Program& program, ir::Value value, Op op) {
  const Instruction* producer = program.producer(value);
  return producer != nullptr && producer->op() == op ? producer : nullptr;
}

bool is_zero(const ir::Program& program, ir::Value value) {
  const Instruction* constant = made_by(program, value, Op::constant);
  return constant != nullptr && constant->operation.integer(ir::Attr::bits) == 0;
}

/// Whether this is `where(x <= 0, 0, x)`.
bool is_relu(const ir::Program& program, const Instruction& select) {
  if (select.op() != Op::select || program.type(select.operands[2]) != program.type(select.result())) return false;
  const Instruction* test = made_by(program, select.operands[0], Op::less_equal);
  return test != nullptr && test->operands[0] == select.operands[2] && is_zero(program, test->operands[1]) &&
         is_zero(program, select.operands[1]);
}

/// Whether the largest weight of each output channel neither overflows nor nears zero when it is scaled.
ir::Value fits_when_scaled(ir::Builder& builder, ir::Value filter, ir::Value scale) {
  const auto number = [&](double value) { return builder.add(ir::constant(value, f32)); };
  const Dims others = Dims::range(0, builder.type(filter).rank() - 1);
  const ir::Value largest = builder.add(ir::reduce(Op::max, others), {builder.add(Op::abs, {filter})});
  const ir::Value size = builder.add(Op::abs, {scale});
  const ir::Value scaled = builder.add(Op::mul, {largest, size});
  const ir::Value is_zero = builder.add(Op::equal, {builder.add(Op::min, {largest, size}), number(0)});
  const ir::Value is_large = builder.add(Op::bit_or, {is_zero, builder.add(Op::less, {number(0x1p-100), scaled})});
  const ir::Value fits = builder.add(Op::bit_and, {is_large, builder.add(Op::less, {scaled, number(0x1p100)})});
  return builder.add(ir::reduce(Op::min, {0}), {fits});
}

}  // namespace

FoldedScales fold_scales(const ir::Program& given, const std::vector<bool>& stable) {
  const ir::ProgramPtr program = passes::remove_dead_code(*passes::simplify(*passes::inline_calls(given)));
  const std::vector<bool> is_stable = runtime::stable_values(*program, stable);
  std::vector<int> uses(program->value_count());
  for (const Instruction& instruction : program->instructions()) {
    for (const ir::Value operand : instruction.operands) ++uses[operand];
  }
  for (const ir::Value result : program->results()) ++uses[result];

  // Whether this multiplies each channel of a convolution that nothing else uses, and both factors are weights.
  const auto scales_convolution = [&](const Instruction& mul) {
    const Instruction* conv = mul.op() == Op::mul ? made_by(*program, mul.operands[0], Op::conv) : nullptr;
    if (conv == nullptr || uses[conv->result()] > 1 || !is_stable[conv->operands[1]]) return false;
    const Type& output = program->type(conv->result());
    return is_stable[mul.operands[1]] && program->type(mul.operands[1]) == Type{f32, {output.shape.back()}};
  };

  const auto formed = [&](bool folds) {
    std::size_t position = 0;
    return passes::remove_dead_code(*passes::rewrite(*program, [&](ir::Builder& builder, const ir::Operation& operation,
                                                                   ir::Values operands) {
      const Instruction& original = program->instructions()[position++];
      if (is_relu(*program, original)) return builder.add_all(Op::max, {operands[2], operands[1]});
      if (!folds || !scales_convolution(original)) return builder.add_all(operation, std::move(operands));
      const Instruction conv = *builder.producer(operands[0]);
      return builder.add_all(conv.operation, {conv.operands[0], builder.add(Op::mul, {conv.operands[1], operands[1]})});
    }));
  };
  if (std::ranges::none_of(program->instructions(), scales_convolution)) return {.unfolded = formed(false)};

  ir::Builder test;
  ir::Values renamed = passes::copy_parameters(*program, test);
  ir::Value all_fit = test.add(ir::constant(true, boolean));
  for (const Instruction& step : program->instructions()) {
    passes::copy(step, test, renamed);
    if (!scales_convolution(step)) continue;
    const ir::Value filter = renamed[program->producer(step.operands[0])->operands[1]];
    all_fit = test.add(Op::bit_and, {all_fit, fits_when_scaled(test, filter, renamed[step.operands[1]])});
  }
  return {formed(true), formed(false), passes::remove_dead_code(*test.finish({test.add(Op::barrier, {all_fit})}))};
}

}  // namespace plait::stablehlo
