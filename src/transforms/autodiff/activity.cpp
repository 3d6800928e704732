#include "transforms/autodiff/activity.h"

#include "ir/effects.h"

namespace plait::detail {
namespace {

using ir::Op;

bool is_flat(Op op) { return traits(op).derivative == ir::Derivative::zero; }

void mark_floats(const ir::Program& program, const ir::Values& values, const Mask& marks, Mask& table) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (marks[i] && is_floating(program.type(values[i]).dtype)) table[values[i]] = true;
  }
}

}  // namespace

Mask active_results(const ir::Operation& operation, const Mask& operands) {
  switch (operation.op) {
    case Op::call: {
      const bool by_rule = count_marks(part(operands, 0, ir::CallRules::of(operation).inputs)) > 0;
      const ir::Program& body = *operation.regions[0];
      return by_rule ? Mask(body.results().size(), true) : active_results(body, operands);
    }
    case Op::cond: {
      Mask active = active_results(*operation.regions[0], rest(operands, 1));
      add_marks(active, active_results(*operation.regions[1], rest(operands, 1)));
      return active;
    }
    case Op::while_loop:
    case Op::scan: {
      const ir::Loop loop = ir::Loop::of(operation);
      const Mask parameters = active_parameters(loop, operands);
      Mask active = active_results(loop.body, parameters);
      add_marks(active, part(parameters, loop.constants, loop.carries));
      return active;
    }
    case Op::check:
    case Op::print: return {};
    case Op::callback: return Mask(ir::zero_results(operation).results().size(), true);
    default: return {!is_flat(operation.op)};
  }
}

Mask active_results(const ir::Program& program, const Mask& parameters) {
  Mask active(program.value_count());
  mark_floats(program, program.parameters(), parameters, active);
  for (const ir::Instruction& instruction : program.instructions()) {
    const Mask operands = ir::look_up(active, instruction.operands);
    if (count_marks(operands) == 0) continue;
    mark_floats(program, instruction.results, active_results(instruction.operation, operands), active);
  }
  return ir::look_up(active, program.results());
}

Mask active_parameters(const ir::Loop& loop, Mask operands) {
  while (add_marks(operands, part(active_results(loop.body, operands), 0, loop.carries), loop.constants)) {
  }
  return operands;
}

Mask reached_operands(const ir::Operation& operation, std::size_t operands, const Mask& results) {
  Mask reached(operands);
  switch (operation.op) {
    case Op::call:
      add_marks(reached, Mask(ir::CallRules::of(operation).inputs, true));
      add_marks(reached, reached_parameters(*operation.regions[0], results));
      break;
    case Op::cond:
      for (const ir::ProgramPtr& branch : operation.regions)
        add_marks(reached, reached_parameters(*branch, results), 1);
      break;
    case Op::while_loop:
    case Op::scan: {
      const ir::Loop loop = ir::Loop::of(operation);
      const Mask body_results = reached_results(loop, results);
      add_marks(reached, reached_parameters(loop.body, body_results));
      add_marks(reached, part(body_results, 0, loop.carries), loop.constants);
      break;
    }
    default: reached.assign(operands, !is_flat(operation.op));
  }
  return reached;
}

Mask reached_parameters(const ir::Program& program, const Mask& results) {
  Mask reached(program.value_count());
  mark_floats(program, program.results(), results, reached);
  for (std::size_t i = program.instructions().size(); i-- > 0;) {
    const ir::Instruction& instruction = program.instructions()[i];
    const Mask wanted = ir::look_up(reached, instruction.results);
    if (count_marks(wanted) == 0) continue;
    const Mask operands = reached_operands(instruction.operation, instruction.operands.size(), wanted);
    mark_floats(program, instruction.operands, operands, reached);
  }
  return ir::look_up(reached, program.parameters());
}

Mask reached_results(const ir::Loop& loop, Mask results) {
  while (add_marks(results, part(reached_parameters(loop.body, results), loop.constants, loop.carries))) {
  }
  return results;
}

}  // namespace plait::detail
