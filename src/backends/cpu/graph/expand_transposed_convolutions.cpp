#include <algorithm>
#include <optional>

#include "backends/cpu/graph/graph_passes.h"

namespace plait::cpu {
namespace {

using ir::Op;
using ir::Value;

Value padded(ir::Builder& builder, Value x, const Dims& low, const Dims& high) {
  const Value zero = builder.add(ir::constant(0, builder.type(x).dtype));
  return builder.add(ir::pad(low, high, Dims::filled(low.size(), 0)), {x, zero});
}

/// Adds up the windows that overlap along one spatial axis. Each place is left with `stride` taps.
Value overlap(ir::Builder& builder, Value windows, int place_axis, int tap_axis, std::int64_t stride) {
  const Shape shape = builder.type(windows).shape;
  const Dims none = Dims::filled(shape.size(), 0);
  const std::int64_t reach = (shape[tap_axis] + stride - 1) / stride;
  Value sum = 0;
  for (std::int64_t shift = 0; shift < reach; ++shift) {
    const std::int64_t taps = std::min(stride, shape[tap_axis] - shift * stride);
    const Value part = builder.add(
        ir::slice(none.with(tap_axis, shift * stride), shape.with(tap_axis, taps), Dims::filled(shape.size(), 1)),
        {windows});
    const Value term = padded(builder, part, none.with(place_axis, shift),
                              none.with(place_axis, reach - 1 - shift).with(tap_axis, stride - taps));
    sum = shift == 0 ? term : builder.add(Op::add, {sum, term});
  }
  return sum;
}

std::optional<Value> expand(ir::Builder& builder, const ir::Operation& operation, Value output, Value filter) {
  const DType dtype = builder.type(output).dtype;
  if (accumulator_of(dtype) != dtype) return std::nullopt;  // The windows would be rounded before they are added.
  ir::Convolution conv = ir::Convolution::of(operation);
  const int space = conv.strides.size();
  const Shape places = builder.type(output).shape;
  const Shape taps = builder.type(filter).shape;
  for (int axis = 0; axis < space; ++axis) {
    if (places[axis + 1] == 1) conv.strides[axis] = taps[axis];
  }
  const std::int64_t window = taps.slice(0, space).product();
  if (conv.groups > 1 || conv.dilations.product() > 1 || conv.strides.product() == 1 || window == 1 ||
      window > 4 * conv.strides.product()) {
    return std::nullopt;
  }

  const Value matrix = builder.add(ir::reshape({taps.product() / taps.back(), taps.back()}), {filter});
  Value x = builder.add(ir::dot({{space + 1}, {1}}), {output, matrix});
  x = builder.add(ir::reshape(places.slice(0, space + 1) + taps.slice(0, space + 1)), {x});
  const Shape wanted = operation.dims(ir::Attr::shape);
  Dims order = {0};
  Shape covered = wanted;
  Dims uncovered = Dims::filled(space + 2, 0);
  for (int axis = 0; axis < space; ++axis) {
    x = overlap(builder, x, axis + 1, space + 1 + axis, conv.strides[axis]);
    order = order + Dims{axis + 1, space + 1 + axis};
    covered[axis + 1] = builder.type(x).shape[axis + 1] * conv.strides[axis];
    uncovered[axis + 1] = std::max<std::int64_t>(conv.low[axis] + wanted[axis + 1] - covered[axis + 1], 0);
  }
  x = builder.add(ir::reshape(covered), {builder.add(ir::transpose(order + Dims{2 * space + 1}), {x})});
  x = padded(builder, x, Dims::filled(space + 2, 0), uncovered);
  return builder.add(ir::slice(Dims{0} + conv.low + Dims{0}, wanted, Dims::filled(space + 2, 1)), {x});
}

}  // namespace

ir::ProgramPtr expand_transposed_convolutions(const ir::Program& program) {
  return passes::rewrite(program, [](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
    const auto expanded =
        operation.op == Op::conv_input_grad ? expand(builder, operation, operands[0], operands[1]) : std::nullopt;
    return expanded ? ir::Values{*expanded} : builder.add_all(operation, std::move(operands));
  });
}

}  // namespace plait::cpu
