#include <algorithm>
#include <ranges>

#include "base/lists.h"
#include "ir/effects.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using detail::marked;
using ir::Attr;
using ir::Instruction;
using ir::Program;
using ir::Values;
using Flags = std::vector<bool>;

ir::ProgramPtr prune(const Program& program, const Flags& parameters, const Flags& results);
Flags live_values(const Program& program, const Flags& results);

/// Which operands and results an instruction keeps.
struct Needs {
  Flags operands, results;
};

Needs needs_of(const Instruction& instruction, const Flags& live) {
  Flags wanted = ir::look_up(live, instruction.results);
  const bool any = std::ranges::find(wanted, true) != wanted.end() || ir::has_effects(instruction.operation);
  if (instruction.op() == ir::Op::cond && any) {
    Flags operands = {true};
    operands.resize(instruction.operands.size());
    for (const ir::ProgramPtr& branch : instruction.operation.regions)
      detail::add_marks(operands, ir::look_up(live_values(*branch, wanted), branch->parameters()), 1);
    return {operands, wanted};
  }
  if (instruction.op() != ir::Op::scan || !any)
    return {Flags(instruction.operands.size(), any), Flags(wanted.size(), any)};
  // A carry is needed if anything needed reads it, in this iteration or a later one.
  const Program& body = *instruction.operation.regions.front();
  const std::int64_t constants = instruction.operation.integer(Attr::constants);
  for (;;) {
    Flags operands = ir::look_up(live_values(body, wanted), body.parameters());
    bool grew = false;
    for (std::int64_t i = 0; i < instruction.operation.integer(Attr::carries); ++i) {
      grew |= operands[constants + i] && !wanted[i];
      wanted[i] = operands[constants + i] = operands[constants + i] || wanted[i];
    }
    if (!grew) return {operands, wanted};
  }
}

Flags live_values(const Program& program, const Flags& results) {
  Flags live(program.value_count());
  for (const ir::Value result : marked(program.results(), results)) live[result] = true;
  for (const Instruction& next : std::views::reverse(program.instructions())) {
    for (const ir::Value operand : marked(next.operands, needs_of(next, live).operands)) live[operand] = true;
  }
  return live;
}

ir::Operation pruned_cond(ir::Operation cond, const Needs& needs) {
  for (ir::ProgramPtr& branch : cond.regions) branch = prune(*branch, detail::rest(needs.operands, 1), needs.results);
  return cond;
}

ir::Operation pruned_scan(const ir::Operation& scan, const Needs& needs) {
  const auto constants =
      std::count(needs.operands.begin(), needs.operands.begin() + scan.integer(Attr::constants), true);
  const auto carries = std::count(needs.results.begin(), needs.results.begin() + scan.integer(Attr::carries), true);
  ir::Operation pruned = scan.with(Attr::constants, constants).with(Attr::carries, carries);
  pruned.regions = {prune(*scan.regions.front(), needs.operands, needs.results)};
  return pruned;
}

ir::ProgramPtr prune(const Program& program, const Flags& parameters, const Flags& results) {
  const Flags live = live_values(program, results);
  ir::Builder builder;
  Values renamed(program.value_count());
  for (const ir::Value value : marked(program.parameters(), parameters))
    renamed[value] = builder.parameter(program.type(value));
  for (const Instruction& instruction : program.instructions()) {
    const Needs needs = needs_of(instruction, live);
    const Values made = marked(instruction.results, needs.results);
    if (made.empty() && !ir::has_effects(instruction.operation)) continue;
    builder.stand_for(instruction.operation.label);
    const Values replacements =
        builder.add_all(instruction.op() == ir::Op::scan   ? pruned_scan(instruction.operation, needs)
                        : instruction.op() == ir::Op::cond ? pruned_cond(instruction.operation, needs)
                                                           : instruction.operation,
                        ir::look_up(renamed, marked(instruction.operands, needs.operands)));
    for (std::size_t i = 0; i < made.size(); ++i) renamed[made[i]] = replacements[i];
  }
  return builder.finish(ir::look_up(renamed, marked(program.results(), results)));
}

}  // namespace

ir::ProgramPtr remove_dead_code(const Program& program) {
  return prune(program, Flags(program.parameters().size(), true), Flags(program.results().size(), true));
}

}  // namespace plait::passes
