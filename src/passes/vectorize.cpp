#include "passes/vectorize.h"

#include <algorithm>

#include "passes/vectorizer.h"
#include "plait/base/error.h"
#include "plait/base/stack.h"

namespace plait::passes {

using detail::each;
using detail::Mask;
using ir::Op;
using ir::Value;

LiftedList lifted(const ir::Values& values, const Mask& varying) {
  LiftedList list;
  for (std::size_t i = 0; i < values.size(); ++i) list.push_back({values[i], varying[i]});
  return list;
}

ir::ProgramPtr Vectorizer::region(const ir::Program& program, const Mask& in, Mask& out, std::int64_t count,
                                  Lanes lanes) {
  Vectorizer vectorizer(count, lanes);
  const LiftedList results = vectorizer.run(program, vectorizer.parameters(program, in));
  detail::add_marks(out, varying_of(results));
  return vectorizer.builder_.finish(vectorizer.spread(results, out));
}

LiftedList Vectorizer::parameters(const ir::Program& program, const Mask& varying) {
  std::vector<Type> types = program.parameter_types();
  if (varying.size() != types.size()) fail("vectorize: ", varying.size(), " marks for ", types.size(), " parameters");
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (varying[i]) types[i].shape = Shape{count_} + types[i].shape;
  }
  return lifted(builder_.parameters(types), varying);
}

LiftedList Vectorizer::run(const ir::Program& program, const LiftedList& arguments) {
  LiftedList table(program.value_count());
  for (std::size_t i = 0; i < arguments.size(); ++i) table[program.parameters()[i]] = arguments[i];
  for (const ir::Instruction& instruction : program.instructions()) {
    const Operation& operation = instruction.operation;
    builder_.stand_for(operation.label);
    const LiftedList operands = ir::look_up(table, instruction.operands);
    const ir::Family family = ir::family(operation.op);
    if (is_opaque(operation.op) && operation.op != Op::map) {
      const LiftedList results =
          family == ir::Family::effect ? effect(operation, operands) : control(operation, operands);
      for (std::size_t i = 0; i < results.size(); ++i) table[instruction.results[i]] = results[i];
    } else if (family == ir::Family::collective && lanes_ == Lanes::replicas) {
      table[instruction.result()] = across_replicas(operation, operands);
    } else if (std::ranges::none_of(operands, &Lifted::varies)) {
      table[instruction.result()] = {add(operation, values_of(operands)), false};
    } else {
      const LiftedList used = family == ir::Family::contraction ? without_idle_lanes(operands) : operands;
      const Value result = primitive(operation, used, program.type(instruction.result()).shape);
      note_linear_sum(operation, used, result);
      table[instruction.result()] = {result, true};
    }
  }
  return ir::look_up(table, program.results());
}

Shape Vectorizer::shape_of(Lifted x) const {
  const Shape shape = builder_.type(x.value).shape;
  return x.varies ? shape.without({0}) : shape;
}

Value Vectorizer::spread(Lifted x) {
  return x.varies ? x.value : add(ir::broadcast(Shape{count_} + shape_of(x)), {x.value});
}

ir::Values Vectorizer::spread(const LiftedList& list, const Mask& mask) {
  ir::Values values;
  for (std::size_t i = 0; i < list.size(); ++i) values.push_back(mask[i] ? spread(list[i]) : list[i].value);
  return values;
}

Value Vectorizer::aligned(Lifted x, int rank) {
  if (!x.varies) return x.value;
  const Shape shape = shape_of(x);
  return reshape(x.value, Shape{count_} + Dims::filled(rank - shape.size(), 1) + shape);
}

Value Vectorizer::reshape(Value x, const Shape& shape) {
  return builder_.type(x).shape == shape ? x : add(ir::reshape(shape), {x});
}

Value Vectorizer::move_axis(Value x, int from, int to) {
  if (from == to) return x;
  const Dims others = Dims::range(0, builder_.type(x).rank()).without({from});
  return add(ir::transpose(others.slice(0, to) + Dims{from} + others.slice(to, others.size())), {x});
}

Value Vectorizer::sum_lanes(Lifted x) {
  if (!x.varies) return add(Op::mul, {x.value, add(ir::constant(count_, builder_.type(x.value).dtype))});
  const auto known = sums_.find(x.value);
  return known != sums_.end() ? known->second : add(ir::reduce(Op::add, {0}), {x.value});
}

void Vectorizer::note_linear_sum(const Operation& operation, const LiftedList& operands, Value result) {
  if (std::ranges::none_of(operands, [&](Lifted x) { return sums_.contains(x.value); })) return;
  const auto sum = [&](Lifted x) { return sum_lanes(x); };
  const auto sum_if_varying = [&](Lifted x) { return x.varies ? sum_lanes(x) : x.value; };
  const Op op = operation.op;
  const bool scales = (op == Op::mul && operands[0].varies != operands[1].varies) ||
                      (op == Op::div && !operands[1].varies && is_floating(builder_.type(result).dtype));
  if (scales) {
    sums_[result] = add(operation, each(operands, sum_if_varying));
  } else if (ir::family(op) == ir::Family::view || op == Op::add || op == Op::sub || op == Op::neg) {
    sums_[result] = add(operation, each(operands, sum));
  }
}

Lifted Vectorizer::across_replicas(const Operation& collective, const LiftedList& operands) {
  if (collective.op == Op::replica_id) return {add(ir::iota(i32, {count_}, 0)), true};
  const Lifted x = operands[0];
  if (collective.op == Op::all_gather) {
    const std::int64_t traced_for = collective.integer(ir::Attr::count);
    if (traced_for != count_) fail("all_gather: the program is for ", traced_for, " replicas, but runs on ", count_);
    return {spread(x), false};
  }
  const Op combine = collective.combine();
  if (combine == Op::add) return {sum_lanes(x), false};
  if (combine != Op::mul && !x.varies) return x;
  return {add(ir::reduce(combine, {0}), {spread(x)}), false};
}

Vectorized vectorize(const ir::Program& program, const std::vector<bool>& varying, std::int64_t count, Lanes lanes) {
  Mask results(program.results().size());
  ir::ProgramPtr vectorized =
      detail::on_large_stack([&] { return Vectorizer::region(program, varying, results, count, lanes); });
  return {std::move(vectorized), std::move(results)};
}

}  // namespace plait::passes
