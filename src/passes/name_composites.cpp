// Attention that a program spells out becomes the composite that `nn::attention` is:
//
//   %s = dot %q %k
//   %p = softmax (add (mul %s 0.125) %bias)    =>    %y = attention %q %k %v 0.125 %bias
//   %y = dot %p %v
//
// The scores must have no other use, so this leaves alone dropout, and a gradient that has been taken already.

#include <cmath>
#include <limits>
#include <optional>

#include "ir/composites.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using ir::Composite;
using ir::Instruction;
using ir::Op;
using ir::Value;

constexpr double hidden = -std::numeric_limits<double>::infinity();

struct Spelled {
  const Instruction *scores, *softmax;
  /// What multiplies or divides the scores, if anything does.
  std::optional<Value> scale;
  bool divides = false;
  std::optional<Value> mask;
  /// Whether a boolean mask is true where a key is hidden.
  bool hides = false;
};

class Matcher {
 public:
  explicit Matcher(const ir::Program& program) : program_(program), users_(users_of(program)) {}

  std::optional<Spelled> match(const Instruction& mix) const {
    if (!is_stack_of_matmuls(mix)) return std::nullopt;
    const Type& weights = program_.type(mix.operands[0]);
    const auto axes = ir::DotAxes::of(mix.operation);
    Spelled found{.softmax = single_use_producer(mix.operands[0])};
    if (found.softmax == nullptr || composite_of(found.softmax->operation) != Composite::softmax ||
        found.softmax->operands.size() != 1 ||
        axes.lhs_batch + axes.lhs_contract != Dims::range(0, weights.rank()).without({weights.rank() - 2})) {
      return std::nullopt;
    }
    const Instruction* logits = single_use_producer(found.softmax->operands[0]);
    if (logits == nullptr) return std::nullopt;
    const auto is_scaled = [&](Value x) { return program_.type(x) == weights && take_scores(x, found); };
    const ir::Values& x = logits->operands;
    for (int side = 0; side < 2; ++side) {
      const bool adds = logits->op() == Op::add && is_scaled(x[side]);
      const bool selects = logits->op() == Op::select && number_in(x[2 - side]) == hidden && is_scaled(x[1 + side]);
      if (!adds && !selects) continue;
      found.mask = adds ? x[1 - side] : x[0];
      found.hides = selects && side == 1;
      return found;
    }
    return is_scaled(found.softmax->operands[0]) ? std::optional(found) : std::nullopt;
  }

 private:
  /// The instruction that makes a value which has one use.
  const Instruction* single_use_producer(Value value) const {
    return users_[value].size() == 1 ? program_.producer(value) : nullptr;
  }

  std::optional<double> number_in(Value value) const {
    const Instruction* producer = program_.producer(value);
    if (producer == nullptr || producer->op() != Op::constant) return std::nullopt;
    return ir::constant_value(producer->operation).as<double>();
  }

  bool is_stack_of_matmuls(const Instruction& dot) const {
    if (dot.op() != Op::dot || program_.type(dot.result()).dtype != f32) return false;
    const int rank = dot.operation.dims(ir::Attr::lhs_batch).size() + 2;
    return dot.operation.dims(ir::Attr::lhs_contract).size() == 1 && program_.type(dot.operands[0]).rank() == rank &&
           program_.type(dot.operands[1]).rank() == rank;
  }

  /// Whether `x` is a matmul times a number.
  bool take_scores(Value x, Spelled& found) const {
    found.scale.reset();
    found.scores = single_use_producer(x);
    if (const Instruction* scaled = found.scores;
        scaled != nullptr && (scaled->op() == Op::mul || scaled->op() == Op::div)) {
      found.divides = scaled->op() == Op::div;
      const int side = !found.divides && program_.type(scaled->operands[0]).size() == 1 ? 1 : 0;
      found.scale = scaled->operands[1 - side];
      found.scores = single_use_producer(scaled->operands[side]);
      // A divisor must have a reciprocal that is in range.
      const double divisor = found.divides ? std::abs(number_in(*found.scale).value_or(0)) : 1;
      if (program_.type(*found.scale).size() != 1 || !(divisor > 0x1p-100 && divisor < 0x1p100)) return false;
    }
    return found.scores != nullptr && is_stack_of_matmuls(*found.scores) &&
           program_.type(found.scores->result()) == program_.type(x);
  }

  const ir::Program& program_;
  const Users users_;
};

Value add_attention(ir::Builder& builder, const Spelled& spelled, const Instruction& mix, const ir::Values& renamed) {
  const auto first = ir::DotAxes::of(spelled.scores->operation), second = ir::DotAxes::of(mix.operation);
  const Shape scores = builder.type(renamed[mix.operands[0]]).shape;
  const int rank = scores.size();
  const auto ordered = [&](Value x, const Dims& axes) { return builder.add(ir::transpose(axes), {renamed[x]}); };
  ir::Values operands = {
      ordered(spelled.scores->operands[0], first.lhs_batch + first.lhs_free(rank) + first.lhs_contract),
      ordered(spelled.scores->operands[1], first.rhs_batch + first.rhs_free(rank) + first.rhs_contract),
      ordered(mix.operands[1], second.rhs_batch + second.rhs_contract + second.rhs_free(rank)),
      builder.add(ir::constant(1, f32, {1, 1}))};
  if (spelled.scale)
    operands[3] = builder.add(spelled.divides ? Op::div : Op::mul,
                              {operands[3], builder.add(ir::reshape({}), {renamed[*spelled.scale]})});
  if (spelled.mask) {
    const Value mask = spelled.hides ? builder.add(Op::bit_not, {renamed[*spelled.mask]}) : renamed[*spelled.mask];
    const Shape shape = Shape::filled(rank - builder.type(mask).rank(), 1) + builder.type(mask).shape;
    operands.push_back(builder.add(ir::broadcast(shape.with(rank - 1, scores.back())), {mask}));
  }

  ir::Builder body;
  ir::Values x;
  for (const Value operand : operands) x.push_back(body.parameter(builder.type(operand)));
  const Dims batch = Dims::range(0, rank - 2);
  Value y = body.add(Op::mul, {body.add(ir::dot({{rank - 1}, {rank - 1}, batch, batch}), {x[0], x[1]}), x[3]});
  if (spelled.mask) {
    y = body.type(x[4]).dtype == boolean ? body.add(Op::select, {x[4], y, body.add(ir::constant(hidden, f32))})
                                         : body.add(Op::add, {y, x[4]});
  }
  y = body.add(ir::dot({{rank - 1}, {rank - 2}, batch, batch}), {body.add(spelled.softmax->operation, {y}), x[2]});
  const ir::Operation call = as_composite(ir::call("attention", body.finish({y})), Composite::attention);
  return builder.add(call.with(ir::Attr::causal, std::int64_t{0}), std::move(operands));
}

}  // namespace

ir::ProgramPtr name_composites(const ir::Program& program) {
  bool has_softmax = false;
  ir::ProgramPtr flat = inline_calls(program, [&](const ir::Operation& call) {
    has_softmax |= composite_of(call) == Composite::softmax;
    return composite_of(call) != Composite::none;
  });
  if (!has_softmax) return flat;

  flat = remove_dead_code(*simplify(*flat));
  const Matcher matcher(*flat);
  ir::Builder builder;
  ir::Values renamed = copy_parameters(*flat, builder);
  for (const Instruction& instruction : flat->instructions()) {
    builder.stand_for(instruction.operation.label);
    if (const std::optional<Spelled> spelled = matcher.match(instruction)) {
      renamed[instruction.result()] = add_attention(builder, *spelled, instruction, renamed);
    } else {
      copy(instruction, builder, renamed);
    }
  }
  return inline_calls(*builder.finish(ir::look_up(renamed, flat->results())), [](const ir::Operation& call) {
    return composite_of(call) != Composite::none && composite_of(call) != Composite::softmax;
  });
}

}  // namespace plait::passes
