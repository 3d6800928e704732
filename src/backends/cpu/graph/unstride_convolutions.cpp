#include "backends/cpu/graph/graph_passes.h"

namespace plait::cpu {

using ir::Attr;
using ir::Op;

ir::ProgramPtr unstride_convolutions(const ir::Program& program) {
  return passes::rewrite(program, [](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
    if (family(operation.op) != ir::Family::contraction || operation.op == Op::dot)
      return builder.add_all(operation, std::move(operands));
    const auto conv = ir::Convolution::of(operation);
    const Dims none = Dims::filled(conv.strides.size(), 0);
    const Shape filter =
        operation.op == Op::conv_filter_grad ? operation.dims(Attr::shape) : builder.type(operands[1]).shape;
    if (filter.slice(0, none.size()).product() > 1 || conv.strides.product() == 1 || conv.low != none ||
        conv.high != none)
      return builder.add_all(operation, std::move(operands));

    const Shape input =
        operation.op == Op::conv_input_grad ? operation.dims(Attr::shape) : builder.type(operands[0]).shape;
    const Dims strides = Dims{1} + conv.strides + Dims{1};
    const Dims starts = Dims::filled(input.size(), 0);
    Shape used = input;
    Dims after = starts;
    Dims between = starts;
    for (int axis = 0; axis < input.size(); ++axis) {
      used[axis] = (input[axis] - 1) / strides[axis] + 1;
      after[axis] = (input[axis] - 1) % strides[axis];
      between[axis] = strides[axis] - 1;
    }
    const ir::Operation dense = operation.with(Attr::strides, Dims::filled(none.size(), 1));
    if (operation.op != Op::conv_input_grad)
      return builder.add_all(dense, {builder.add(ir::slice(starts, used, strides), {operands[0]}), operands[1]});
    const ir::Value gradient = builder.add(dense.with(Attr::shape, used), std::move(operands));
    return builder.add_all(ir::pad(starts, after, between),
                           {gradient, builder.add(ir::constant(0, builder.type(gradient).dtype))});
  });
}

}  // namespace plait::cpu
