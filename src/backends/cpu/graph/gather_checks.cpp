// Each check is a step that needs its condition, and the values of its message, in memory. A model with dozens of
// tables pays for that, though nearly every call passes. No primitive minds bad values, so checks can wait:
//
//   check %c %i               ...
//   ...                  =>   %ok = reduce min (bit_and %c %d)
//   check %d %j               cond %ok { check %c %i; check %d %j } { }
//
// The branch works out its own operands again where that is cheap, which leaves the originals free to fuse.

#include "backends/cpu/graph/graph_passes.h"

#include <algorithm>
#include <map>

#include "passes/passes.h"

namespace plait::cpu {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;
using Checks = std::vector<std::pair<ir::Operation, Values>>;

/// With fewer, the branch costs what it saves.
constexpr std::size_t least_checks = 4;

/// The region that does the checks.
class FailureBranch {
 public:
  FailureBranch(const ir::Builder& outer, const Checks& checks) : outer_(outer) {
    // A test of a range, on a slice of indices, is this deep.
    constexpr int depth = 4;
    for (auto [check, operands] : checks) {
      for (Value& operand : operands) operand = copy(operand, depth);
      builder_.add_all(check, operands);
    }
    program = builder_.finish({});
  }

  ir::ProgramPtr program;
  Values arguments;

 private:
  Value copy(Value value, int depth) {
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    const ir::Instruction* producer = outer_.producer(value);
    if (producer == nullptr || depth == 0 || !is_injective(producer->op())) {
      arguments.push_back(value);
      return copies_[value] = builder_.parameter(outer_.type(value));
    }
    Values operands = producer->operands;
    for (Value& operand : operands) operand = copy(operand, depth - 1);
    return copies_[value] = builder_.add(producer->operation, operands);
  }

  const ir::Builder& outer_;
  ir::Builder builder_;
  std::map<Value, Value> copies_;
};

Value all_hold(ir::Builder& builder, const Checks& checks) {
  Values by_shape;
  for (const auto& [check, operands] : checks) {
    const Value condition = operands[0];
    const auto alike = std::ranges::find(by_shape, builder.type(condition), [&](Value v) { return builder.type(v); });
    if (alike == by_shape.end()) {
      by_shape.push_back(condition);
    } else {
      *alike = builder.add(Op::bit_and, {*alike, condition});
    }
  }
  Value ok = builder.add(ir::constant(true, boolean));
  for (const Value holds : by_shape) {
    const Dims axes = Dims::range(0, builder.type(holds).rank());
    ok = builder.add(Op::bit_and, {ok, axes.empty() ? holds : builder.add(ir::reduce(Op::min, axes), {holds})});
  }
  return ok;
}

void add_checks(ir::Builder& builder, const Checks& checks) {
  if (checks.size() < least_checks) {
    for (const auto& [check, operands] : checks) builder.add_all(check, operands);
    return;
  }
  const FailureBranch failure(builder, checks);
  ir::Builder nothing;
  nothing.parameters(failure.program->parameter_types());
  Values operands = failure.arguments;
  operands.insert(operands.begin(), all_hold(builder, checks));
  builder.add_all(ir::cond(failure.program, nothing.finish({})), operands);
}

}  // namespace

ir::ProgramPtr gather_checks(const ir::ProgramPtr& program) {
  const auto count = std::ranges::count(program->instructions(), Op::check, &ir::Instruction::op);
  // A program without results has no other work to speed up. The branch that this makes is one.
  if (static_cast<std::size_t>(count) < least_checks || program->results().empty()) return program;
  ir::Builder builder;
  Values renamed = passes::copy_parameters(*program, builder);
  Checks waiting;
  for (const ir::Instruction& instruction : program->instructions()) {
    if (instruction.op() == Op::check) {
      waiting.emplace_back(instruction.operation, ir::look_up(renamed, instruction.operands));
      continue;
    }
    if (is_opaque(instruction.op())) add_checks(builder, std::exchange(waiting, {}));
    passes::copy(instruction, builder, renamed);
  }
  add_checks(builder, waiting);
  return builder.finish(ir::look_up(renamed, program->results()));
}

}  // namespace plait::cpu
