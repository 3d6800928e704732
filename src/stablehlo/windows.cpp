// Primitives that combine elements: reductions, windows, products and convolutions.

#include <algorithm>
#include <limits>

#include "base/lists.h"
#include "stablehlo/writer.h"

namespace plait::stablehlo {
namespace {

/// Without it, accelerators round the operands of an `f32` product as far as they like.
std::string precision_for(DType dtype, ProductPrecision precision) {
  if (dtype != f64 && (dtype != f32 || precision == ProductPrecision::bf16_pass)) return "";
  const std::string_view level = dtype == f32 && precision == ProductPrecision::tf32 ? "HIGH" : "HIGHEST";
  return text(", precision_config = [#stablehlo<precision ", level, ">, #stablehlo<precision ", level, ">]");
}

bool is_unpadded(const ir::Window& window) {
  return window.low == Dims::filled(window.low.size(), 0) && window.high == window.low;
}

/// Whether elementwise ops on a window's taps make a short program.
bool is_small(const ir::Window& window) { return window.window.product() <= 9; }

/// Whether a reduction sums many rows, as a bias's gradient does.
bool sums_long_columns(const Operation& reduce, const Type& operand, const Type& result) {
  const Dims& axes = reduce.dims(Attr::axes);
  return reduce.combine() == Op::add && operand.dtype == f32 && axes == Dims::range(0, axes.size()) &&
         result.size() >= 8 && operand.size() >= 256 * result.size();
}

/// Whether each output of a convolution has few products, as in a first layer on grey images.
bool is_thin(const Operation& operation, const Values& operands, const Type& result) {
  const Shape& filter = operation.op == Op::conv_filter_grad ? result.shape : operands[1].shape();
  return operation.op != Op::conv_input_grad && operation.integer(Attr::groups) == 1 &&
         filter.product() <= 12 * filter.back();
}

}  // namespace

Value Writer::windowed(const Operation& operation, const Values& operands, const Type& result) {
  const Value& x = operands[0];
  if (operation.op == Op::window_choice) {
    const ir::Window window = ir::Window::of(operation);
    // Without the barrier, XLA would choose again for each element of the window.
    return is_small(window) ? apply(Op::barrier, {window_by_taps(operation, x)})
                            : window_choice(operation.combine(), window, x);
  }
  if (operation.op == Op::window_take || operation.op == Op::window_put) {
    const ir::Window window = ir::Window::of(operation);
    const Shape& whole = operation.op == Op::window_put ? result.shape : x.shape();
    if (whole.empty()) return select(with(Op::equal, operands[1], 0), x, constant(0, x.dtype()));
    if (operation.op == Op::window_take) return gather(x, 0, chosen_coordinates(window, operands[1]), result);
    if (is_unpadded(window) && window.window == window.strides && 2 * whole.size() <= max_rank) {
      return put_in_tiles(window, x, operands[1], whole);
    }
    if (is_small(window)) return put_by_taps(window, x, operands[1], whole);
    return scatter(Op::add, apply(ir::constant(0, x.dtype(), whole)), x, 0, chosen_coordinates(window, operands[1]));
  }

  // XLA's loops for a CPU are slow at both of these: they take one window, or one column, after another.
  if (target_.is_cpu && operation.op == Op::reduce_window && is_small(ir::Window::of(operation))) {
    return window_by_taps(operation, x);
  }
  if (target_.is_cpu && operation.op == Op::reduce && sums_long_columns(operation, x.type, result)) {
    const std::int64_t rows = x.type.size() / result.size();
    const Value matrix = apply(ir::reshape({rows, result.size()}), {x});
    return apply(ir::reshape(result.shape),
                 {apply(ir::dot({{0}, {0}}), {apply(ir::constant(1, f32, {rows})), matrix})});
  }

  const Value identity = constant(ir::identity_of(operation.combine(), x.dtype()), x.dtype());
  const std::string combine = combiner(operation.combine(), x.dtype());
  if (operation.op == Op::reduce) {
    return write("reduce", {x, identity}, result, "dimensions = " + array(operation.dims(Attr::axes)), {combine});
  }
  if (operation.op == Op::reduce_window) return reduce_windows(ir::Window::of(operation), {x}, {identity}, combine)[0];
  // XLA recognizes these windows, and computes them in about linear time.
  const std::int64_t axis = operation.integer(Attr::axis);
  const Dims ones = Dims::filled(result.rank(), 1);
  const Dims zeros = Dims::filled(result.rank(), 0);
  ir::Window prefixes{ones.with(axis, result.shape[axis]), ones, zeros.with(axis, result.shape[axis] - 1), zeros};
  if (operation.integer(Attr::reverse) != 0) std::swap(prefixes.low, prefixes.high);
  return reduce_windows(prefixes, {x}, {identity}, combine)[0];
}

Values Writer::reduce_windows(const ir::Window& window, const Values& operands, const Values& initial,
                              const std::string& combine) {
  const Shape& from = operands[0].shape();
  const Shape to = window.result_shape(from);
  const auto shaped = [&](const Shape& shape) {
    return detail::each(operands, [&](const Value& x) { return Type{x.dtype(), shape}; });
  };
  Dims covered;
  for (int axis = 0; axis < from.size(); ++axis) {
    if (window.window[axis] == from[axis]) covered.push_back(axis);
  }
  if (is_unpadded(window) && window.window.product() == from.at(covered).product() &&
      to.without(covered) == from.without(covered)) {
    // Windows over whole axes, as those of `argmax` are, run much faster as a plain reduction.
    const Values reduced = write_all("reduce", detail::join(operands, initial), shaped(from.without(covered)),
                                     "dimensions = " + array(covered), {combine});
    return detail::each(reduced, [&](const Value& x) { return apply(ir::reshape(to), {x}); });
  }
  return write_all("reduce_window", detail::join(operands, initial), shaped(to),
                   text("window_dimensions = ", array(window.window), ", window_strides = ", array(window.strides),
                        ", ", padding(window.low, window.high)),
                   {combine});
}

/// Each element gets a code: its padded coordinates, weighed by the strides within a window. Its position in any
/// window is then its code less that of the window's corner, so the winner's code is all that a reduction must find.
Value Writer::window_choice(Op combine, const ir::Window& window, const Value& x) {
  const Shape to = window.result_shape(x.shape());
  const Dims weights = row_major_strides(window.window);
  double largest = 0;
  for (int axis = 0; axis < to.size(); ++axis) {
    if (window.window[axis] > 1)
      largest += static_cast<double>(x.shape()[axis] + window.low[axis]) * static_cast<double>(weights[axis]);
  }
  const DType dtype = largest < std::numeric_limits<std::int32_t>::max() ? i32 : i64;
  Value codes = apply(ir::constant(0, dtype, x.shape()));
  Value corners = constant(0, dtype);
  for (int axis = 0; axis < to.size(); ++axis) {
    if (window.window[axis] == 1) continue;
    const Value padded = with(Op::add, apply(ir::iota(dtype, x.shape(), axis)), window.low[axis]);
    codes = apply(Op::add, {codes, with(Op::mul, padded, weights[axis])});
    corners = apply(Op::add,
                    {corners, with(Op::mul, apply(ir::iota(dtype, to, axis)), window.strides[axis] * weights[axis])});
  }

  const Type element{x.dtype(), {}};
  const Type code{dtype, {}};
  const std::string better = region({element, code, element, code}, [&](const Values& pairs) {
    const Value& a = pairs[0];
    const Value& b = pairs[2];
    const auto beats = [&](const Value& left, const Value& right) {
      const Value by_nan = apply(Op::bit_and, {compare("NE", left, left), compare("EQ", right, right)});
      return apply(Op::bit_or, {compare(combine == Op::max ? "GT" : "LT", left, right), by_nan});
    };
    const Value is_earlier = apply(Op::bit_and, {compare("LT", pairs[1], pairs[3]), apply(Op::bit_not, {beats(b, a)})});
    const Value wins = apply(Op::bit_or, {beats(a, b), is_earlier});
    return Values{select(wins, a, b), select(wins, pairs[1], pairs[3])};
  });
  const Values padded_with = {constant(ir::identity_of(combine, x.dtype()), x.dtype()),
                              constant(Scalar::highest(dtype), dtype)};
  const Value winner = reduce_windows(window, {x, codes}, padded_with, better)[1];
  return select(apply(Op::equal, {winner, padded_with[1]}), constant(Scalar::highest(i32), i32),
                cast(apply(Op::sub, {winner, corners}), i32));
}

/// One index for each axis. They are out of range where the choice is padding, or no position of a window.
Values Writer::chosen_coordinates(const ir::Window& window, const Value& choice) {
  const Dims weights = row_major_strides(window.window);
  Values coordinates;
  for (int axis = 0; axis < weights.size(); ++axis) {
    const std::int64_t reach = choice.shape()[axis] * window.strides[axis] + window.window[axis];
    const DType dtype = Scalar(reach).fits(i32) ? i32 : i64;
    const Value corner = with(Op::mul, apply(ir::iota(dtype, choice.shape(), axis)), window.strides[axis]);
    const Value within = cast(with(Op::rem, with(Op::div, choice, weights[axis]), window.window[axis]), dtype);
    coordinates.push_back(with(Op::sub, apply(Op::add, {corner, within}), window.low[axis]));
  }
  const Value is_position = with(Op::less, apply(ir::bitcast(u32), {choice}), window.window.product());
  coordinates[0] = select(is_position, coordinates[0], constant(-1, coordinates[0].dtype()));
  return coordinates;
}

/// Windows that lie side by side, as those of most pooling do, need no scatter.
Value Writer::put_in_tiles(const ir::Window& window, const Value& values, const Value& choice, const Shape& shape) {
  Shape tiles, within, covered, margin;
  for (int axis = 0; axis < shape.size(); ++axis) {
    tiles = tiles + Shape{values.shape()[axis], 1};
    within = within + Shape{1, window.window[axis]};
    covered.push_back(values.shape()[axis] * window.window[axis]);
    margin.push_back(shape[axis] - covered.back());
  }
  const Value positions = apply(ir::reshape(within), {apply(ir::iota(i32, {within.product()}, 0))});
  const Value chosen = apply(Op::equal, {apply(ir::reshape(tiles), {choice}), positions});
  const Value zero = constant(0, values.dtype());
  const Value placed = apply(ir::reshape(covered), {select(chosen, apply(ir::reshape(tiles), {values}), zero)});
  const Dims zeros = Dims::filled(shape.size(), 0);
  return apply(ir::pad(zeros, margin, zeros), {placed, zero});
}

Value Writer::contraction(const Operation& operation, const Values& operands, const Type& result) {
  if (operation.op != Op::dot) {
    // cuDNN has no convolution of integers.
    const bool by_taps = !is_floating(result.dtype) || (target_.is_cpu && is_thin(operation, operands, result));
    return by_taps ? convolution_by_taps(operation, operands, result) : convolution(operation, operands, result);
  }
  const ir::DotAxes axes = ir::DotAxes::of(operation);
  return write(
      "dot_general", operands, result,
      text("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = ", axes.lhs_batch,
           ", rhs_batching_dimensions = ", axes.rhs_batch, ", lhs_contracting_dimensions = ", axes.lhs_contract,
           ", rhs_contracting_dimensions = ", axes.rhs_contract, ">", precision_for(result.dtype, target_.precision)));
}

/// The transposes are convolutions too, in the forms that XLA hands to cuDNN's backward kernels.
Value Writer::convolution(const Operation& operation, Values operands, const Type& result) {
  auto [strides, low, high, dilations, groups] = ir::Convolution::of(operation);
  const int space = strides.size();
  const std::string_view axes = std::string_view("0, 1, 2, ").substr(0, 3 * space);
  std::string layout = text("[b, ", axes, "f]x[", axes, "i, o]->[b, ", axes, "f]");
  Dims input_dilations = Dims::filled(space, 1);
  std::int64_t batch_groups = 1;
  const auto span = [](std::int64_t count, std::int64_t step) { return (count - 1) * step + 1; };

  if (operation.op == Op::conv_input_grad) {
    const Shape filter = operands[1].shape();
    const Shape taps = filter.slice(0, space);
    // Padding beyond a filter's reach would turn negative below, which XLA's CPU kernels get wrong. So the gradient
    // of that padding is computed too, and cut off.
    Dims extra = Dims::filled(space + 2, 0);
    Shape larger = result.shape;
    for (int i = 0; i < space; ++i) {
      extra[1 + i] = std::max<std::int64_t>(low[i] + 1 - span(taps[i], dilations[i]), 0);
      larger[1 + i] += extra[1 + i];
      low[i] -= extra[1 + i];
    }
    if (larger != result.shape) {
      const Value whole = apply(operation.with(Attr::low, low).with(Attr::shape, larger), operands);
      return apply(ir::slice(extra, result.shape, Dims::filled(space + 2, 1)), {whole});
    }
    for (int i = 0; i < space; ++i) {
      high[i] = result.shape[1 + i] + low[i] - span(operands[0].shape()[1 + i], strides[i]);
      low[i] = span(taps[i], dilations[i]) - 1 - low[i];
    }
    if (groups > 1) {
      const Value split =
          apply(ir::reshape(taps + Shape{filter[space], groups, filter.back() / groups}), {operands[1]});
      const Value swapped = apply(ir::transpose(Dims::range(0, space) + Dims{space + 1, space, space + 2}), {split});
      operands[1] = apply(ir::reshape(taps + Shape{filter[space] * groups, filter.back() / groups}), {swapped});
    }
    operands[1] = apply(ir::reverse(Dims::range(0, space)), {operands[1]});
    std::swap(strides, input_dilations);
    layout = text("[b, ", axes, "f]x[", axes, "o, i]->[b, ", axes, "f]");
  } else if (operation.op == Op::conv_filter_grad) {
    for (int i = 0; i < space; ++i) {
      high[i] = span(result.shape[i], dilations[i]) + span(operands[1].shape()[1 + i], strides[i]) - 1 -
                operands[0].shape()[1 + i] - low[i];
    }
    std::swap(strides, dilations);
    std::swap(groups, batch_groups);
    layout = text("[f, ", axes, "b]x[i, ", axes, "o]->[", axes, "b, f]");
  }
  return write("convolution", operands, result,
               text("dimension_numbers = #stablehlo.conv<", layout, ">, window_strides = ", array(strides), ", ",
                    padding(low, high), ", lhs_dilation = ", array(input_dilations), ", rhs_dilation = ",
                    array(dilations), ", feature_group_count = ", groups, " : i64, batch_group_count = ", batch_groups,
                    " : i64", precision_for(result.dtype, target_.precision)));
}

}  // namespace plait::stablehlo
