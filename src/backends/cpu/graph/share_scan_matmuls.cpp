#include <algorithm>
#include <map>
#include <optional>

#include "backends/cpu/graph/graph_passes.h"
#include "base/lists.h"
#include "ir/control.h"

namespace plait::cpu {
namespace {

using ir::Instruction;
using ir::Value;
using ir::Values;

std::optional<std::size_t> index_in(const Values& values, Value value) {
  const auto found = std::ranges::find(values, value);
  return found == values.end() ? std::nullopt : std::optional<std::size_t>(found - values.begin());
}

/// A value in the body of a scan.
struct Inner {
  const Instruction* scan;
  Value value;
};

/// Where an earlier scan computed this product of a later one: of a row that it stacked, and a constant of both.
std::optional<Inner> earlier_product(const ir::Program& program, const Instruction& later, const Instruction& product) {
  const ir::Loop loop = ir::Loop::of(later.operation);
  const auto row = index_in(loop.body.parameters(), product.operands[0]);
  const auto constant = index_in(loop.body.parameters(), product.operands[1]);
  if (!row || *row < loop.first_sequence() || !constant || *constant >= loop.constants) return std::nullopt;
  const Instruction* earlier = program.producer(later.operands[*row]);
  if (earlier == nullptr || earlier->op() != ir::Op::scan) return std::nullopt;
  const ir::Loop source = ir::Loop::of(earlier->operation);
  const std::size_t output = index_in(earlier->results, later.operands[*row]).value_or(0);
  const auto shared = index_in(earlier->operands, later.operands[*constant]);
  if (output < source.carries || !shared || *shared >= source.constants) return std::nullopt;
  const Values operands = {source.body.results()[output], source.body.parameters()[*shared]};
  for (const Instruction& step : source.body.instructions()) {
    if (step.operands == operands && step.operation == product.operation) return Inner{earlier, step.result()};
  }
  return std::nullopt;
}

struct Changes {
  /// The values of its body that become further outputs, and where those are in the new program.
  Values kept, stacked;
  /// The values of its body that become further sequences: from which scan, and which of its `kept`.
  std::map<Value, std::pair<const Instruction*, std::size_t>> taken;
};

}  // namespace

ir::ProgramPtr share_scan_matmuls(const ir::ProgramPtr& program) {
  std::map<const Instruction*, Changes> changes;
  for (const Instruction& scan : program->instructions()) {
    if (scan.op() != ir::Op::scan) continue;
    const ir::Program& body = *scan.operation.regions[0];
    for (const Instruction& step : body.instructions()) {
      const bool is_product = step.op() == ir::Op::dot || step.op() == ir::Op::conv;
      if (!is_product || body.type(step.result()).rank() == max_rank) continue;  // No room to stack.
      const std::optional<Inner> found = earlier_product(*program, scan, step);
      if (!found) continue;
      changes[&scan].taken[step.result()] = {found->scan, changes[found->scan].kept.size()};
      changes[found->scan].kept.push_back(found->value);
    }
  }
  if (changes.empty()) return program;

  const Instruction* next = program->instructions().data();
  return passes::rewrite(*program, [&](ir::Builder& builder, const ir::Operation& operation, Values operands) {
    const auto change = changes.find(next++);
    if (change == changes.end()) return builder.add_all(operation, std::move(operands));
    const ir::Program& source = *operation.regions[0];
    ir::Builder body;
    Values renamed = passes::copy_parameters(source, body);
    for (const Instruction& step : source.instructions()) {
      passes::copy(step, body, renamed);
      if (step.results.empty()) continue;
      if (const auto taken = change->second.taken.find(step.result()); taken != change->second.taken.end()) {
        renamed[step.result()] = body.parameter(source.type(step.result()));
        operands.push_back(changes.at(taken->second.first).stacked[taken->second.second]);
      }
    }
    const Values outputs = detail::join(source.results(), change->second.kept);
    ir::Operation scan = operation;
    scan.regions = {passes::remove_dead_code(*body.finish(ir::look_up(renamed, outputs)))};
    const Values results = builder.add_all(std::move(scan), std::move(operands));
    change->second.stacked = detail::rest(results, source.results().size());
    return results;
  });
}

}  // namespace plait::cpu
