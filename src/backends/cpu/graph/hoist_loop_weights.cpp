#include "backends/cpu/graph/graph_passes.h"

#include <algorithm>

#include "base/lists.h"
#include "ir/control.h"
#include "passes/passes.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Instruction;
using ir::Op;
using ir::Value;
using ir::Values;

/// The product that an iteration adds to this carry, if it does nothing else with either.
const Instruction* matmul_added_to(const ir::Program& body, const passes::Users& users, Value carry, Value next) {
  const Instruction* sum = body.producer(next);
  if (sum == nullptr || sum->op() != Op::add || users[next].size() > 1 || users[carry] != std::vector{sum})
    return nullptr;
  const Value term = sum->operands[sum->operands[0] == carry ? 1 : 0];
  const Instruction* product = body.producer(term);
  const bool fits =
      product != nullptr && product->op() == Op::dot && users[term].size() == 1 && body.type(term) == body.type(carry);
  return fits && std::ranges::all_of(product->operands,
                                     [&](Value factor) { return body.type(factor).rank() < max_rank; })
             ? product
             : nullptr;
}

/// The same product of operands with a further first axis, which it sums over too.
ir::Operation over_rows(const ir::Operation& product) {
  ir::DotAxes axes = ir::DotAxes::of(product);
  for (Dims* list : {&axes.lhs_contract, &axes.rhs_contract, &axes.lhs_batch, &axes.rhs_batch}) {
    for (std::int64_t& axis : *list) ++axis;
  }
  return ir::dot({Dims{0} + axes.lhs_contract, Dims{0} + axes.rhs_contract, axes.lhs_batch, axes.rhs_batch});
}

/// A carry that adds up the products of two further outputs of a scan.
struct Deferred {
  std::size_t carry, first_output;
  ir::Operation product;
};

/// Stacks the factors only while that at most doubles what the scan reads and writes.
std::vector<Deferred> defer_matmuls(ir::Operation& scan) {
  const ir::ProgramPtr source = scan.regions[0];
  const ir::Loop loop = ir::Loop::of(scan);
  const auto bytes = [&](std::span<const Value> values) {
    std::size_t total = 0;
    for (const Value value : values) total += source->type(value).bytes();
    return total;
  };
  std::size_t room = bytes(std::span(source->parameters()).subspan(loop.first_sequence())) +
                     bytes(std::span(source->results()).subspan(loop.carries));
  const passes::Users users = passes::users_of(*source);
  Values results = source->results();
  std::vector<Deferred> deferred;
  for (std::size_t i = 0; i < loop.carries; ++i) {
    const Value carry = source->parameters()[loop.constants + i];
    const Instruction* product = matmul_added_to(*source, users, carry, results[i]);
    if (product == nullptr || bytes(product->operands) > std::min(room, source->type(carry).bytes())) continue;
    room -= bytes(product->operands);
    deferred.push_back({i, results.size(), over_rows(product->operation)});
    results[i] = carry;
    results.insert(results.end(), product->operands.begin(), product->operands.end());
  }
  ir::Builder body;
  Values renamed = passes::copy_parameters(*source, body);
  for (const Instruction& instruction : source->instructions()) passes::copy(instruction, body, renamed);
  scan.regions[0] = passes::remove_dead_code(*body.finish(ir::look_up(renamed, results)));
  return deferred;
}

bool is_loop_of_matmuls(const ir::Operation& operation) {
  return (operation.op == Op::scan || operation.op == Op::while_loop) && ir::runs_any(operation, {Op::dot, Op::conv});
}

ir::ProgramPtr with_flat_bodies(const ir::Program& program) {
  return passes::rewrite(program, [](ir::Builder& builder, ir::Operation operation, Values operands) {
    if (is_loop_of_matmuls(operation))
      operation.regions.back() =
          passes::remove_dead_code(*passes::simplify(*passes::name_composites(*operation.regions.back())));
    return builder.add_all(std::move(operation), std::move(operands));
  });
}

}  // namespace

void pack_loop_weights(ir::Builder& builder, ir::Operation& loop, Values& operands) {
  const std::int64_t constants = loop.integer(Attr::constants);
  const std::vector<bool> stable(constants, true);
  const auto split = split_off_packing(passes::remove_dead_code(*pack_weights(*loop.regions.back(), stable)), stable);
  if (!split.prepare) return;
  const Values weights = detail::each(split.weights, [&](std::size_t i) { return operands[i]; });
  const Values packed = builder.splice(*split.prepare, weights);
  const std::vector<Type> types = loop.regions.back()->parameter_types();
  loop.regions.back() = split.main;
  for (ir::ProgramPtr& region : loop.regions) {
    ir::Builder wider;
    const Values added = wider.parameters(split.prepare->result_types());
    const Values arguments = wider.parameters(types);
    region = wider.finish(wider.splice(*region, region == split.main ? detail::join(arguments, added) : arguments));
  }
  operands.insert(operands.begin(), packed.begin(), packed.end());
  loop = loop.with(Attr::constants, constants + std::ssize(packed));
}

ir::ProgramPtr hoist_loop_weights(const ir::ProgramPtr& program) {
  if (std::ranges::none_of(program->instructions(), is_loop_of_matmuls, &Instruction::operation)) return program;
  const ir::ProgramPtr flat = share_scan_matmuls(with_flat_bodies(*program));
  return passes::rewrite(*flat, [](ir::Builder& builder, const ir::Operation& operation, Values operands) {
    if (!is_loop_of_matmuls(operation)) return builder.add_all(operation, std::move(operands));
    ir::Operation loop = operation;
    const std::size_t result_count = loop.regions.back()->results().size();
    const std::vector<Deferred> deferred = loop.op == Op::scan ? defer_matmuls(loop) : std::vector<Deferred>();
    pack_loop_weights(builder, loop, operands);
    Values results = builder.add_all(loop, operands);
    for (const auto& [carry, first, product] : deferred)
      results[carry] = builder.add(Op::add, {operands[loop.integer(Attr::constants) + carry],
                                             builder.add(product, {results[first], results[first + 1]})});
    results.resize(result_count);
    return results;
  });
}

}  // namespace plait::cpu
