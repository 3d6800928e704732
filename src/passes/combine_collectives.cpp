#include <algorithm>
#include <numeric>
#include <tuple>

#include "ir/control.h"
#include "ir/effects.h"
#include "passes/collectives.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using ir::Values;

/// Past this size, copying a value into a bundle costs more than the latency that it saves.
constexpr std::size_t largest_bundled = std::size_t{1} << 20;

/// Combines the collectives inside regions, and keeps sums of 16-bit floats in `f32` while they travel.
ir::ProgramPtr prepared(const ir::Program& program) {
  return rewrite(program, [](ir::Builder& builder, ir::Operation operation, Values operands) {
    if (operation.op == Op::all_reduce && needs_widening(operation, builder.type(operands[0]).dtype)) {
      const Value total = builder.add(operation, {builder.add(ir::convert(f32), operands)});
      return builder.add_all(ir::convert(builder.type(operands[0]).dtype), {total});
    }
    if (communicates(operation)) {
      for (ir::ProgramPtr& region : operation.regions) region = combine_collectives(*region);
    }
    return builder.add_all(std::move(operation), std::move(operands));
  });
}

/// For each instruction, the most communications on any path from it to a result, not counting itself. A path leads
/// from each effect to the next.
std::vector<int> rounds_after(const ir::Program& program) {
  const std::vector<Instruction>& instructions = program.instructions();
  std::vector<int> of_value(program.value_count()), rounds(instructions.size());
  int of_next_effect = 0;
  for (std::size_t i = instructions.size(); i-- > 0;) {
    const bool is_effect = ir::has_effects(instructions[i].operation);
    if (is_effect) rounds[i] = of_next_effect;
    for (const Value result : instructions[i].results) rounds[i] = std::max(rounds[i], of_value[result]);
    const int with_own = rounds[i] + (communicates(instructions[i].operation) ? 1 : 0);
    for (const Value operand : instructions[i].operands) of_value[operand] = std::max(of_value[operand], with_own);
    if (is_effect) of_next_effect = with_own;
  }
  return rounds;
}

/// The results of one `all_reduce` of all these operands, which have one dtype.
Values add_bundle(ir::Builder& builder, const ir::Operation& reduction, const Values& operands) {
  Values flat, results;
  for (const Value x : operands) flat.push_back(builder.add(ir::reshape({builder.type(x).size()}), {x}));
  const Value total = builder.add(reduction, {builder.add(ir::concatenate(0), flat)});
  std::int64_t start = 0;
  for (const Value x : operands) {
    const Type type = builder.type(x);
    const Value part = builder.add(ir::slice({start}, {type.size()}, {1}), {total});
    results.push_back(builder.add(ir::reshape(type.shape), {part}));
    start += type.size();
  }
  return results;
}

}  // namespace

bool communicates(const ir::Operation& operation) {
  return operation.op == Op::all_reduce || operation.op == Op::all_gather ||
         (!operation.regions.empty() && ir::runs_any(operation, {Op::all_reduce, Op::all_gather}));
}

ir::ProgramPtr combine_collectives(const ir::Program& program) {
  const ir::ProgramPtr source = prepared(*remove_dead_code(*simplify(*inline_calls(program))));
  const std::vector<Instruction>& instructions = source->instructions();
  const std::vector<int> rounds = rounds_after(*source);

  // Everything runs as late as it can, which brings together the collectives that only the last stage needs.
  enum Kind : std::uint8_t { bundled, communicating, local };
  using SortKey = std::tuple<int, Kind, Op, DType>;
  std::vector<SortKey> keys;
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    const auto& [operation, operands, results] = instructions[i];
    if (operation.op == Op::all_reduce && source->type(results[0]).bytes() <= largest_bundled) {
      keys.emplace_back(-rounds[i], bundled, operation.combine(), source->type(results[0]).dtype);
    } else {
      keys.emplace_back(-rounds[i], communicates(operation) ? communicating : local, Op(), DType());
    }
  }
  std::vector<std::size_t> order(instructions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return keys[i]; });

  ir::Builder builder;
  Values renamed(source->value_count());
  for (const Value parameter : source->parameters()) renamed[parameter] = builder.parameter(source->type(parameter));
  for (auto next = order.begin(); next != order.end();) {
    const std::size_t first = *next++;
    auto [operation, operands, results] = instructions[first];
    for (; std::get<Kind>(keys[first]) == bundled && next != order.end() && keys[*next] == keys[first]; ++next) {
      operands.push_back(instructions[*next].operands[0]);
      results.push_back(instructions[*next].result());
    }
    operands = ir::look_up(renamed, operands);
    const Values made = operation.op == Op::all_reduce && operands.size() > 1 ? add_bundle(builder, operation, operands)
                                                                              : builder.add_all(operation, operands);
    for (std::size_t i = 0; i < results.size(); ++i) renamed[results[i]] = made[i];
  }
  return builder.finish(ir::look_up(renamed, source->results()));
}

}  // namespace plait::passes
