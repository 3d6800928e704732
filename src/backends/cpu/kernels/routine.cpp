#include "backends/cpu/kernels/routine.h"

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/onednn.h"
#include "plait/base/error.h"

namespace plait::cpu {

bool stays_bf16(const ir::Operation& operation, ir::OperandTypes operands) {
  if (family(operation.op) != ir::Family::contraction || operands[0]->dtype != bf16 || !multiplies_bf16()) return false;
  const Type result = ir::result_type(operation, operands);
  if (operation.op != ir::Op::dot) return conv_gains_from_bf16(operation, operands, result);
  // Stacks of small matrices, as in attention, wait for memory more than for arithmetic.
  const auto axes = ir::DotAxes::of(operation);
  const std::int64_t depth = operands[0]->shape.at(axes.lhs_contract).product();
  return axes.lhs_batch.empty() && depth >= 32 && result.size() >= (1 << 19) / depth;
}

Routine make_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result) {
  switch (operation.op) {
    case ir::Op::gather:
    case ir::Op::scatter: return indexing_routine(operation, operands, result);
    case ir::Op::argsort: return argsort_routine(operation, *operands[0]);
    case ir::Op::cumulative: return cumulative_routine(operation, *operands[0]);
    case ir::Op::dot: return dot_routine(operation, operands);
    case ir::Op::conv:
    case ir::Op::conv_input_grad:
    case ir::Op::conv_filter_grad: return conv_routine(operation, operands, result);
    case ir::Op::attention:
    case ir::Op::attention_grad: return attention_routine(operation);
    case ir::Op::packed_conv:
    case ir::Op::winograd_conv:
    case ir::Op::winograd_filter: return packed_routine(operation, operands, result);
    case PLAIT_FAMILY(view):
    case ir::Op::constant:
    case ir::Op::pad:
    case ir::Op::concatenate:
    case ir::Op::dynamic_slice:
    case ir::Op::dynamic_update: return movement_routine(operation, operands, result);
    case PLAIT_ELEMENTWISE:
    case PLAIT_FAMILY(identity):
    case PLAIT_FAMILY(window):
    case PLAIT_FAMILY(collective):
    case PLAIT_FAMILY(control):
    case PLAIT_FAMILY(effect):

    case ir::Op::iota:
    case ir::Op::reduce: break;
  }
  fail(operation.op, " has no routine");
}

}  // namespace plait::cpu
