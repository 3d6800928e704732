// Under `vmap`, a lane computes the branch that it does not take, and goes on with a loop that it has finished. Its
// effects must not happen there. With a guard `g`, `check c` becomes `check c | !g`, and `print` becomes `cond g
// print`.

#include "base/lists.h"
#include "passes/effects.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;

/// The guard is the parameter at `position`.
ir::ProgramPtr guarded_region(const ir::Program& program, std::size_t position) {
  ir::Builder builder;
  Values renamed = copy_parameters(program, builder);
  Values parameters = ir::look_up(renamed, program.parameters());
  const Value is_active = builder.parameter({boolean, {}});
  parameters.insert(parameters.begin() + static_cast<std::ptrdiff_t>(position), is_active);
  for (const auto& [operation, operands, results] : program.instructions()) {
    builder.stand_for(operation.label);
    const Values made = add_guarded(builder, operation, ir::look_up(renamed, operands), is_active);
    for (std::size_t i = 0; i < results.size(); ++i) renamed[results[i]] = made[i];
  }
  return builder.finish(std::move(parameters), ir::look_up(renamed, program.results()));
}

Values add_host_effect(ir::Builder& builder, const ir::Operation& effect, const Values& operands, Value is_active) {
  const std::vector<Type> types = detail::each(operands, [&](Value operand) { return builder.type(operand); });
  ir::Builder skipped;
  skipped.parameters(types);
  const Values zeros = effect.op == Op::callback ? skipped.splice(ir::zero_results(effect), {}) : Values();
  return builder.add_all(ir::cond(skipped.finish(zeros), ir::program_of(effect, types)),
                         detail::join(Values{is_active}, operands));
}

}  // namespace

Values add_guarded(ir::Builder& builder, const ir::Operation& operation, Values operands, Value is_active) {
  const ir::Effects effects = ir::effects_of(operation);
  if (!effects.any() && !effects.in_rules) return builder.add_all(operation, std::move(operands));
  if (operation.op == Op::check) {
    operands[0] = builder.add(Op::bit_or, {operands[0], builder.add(Op::bit_not, {is_active})});
    return builder.add_all(operation, std::move(operands));
  }
  if (family(operation.op) == ir::Family::effect) return add_host_effect(builder, operation, operands, is_active);

  // A loop takes the guard as its first constant, and a call or a branch as its last operand.
  const bool is_loop = operation.op == Op::while_loop || operation.op == Op::scan;
  ir::Operation guarded =
      is_loop ? operation.with(ir::Attr::constants, operation.integer(ir::Attr::constants) + 1) : operation;
  const std::size_t position = is_loop ? 0 : operands.size() - (operation.op == Op::cond ? 1 : 0);
  for (ir::ProgramPtr& region : guarded.regions) region = guarded_region(*region, position);
  operands.insert(is_loop ? operands.begin() : operands.end(), is_active);
  return builder.add_all(std::move(guarded), std::move(operands));
}

ir::ProgramPtr guard_effects(const ir::Program& program) {
  return guarded_region(program, program.parameters().size());
}

}  // namespace plait::passes
