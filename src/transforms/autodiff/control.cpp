// The derivatives of calls, branches and loops: the same op again, around derivatives of its regions.

#include "ir/composites.h"
#include "passes/effects.h"
#include "transforms/autodiff/activity.h"
#include "transforms/autodiff/programs.h"
#include "transforms/autodiff/rules.h"
#include "transforms/environment.h"

namespace plait::detail {
namespace {

using ir::Attr;
using ir::Op;
using ir::Operation;
using ir::ProgramPtr;
using ir::Values;

/// The marked derivatives, with real zeros like `primals` for those that have no value.
Tensors marked_and_filled(const Tensors& derivatives, const Tensors& primals, const Mask& mask) {
  return filled(marked(derivatives, mask), types_of(marked(primals, mask)));
}

Mask floats_of(const Tensors& tensors) {
  return each(tensors, [](const Tensor& x) { return is_floating(x.dtype()); });
}

void accumulate_each(Tensors& totals, const Tensors& terms, void (*add)(Tensor&, const Tensor&)) {
  for (std::size_t i = 0; i < terms.size(); ++i) add(totals[i], terms[i]);
}

/// Marks the first `count` of `size` entries.
Mask first_of(std::size_t size, std::size_t count) { return join(Mask(count, true), Mask(size - count)); }

ir::CallRules derivative_rules(const ir::Operation& call) {
  ir::CallRules rules = ir::CallRules::of(call);
  if (rules.kernel_only && !rules.is_custom()) {
    fail(call.name(),
         ": this op has only a native kernel, and so no derivative. Give it one with with_vjp or with_jvp, ",
         "or apply stop_gradient to its arguments");
  }
  return rules;
}

[[noreturn]] void refuse_derivative(const Operation& operation) {
  if (operation.op != Op::callback) fail(operation.op, " has no derivative");
  fail(operation.name(), ": a host callback has no derivative. Apply stop_gradient to its arguments");
}

Tensors push_forward_call(const Step& step, const Tensors& tangents) {
  const ir::CallRules rules = derivative_rules(step.operation);
  const std::string name = text("jvp(", step.operation.name(), ")");
  Tensors totals(step.results.size());

  const Tensors covered = part(tangents, 0, rules.inputs);
  if (count_marks(nonzero(covered)) > 0) {
    if (!rules.forward) {
      fail("jvp: the op ", step.operation.name(), " has only a backward rule. Give it a forward rule with with_jvp, ",
           "or use reverse mode: grad, vjp or jacrev");
    }
    const Tensors given = filled(covered, types_of(step.operands));
    totals = emit_all(ir::call(name, rules.forward), join(step.operands, step.results, given));
  }

  const ir::Program& body = *step.operation.regions[0];
  const Mask in = both(nonzero(tangents), inverted(first_of(tangents.size(), rules.inputs)));
  const Mask out = active_results(body, in);
  if (count_marks(out) == 0) return totals;
  const Tensors joint = emit_all(ir::call(name, jvp_program(body, in, out)), join(step.operands, marked(tangents, in)));
  accumulate_each(totals, at_marks(rest(joint, out.size()), out), accumulate);
  return totals;
}

/// The cotangents of a program's `wanted` arguments, from a call that computes the program again.
Tensors pull_back_program(const std::string& name, const ir::Program& program, const Tensors& arguments,
                          const Tensors& cotangents, const Mask& wanted) {
  const Mask out = nonzero(cotangents);
  const Mask in = both(wanted, reached_parameters(program, out));
  if (count_marks(in) == 0) return Tensors(in.size());
  const Tensors given = marked(cotangents, out);
  const ProgramPtr derivative = vjp_program(program, in, out, types_of(given), /*widens=*/false);
  return at_marks(emit_all(ir::call(name, derivative), join(arguments, given)), in);
}

/// The same derivative under a name of its own. It is given the results too, which a kernel needs and the body ignores.
Tensors pull_back_attention(const Step& step, const Tensor& cotangent, const Mask& wanted) {
  const ir::Program& forward = *step.operation.regions[0];
  const Mask out = {true, false};
  const Mask in = both(wanted, reached_parameters(forward, out));
  if (count_marks(in) == 0) return Tensors(in.size());
  const Tensors operands = join(step.operands, step.results, Tensors{cotangent});
  ir::Builder body;
  const Values parameters = body.parameters(types_of(operands));
  const ProgramPtr derivative = vjp_program(forward, in, out, {cotangent.type()}, /*widens=*/false);
  const Values results = body.splice(*derivative, join(part(parameters, 0, in.size()), Values{parameters.back()}));
  Dims positions;
  for (std::int64_t i = 0; i < std::ssize(in); ++i) {
    if (in[i]) positions.push_back(i);
  }
  const Operation call = as_same_composite(ir::call("vjp(attention)", body.finish(results)), step.operation);
  return at_marks(emit_all(as_composite(call, ir::Composite::attention_grad).with(Attr::wanted, positions), operands),
                  in);
}

Tensors pull_back_call(const Step& step, const Tensors& cotangents, const Mask& wanted) {
  if (composite_of(step.operation) == ir::Composite::attention && nonzero(cotangents) == Mask{true, false} &&
      wanted.size() <= 5)
    return pull_back_attention(step, cotangents[0], wanted);
  const ir::CallRules rules = derivative_rules(step.operation);
  const std::string name = text("vjp(", step.operation.name(), ")");
  const Tensors operands =
      rules.remat ? each(step.operands, [](const Tensor& x) { return emit(Op::barrier, {x}); }) : step.operands;
  const Mask by_body = both(wanted, inverted(first_of(wanted.size(), rules.inputs)));
  Tensors totals = pull_back_program(name, *step.operation.regions[0], operands, cotangents, by_body);

  const Mask by_rule = part(wanted, 0, rules.inputs);
  if (count_marks(by_rule) == 0) return totals;
  const Tensors primals = join(operands, step.results);
  if (rules.backward) {
    const std::vector<Type> types = types_of(step.results);
    const Tensors given = filled(narrowed(cotangents, types), types);
    accumulate_each(totals, emit_all(ir::call(name, rules.backward), join(primals, given)), accumulate_cotangent);
  } else {
    if (rules.forward->effects().any()) {
      // Its transpose has no effects, so they happen here, at tangents of zero.
      const Tensors zeros = each(types_of(part(operands, 0, rules.inputs)), zeros_of);
      emit_all(ir::call(name, rules.forward), join(primals, zeros));
    }
    // The forward rule is linear in its tangents, so reverse mode through it, at any point, gives its transpose.
    const Tensors point = join(primals, part(operands, 0, rules.inputs));
    const Tensors found =
        pull_back_program(name, *rules.forward, point, cotangents, join(Mask(primals.size()), by_rule));
    accumulate_each(totals, rest(found, primals.size()), accumulate_cotangent);
  }
  return totals;
}

Tensors push_forward_cond(const Step& step, const Tensors& tangents) {
  const Mask in = nonzero(tangents);
  const Mask out = both(active_results(step.operation, in), floats_of(step.results));
  const auto branch = [&](int index) { return jvp_program(*step.operation.regions[index], rest(in, 1), out); };
  const Tensors joint = emit_all(ir::cond(branch(0), branch(1)), join(step.operands, marked(tangents, in)));
  return at_marks(rest(joint, out.size()), out);
}

Tensors pull_back_cond(const Step& step, const Tensors& cotangents, const Mask& wanted) {
  const Mask out = nonzero(cotangents);
  const Mask in = both(wanted, reached_operands(step.operation, wanted.size(), out));
  const Tensors given = marked(cotangents, out);
  const auto branch = [&](int index) {
    return vjp_program(*step.operation.regions[index], rest(in, 1), out, types_of(given), /*widens=*/true);
  };
  return at_marks(emit_all(ir::cond(branch(0), branch(1)), join(step.operands, given)), in);
}

/// Reorders (primals..., tangents of the marked ones) so that the tangents of each group of primals follow that
/// group. `ends` says where each group but the last ends.
template <class T>
std::vector<T> regrouped(const std::vector<T>& list, const Mask& mask, std::vector<std::size_t> ends) {
  ends.push_back(mask.size());
  std::vector<T> ordered;
  std::size_t primal = 0;
  std::size_t tangent = mask.size();
  for (const std::size_t end : ends) {
    const std::size_t count = count_marks(part(mask, primal, end - primal));
    ordered = join(std::move(ordered), part(list, primal, end - primal), part(list, tangent, count));
    primal = end;
    tangent += count;
  }
  return ordered;
}

/// One loop carries the primals and their tangents together.
Tensors push_forward_loop(const Step& step, const Tensors& tangents) {
  const ir::Loop loop = ir::Loop::of(step.operation);
  const Mask in = active_parameters(loop, nonzero(tangents));
  const Mask out = active_results(step.operation, nonzero(tangents));
  const auto in_order = [&](const auto& list) { return regrouped(list, in, {loop.constants, loop.first_sequence()}); };
  const auto out_order = [&](const auto& list) { return regrouped(list, out, {loop.carries}); };
  const ProgramPtr step_jvp = jvp_program(loop.body, in, out);

  const auto with_tangents = [&](std::size_t first, std::size_t count) {
    return static_cast<std::int64_t>(count + count_marks(part(in, first, count)));
  };
  Operation joint = step.operation.with(Attr::constants, with_tangents(0, loop.constants));
  ir::Builder body;
  const Values parameters = body.parameters(step_jvp->parameter_types());
  joint.regions.back() = body.finish(in_order(parameters), out_order(body.splice(*step_jvp, parameters)));
  if (joint.op == Op::scan) {
    joint = joint.with(Attr::carries, with_tangents(loop.constants, loop.carries));
  } else {
    ir::Builder test;
    const Values seen = test.parameters(step_jvp->parameter_types());
    joint.regions[0] =
        test.finish(in_order(seen), test.splice(*passes::without_effects(*joint.regions[0]), part(seen, 0, in.size())));
  }

  const Tensors results =
      emit_all(joint, in_order(join(step.operands, marked_and_filled(tangents, step.operands, in))));
  return at_marks(marked(results, out_order(inverted(first_of(results.size(), out.size())))), out);
}

/// A scan in the other direction takes each step back, from the carry that the step began with. It carries the
/// cotangents of the carries, and running sums for those of the constants.
Tensors pull_back_scan(const Step& step, const Tensors& cotangents, const Mask& wanted) {
  const ir::Loop loop = ir::Loop::of(step.operation);
  const Mask active = active_parameters(loop, wanted);
  const Mask reached = reached_results(loop, nonzero(cotangents));
  const Mask carried = both(part(active, loop.constants, loop.carries), reached);
  const Mask out = join(carried, rest(reached, loop.carries));
  Mask in = both(active, reached_parameters(loop.body, out));
  add_marks(in, carried, loop.constants);
  const std::size_t carried_count = count_marks(carried);
  Tensors given = marked_and_filled(cotangents, step.results, out);
  std::vector<Type> in_step;
  for (Tensor& cotangent : given) {
    const bool is_carried = in_step.size() < carried_count;
    if (is_carried) cotangent = widened(cotangent);
    in_step.push_back(is_carried ? cotangent.type() : row_type(cotangent));
  }
  const ProgramPtr step_vjp = vjp_program(loop.body, in, out, in_step, /*widens=*/true);

  const Tensors constants = part(step.operands, 0, loop.constants);
  const std::size_t sum_count = count_marks(part(in, 0, loop.constants));
  const Tensors zeros = each(part(step_vjp->result_types(), 0, sum_count), zeros_of);
  // (constants, carries, rows, cotangents of carries, cotangents of outputs) in the order that the new scan wants.
  const auto in_order = [&](const auto& list, const auto& sums) {
    return join(part(list, 0, loop.constants), sums, part(list, in.size(), carried_count),
                part(list, loop.constants, in.size() - loop.constants), rest(list, in.size() + carried_count));
  };

  ir::Builder body;
  const Values parameters = body.parameters(step_vjp->parameter_types());
  const Values sums = body.parameters(types_of(zeros));
  Values results = body.splice(*step_vjp, parameters);
  for (std::size_t i = 0; i < sums.size(); ++i) results[i] = body.add(Op::add, {sums[i], results[i]});
  const Operation backward =
      ir::scan(step.operation.integer(Attr::count), loop.constants, sums.size() + carried_count,
               step.operation.integer(Attr::reverse) == 0, body.finish(in_order(parameters, sums), results));

  const Tensors arguments =
      join(constants, rest(step.results, out.size()), rest(step.operands, loop.first_sequence()), given);
  return at_marks(emit_all(backward, in_order(arguments, zeros)), in);
}

}  // namespace

Tensors scan_keeping_carries(const Operation& scan, const Tensors& operands) {
  const ir::Loop loop = ir::Loop::of(scan);
  ir::Builder body;
  const Values parameters = body.parameters(loop.body.parameter_types());
  Operation keeping = scan;
  keeping.regions = {
      body.finish(join(body.splice(loop.body, parameters), part(parameters, loop.constants, loop.carries)))};
  return emit_all(keeping, operands);
}

Tensors push_forward_control(const Step& step, const Tensors& tangents) {
  switch (step.operation.op) {
    case Op::call: return push_forward_call(step, tangents);
    case Op::cond: return push_forward_cond(step, tangents);
    case Op::while_loop:
    case Op::scan: return push_forward_loop(step, tangents);
    default: refuse_derivative(step.operation);
  }
}

Tensors pull_back_control(const Step& step, const Tensors& cotangents, const Mask& wanted) {
  switch (step.operation.op) {
    case Op::call: return pull_back_call(step, cotangents, wanted);
    case Op::cond: return pull_back_cond(step, cotangents, wanted);
    case Op::scan: return pull_back_scan(step, cotangents, wanted);
    case Op::while_loop:
      fail("grad: reverse mode cannot go through while_loop, which has no bound on the steps that it would have to ",
           "keep. Use scan with a largest number of steps, or forward mode: jvp or jacfwd");
    default: refuse_derivative(step.operation);
  }
}

}  // namespace plait::detail
