// How calls, branches, loops and effects take the lane axis.

#include <algorithm>

#include "ir/composites.h"
#include "passes/aliases.h"
#include "passes/effects.h"
#include "passes/vectorizer.h"
#include "plait/base/error.h"

namespace plait::passes {
namespace {

using detail::add_marks;
using detail::join;
using detail::marked;
using detail::Mask;
using detail::part;
using detail::rest;
using ir::Op;
using ir::ProgramPtr;
using ir::Value;

bool runs_collectives(const ir::Operation& operation) {
  return ir::runs_any(operation, {Op::all_reduce, Op::all_gather, Op::replica_id});
}

/// Whether it runs a `while_loop` inside a custom op, where `predicate_writes` cannot end it.
bool hides_loop(const ir::Operation& operation) {
  if (operation.op == Op::call && !ir::is_plain_call(operation)) return ir::runs_any(operation, {Op::while_loop});
  return std::ranges::any_of(operation.regions, [](const ProgramPtr& region) {
    return std::ranges::any_of(region->instructions(), hides_loop, &ir::Instruction::operation);
  });
}

ir::Operation with_regions(ir::Operation operation, std::vector<ProgramPtr> regions) {
  operation.regions = std::move(regions);
  return operation;
}

}  // namespace

LiftedList Vectorizer::control(const Operation& operation, const LiftedList& operands) {
  const bool crosses_lanes = lanes_ == Lanes::replicas && runs_collectives(operation);
  if (!crosses_lanes && !ir::effects_of(operation).on_host && std::ranges::none_of(operands, &Lifted::varies)) {
    const ir::Values results = builder_.add_all(operation, values_of(operands));
    return lifted(results, Mask(results.size()));
  }
  if (operation.native && !crosses_lanes) return lane_by_lane(operation, operands);
  LiftedList results = operation.op == Op::cond         ? cond(operation, operands)
                       : operation.op == Op::while_loop ? while_loop(operation, operands)
                       : operation.op == Op::scan       ? scan(operation, operands)
                                                        : call(operation, operands);
  const Aliases aliases = aliases_of(operation);
  for (std::size_t i = 0; i < aliases.size(); ++i) {
    if (is_unchanged(aliases[i])) results[i] = operands[aliases[i].value_or(Alias()).source];
  }
  return results;
}

LiftedList Vectorizer::effect(const Operation& operation, const LiftedList& operands) {
  if (operation.op != Op::check) return lane_by_lane(operation, operands);
  const bool varies = std::ranges::any_of(operands, &Lifted::varies);
  builder_.add_all(operation, spread(operands, Mask(operands.size(), varies)));
  return {};
}

LiftedList Vectorizer::run_masked(const ir::Program& region, const LiftedList& arguments, Lifted is_active,
                                  const Aliases& kept) {
  const ProgramPtr predicated = predicate_writes(region, kept);
  if (!region.effects().any() && !region.effects().in_rules)
    return run(*predicated, join(arguments, LiftedList{is_active}));
  return run(*guard_effects(*predicated), join(arguments, LiftedList{is_active, is_active}));
}

LiftedList Vectorizer::without_idle_lanes(LiftedList factors) {
  if (!in_branch_ || factors[0].varies == factors[1].varies) return factors;
  Lifted& own = factors[factors[0].varies ? 0 : 1];
  const Lifted zero{add(ir::constant(0, builder_.type(own.value).dtype)), false};
  own.value = primitive(Op::select, {*in_branch_, own, zero}, shape_of(own));
  return factors;
}

/// A composite broadcasts from the last axis, so the lanes line up only if all that it takes and gives has one rank.
/// Gives nothing if that is so already.
std::optional<LiftedList> Vectorizer::with_equal_ranks(const Operation& composite, LiftedList operands) {
  const ir::Program& plain = *composite.regions[0];
  const std::vector<Type> results = plain.result_types();
  const auto [least, most] =
      std::ranges::minmax(detail::each(join(plain.parameter_types(), results), [](const Type& x) { return x.rank(); }));
  if (least == most) return std::nullopt;
  const auto raised = [rank = most](const Shape& shape) { return Shape::filled(rank - shape.size(), 1) + shape; };
  ir::Builder body;
  ir::Values values;
  for (Lifted& x : operands) {
    const Shape shape = shape_of(x);
    values.push_back(body.add(ir::reshape(shape), {body.parameter({builder_.type(x.value).dtype, raised(shape)})}));
    x.value = x.varies ? aligned(x, most) : reshape(x.value, raised(shape));
  }
  values = body.splice(plain, values);
  for (Value& value : values) value = body.add(ir::reshape(raised(body.type(value).shape)), {value});
  LiftedList made = call(as_same_composite(ir::call(composite.name(), body.finish(values)), composite), operands);
  for (std::size_t i = 0; i < made.size(); ++i)
    made[i].value = reshape(made[i].value, Shape{count_} + results[i].shape);
  return made;
}

LiftedList Vectorizer::call(const Operation& operation, const LiftedList& operands) {
  const ir::Program& body = *operation.regions[0];
  // A sum across replicas must see the product that it sums, which is often in another call. So must a branch.
  const bool is_composite = composite_of(operation) != ir::Composite::none;
  if (((lanes_ == Lanes::replicas && !is_composite) || in_branch_) && ir::is_plain_call(operation))
    return run(body, operands);

  if (is_composite) {
    if (const std::optional<LiftedList> results = with_equal_ranks(operation, operands)) return *results;
  }

  // A rule may use an operand that the body ignores, so then every example gets results of its own. Replicas cannot
  // afford that caution: only a value that does not vary may be assigned to a variable.
  const Mask in = varying_of(operands);
  ir::CallRules rules = ir::CallRules::of(operation);
  Mask out(body.results().size(), is_composite || (rules.is_custom() && lanes_ == Lanes::examples));
  const std::string transform = lanes_ == Lanes::examples ? "vmap" : "run";
  const ProgramPtr vectorized = body.derived(detail::text(transform, " ", count_, " ", detail::digits(join(in, out))),
                                             [&] { return region(body, in, out, count_, lanes_); });
  for (std::size_t i = 0; i < out.size(); ++i) {
    out[i] = vectorized->type(vectorized->results()[i]).rank() > body.type(body.results()[i]).rank();
  }
  const Mask inputs = part(in, 0, rules.inputs);
  if (rules.forward)
    rules.forward = Vectorizer(count_, lanes_).forward_rule(*rules.forward, join(in, out, inputs), out);
  if (rules.backward)
    rules.backward = Vectorizer(count_, lanes_).backward_rule(*rules.backward, join(in, out, out), out);
  const Operation plain = ir::call(detail::text(transform, "(", operation.name(), ")"), vectorized);
  return lifted(builder_.add_all(rules.attached_to(as_same_composite(plain, operation)), values_of(operands)), out);
}

Value Vectorizer::share_of_one_lane(Value x) {
  const DType dtype = builder_.type(x).dtype;
  return is_floating(dtype) ? add(Op::div, {x, add(ir::constant(count_, dtype))}) : x;
}

ProgramPtr Vectorizer::forward_rule(const ir::Program& rule, const Mask& in, const Mask& results) {
  LiftedList tangents = run(rule, parameters(rule, in));
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    // The lanes agree on this result, so their tangents for it are equal too.
    if (!results[i] && tangents[i].varies) tangents[i] = {share_of_one_lane(sum_lanes(tangents[i])), false};
  }
  return builder_.finish(spread(tangents, results));
}

ProgramPtr Vectorizer::backward_rule(const ir::Program& rule, const Mask& in, const Mask& results) {
  // The cotangent of a value that the lanes share is the sum of theirs, for results as for inputs.
  notes_sums_ = true;
  LiftedList arguments = parameters(rule, in);
  const std::size_t first_cotangent = arguments.size() - results.size();
  for (std::size_t i = first_cotangent; i < arguments.size(); ++i) {
    if (!in[i]) arguments[i].value = share_of_one_lane(arguments[i].value);
  }
  LiftedList cotangents = run(rule, arguments);
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    if (!in[i] && is_floating(builder_.type(cotangents[i].value).dtype))
      cotangents[i] = {sum_lanes(cotangents[i]), false};
  }
  return builder_.finish(spread(cotangents, in));
}

bool Vectorizer::must_diverge(const Operation& operation) const {
  if (lanes_ == Lanes::replicas && ir::runs_any(operation, {Op::all_reduce, Op::all_gather})) {
    fail(operation.op, ": its predicate differs between replicas, so they would not all reach the collective inside ",
         "it. Move the collective out, or make the predicate agree first, with all_max for example");
  }
  if (runs_collectives(operation)) return false;
  // The host's effects go lane by lane in any case. So does an inner loop, which then takes no needless steps, unless
  // that would copy an array of which only a part is written.
  const bool writes = std::ranges::any_of(
      aliases_of(operation), [](const std::optional<Alias>& alias) { return alias && alias->change == Change::part; });
  return ir::runs_any(operation, {Op::print, Op::callback}) ||
         (writes ? hides_loop(operation) : ir::runs_any(operation, {Op::while_loop}));
}

LiftedList Vectorizer::cond(const Operation& operation, const LiftedList& operands) {
  if (operands[0].varies) {
    if (must_diverge(operation)) return lane_by_lane(operation, operands);
    return select_branch(operation, operands[0], rest(operands, 1));
  }
  const Mask in = rest(varying_of(operands), 1);
  Mask out(operation.regions[0]->results().size());
  const auto branch = [&](int index) { return region(*operation.regions[index], in, out, count_, lanes_); };
  ProgramPtr if_false = branch(0);
  const Mask out_if_false = out;
  const ProgramPtr if_true = branch(1);
  if (out != out_if_false) if_false = branch(0);
  return lifted(builder_.add_all(ir::cond(if_false, if_true), values_of(operands)), out);
}

LiftedList Vectorizer::select_branch(const Operation& operation, Lifted predicate, LiftedList operands) {
  const auto select = [&](Lifted if_true, Lifted if_false) {
    return Lifted{primitive(Op::select, {predicate, if_true, if_false}, shape_of(if_true)), true};
  };
  // An array that is written goes through one branch and then the other, and each leaves the other's lanes alone.
  Aliases kept = aliases_of(operation);
  Mask is_written(operands.size());
  for (std::optional<Alias>& alias : kept) {
    if (alias && alias->change != Change::part) alias.reset();
    if (alias) is_written[--alias->source] = true;
  }
  // In the lanes that do not take a branch, its derivative may be NaN. These selects keep that from the operands.
  LiftedList for_false = operands;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Lifted x = operands[i];
    if (is_written[i] || !x.varies || !is_floating(builder_.type(x.value).dtype)) continue;
    const Lifted stopped{add(Op::stop_gradient, {x.value}), true};
    operands[i] = select(x, stopped);
    for_false[i] = select(stopped, x);
  }
  const auto run_branch = [&, outer = in_branch_](int index, const LiftedList& arguments, Lifted is_taken) {
    in_branch_ = outer ? Lifted{add(Op::bit_and, {outer->value, is_taken.value}), true} : is_taken;
    LiftedList results = run_masked(*operation.regions[index], arguments, is_taken, kept);
    in_branch_ = outer;
    return results;
  };
  const LiftedList if_false = run_branch(0, for_false, {add(Op::bit_not, {predicate.value}), true});
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (const std::optional<Alias>& alias = kept[i]) operands[alias->source] = if_false[i];
  }
  LiftedList results = run_branch(1, operands, predicate);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!kept[i]) results[i] = select(results[i], if_false[i]);
  }
  return results;
}

ProgramPtr Vectorizer::loop_body(const ir::Loop& loop, Mask& in, Mask& out) const {
  while (true) {
    out.assign(loop.body.results().size(), false);
    add_marks(out, part(in, loop.constants, loop.carries));
    ProgramPtr body = region(loop.body, in, out, count_, lanes_);
    if (!add_marks(in, part(out, 0, loop.carries), loop.constants)) return body;
  }
}

LiftedList Vectorizer::while_loop(const Operation& operation, const LiftedList& operands) {
  Mask in = varying_of(operands);
  Mask out;
  const ProgramPtr body = loop_body(ir::Loop::of(operation), in, out);
  Mask test_varies(1);
  const ProgramPtr test = region(*operation.regions[0], in, test_varies, count_, lanes_);
  if (test_varies[0])
    return must_diverge(operation) ? lane_by_lane(operation, operands) : masked_loop(operation, operands);
  return lifted(builder_.add_all(with_regions(operation, {test, body}), spread(operands, in)), out);
}

/// The new loop's last carry says which lanes go on. One that has finished keeps its carries.
LiftedList Vectorizer::masked_loop(const Operation& operation, const LiftedList& operands) {
  const ir::Loop loop = ir::Loop::of(operation);
  const ir::Program& old_test = *operation.regions[0];
  Aliases kept = aliases_of(operation);
  Mask in = varying_of(operands);
  for (std::size_t i = 0; i < loop.carries; ++i) {
    if (is_unchanged(kept[i])) continue;
    kept[i] = Alias{loop.constants + i, Change::whole};
    in[loop.constants + i] = true;
  }
  const Mask out = rest(in, loop.constants);

  Vectorizer body(count_, lanes_);
  LiftedList state = body.parameters(loop.body, in);
  const Lifted goes_on{body.builder_.parameter({boolean, {count_}}), true};
  const LiftedList after = body.run_masked(loop.body, state, goes_on, kept);
  for (std::size_t i = 0; i < after.size(); ++i) {
    if (!is_unchanged(kept[i])) state[loop.constants + i].value = body.spread(after[i]);
  }
  const Value still = body.add(Op::bit_and, {goes_on.value, body.run_masked(old_test, state, goes_on, {})[0].value});
  const ProgramPtr step = body.builder_.finish(join(values_of(rest(state, loop.constants)), ir::Values{still}));

  ir::Builder test;
  const Value any = test.add(ir::reduce(Op::max, {0}), {test.parameters(step->parameter_types()).back()});
  const Value starts = spread(run(old_test, operands)[0]);
  const ir::Values results = builder_.add_all(with_regions(operation, {test.finish({any}), step}),
                                              join(spread(operands, in), ir::Values{starts}));
  return lifted(part(results, 0, loop.carries), out);
}

LiftedList Vectorizer::scan(const Operation& operation, const LiftedList& operands) {
  const ir::Loop loop = ir::Loop::of(operation);
  Mask in = varying_of(operands);
  Mask out;
  const ProgramPtr body = loop_body(loop, in, out);
  // The steps, not the lanes, are the first axis of the new scan's sequences and outputs.
  const auto swap_from = [&](std::size_t first, ir::Values values, const Mask& varying) {
    for (std::size_t i = first; i < values.size(); ++i) {
      if (varying[i]) values[i] = move_axis(values[i], 1, 0);
    }
    return values;
  };
  const ir::Values inputs = swap_from(loop.first_sequence(), spread(operands, in), in);
  return lifted(swap_from(loop.carries, builder_.add_all(with_regions(operation, {body}), inputs), out), out);
}

LiftedList Vectorizer::lane_by_lane(const Operation& operation, const LiftedList& operands) {
  ir::Builder body;
  const ir::Values parameters =
      detail::each(operands, [&](Lifted x) { return body.parameter({builder_.type(x.value).dtype, shape_of(x)}); });
  const ir::Values results = body.add_all(operation, parameters);

  const Mask sequences = varying_of(operands);
  const Mask constants = detail::inverted(sequences);
  const auto in_order = [&](const ir::Values& list) { return join(marked(list, constants), marked(list, sequences)); };
  const Operation loop =
      ir::scan(count_, detail::count_marks(constants), 0, false, body.finish(in_order(parameters), results));
  return lifted(builder_.add_all(loop, in_order(values_of(operands))), Mask(results.size(), true));
}

}  // namespace plait::passes
