// The transposes of the linear and bilinear primitives.

#include <algorithm>

#include "base/permutation.h"
#include "plait/ops/collectives.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "transforms/autodiff/rules.h"

namespace plait::detail {
namespace {

using ir::Attr;
using ir::Op;

/// `t`, whose axis i is to be axis `axes[i]`.
Tensor with_axes_at(const Tensor& t, const Dims& axes) {
  return std::ranges::is_sorted(axes) ? t : emit(ir::transpose(sorting_order(axes)), {t});
}

/// `t` may be wider than the values that it is the cotangent of.
Tensor zeros_beside(const Tensor& t, const Type& type) { return zeros_of({t.dtype(), type.shape}); }

/// Zeros of `shape` that hold the elements of `t`, from `starts` on and `strides` apart.
Tensor placed(const Tensor& t, const Shape& shape, const Dims& starts, const Dims& strides) {
  if (t.shape() == shape) return t;
  if (t.size() == 0) return zeros_of({t.dtype(), shape});
  Dims high = shape;
  Dims interior = strides;
  for (int i = 0; i < t.rank(); ++i) {
    interior[i] = t.shape()[i] > 1 ? strides[i] - 1 : 0;
    high[i] -= starts[i] + (t.shape()[i] - 1) * strides[i] + 1;
  }
  const Tensor zero = zeros_of({t.dtype(), {}});
  return emit(ir::pad(starts, high, interior), {t, zero});
}

Tensor part_of(const Tensor& t, const Dims& starts, const Shape& shape) {
  return t.shape() == shape ? t : emit(ir::slice(starts, shape, Dims::filled(t.rank(), 1)), {t});
}

Tensor transpose_pad(const Step& step, std::size_t operand, const Tensor& t) {
  const Shape& shape = step.operands[0].shape();
  if (operand == 1) {
    const Tensors mask_operands = {emit(ir::constant(false, boolean, shape)), scalar(true, boolean)};
    return sum_to(where(emit(step.operation, mask_operands), t, 0), {});
  }
  Dims strides = step.operation.dims(Attr::interior);
  for (std::int64_t& stride : strides) ++stride;
  return emit(ir::slice(step.operation.dims(Attr::low), shape, strides), {t});
}

Tensor transpose_concatenate(const Step& step, std::size_t operand, const Tensor& t) {
  const std::int64_t axis = step.operation.integer(Attr::axis);
  Dims starts = Dims::filled(t.rank(), 0);
  for (std::size_t i = 0; i < operand; ++i) starts[axis] += step.operands[i].shape()[axis];
  return part_of(t, starts, step.operands[operand].shape());
}

Tensor transpose_dynamic_update(const Step& step, std::size_t operand, const Tensor& t) {
  const Tensor& update = step.operands[1];
  const Tensor& start = step.operands[2];
  const std::int64_t axis = step.operation.integer(Attr::axis);
  if (operand == 1) return emit(ir::dynamic_slice(axis, update.shape()[axis]), {t, start});
  return emit(step.operation, Tensors{t, zeros_beside(t, update.type()), start});
}

/// Of the updates to one place only the last counts. A few are compared in pairs, and many scatter their numbers.
Tensor is_last_at_its_place(const Tensors& indices, const Shape& selected, const Shape& places) {
  const std::int64_t count = selected.product();
  const Tensor numbers = emit(ir::iota(i64, {count}, 0));
  const Tensors lists = each(indices, [&](const Tensor& index) { return flatten(broadcast_to(index, selected)); });
  if (count > places.product() / count) {
    const Tensor last = emit(ir::scatter(0, Op::select), join(Tensors{zeros_of({i64, places}), numbers}, lists));
    return emit(ir::gather(0), join(Tensors{last}, lists)) == numbers;
  }
  Tensor stays = numbers <= expand_dims(numbers, 1);
  for (const Tensor& list : lists) stays = stays || list != expand_dims(list, 1);
  return emit(ir::reduce(Op::min, {1}), {stays});
}

Tensor transpose_scatter(const Step& step, std::size_t operand, const Tensor& t) {
  const Tensors indices = rest(step.operands, 2);
  const Type& updates = step.operands[1].type();
  const bool replaces = step.operation.combine() == Op::select;
  if (operand == 0) return replaces ? emit(step.operation, join(Tensors{t, zeros_beside(t, updates)}, indices)) : t;

  const std::int64_t axis = step.operation.integer(Attr::axis);
  Tensor gathered = emit(ir::gather(axis), join(Tensors{t}, indices));
  if (!replaces) return gathered;
  const std::int64_t end = axis + std::ssize(indices);
  const int after = t.rank() - static_cast<int>(end);
  const Shape selected = updates.shape.slice(axis, updates.rank() - after);
  if (selected.product() <= 1) return gathered;
  const Tensor counts = is_last_at_its_place(indices, selected, t.shape().slice(axis, end));
  return where(reshape(counts, selected + Dims::filled(after, 1)), gathered, 0);
}

Tensor transpose_reduce(const Shape& shape, const Dims& axes, const Tensor& t) {
  Shape kept = shape;
  for (const std::int64_t axis : axes) kept[axis] = 1;
  return broadcast_to(axes == Dims::range(0, axes.size()) ? t : reshape(t, kept), shape);
}

/// For windows that neither overlap nor leave gaps: each element of `t`, repeated over its window.
Tensor repeated_over(const Dims& window, Tensor t) {
  for (int axis = 0; axis < t.rank(); ++axis) {
    if (window[axis] > 1) t = repeat(t, window[axis], axis);
  }
  return t;
}

/// Each element gets the sum of `t` over the windows that hold it, which is a sum over windows of `t` spaced out.
Tensor summed_back(const ir::Window& window, const Tensor& t) {
  const Dims ones = Dims::filled(t.rank(), 1);
  Shape spaced = t.shape();
  Dims margin = window.window;
  for (int i = 0; i < t.rank(); ++i) {
    spaced[i] = (spaced[i] - 1) * window.strides[i] + 1;
    --margin[i];
  }
  const Tensor apart = placed(t, spaced, Dims::filled(t.rank(), 0), window.strides);
  return emit(ir::reduce_window(Op::add, {window.window, ones, margin, margin}), {apart});
}

Tensor transpose_window_sum(const ir::Window& window, const Shape& shape, const Tensor& t) {
  if (t.size() == 0) return zeros_of({t.dtype(), shape});
  // This starts where the padding does, and ends with the last window, which may be before the operand ends.
  const Tensor covered = window.window == window.strides ? repeated_over(window.window, t) : summed_back(window, t);
  Shape reached = shape;
  for (int i = 0; i < t.rank(); ++i)
    reached[i] = std::clamp<std::int64_t>(covered.shape()[i] - window.low[i], 0, shape[i]);
  return placed(part_of(covered, window.low, reached), shape, Dims::filled(t.rank(), 0), Dims::filled(t.rank(), 1));
}

Tensor transpose_dot(const Step& step, std::size_t operand, const Tensor& t) {
  const ir::DotAxes axes = ir::DotAxes::of(step.operation);
  const Dims lhs_free = axes.lhs_free(step.operands[0].rank());
  const Dims rhs_free = axes.rhs_free(step.operands[1].rank());
  const Dims t_batch = Dims::range(0, axes.lhs_batch.size());
  const int rhs_start = t_batch.size() + lhs_free.size();

  struct Side {
    Dims batch, contract, free, free_in_t;
  };
  const Side lhs{axes.lhs_batch, axes.lhs_contract, lhs_free, Dims::range(t_batch.size(), rhs_start)};
  const Side rhs{axes.rhs_batch, axes.rhs_contract, rhs_free, Dims::range(rhs_start, t.rank())};
  const Side& own = operand == 0 ? lhs : rhs;
  const Side& other = operand == 0 ? rhs : lhs;
  const Tensor& factor = step.operands[1 - operand];

  // The contracted axes come out in the order that the other operand has them. Of the two ways round, take the one
  // that needs no transpose afterwards, if either does.
  const Dims contracted = own.contract.at(sorting_order(other.contract));
  if (std::ranges::is_sorted(own.batch + contracted + own.free)) {
    return emit(ir::dot({other.free, other.free_in_t, other.batch, t_batch}), {factor, t});
  }
  const Tensor product = emit(ir::dot({other.free_in_t, other.free, t_batch, other.batch}), {t, factor});
  return with_axes_at(product, own.batch + own.free + contracted);
}

/// The three convolutions each give one of input, filter and output from the other two.
Tensor transpose_conv(const Step& step, std::size_t operand, const Tensor& t) {
  enum Role : std::uint8_t { input, filter, output };
  const Op op = step.operation.op;
  const Role first = op == Op::conv_input_grad ? output : input;
  const Role second = op == Op::conv_filter_grad ? output : filter;
  Tensors by_role(3, t);
  by_role[first] = step.operands[0];
  by_role[second] = step.operands[1];

  const ir::Convolution convolution = ir::Convolution::of(step.operation);
  const Shape& shape = step.operands[operand].shape();
  switch (operand == 0 ? first : second) {
    case input: return emit(ir::conv_input_grad(convolution, shape), {by_role[output], by_role[filter]});
    case filter: return emit(ir::conv_filter_grad(convolution, shape), {by_role[input], by_role[output]});
    default: return emit(ir::conv(convolution), {by_role[input], by_role[filter]});
  }
}

}  // namespace

Tensor transposed(const Step& step, std::size_t operand, const Tensor& t) {
  const ir::Operation& operation = step.operation;
  const Tensors& x = step.operands;
  const Type& type = x[operand].type();
  if (operation.op == Op::convert) return emit(ir::convert(type.dtype), {t});
  switch (operation.op) {
    case Op::barrier: return t;
    case Op::reshape: return emit(ir::reshape(type.shape), {t});
    case Op::broadcast: return sum_to(t, type.shape);
    case Op::transpose: return with_axes_at(t, operation.dims(Attr::axes));
    case Op::slice: return placed(t, type.shape, operation.dims(Attr::starts), operation.dims(Attr::strides));
    case Op::reverse:
    case Op::all_reduce: return emit(operation, {t});
    case Op::pad: return transpose_pad(step, operand, t);
    case Op::concatenate: return transpose_concatenate(step, operand, t);
    case Op::dynamic_slice:
      return emit(ir::dynamic_update(operation.integer(Attr::axis)), Tensors{zeros_beside(t, type), t, x[1]});
    case Op::dynamic_update: return transpose_dynamic_update(step, operand, t);
    case Op::gather:
      return emit(ir::scatter(operation.integer(Attr::axis), Op::add),
                  join(Tensors{zeros_beside(t, type), t}, rest(x, 1)));
    case Op::scatter: return transpose_scatter(step, operand, t);
    case Op::reduce: return transpose_reduce(type.shape, operation.dims(Attr::axes), t);
    case Op::cumulative: return emit(operation.with(Attr::reverse, 1 - operation.integer(Attr::reverse)), {t});
    case Op::reduce_window: return transpose_window_sum(ir::Window::of(operation), type.shape, t);
    case Op::window_take: return emit(ir::window_put(ir::Window::of(operation), type.shape), {t, x[1]});
    case Op::window_put: return emit(ir::window_take(ir::Window::of(operation)), {t, x[1]});
    case Op::dot: return transpose_dot(step, operand, t);
    case Op::conv:
    case Op::conv_input_grad:
    case Op::conv_filter_grad: return transpose_conv(step, operand, t);
    case Op::all_gather: return emit(ir::gather(0), Tensors{all_sum(t), replica_id()});
    case PLAIT_ELEMENTWISE:
    case PLAIT_FAMILY(source):
    case PLAIT_OPAQUE:
    case Op::stop_gradient:
    case Op::argsort:
    case Op::window_choice:
    case Op::replica_id: break;
  }
  fail(operation.op, " has no transpose");
}

}  // namespace plait::detail
