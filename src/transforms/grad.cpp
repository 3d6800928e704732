#include "plait/transforms/grad.h"

#include <algorithm>

#include "ir/control.h"
#include "plait/ops/creation.h"
#include "plait/ops/manipulation.h"
#include "plait/transforms/vmap.h"
#include "tensor/staging.h"
#include "transforms/autodiff/tape.h"
#include "transforms/mismatch.h"

namespace plait::detail {
namespace {

Recorded record_checked(const std::string& name, Sweep sweep, FlatFunction function, const Tensors& inputs) {
  if (inputs.empty()) {
    fail(name, ": the argument to differentiate holds no tensor. For the variables of a model, use ",
         "value_and_grad(model, [&] { return loss; })");
  }
  if (std::ranges::none_of(inputs, [](const Tensor& x) { return is_floating(x.dtype()); })) {
    fail(name, ": only floats have derivatives, but the argument to differentiate is ", describe(types_of(inputs)),
         "; convert it with astype");
  }
  return record(name, sweep, function, inputs);
}

/// Those that the first output does not depend on have no value.
Tensors gradient_of(const Record& record) {
  const std::vector<Type>& outputs = record.output_types();
  if (outputs.empty() || outputs[0].rank() != 0 || !is_floating(outputs[0].dtype)) {
    fail("grad: the function must return a floating scalar first, but returns ", describe(outputs),
         "; reduce it with sum or mean, or use vjp or jacrev");
  }
  Tensors cotangents(outputs.size());
  cotangents[0] = scalar(1, outputs[0].dtype);
  return record.backward(cotangents);
}

/// For each value at the far end of a sweep, its derivatives for all unit vectors of the value at `start`, stacked.
Tensors sweep_unit_vectors(const Record& record, Sweep sweep, std::size_t start) {
  const bool forward = sweep == Sweep::forward;
  const std::vector<Type>& near = forward ? record.input_types() : record.output_types();
  const std::vector<Type>& far = forward ? record.output_types() : record.input_types();
  const auto one_sweep = [&](const Tensors& unit) {
    Tensors given(near.size());
    given[start] = unit[0];
    return filled(forward ? record.forward(given) : record.backward(given), far);
  };
  const Type& type = near[start];
  return flat_vmap(one_sweep, {{reshape(eye(type.size(), type.dtype), Shape{type.size()} + type.shape)}}, {});
}

}  // namespace

Derived flat_gradient(FlatFunction function, const Tensors& inputs) {
  const auto [outputs, record] = record_checked("grad", Sweep::backward, function, inputs);
  return {outputs, filled(gradient_of(*record), record->input_types())};
}

std::pair<Tensors, NamedTensors> flat_gradient(FlatFunction function, NamedLeaves<Variable> variables) {
  if (variables.empty()) fail("value_and_grad: the model holds no variable; list its fields with PLAIT_FIELDS");
  const NamedLeaves<Variable> parameters = trainable_among(std::move(variables));
  Tape tape("grad", Sweep::backward);
  for (const auto& [path, parameter] : parameters) tape.input(parameter);
  const auto [outputs, record] = tape.finish(function({}));
  Tensors gradients = gradient_of(*record);
  if (std::ranges::none_of(gradients, &Tensor::defined)) {
    fail("grad: the loss depends on no trainable variable of the model, so every gradient would be 0; give the model ",
         "that the loss reads, and call it inside the function");
  }
  gradients = filled(std::move(gradients), record->input_types());
  NamedTensors named;
  for (std::size_t i = 0; i < parameters.size(); ++i) named[parameters[i].first] = gradients[i];
  return {outputs, std::move(named)};
}

Derived flat_jvp(FlatFunction function, const Tensors& inputs, const Tensors& tangents) {
  require_same_types("jvp: the argument and its tangent", types_of(inputs), types_of(tangents));
  const auto [outputs, record] = record_checked("jvp", Sweep::forward, function, inputs);
  return {outputs, filled(record->forward(tangents), record->output_types())};
}

Recorded flat_vjp(FlatFunction function, const Tensors& inputs) {
  return record_checked("vjp", Sweep::backward, function, inputs);
}

Tensors flat_pullback(const Record& record, const Tensors& cotangents) {
  require_same_types("vjp: the result and its cotangent", record.output_types(), types_of(cotangents));
  return filled(record.backward(cotangents), record.input_types());
}

Tensors flat_jacobian(FlatFunction function, const Tensors& inputs, Sweep sweep) {
  const bool forward = sweep == Sweep::forward;
  const auto [outputs, record] = record_checked(forward ? "jacfwd" : "jacrev", sweep, function, inputs);
  Tensors blocks(outputs.size() * inputs.size());
  for (std::size_t start = 0; start < (forward ? inputs : outputs).size(); ++start) {
    const Tensors stacked = sweep_unit_vectors(*record, sweep, start);
    for (std::size_t end = 0; end < stacked.size(); ++end) {
      const std::size_t input = forward ? start : end;
      const std::size_t output = forward ? end : start;
      const Tensor block = forward ? moveaxis(stacked[end], 0, -1) : stacked[end];
      blocks[output * inputs.size() + input] = reshape(block, outputs[output].shape() + inputs[input].shape());
    }
  }
  return blocks;
}

Tensors flat_remat(FlatFunction function) {
  const Closure closure = stage("remat", {}, function);
  const ir::Operation call = ir::CallRules{.remat = true}.attached_to(ir::call("remat", closure.program));
  return closure.commit(emit_all(call, closure.hidden_inputs()));
}

}  // namespace plait::detail
