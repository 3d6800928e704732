#include "backends/cpu/execution/commit.h"

#include <algorithm>
#include <cmath>

namespace plait::cpu {

using ir::Op;

namespace {

bool is_straight_and_safe(const ir::ProgramPtr& region) {
  return std::ranges::all_of(region->instructions(), [](const ir::Instruction& inner) {
    if (inner.op() == Op::call) return !inner.operation.native && is_straight_and_safe(inner.operation.regions[0]);
    return is_memory_bound(inner.op()) && inner.op() != Op::argsort && inner.op() != Op::cumulative;
  });
}

}  // namespace

bool can_fail(const ir::Operation& operation) {
  if (operation.op == Op::cond) return !std::ranges::all_of(operation.regions, is_straight_and_safe);
  return operation.op != Op::scatter && operation.op != Op::dynamic_update;
}

double estimate_cycles(const ir::Program& program, const ir::Instruction& instruction) {
  const auto& [operation, operands, results] = instruction;
  const Op op = operation.op;
  const auto size = [&](ir::Value value) { return static_cast<double>(program.type(value).size()); };
  if (is_opaque(op)) {
    double cycles = 0;
    for (const ir::Instruction& inner : operation.regions[0]->instructions())
      cycles += estimate_cycles(*operation.regions[0], inner);
    return cycles;
  }

  // The sides of a matmul are m * k, k * n and m * n.
  if (family(op) == ir::Family::contraction)
    return std::sqrt(size(operands[0]) * size(operands[1]) * size(results[0])) / 8;
  const bool writes_part = op == Op::scatter || op == Op::dynamic_update;
  const bool reads_all = op == Op::reduce || op == Op::argsort || family(op) == ir::Family::window;
  return 1 + size(writes_part ? operands[1]
                  : reads_all ? operands[0]
                              : results[0]) *
                 static_cast<int>(traits(op).cost) / 8;
}

}  // namespace plait::cpu
