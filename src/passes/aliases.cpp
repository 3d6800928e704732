#include "passes/aliases.h"

#include <algorithm>

#include "ir/control.h"

namespace plait::passes {
namespace {

using ir::Op;

Aliases aliases_of_cond(const ir::Operation& cond) {
  Aliases aliases = aliases_of(*cond.regions[0]);
  const Aliases others = aliases_of(*cond.regions[1]);
  std::vector<bool> is_taken(cond.regions[0]->parameters().size());
  for (std::size_t i = 0; i < aliases.size(); ++i) {
    std::optional<Alias>& alias = aliases[i];
    const Alias first = alias.value_or(Alias());
    const Alias second = others[i].value_or(Alias());
    if (!alias && !others[i]) continue;
    // Of two sources the later is the better guess, since the variables that a branch assigns come last.
    const bool agree = alias && others[i] && first.source == second.source;
    const std::size_t source = std::max(first.source, second.source);
    alias = Alias{source + 1, agree ? std::max(first.change, second.change) : Change::whole};
    if (is_unchanged(alias)) continue;
    if (is_taken[source]) alias.reset();
    is_taken[source] = true;
  }
  return aliases;
}

Aliases aliases_of_loop(const ir::Loop& loop) {
  Aliases aliases = aliases_of(loop.body);
  for (std::size_t i = 0; i < aliases.size(); ++i) {
    if (i >= loop.carries || aliases[i].value_or(Alias{SIZE_MAX}).source != loop.constants + i) aliases[i].reset();
  }
  return aliases;
}

}  // namespace

Aliases aliases_of(const ir::Operation& operation) {
  if (operation.op == Op::reshape) return {Alias{0, Change::none}};
  if (operation.op == Op::scatter || operation.op == Op::dynamic_update) return {Alias{0, Change::part}};
  if (operation.op == Op::cond) return aliases_of_cond(operation);
  if (operation.op == Op::scan || operation.op == Op::while_loop) return aliases_of_loop(ir::Loop::of(operation));
  return ir::is_plain_call(operation) ? aliases_of(*operation.regions[0]) : Aliases();
}

Aliases aliases_of(const ir::Program& program) {
  Aliases table(program.value_count());
  for (std::size_t i = 0; i < program.parameters().size(); ++i) table[program.parameters()[i]] = Alias{i};
  for (const auto& [operation, operands, results] : program.instructions()) {
    const Aliases steps = aliases_of(operation);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const std::optional<Alias>& step = steps[i];
      if (!step) continue;
      if (const std::optional<Alias> before = table[operands[step->source]])
        table[results[i]] = Alias{before->source, std::max(before->change, step->change)};
    }
  }
  Aliases aliases;
  for (const ir::Value result : program.results()) {
    const std::optional<Alias>& alias = table[result];
    const bool fits = alias && program.type(program.parameters()[alias->source]) == program.type(result);
    aliases.push_back(fits ? alias : std::nullopt);
  }
  return aliases;
}

}  // namespace plait::passes
