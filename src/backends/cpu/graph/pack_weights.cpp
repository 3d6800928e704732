// Weights change rarely, so they are laid out once for the tile kernel. For 16 lanes:
//
//   %y = dot %x %w    =>    %p: f32[3, 40, 16] = transpose (reshape (pad %w))
//                           %y = packed_conv %x %p { dot %x (what %p unpacks to) }
//
// The layout depends only on the weights and the size of one image, so all batch sizes share it.

#include <algorithm>
#include <numeric>
#include <optional>

#include "backends/cpu/graph/graph_passes.h"
#include "backends/cpu/kernels/winograd_transforms.h"
#include "ir/control.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Builder;
using ir::Instruction;
using ir::Op;
using ir::Value;

std::optional<ConvShape> shape_for_packing(const ir::Program& program, const Instruction& instruction) {
  const Type& result = program.type(instruction.result());
  const Shape& input = program.type(instruction.operands[0]).shape;
  const Shape& weights = program.type(instruction.operands[1]).shape;
  if (result.dtype != f32) return std::nullopt;
  ConvShape shape{input, result.shape};
  if (instruction.op() == Op::dot) {
    const auto axes = ir::DotAxes::of(instruction.operation);
    if (!axes.lhs_batch.empty() || axes.lhs_contract != Dims{input.size() - 1} || weights.size() != 2)
      return std::nullopt;
    // A few rows read large weights no faster for having a second copy of them.
    if (shape.pixels() < 4 && weights.product() > 1 << 16) return std::nullopt;
    if (input.back() > 1 << 16) return std::nullopt;  // `dot` sums so many terms in stages.
    return shape;
  }
  shape.conv = ir::Convolution::of(instruction.operation);
  shape.window = weights.slice(0, weights.size() - 2);
  // Narrow groups merge to fill a vector, while that wastes at most three quarters of the multiplications.
  const std::int64_t lanes = tile_width().lanes;
  shape.merged_groups = shape.conv.groups == 1 ? 1 : lanes / std::gcd(lanes, shape.outputs() / shape.conv.groups);
  if (shape.merged_groups > 4 || shape.conv.groups % shape.merged_groups != 0) return std::nullopt;
  shape.conv.groups /= shape.merged_groups;
  shape.winograd = winograd_is_faster(shape, true);
  return shape;
}

/// The filter of a grouped convolution, with zeros between the groups that are merged.
Value with_groups_merged(Builder& builder, const ConvShape& shape, Value filter) {
  const std::int64_t merged = shape.merged_groups, groups = shape.conv.groups;
  if (merged == 1) return filter;
  const Shape split = {shape.window.product(),           1, shape.inputs_in_group() / merged, groups, merged,
                       shape.outputs() / groups / merged};
  const auto group_along = [&](int axis) {
    return builder.add(ir::iota(i32, Shape::filled(6, 1).with(axis, merged), axis));
  };
  filter = builder.add(Op::select, {builder.add(Op::equal, {group_along(1), group_along(4)}),
                                    builder.add(ir::reshape(split), {filter}), builder.add(ir::constant(0, f32))});
  return builder.add(ir::reshape(shape.window + Shape{shape.inputs_in_group(), shape.outputs()}), {filter});
}

/// From [..., outputs] to [strips, rows, lanes].
Value to_strips(Builder& builder, Value filter) {
  const std::int64_t outputs = builder.type(filter).shape.back(), rows = builder.type(filter).size() / outputs;
  const std::int64_t lanes = tile_width().lanes, strips = (outputs + lanes - 1) / lanes;
  filter = builder.add(ir::pad({0, 0}, {0, strips * lanes - outputs}, {0, 0}),
                       {builder.add(ir::reshape({rows, outputs}), {filter}), builder.add(ir::constant(0, f32))});
  return builder.add(ir::transpose({1, 0, 2}), {builder.add(ir::reshape({rows, strips, lanes}), {filter})});
}

Value from_strips(Builder& builder, Value packed, const Shape& filter) {
  const std::int64_t rows = filter.product() / filter.back();
  packed = builder.add(ir::reshape({rows, builder.type(packed).size() / rows}),
                       {builder.add(ir::transpose({1, 0, 2}), {packed})});
  return builder.add(ir::reshape(filter), {builder.add(ir::slice({0, 0}, {rows, filter.back()}, {1, 1}), {packed})});
}

/// `matrix` times `filter` along each of its two spatial axes.
Value transformed(Builder& builder, Value filter, const std::vector<std::vector<double>>& matrix) {
  ir::Values entries;
  for (const auto& row : matrix) {
    for (const double entry : row) entries.push_back(builder.add(ir::constant(entry, f32, {1})));
  }
  const Value factors =
      builder.add(ir::reshape({std::ssize(matrix), std::ssize(matrix[0])}), {builder.add(ir::concatenate(0), entries)});
  for (int round = 0; round < 2; ++round) filter = builder.add(ir::dot({{1}, {1}}), {factors, filter});
  return filter;
}

Value add_fused(Builder& builder, ir::Operation fused, const ir::Values& operands, const auto& compute) {
  Builder body;
  ir::Values parameters;
  for (const Value operand : operands) parameters.push_back(body.parameter(builder.type(operand)));
  fused.regions = {body.finish({compute(body, parameters)})};
  return builder.add(std::move(fused), operands);
}

Value add_packed_conv(Builder& builder, const ConvShape& shape, Value input, Value filter) {
  using namespace winograd;
  filter = with_groups_merged(builder, shape, filter);
  const Shape plain = builder.type(filter).shape;
  const auto to_points = [](Builder& body, const ir::Values& x) {
    const auto at = [](double point, double weight) {
      return std::vector{weight, weight * point, weight * point * point};
    };
    return to_strips(
        body, transformed(body, x[0],
                          {at(0, 1), at(a, weight_a), at(-a, weight_a), at(b, weight_b), at(-b, weight_b), {0, 0, 1}}));
  };
  const auto convolve = [&](Builder& body, const ir::Values& x) {
    Value taps = from_strips(body, x[1], shape.winograd ? Shape{6, 6, plain[2], plain[3]} : plain);
    const double odd = 1 / (2 * a * weight_a);
    if (shape.winograd)
      taps = transformed(body, taps, {{1, 0, 0, 0, 0, 0}, {0, odd, -odd, 0, 0, 0}, {0, 0, 0, 0, 0, 1}});
    return body.add(shape.window.empty() ? ir::dot({{shape.input.size() - 1}, {0}}) : ir::conv(shape.conv),
                    {x[0], taps});
  };
  ir::Operation fused =
      ir::conv(shape.conv).with(Attr::window, shape.window).with(Attr::merged_groups, shape.merged_groups);
  fused.op = shape.winograd ? Op::winograd_conv : Op::packed_conv;
  const Value packed =
      shape.winograd ? add_fused(builder, Op::winograd_filter, {filter}, to_points) : to_strips(builder, filter);
  return add_fused(builder, std::move(fused), {input, packed}, convolve);
}

bool is_packed_conv(Op op) { return op == Op::packed_conv || op == Op::winograd_conv; }

/// Whether an operand is a packed filter, here or inside a loop.
bool is_packed(const Instruction& user, std::size_t operand) {
  if (user.op() != Op::scan && user.op() != Op::while_loop) return is_packed_conv(user.op()) && operand == 1;
  const ir::Program& body = *user.operation.regions.back();
  return std::ranges::any_of(body.instructions(), [&](const Instruction& step) {
    return is_packed_conv(step.op()) && step.operands[1] == body.parameters()[operand];
  });
}

}  // namespace

ir::ProgramPtr pack_weights(const ir::Program& program, const std::vector<bool>& stable) {
  const std::vector<bool> is_stable = runtime::stable_values(program, stable);
  const Instruction* next = program.instructions().data();
  return passes::rewrite(program, [&](Builder& builder, const ir::Operation& operation, ir::Values operands) {
    const Instruction& instruction = *next++;
    const bool has_weights =
        (operation.op == Op::conv || operation.op == Op::dot) && is_stable[instruction.operands[1]];
    const std::optional<ConvShape> shape = has_weights ? shape_for_packing(program, instruction) : std::nullopt;
    if (!shape) return builder.add_all(operation, std::move(operands));
    const bool is_transposed = operation.op == Op::dot && operation.dims(Attr::rhs_contract)[0] == 1;
    const Value filter = is_transposed ? builder.add(ir::transpose({1, 0}), {operands[1]}) : operands[1];
    return ir::Values{add_packed_conv(builder, *shape, operands[0], filter)};
  });
}

runtime::SplitProgram split_off_packing(const ir::ProgramPtr& program, const std::vector<bool>& stable) {
  std::vector<bool> follows_conv(program->value_count());
  for (const Instruction& instruction : program->instructions()) {
    const bool follows =
        is_injective(instruction.op()) && std::ranges::count(ir::look_up(follows_conv, instruction.operands), true) > 0;
    if (follows || is_packed_conv(instruction.op()) || instruction.op() == Op::conv)
      follows_conv[instruction.result()] = true;
  }
  return runtime::split_off_preparation(program, stable, [&](const Instruction& user, std::size_t operand) {
    if (is_packed(user, operand)) return true;
    const bool is_near_conv =
        is_elementwise(user.op())
            ? follows_conv[user.result()]
            : user.op() == Op::scan && ir::runs_any(user.operation, {Op::packed_conv, Op::winograd_conv});
    const Type& type = program->type(user.operands[operand]);
    const Instruction* producer = program->producer(user.operands[operand]);
    return is_near_conv && type.size() > 1 && type.size() == type.shape.back() &&
           family(producer->op()) != ir::Family::source;
  });
}

}  // namespace plait::cpu
