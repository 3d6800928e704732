#include "onnx/call.h"

#include "onnx/interpreter.h"
#include "plait/base/stack.h"

namespace plait::onnx {

const Value& Call::value(std::size_t input) const {
  if (!has(input)) fail("input ", input, " is missing");
  return inputs[input];
}

Values Call::values_from(std::size_t first) const {
  Values values;
  for (std::size_t i = first; i < inputs.size(); ++i) values.push_back(value(i));
  return values;
}

const Tensor& Call::host(std::size_t input) const {
  if (!value(input).is_known()) {
    fail("\"", node.inputs[input], "\" decides a shape, so it must be known while tracing, but it is computed later");
  }
  return inputs[input].host();
}

std::optional<Ints> Call::ints_from(std::string_view attribute, std::size_t input) const {
  if (has(input)) return host_ints(input);
  return has(attribute) ? std::optional(get<Ints>(attribute)) : std::nullopt;
}

DType Call::dtype(std::string_view attribute, DType otherwise) const {
  return flag(attribute) ? dtype_from_code(integer(attribute)) : otherwise;
}

std::string_view Call::choice(std::string_view attribute, std::initializer_list<std::string_view> allowed) const {
  if (!has(attribute)) return *allowed.begin();
  std::string listed;
  for (const std::string_view each : allowed) {
    if (each == get<std::string>(attribute)) return each;
    listed += detail::text(listed.empty() ? "" : ", ", each);
  }
  fail(attribute, " must be one of ", listed, ", but is \"", get<std::string>(attribute), "\"");
}

int Call::axis(std::string_view attribute) const {
  return resolve_axis(attribute, integer(attribute), value(0).shape());
}

Values Call::run(const Graph& subgraph, const Values& arguments) const {
  return Scope(scope_.tracing, &scope_).run(subgraph, arguments);
}

Values Call::expand() const {
  if (node.message.empty()) fail("opset ", node.opset, " does not define this form of the op");
  std::vector<std::optional<Type>> types;
  for (const Value& input : inputs) types.push_back(input.defined() ? std::optional(input.type()) : std::nullopt);
  return run(scope_.tracing.keep(detail::on_large_stack([&] { return expand_function(node, types); })), inputs);
}

const Attribute& Call::find(std::string_view attribute) const {
  const auto found = node.attributes.find(attribute);
  if (found == node.attributes.end()) fail("the attribute ", attribute, " is missing");
  return found->second;
}

Dims resolve_axes(const Ints& axes, const Shape& shape) {
  Dims resolved;
  for (const std::int64_t given : axes) {
    const int axis = resolve_axis("axes", given, shape);
    if (resolved.contains(axis)) fail("the axes ", Dims(axes), " name one twice");
    resolved.push_back(axis);
  }
  return resolved;
}

}  // namespace plait::onnx
