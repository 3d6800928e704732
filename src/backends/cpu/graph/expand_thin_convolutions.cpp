#include <optional>

#include "backends/cpu/graph/graph_passes.h"
#include "backends/cpu/kernels/routine.h"

namespace plait::cpu {
namespace {

using ir::Op;
using ir::Value;

/// Beyond this many products for each output, their factors no longer fit in registers.
constexpr std::int64_t most_products = 12;

/// For each row of the filter seen as [products, output channels], the input elements that it meets, as
/// [batch, space..., groups].
ir::Values shifted_inputs(ir::Builder& builder, const ir::Convolution& conv, Value input, const Shape& filter,
                          const Shape& output) {
  const Type type = builder.type(input);
  const Value zero = builder.add(ir::constant(0, type.dtype));
  const Value padded =
      builder.add(ir::pad(Dims{0} + conv.low + Dims{0}, Dims{0} + conv.high + Dims{0}, Dims::filled(type.rank(), 0)),
                  {input, zero});
  const Shape taps = filter.slice(0, filter.size() - 1);
  const Dims steps = conv.dilations + Dims{1};
  const Dims strides = row_major_strides(taps);
  ir::Values shifted;
  for (std::int64_t tap = 0; tap < taps.product(); ++tap) {
    Dims starts = {0};
    for (int axis = 0; axis < taps.size(); ++axis) starts.push_back(tap / strides[axis] % taps[axis] * steps[axis]);
    shifted.push_back(builder.add(
        ir::slice(starts, output.with(output.size() - 1, conv.groups), Dims{1} + conv.strides + Dims{1}), {padded}));
  }
  return shifted;
}

std::optional<Value> expand(ir::Builder& builder, const ir::Operation& operation, const ir::Values& operands) {
  if (operation.op != Op::conv && operation.op != Op::conv_filter_grad) return std::nullopt;
  const auto conv = ir::Convolution::of(operation);
  const Shape filter = operation.op == Op::conv ? builder.type(operands[1]).shape : operation.dims(ir::Attr::shape);
  const Shape rows = {filter.product() / filter.back(), filter.back()};
  const bool is_depthwise =
      operation.op == Op::conv && conv.groups == filter.back() && conv.groups == builder.type(operands[0]).shape.back();
  if ((conv.groups > 1 && !is_depthwise) || rows[0] > most_products) return std::nullopt;
  if (has_depthwise_kernel(operation, builder.type(operands[0]), builder.type(operands[1]))) return std::nullopt;

  const Shape output = builder.type(operation.op == Op::conv ? builder.add(operation, operands) : operands[1]).shape;
  ir::Values terms = shifted_inputs(builder, conv, operands[0], filter, output);
  if (operation.op == Op::conv_filter_grad) {
    for (Value& term : terms) {
      term = builder.add(ir::reduce(Op::add, Dims::range(0, output.size() - 1)),
                         {builder.add(Op::mul, {term, operands[1]})});
    }
    return builder.add(ir::reshape(filter), {builder.add(ir::concatenate(0), terms)});
  }
  const Value weights = builder.add(ir::reshape(rows), {operands[1]});
  std::optional<Value> sum;
  for (std::int64_t row = 0; row < rows[0]; ++row) {
    const Value product =
        builder.add(Op::mul, {terms[row], builder.add(ir::slice({row, 0}, {1, rows[1]}, {1, 1}), {weights})});
    sum = sum ? builder.add(Op::add, {product, *sum}) : product;
  }
  return sum;
}

}  // namespace

ir::ProgramPtr expand_thin_convolutions(const ir::Program& program) {
  return passes::rewrite(program, [](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
    if (const auto expanded = expand(builder, operation, operands)) return ir::Values{*expanded};
    return builder.add_all(operation, std::move(operands));
  });
}

}  // namespace plait::cpu
