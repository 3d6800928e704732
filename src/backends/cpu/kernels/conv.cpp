// A convolution and its two transposes.

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/conv_shape.h"
#include "backends/cpu/kernels/conv_taps.h"
#include "backends/cpu/kernels/onednn.h"
#include "backends/cpu/kernels/view.h"
#include "backends/cpu/memory/block.h"

namespace plait::cpu {
namespace {

using ir::Op;

/// Steps to the next position in row-major order, and returns false after the last.
bool advance(Dims& position, const Shape& shape) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (++position[axis] < shape[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

/// Calls `visit(input, filter, output)` with the offsets of the channels that each product of a convolution joins.
void for_each_tap(const ir::Convolution& conv, const ConvArrays& arrays, const auto& visit) {
  const int space = conv.strides.size();
  const Shape places = arrays.output.slice(0, space + 1);
  const Shape taps = arrays.filter.slice(0, space);
  Dims place = Dims::filled(space + 1, 0);
  std::int64_t output = 0;
  do {
    Dims tap = Dims::filled(space, 0);
    std::int64_t filter = 0;
    do {
      std::int64_t input = place[0];
      bool inside = true;
      for (int axis = 0; axis < space; ++axis) {
        const std::int64_t at =
            place[axis + 1] * conv.strides[axis] + tap[axis] * conv.dilations[axis] - conv.low[axis];
        inside &= at >= 0 && at < arrays.input[axis + 1];
        input = input * arrays.input[axis + 1] + at;
      }
      if (inside) visit(input * arrays.input.back(), filter, output);
      filter += arrays.filter[space] * arrays.filter.back();
    } while (advance(tap, taps));
    output += arrays.output.back();
  } while (advance(place, places));
}

/// For the dtypes that oneDNN lacks. The three primitives differ only in which array collects the products.
template <class T>
void plain_conv(Op op, const ir::Convolution& conv, const ConvArrays& arrays, void* const* buffers) {
  const std::int64_t inputs = arrays.input.back() / conv.groups;
  const std::int64_t outputs = arrays.output.back() / conv.groups;
  for_each_tap(conv, arrays, [&](std::int64_t input, std::int64_t filter, std::int64_t output) {
    for (std::int64_t channel = 0; channel < arrays.input.back(); ++channel) {
      const std::int64_t first = channel / inputs * outputs;
      T& x = static_cast<T*>(buffers[arrays.input_buffer])[input + channel];
      T* w = static_cast<T*>(buffers[arrays.filter_buffer]) + filter + channel % inputs * arrays.output.back() + first;
      T* y = static_cast<T*>(buffers[arrays.output_buffer]) + output + first;
      for (std::int64_t i = 0; i < outputs; ++i) {
        if (op == Op::conv) y[i] += static_cast<Wrapping<T>>(+x) * w[i];
        if (op == Op::conv_input_grad) x += static_cast<Wrapping<T>>(+y[i]) * w[i];
        if (op == Op::conv_filter_grad) w[i] += static_cast<Wrapping<T>>(+x) * y[i];
      }
    }
  });
}

/// Each of the three is one product of two of the matrices [pixels, inputs], [inputs, outputs] and [pixels, outputs].
Routine pointwise_routine(Op op, const ConvShape& shape, DType dtype) {
  const Type input{dtype, {shape.pixels(), shape.inputs()}};
  const Type filter{dtype, {shape.inputs(), shape.outputs()}};
  const Type output{dtype, {shape.pixels(), shape.outputs()}};
  if (op == Op::conv) return dot_routine(ir::dot({{1}, {0}}), std::array{&input, &filter});
  if (op == Op::conv_input_grad) return dot_routine(ir::dot({{1}, {1}}), std::array{&output, &filter});
  return dot_routine(ir::dot({{0}, {0}}), std::array{&input, &output});
}

/// The transpose of a convolution of stride 1 is one from its output to its input, with the filter turned round.
ConvShape turned_round(ConvShape shape) {
  std::swap(shape.input, shape.output);
  for (int axis = 0; axis < shape.window.size(); ++axis)
    shape.conv.low[axis] = shape.window[axis] - 1 - shape.conv.low[axis];
  return shape;
}

/// For a filter that may differ in each call.
Routine unprepared_winograd(ConvShape shape, bool is_turned) {
  shape.winograd = true;
  shape.panel = choose_panel(shape);
  const Routine transform = winograd_filter_routine(shape);

  const Shape filter = {9, shape.inputs(), shape.outputs()};
  const std::size_t points_bytes = round_to_line(36 * shape.inputs() * shape.panels() * shape.panel * sizeof(float));
  const std::size_t turned_bytes = is_turned ? filter.product() * sizeof(float) : 0;
  return winograd_routine(shape).after(points_bytes + turned_bytes, [=](void* const* buffers, std::byte* points) {
    void* taps = buffers[2];
    if (is_turned) {
      const std::int64_t tap = filter[1] * filter[2];
      taps = points + points_bytes;
      copy_view(filter, sizeof(float), taps, {0, row_major_strides(filter)}, buffers[2],
                {8 * tap, {-tap, 1, filter[1]}});
    }
    transform.run(std::array<void*, 2>{points, taps}.data(), nullptr);
    return std::array<void*, 3>{buffers[0], buffers[1], points};
  });
}

Routine filter_grad_routine(ConvShape shape) {
  // A tile saves products for each of its pixels that exists, and its transforms cost as much as 40 more channels.
  const auto products = static_cast<double>(shape.inputs() * shape.outputs());
  const double transforms = 40.0 * static_cast<double>(shape.inputs() + shape.outputs());
  shape.is_filter_grad = true;
  shape.winograd =
      shape.suits_winograd() && 4 * (static_cast<double>(shape.tiles()) * (products + transforms) + 8 * products) <
                                    static_cast<double>(shape.pixels()) * products;
  shape.panel = choose_panel(shape);
  return shape.winograd ? winograd_filter_grad_routine(shape) : direct_filter_grad_routine(shape);
}

ConvArrays arrays_of(Op op, ir::OperandTypes operands, const Type& result) {
  const Shape& first = operands[0]->shape;
  const Shape& second = operands[1]->shape;
  if (op == Op::conv) return {first, second, result.shape, 1, 2, 0, result.dtype};
  if (op == Op::conv_input_grad) return {result.shape, second, first, 0, 2, 1, result.dtype};
  return {first, result.shape, second, 1, 0, 2, result.dtype};
}

ConvShape shape_of(const ir::Operation& operation, const ConvArrays& arrays) {
  return {arrays.input, arrays.output, arrays.filter.slice(0, arrays.filter.size() - 2),
          ir::Convolution::of(operation)};
}

}  // namespace

bool conv_gains_from_bf16(const ir::Operation& operation, ir::OperandTypes operands, const Type& result) {
  const ConvShape shape = shape_of(operation, arrays_of(operation.op, operands, result));
  for (int axis = 0; axis < shape.window.size(); ++axis) {
    if (std::max(shape.conv.low[axis], shape.conv.high[axis]) >= shape.window[axis]) return false;
  }
  return shape.conv.groups == 1 && shape.conv.dilations.product() == 1 &&
         std::min(shape.inputs(), shape.outputs()) >= 32 && shape.pixels() >= 128 && !winograd_is_faster(shape, false);
}

bool has_depthwise_kernel(const ir::Operation& operation, const Type& input, const Type& filter) {
  const std::int64_t channels = input.shape.back();
  return operation.op == Op::conv && input.dtype == f32 && input.rank() <= 4 && channels >= tile_width().lanes &&
         operation.integer(ir::Attr::groups) == channels && filter.shape.back() == channels;
}

Routine packed_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result) {
  const Shape& input = operands[0]->shape;
  if (operation.op == Op::winograd_filter) {
    return winograd_filter_routine(
        {.input = {input[2]}, .output = {input[3]}, .panel = tile_width().lanes * tile_width().vectors});
  }
  ConvShape shape{.input = input,
                  .output = result.shape,
                  .window = operation.dims(ir::Attr::window),
                  .conv = ir::Convolution::of(operation),
                  .winograd = operation.op == Op::winograd_conv,
                  .merged_groups = operation.integer(ir::Attr::merged_groups)};
  if (shape.window.empty()) {
    shape.input = {shape.pixels(), shape.inputs()};
    shape.output = {shape.pixels(), shape.outputs()};
  }
  shape.panel = choose_panel(shape);
  return shape.winograd ? winograd_routine(shape) : direct_routine(shape);
}

Routine conv_routine(const ir::Operation& operation, ir::OperandTypes operands, const Type& result) {
  const ConvArrays arrays = arrays_of(operation.op, operands, result);
  const ConvShape shape = shape_of(operation, arrays);
  if (shape.conv.groups == 1 && shape.is_pointwise()) return pointwise_routine(operation.op, shape, result.dtype);
  if (result.dtype == bf16) return onednn_conv(operation, arrays);
  if (has_depthwise_kernel(operation, *operands[0], *operands[1])) return depthwise_routine(shape);
  if (result.dtype == f32) {
    if (shape.conv.groups == 1 && operation.op == Op::conv_filter_grad) return filter_grad_routine(shape);
    const bool is_turned = operation.op == Op::conv_input_grad;
    if (const ConvShape forward = is_turned ? turned_round(shape) : shape;
        shape.conv.groups == 1 && winograd_is_faster(forward, false))
      return unprepared_winograd(forward, is_turned);
    Routine routine = onednn_conv(operation, arrays);
    return is_reference(routine) ? conv_by_taps(operation, arrays) : routine;
  }
  return with_element_type(result.dtype, [&]<class T>(std::type_identity<T>) {
    return Routine{[=, op = operation.op, conv = shape.conv](void* const* buffers, std::byte*) {
      std::fill_n(static_cast<T*>(buffers[0]), result.size(), 0);
      plain_conv<T>(op, conv, arrays, buffers);
    }};
  });
}

}  // namespace plait::cpu
