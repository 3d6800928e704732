// An accelerator runs a program to its end, so a failed check has to become a value. This pass threads a boolean, `ok`,
// through the program. Each check clears it, loops and the host's effects stop once it is clear, and variables keep
// their old values:
//
//   check %c %x               %ok = reduce min %c
//   %new = add %old %x   =>   %new = add %old %x
//   return %new               return (select %ok %new %old) %ok %c %x
//
// The operands of the checks, their evidence, become results too, so that the host can word the error.

#include <algorithm>
#include <optional>

#include "base/lists.h"
#include "ir/control.h"
#include "passes/collectives.h"
#include "passes/effects.h"
#include "passes/passes.h"

namespace plait::passes {
namespace {

using detail::each;
using detail::join;
using detail::part;
using detail::rest;
using ir::Op;
using ir::Value;
using ir::Values;
using Types = std::vector<Type>;

constexpr Type flag{boolean, {}};

/// Builds one program or region.
class Converter {
 public:
  /// `in_group` says that there are several replicas, and that all of them run this region together.
  explicit Converter(bool in_group) : in_group_(in_group) {}

  Values add(const ir::Operation& operation, Values operands) {
    builder.stand_for(operation.label);
    if (operation.op == Op::check) return add_check(operation, std::move(operands));
    const ir::Effects effects = ir::effects_of(operation);
    // What a failed check would have kept from running may be a loop that never ends.
    const bool must_stop = effects.on_host || operation.op == Op::while_loop ||
                           ir::runs_any(operation, {Op::while_loop}) || (operation.op == Op::cond && agrees(operation));
    if (!effects.checks && !(ok && must_stop)) return builder.add_all(operation, std::move(operands));
    // A collective may have brought in the bad values of a replica whose check failed.
    if (must_stop && ok && ok != agreed_) ok = agreed_ = everywhere(*ok);
    switch (operation.op) {
      case Op::call: return splice(*operation.regions[0], operands);
      case Op::cond: return add_cond(operation, operands);
      case Op::while_loop:
      case Op::scan: return add_loop(operation, operands);
      default: return add_guarded(builder, operation, std::move(operands), *ok);
    }
  }

  Values splice(const ir::Program& program, const Values& arguments) {
    Values renamed(program.value_count());
    for (std::size_t i = 0; i < arguments.size(); ++i) renamed[program.parameters()[i]] = arguments[i];
    for (const auto& [operation, operands, results] : program.instructions()) {
      const Values made = add(operation, ir::look_up(renamed, operands));
      for (std::size_t i = 0; i < results.size(); ++i) renamed[results[i]] = made[i];
    }
    return ir::look_up(renamed, program.results());
  }

  Value is_ok() { return ok ? *ok : builder.add(ir::constant(true, boolean)); }

  /// Whether `holds` is true on every replica. It travels as a sum of floats, and so in one bundle with the gradients.
  Value everywhere(Value holds) {
    if (!in_group_) return holds;
    const Value failed = builder.add(ir::convert(f32), {builder.add(Op::bit_not, {holds})});
    return builder.add(Op::equal, {builder.add(ir::all_reduce(Op::add), {failed}), builder.add(ir::constant(0, f32))});
  }

  ir::Builder builder;
  /// Nothing until a check may have failed.
  std::optional<Value> ok;
  std::vector<CheckedProgram::Check> checks;
  Values evidence;

 private:
  Types types(const Values& values) const {
    return each(values, [&](Value value) { return builder.type(value); });
  }
  /// Evidence of checks that have not run, whose conditions hold.
  Values no_evidence(const Types& of) {
    return each(of, [&](const Type& type) { return builder.add(ir::constant(1, type.dtype, type.shape)); });
  }
  /// After a failure the replicas' values mean nothing, but they must still meet at the same collectives.
  bool agrees(const ir::Operation& control) const { return in_group_ && communicates(control); }

  Values add_check(const ir::Operation& check, Values operands) {
    const Dims axes = Dims::range(0, builder.type(operands[0]).rank());
    const Value holds = axes.empty() ? operands[0] : builder.add(ir::reduce(Op::min, axes), {operands[0]});
    ok = ok ? builder.add(Op::bit_and, {*ok, holds}) : holds;
    checks.push_back({check, operands.size()});
    evidence = join(std::move(evidence), operands);
    return {};
  }

  /// Each branch takes `ok` last, and gives it and the evidence of both branches last.
  Values add_cond(const ir::Operation& cond, Values operands) {
    Converter no(agrees(cond)), yes(agrees(cond));
    const auto convert = [](Converter& branch, const ir::Program& region) {
      const Values parameters = branch.builder.parameters(region.parameter_types());
      branch.ok = branch.builder.parameter(flag);
      const Values results = branch.splice(region, parameters);
      return join(results, Values{*branch.ok});
    };
    const Values if_false = convert(no, *cond.regions[0]), if_true = convert(yes, *cond.regions[1]);
    const Values from_no = join(if_false, no.evidence, no.no_evidence(yes.types(yes.evidence)));
    const Values from_yes = join(if_true, yes.no_evidence(no.types(no.evidence)), yes.evidence);
    if (agrees(cond)) operands[0] = everywhere(operands[0]);
    const Values results = builder.add_all(ir::cond(no.builder.finish(from_no), yes.builder.finish(from_yes)),
                                           join(operands, Values{is_ok()}));
    ok = results[if_true.size() - 1];
    checks = join(std::move(checks), no.checks, yes.checks);
    evidence = join(std::move(evidence), rest(results, if_true.size()));
    return part(results, 0, if_true.size() - 1);
  }

  /// The carries gain `ok` and the evidence, which stays as the step that failed left it. A test cannot give more than
  /// its answer, so it moves to the end of the body, and its answer is a carry too.
  Values add_loop(const ir::Operation& operation, const Values& operands) {
    const ir::Loop loop = ir::Loop::of(operation);
    const bool is_while = operation.op == Op::while_loop;
    const std::size_t end = loop.first_sequence();
    const Values goes_on = is_while ? splice(*operation.regions[0], operands) : Values();

    Converter step(is_while ? agrees(operation) : in_group_);
    const Values parameters = step.builder.parameters(loop.body.parameter_types());
    const Values flags = step.builder.parameters(Types(1 + goes_on.size(), flag));
    step.ok = flags[0];
    const Values results = step.splice(loop.body, parameters);
    const Values carries = part(results, 0, loop.carries);
    const Values answer =
        is_while ? step.splice(*operation.regions[0], join(part(parameters, 0, loop.constants), carries)) : Values();
    const Types shown = step.types(step.evidence);
    const Values earlier = step.builder.parameters(shown);
    for (std::size_t i = 0; i < earlier.size(); ++i) {
      step.evidence[i] = step.builder.add(Op::select, {flags[0], step.evidence[i], earlier[i]});
    }
    const ir::ProgramPtr body =
        step.builder.finish(join(part(parameters, 0, end), flags, earlier, rest(parameters, end)),
                            join(carries, Values{*step.ok}, answer, step.evidence, rest(results, loop.carries)));

    const Values added = join(Values{is_ok()}, goes_on, no_evidence(shown));
    ir::Operation converted = operation;
    converted.regions.back() = body;
    if (is_while) {
      Converter test(agrees(operation));
      const Values state = test.builder.parameters(body->parameter_types());
      converted.regions[0] =
          test.builder.finish({test.everywhere(test.builder.add(Op::bit_and, {state[end], state[end + 1]}))});
    } else {
      converted = converted.with(ir::Attr::carries, static_cast<std::int64_t>(loop.carries + added.size()));
    }
    const Values made = builder.add_all(converted, join(part(operands, 0, end), added, rest(operands, end)));
    ok = made[loop.carries];
    checks = join(std::move(checks), step.checks);
    evidence = join(std::move(evidence), part(made, loop.carries + flags.size(), shown.size()));
    return join(part(made, 0, loop.carries), rest(made, loop.carries + added.size()));
  }

  bool in_group_;
  /// The last `ok` that all replicas share.
  std::optional<Value> agreed_;
};

/// `after` if `ok`, else `before`. A write to a part of `before` is undone in that part alone, which leaves it in
/// place.
Value unless_failed(ir::Builder& builder, Value ok, Value after, Value before) {
  const ir::Instruction* producer = builder.producer(after);
  if (producer == nullptr || (producer->op() != Op::scatter && producer->op() != Op::dynamic_update) ||
      producer->operands[0] != before) {
    return builder.add(Op::select, {ok, after, before});
  }
  auto [write, operands, results] = *producer;
  const std::int64_t axis = write.integer(ir::Attr::axis);
  if (write.op == Op::scatter) {
    const DType dtype =
        Scalar(builder.type(before).shape[axis]).fits(i32) && size_of(builder.type(operands[2]).dtype) <= 4 ? i32 : i64;
    const Value index = builder.add(ir::convert(dtype), {operands[2]});
    operands[2] = builder.add(Op::select, {ok, index, builder.add(ir::constant(-1, dtype))});  // Out of range.
  } else {
    const Value old =
        builder.add(ir::dynamic_slice(axis, builder.type(operands[1]).shape[axis]), {before, operands[2]});
    operands[1] = builder.add(Op::select, {ok, operands[1], old});
  }
  return builder.add(write, operands);
}

}  // namespace

CheckedProgram checks_to_values(const ir::Program& program, const std::vector<Fallback>& fallbacks, bool in_group) {
  // Checks that repeat, or that cannot fail, would only add results.
  const ir::ProgramPtr flat = remove_dead_code(*simplify(*name_composites(program)));
  Converter converter(in_group);
  const Values parameters = converter.builder.parameters(flat->parameter_types());
  Values results = converter.splice(*flat, parameters);
  const Value ok = converter.everywhere(converter.is_ok());
  for (const auto& [parameter, result] : fallbacks) {
    results[result] = unless_failed(converter.builder, ok, results[result], parameters[parameter]);
  }
  return {converter.builder.finish(join(results, Values{ok}, converter.evidence)), std::move(converter.checks)};
}

}  // namespace plait::passes
