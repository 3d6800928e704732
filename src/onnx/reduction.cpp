// Operators over whole axes.

#include "onnx/operators.h"
#include "plait/ops/ops.h"

namespace plait::onnx {
namespace {

/// Reduces `x` over `axes`, which stay with size 1. The dtype may be wider than that of `x`.
using Reducer = Tensor (*)(const Tensor& x, const Dims& axes);

Value reduced(const Value& x, const Dims& axes, Reducer reducer) {
  return x.with(astype(reducer(x.stored(), x.stored_axes(axes)), x.dtype()));
}

/// `f32` would round large integers.
Tensor as_floats(const Tensor& x) { return is_floating(x.dtype()) ? x : astype(x, f64); }

Tensor total(const Tensor& x, const Dims& axes) { return sum(x, axes, keepdims); }
Tensor product(const Tensor& x, const Dims& axes) { return prod(x, axes, keepdims); }
Tensor average(const Tensor& x, const Dims& axes) { return mean(as_floats(x), axes, keepdims); }
Tensor total_size(const Tensor& x, const Dims& axes) { return total(abs(x), axes); }
Tensor total_square(const Tensor& x, const Dims& axes) { return total(square(x), axes); }
Tensor length(const Tensor& x, const Dims& axes) { return vector_norm(as_floats(x), axes, keepdims); }
Tensor log_total(const Tensor& x, const Dims& axes) { return log(total(as_floats(x), axes)); }
Tensor log_total_exp(const Tensor& x, const Dims& axes) { return logsumexp(as_floats(x), axes, keepdims); }

/// ONNX gives an empty axis the value that changes no maximum or minimum.
Tensor for_empty(const Tensor& x, const Dims& axes, Scalar value) {
  Shape shape = x.shape();
  for (const std::int64_t axis : axes) shape[axis] = 1;
  return full(shape, value, x.dtype());
}
Tensor largest(const Tensor& x, const Dims& axes) {
  return x.size() == 0 ? for_empty(x, axes, Scalar::lowest(x.dtype())) : max(x, axes, keepdims);
}
Tensor smallest(const Tensor& x, const Dims& axes) {
  return x.size() == 0 ? for_empty(x, axes, Scalar::highest(x.dtype())) : min(x, axes, keepdims);
}

template <Reducer Function>
Outputs reduce(const Call& call) {
  const Value& x = call.value(0);
  Dims axes = resolve_axes(call.ints_from("axes", 1).value_or(Ints()), x.shape());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = Dims::range(0, x.rank());
  const Value y = reduced(x, axes, Function);
  return call.flag("keepdims") ? y : y.squeezed(axes);
}

Dims space_of(const Value& x) { return channels_last(x.rank()).slice(1, x.rank() - 1); }

template <Reducer Function>
Outputs pool_globally(const Call& call) {
  return reduced(call.value(0), space_of(call.value(0)), Function);
}

Outputs pool_norm_globally(const Call& call) {
  const Value& x = call.value(0);
  return x.with(vector_norm(x.stored(), x.stored_axes(space_of(x)), keepdims, call.integer("p")));
}

template <Tensor (*Find)(const Tensor&, std::optional<std::int64_t>, KeepDims)>
Outputs position(const Call& call) {
  const Value& x = call.value(0);
  const int axis = x.stored_axis(call.axis());
  const Tensor all = x.stored();
  const Tensor found = call.flag("select_last_index") ? all.shape(axis) - 1 - Find(flip(all, axis), axis, keepdims)
                                                      : Find(all, axis, keepdims);
  const Value y = x.with(astype(found, i64));
  return call.flag("keepdims") ? y : y.squeezed({call.axis()});
}

/// Before opset 13, the softmax family takes all axes from "axis" on as one.
Dims softmax_axes(const Call& call) {
  return Dims::range(call.axis(), call.node.opset < 13 ? call.value(0).rank() : call.axis() + 1);
}

template <Tensor (*Function)(const Tensor&, const Axes&)>
Outputs normalize(const Call& call) {
  const Value& x = call.value(0);
  return x.with(Function(x.stored(), x.stored_axes(softmax_axes(call))));
}

Outputs hardmax(const Call& call) {
  const int axis = call.axis();
  const Tensor x = flatten(call[0], axis, softmax_axes(call).back());
  return reshape(moveaxis(one_hot(argmax(x, axis), x.shape(axis), x.dtype(), OutOfRange::zero), -1, axis),
                 call.value(0).shape());
}

Outputs normalize_length(const Call& call) {
  const Value& x = call.value(0);
  const Tensor norm = vector_norm(x.stored(), x.stored_axis(call.axis()), keepdims, call.integer("p"));
  return x.with(x.stored() / where(norm == 0, 1, norm));
}

template <Tensor (*Function)(const Tensor&, std::int64_t, CumulativeOptions)>
Outputs accumulate(const Call& call) {
  const Tensor x = moveaxis(call[0], call.host_integer(1), -1);
  const bool reverse = call.flag("reverse");
  Tensor y = Function(x, -1, {.reverse = reverse, .include_initial = call.flag("exclusive")});
  if (call.flag("exclusive")) y = y[{ellipsis, reverse ? slice(1) : slice(none, -1)}];
  return moveaxis(astype(y, x.dtype()), -1, call.host_integer(1));
}

Outputs extremes(const Call& call) {
  const Tensor x = call[0];
  const std::int64_t count = call.has(1) ? call.host_integer(1) : call.integer("k");
  // Inverting the bits turns the order of integers round without overflow.
  const Tensor ranked = call.integer("largest", 1) != 0 ? x : is_floating(x.dtype()) ? -x : ~x;
  const Tensor indices = top_k(ranked, count, call.axis()).indices;
  return Values{take_along_axis(x, indices, call.axis(), OutOfRange::zero), astype(indices, i64)};
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ArgMax", position<argmax>},
      {"ArgMin", position<argmin>},
      {"CumProd", accumulate<cumulative_prod>, {1}},
      {"CumSum", accumulate<cumulative_sum>, {1}},
      {"GlobalAveragePool", pool_globally<average>},
      {"GlobalLpPool", pool_norm_globally},
      {"GlobalMaxPool", pool_globally<largest>},
      {"Hardmax", hardmax},
      {"LogSoftmax", normalize<log_softmax>},
      {"LpNormalization", normalize_length},
      {"ReduceL1", reduce<total_size>, {1}},
      {"ReduceL2", reduce<length>, {1}},
      {"ReduceLogSum", reduce<log_total>, {1}},
      {"ReduceLogSumExp", reduce<log_total_exp>, {1}},
      {"ReduceMax", reduce<largest>, {1}},
      {"ReduceMean", reduce<average>, {1}},
      {"ReduceMin", reduce<smallest>, {1}},
      {"ReduceProd", reduce<product>, {1}},
      {"ReduceSum", reduce<total>, {1}},
      {"ReduceSumSquare", reduce<total_square>, {1}},
      {"Softmax", normalize<softmax>},
      {"TopK", extremes, {1}},
  };
}

}  // namespace plait::onnx
