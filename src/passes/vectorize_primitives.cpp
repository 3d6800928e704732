// How each primitive without regions takes the lane axis.

#include <algorithm>

#include "passes/vectorizer.h"
#include "plait/base/error.h"

namespace plait::passes {
namespace {

using detail::each;
using detail::join;
using ir::Attr;
using ir::Op;
using ir::Value;

/// The same axes, once the lane axis is before them.
Dims shifted(Dims axes) {
  for (std::int64_t& axis : axes) ++axis;
  return axes;
}

ir::Operation with_axis_shifted(const ir::Operation& operation) {
  return operation.with(Attr::axis, operation.integer(Attr::axis) + 1);
}

/// The operation with an entry for the lane axis added to each of these attributes.
ir::Operation with_lane_entries(ir::Operation operation, std::initializer_list<std::pair<Attr, std::int64_t>> entries) {
  for (const auto& [attr, entry] : entries) operation = operation.with(attr, Dims{entry} + operation.dims(attr));
  return operation;
}

/// The narrowest of the usual dtypes that can index an axis of this size.
DType index_dtype(std::int64_t size) { return Scalar(size).fits(i32) ? i32 : i64; }

}  // namespace

Value Vectorizer::primitive(const Operation& operation, const LiftedList& operands, const Shape& shape) {
  if (ir::is_elementwise(operation.op) || operation.op == Op::map) {
    return add(operation, each(operands, [&](Lifted x) { return aligned(x, shape.size()); }));
  }
  const Value x = operands[0].value;
  switch (operation.op) {
    case Op::stop_gradient:
    case Op::barrier:
    case Op::argsort:
    case Op::all_reduce: return add(operation, {x});
    case Op::all_gather: return move_axis(add(operation, {x}), 1, 0);
    case Op::reshape: return add(ir::reshape(Shape{count_} + shape), {x});
    case Op::broadcast: return add(ir::broadcast(Shape{count_} + shape), {aligned(operands[0], shape.size())});
    case Op::transpose: return add(ir::transpose(Dims{0} + shifted(operation.dims(Attr::axes))), {x});
    case Op::slice:
      return add(with_lane_entries(operation, {{Attr::starts, 0}, {Attr::shape, count_}, {Attr::strides, 1}}), {x});
    case Op::reverse:
    case Op::reduce: return add(operation.with(Attr::axes, shifted(operation.dims(Attr::axes))), {x});
    case Op::cumulative:
    case Op::concatenate: return add(with_axis_shifted(operation), spread(operands, Mask(operands.size(), true)));
    case Op::pad: return pad(operation, operands[0], operands[1], shape);
    case Op::dynamic_slice:
    case Op::dynamic_update: return dynamic(operation, operands);
    case Op::gather:
    case Op::scatter: return indexed(operation, operands);
    case PLAIT_FAMILY(window): return windowed(operation, operands);
    case Op::dot: return dot(operation, operands[0], operands[1]);
    case Op::conv:
    case Op::conv_input_grad:
    case Op::conv_filter_grad: return conv(operation, operands[0], operands[1], shape);
    case PLAIT_ELEMENTWISE:
    case PLAIT_FAMILY(source):
    case PLAIT_OPAQUE:
    case Op::replica_id: break;
  }
  fail("vectorize: ", operation.op, " has no rule");
}

Value Vectorizer::pad(const Operation& operation, Lifted x, Lifted fill, const Shape& shape) {
  const Operation in_lanes = with_lane_entries(operation, {{Attr::low, 0}, {Attr::high, 0}, {Attr::interior, 0}});
  if (!fill.varies) return add(in_lanes, {x.value, fill.value});
  const Value inside =
      add(operation, {add(ir::constant(true, boolean, shape_of(x))), add(ir::constant(false, boolean))});
  const Value zero = add(ir::constant(0, builder_.type(x.value).dtype));
  return add(Op::select, {inside, add(x.varies ? in_lanes : operation, {x.value, zero}), aligned(fill, shape.size())});
}

Value Vectorizer::dynamic(const Operation& operation, const LiftedList& operands) {
  const LiftedList data = detail::part(operands, 0, operands.size() - 1);
  const Lifted start = operands.back();
  if (!start.varies) {
    return add(with_axis_shifted(operation), join(spread(data, Mask(data.size(), true)), ir::Values{start.value}));
  }
  const std::int64_t axis = operation.integer(Attr::axis);
  const bool updates = operation.op == Op::dynamic_update;
  const std::int64_t count = updates ? shape_of(data[1])[axis] : operation.integer(Attr::count);
  const Lifted positions{positions_from(start, count, shape_of(data[0])[axis]), true};
  return indexed(updates ? ir::scatter(axis, Op::select) : ir::gather(axis), join(data, LiftedList{positions}));
}

Value Vectorizer::positions_from(Lifted start, std::int64_t count, std::int64_t size) {
  const DType given = builder_.type(start.value).dtype;
  Value first = add(Op::max, {aligned(start, 1), add(ir::constant(0, given))});
  if (Scalar(size - count).fits(given)) first = add(Op::min, {first, add(ir::constant(size - count, given))});
  const DType dtype = index_dtype(size);
  return add(Op::add, {add(ir::convert(dtype), {first}), add(ir::iota(dtype, {count}, 0))});
}

Value Vectorizer::indexed(const Operation& operation, const LiftedList& operands) {
  const bool scatters = operation.op == Op::scatter;
  const LiftedList data = detail::part(operands, 0, scatters ? 2 : 1);
  const LiftedList indices = detail::rest(operands, data.size());
  if (std::ranges::none_of(indices, &Lifted::varies)) {
    return add(with_axis_shifted(operation), join(spread(data, Mask(data.size(), true)), values_of(indices)));
  }

  // The lanes become the first axis of the indices, and so appear at `axis` in what they select.
  const auto axis = static_cast<int>(operation.integer(Attr::axis));
  int rank = 0;
  for (const Lifted index : indices) rank = std::max(rank, shape_of(index).size());
  const ir::Values positions = each(indices, [&](Lifted index) { return aligned(index, rank); });
  if (!scatters && !data[0].varies) return move_axis(add(operation, join(values_of(data), positions)), axis, 0);

  // The lanes and the axes before `axis` are indexed by their own positions, so that the array stays where it is.
  const Shape outer = Shape{count_} + shape_of(data[0]).slice(0, axis);
  const Dims ones = Dims::filled(outer.size() + rank, 1);
  ir::Values all = spread(data, Mask(data.size(), true));
  for (int i = 0; i < outer.size(); ++i) all.push_back(add(ir::iota(index_dtype(outer[i]), ones.with(i, outer[i]), i)));
  for (const Lifted index : indices) all.push_back(aligned(index, axis + rank));
  const Value result = add(operation.with(Attr::axis, std::int64_t{0}), all);
  if (notes_sums_ && scatters && operation.combine() == Op::add) {
    sums_[result] = add(operation, join(ir::Values{sum_lanes(data[0]), move_axis(all[1], 0, axis)}, positions));
  }
  return result;
}

Value Vectorizer::windowed(const Operation& operation, const LiftedList& operands) {
  Operation in_lanes =
      with_lane_entries(operation, {{Attr::window, 1}, {Attr::strides, 1}, {Attr::low, 0}, {Attr::high, 0}});
  if (operation.op == Op::window_put) in_lanes = with_lane_entries(in_lanes, {{Attr::shape, count_}});
  return add(in_lanes, spread(operands, Mask(operands.size(), true)));
}

Value Vectorizer::dot(const Operation& operation, Lifted lhs, Lifted rhs) {
  const ir::DotAxes old = ir::DotAxes::of(operation);
  const auto of = [](Lifted side, const Dims& axes) { return side.varies ? shifted(axes) : axes; };
  const ir::DotAxes axes{of(lhs, old.lhs_contract), of(rhs, old.rhs_contract), of(lhs, old.lhs_batch),
                         of(rhs, old.rhs_batch)};
  const ir::Values operands{lhs.value, rhs.value};
  if (lhs.varies != rhs.varies) {
    // The lanes are one more free axis of the side that has them.
    const int skipped = lhs.varies ? 0 : old.lhs_free(shape_of(lhs).size()).size();
    return move_axis(add(ir::dot(axes), operands), old.lhs_batch.size() + skipped, 0);
  }
  const Dims lane{0};
  const Value result =
      add(ir::dot({axes.lhs_contract, axes.rhs_contract, lane + axes.lhs_batch, lane + axes.rhs_batch}), operands);
  if (notes_sums_) {
    sums_[result] =
        add(ir::dot({lane + axes.lhs_contract, lane + axes.rhs_contract, axes.lhs_batch, axes.rhs_batch}), operands);
  }
  return result;
}

Value Vectorizer::conv(const Operation& operation, Lifted first, Lifted second, const Shape& shape) {
  const auto with_lanes_in_batch = [&](const Shape& one) { return one.with(0, count_ * one[0]); };
  const auto folded = [&](Lifted x) { return reshape(x.value, with_lanes_in_batch(shape_of(x))); };
  const bool of_filter = operation.op == Op::conv_filter_grad;
  if (!of_filter && !second.varies) {
    const Operation larger =
        operation.op == Op::conv ? operation : operation.with(Attr::shape, with_lanes_in_batch(shape));
    return reshape(add(larger, {folded(first), second.value}), Shape{count_} + shape);
  }
  const Value result = lane_by_lane(operation, {first, second})[0].value;
  if (notes_sums_ && of_filter && first.varies && second.varies) {
    sums_[result] = add(operation, {folded(first), folded(second)});
  }
  return result;
}

}  // namespace plait::passes
