#include "plait/transforms/custom_op.h"

#include <cmath>

#include "ir/control.h"
#include "plait/ops/ops.h"
#include "transforms/autodiff/rules.h"
#include "transforms/environment.h"
#include "transforms/mismatch.h"

namespace plait::detail {
namespace {

using Types = std::vector<Type>;
using Rule = decltype(FlatCustomOp::jvp);

/// Traces a rule, which takes derivatives like `given` and must return ones like `wanted`.
Closure stage_rule(const std::string& subject, const Rule& rule, const Types& inputs, const Types& outputs,
                   const Types& given, const Types& wanted) {
  return stage(subject, join(inputs, outputs, given), [&](const Tensors& x) {
    Tensors derivatives = rule(part(x, 0, inputs.size()), part(x, inputs.size(), outputs.size()),
                               rest(x, inputs.size() + outputs.size()));
    if (derivatives.size() != wanted.size()) {
      fail(subject, " must return a tensor for each of (", describe(wanted), "), but returns ", derivatives.size());
    }
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (!is_floating(wanted[i].dtype)) derivatives[i] = {};
    }
    derivatives = filled(std::move(derivatives), wanted);
    require_same_types(subject + ": the values and the derivatives that it returns for them", wanted,
                       types_of(derivatives));
    return derivatives;
  });
}

/// The op as a `call` that holds its rules and its kernel, with its operands: the inputs, then all that the body and
/// the rules capture. The step has no results yet.
Step make_call(const FlatCustomOp& op, const Tensors& inputs) {
  const Types in = types_of(inputs);
  std::vector<Closure> closures = {stage(op.name, in, op.body)};
  const Types out = part(closures[0].program->result_types(), 0, closures[0].outputs);
  if (op.kernel && (!closures[0].variables.empty() || !closures[0].generators.empty())) {
    fail(op.name, ": a kernel sees only the op's tensor arguments, so the body must not use variables or generators; ",
         "pass their values or keys as arguments");
  }
  if (op.jvp) closures.push_back(stage_rule("the forward rule of " + op.name, op.jvp, in, out, in, out));
  if (op.vjp) closures.push_back(stage_rule("the backward rule of " + op.name, op.vjp, in, out, out, in));
  const Environment environment(std::move(closures));
  if (environment.written_count() > 0) {
    fail(op.name, ": an op with a derivative of its own must not assign to a variable; return the value instead");
  }

  std::size_t next_closure = 0;
  const auto next_region = [&](const Types& others) {
    Environment::Region region(environment);
    const ir::Values first = region.builder.parameters(in);
    const ir::Values last = region.builder.parameters(others);
    return region.builder.finish(join(first, region.outside, last), region.run(next_closure++, join(first, last)));
  };
  ir::Operation call = ir::call(op.name, next_region({}));
  ir::CallRules rules{.inputs = in.size(), .kernel_only = op.kernel_only};
  if (op.jvp) rules.forward = next_region(join(out, in));
  if (op.vjp) rules.backward = next_region(join(out, out));
  if (!op.kernel_attributes.empty()) call = call.with(ir::Attr::message, op.kernel_attributes);
  if (op.kernel) {
    call.native = std::make_shared<const NativeKernel>(
        [kernel = op.kernel, count = in.size()](KernelInputs x, KernelOutputs y) { kernel(x.first(count), y); });
  }
  const Tensors outside = environment.operands([](const auto&... request) { return reserve_keys(request...); });
  return {rules.attached_to(std::move(call)), join(inputs, outside), {}};
}

/// Arbitrary directions for the first `count` values that are floats, the same every time.
Tensors directions_for(const Tensors& values, std::size_t count) {
  Tensors directions(values.size());
  for (std::size_t i = 0; i < count; ++i) {
    const auto& [dtype, shape] = values[i].type();
    if (is_floating(dtype)) directions[i] = random::normal(tensor(i, u64), shape, dtype);
  }
  return directions;
}

/// Floats agree when they share half of their digits, counted from the largest finite element.
Tensor agrees(const Tensor& got, const Tensor& expected) {
  if (!is_floating(expected.dtype())) return got == expected;
  const Tensor tolerance = std::sqrt(finfo(expected.dtype()).eps) * max(where(isfinite(expected), abs(expected), 0));
  return got == expected || (isnan(got) && isnan(expected)) || abs(got - expected) <= tolerance;
}

void compare(const std::string& subject, std::string_view entry, const Tensors& got, const Tensors& expected) {
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i].size() == 0) continue;
    const Tensor differs = !flatten(agrees(got[i], expected[i]));
    if (!any(differs).item<bool>()) continue;
    const auto first = argmax(astype(differs, i32)).item<std::int64_t>();
    fail(subject, " disagrees with its body in ", count_nonzero(differs).item<std::int64_t>(), " of the elements of ",
         entry, " ", i, ", a ", got[i].type(), ". At element ", first, " it gives ",
         flatten(got[i])[first].item<double>(), ", and the body gives ", flatten(expected[i])[first].item<double>());
  }
}

}  // namespace

Tensors apply_custom_op(const FlatCustomOp& op, const Tensors& inputs) {
  if (!op.jvp && !op.vjp && !op.kernel) return op.body(inputs);
  const Step call = make_call(op, inputs);
  return emit_all(call.operation, call.operands);
}

void check_custom_op(const FlatCustomOp& op, const Tensors& inputs) {
  if (!op.jvp && !op.vjp && !op.kernel) return;
  if (op.kernel_only) fail(op.name, ": this op has no body to check its kernel and rules against");
  Step own = make_call(op, inputs);
  Step body{ir::call(op.name, own.operation.regions[0]), own.operands, {}};
  own.results = body.results = emit_all(body.operation, body.operands);
  if (op.kernel) compare("the kernel of " + op.name, "output", emit_all(own.operation, own.operands), body.results);

  const Tensors tangents = directions_for(own.operands, inputs.size());
  const Tensors cotangents = directions_for(own.results, own.results.size());
  if (count_marks(nonzero(tangents)) == 0 || count_marks(nonzero(cotangents)) == 0) return;
  if (op.jvp) {
    const auto pushed = [&](const Step& step) { return filled(push_forward(step, tangents), types_of(step.results)); };
    compare("the forward rule of " + op.name, "the tangent of output", pushed(own), pushed(body));
  }
  if (op.vjp) {
    const auto pulled = [&](const Step& step) {
      const Tensors found = part(pull_back(step, cotangents, nonzero(tangents)), 0, inputs.size());
      return filled(narrowed(found, types_of(inputs)), types_of(inputs));
    };
    compare("the backward rule of " + op.name, "the cotangent of input", pulled(own), pulled(body));
  }
}

}  // namespace plait::detail
