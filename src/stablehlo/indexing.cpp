// Primitives that move elements: padding, joining, dynamic slices, gathers, scatters and sorts.

#include <algorithm>
#include <limits>

#include "base/lists.h"
#include "stablehlo/writer.h"

namespace plait::stablehlo {
namespace {

/// `i32` where it will do, since some devices only emulate wider integers.
DType index_dtype(const Shape& shape) {
  return std::ranges::all_of(shape, [](std::int64_t size) { return Scalar(size).fits(i32); }) ? i32 : i64;
}

}  // namespace

/// Indices as StableHLO takes them.
struct Writer::Indices {
  /// The indices along a last axis. One that is out of range stays so.
  Value stacked;
  /// Where they are all in range.
  Value valid;
  /// The axes of the operand that are indexed, and the axes of the selection that are not.
  Dims indexed, whole;
};

Value Writer::indexing(const Operation& operation, const Values& operands, const Type& result) {
  const Value& x = operands[0];
  if (operation.op == Op::argsort) return argsort(operation, x, result);
  if (operation.op == Op::pad) {
    return write("pad", operands, result,
                 text("edge_padding_low = ", array(operation.dims(Attr::low)),
                      ", edge_padding_high = ", array(operation.dims(Attr::high)),
                      ", interior_padding = ", array(operation.dims(Attr::interior))));
  }
  const auto axis = static_cast<int>(operation.integer(Attr::axis));
  switch (operation.op) {
    case Op::concatenate: return write("concatenate", operands, result, text("dimension = ", axis, " : i64"));
    case Op::gather: return gather(x, axis, detail::rest(operands, 1), result);
    case Op::scatter: return scatter(operation.combine(), x, operands[1], axis, detail::rest(operands, 2));
    default: break;
  }
  const DType dtype = index_dtype(x.shape());
  Values starts(x.type.rank(), constant(0, dtype));
  starts[axis] =
      operands.back().dtype() == dtype ? operands.back() : clamped(operands.back(), 0, x.shape()[axis], dtype);
  const Values all = detail::join(detail::part(operands, 0, operands.size() - 1), starts);
  if (operation.op == Op::dynamic_update) return write("dynamic_update_slice", all, result);
  return write("dynamic_slice", all, result, "slice_sizes = " + array(result.shape));
}

/// An index of any integer dtype in `dtype`, which holds both bounds.
Value Writer::clamped(Value index, std::int64_t low, std::int64_t high, DType dtype) {
  if (is_signed_integer(index.dtype())) index = with(Op::max, index, low);
  if (Scalar(high).fits(index.dtype())) index = with(Op::min, index, high);
  return cast(index, dtype);
}

Writer::Indices Writer::places(const Shape& shape, int axis, const Values& indices) {
  Shape selected;
  for (const Value& index : indices) selected = broadcast_shapes("gather", selected, index.shape());
  const auto count = static_cast<int>(indices.size());
  Values columns;
  Value valid = constant(true, boolean);
  for (int i = 0; i < count; ++i) {
    const std::int64_t size = shape[axis + i];
    const Value index = clamped(indices[i], -1, size, index_dtype(shape));
    valid =
        apply(Op::bit_and, {valid, apply(Op::bit_and, {with(Op::not_equal, index, -1), with(Op::less, index, size)})});
    columns.push_back(
        spread(index, selected + Shape{1}, Dims::range(selected.size() - index.type.rank(), selected.size())));
  }
  return {count == 1 ? columns[0] : apply(ir::concatenate(selected.size()), columns), valid,
          Dims::range(axis, axis + count),
          Dims::range(0, axis) + Dims::range(axis + selected.size(), shape.size() - count + selected.size())};
}

Value Writer::gather(const Value& x, int axis, const Values& indices, const Type& result) {
  const auto [stacked, valid, indexed, whole] = places(x.shape(), axis, indices);
  Shape slice = x.shape();
  for (const std::int64_t each : indexed) slice[each] = 1;
  const Value taken = write("gather", {x, stacked}, result,
                            text("dimension_numbers = #stablehlo.gather<offset_dims = ", whole,
                                 ", collapsed_slice_dims = ", indexed, ", start_index_map = ", indexed,
                                 ", index_vector_dim = ", valid.type.rank(), ">, slice_sizes = ", array(slice)));
  // StableHLO clamps an index that is out of range.
  return select(spread(valid, result.shape, Dims::range(axis, axis + valid.type.rank())), taken,
                constant(0, result.dtype));
}

Value Writer::scatter(Op combine, const Value& x, const Value& updates, int axis, Values indices) {
  const int after = axis + static_cast<int>(indices.size());
  const Shape selected = updates.shape().slice(axis, updates.type.rank() - (x.type.rank() - after));
  if (combine == Op::select && selected.product() > 1) {
    // Devices apply updates in any order. So the last one for each place is found first, and the others are dropped.
    const DType dtype = index_dtype({selected.product()});
    const Value order = apply(ir::reshape(selected), {apply(ir::iota(dtype, {selected.product()}, 0))});
    const Value nothing = apply(ir::constant(-1, dtype, x.shape().slice(axis, after)));
    const Value last = gather(scatter(Op::max, nothing, order, 0, indices), 0, indices, order.type);
    const Value first = clamped(indices[0], -1, x.shape()[axis], index_dtype(x.shape()));
    indices[0] = select(apply(Op::equal, {last, order}), first, constant(-1, first.dtype()));
  }
  const auto [stacked, valid, indexed, whole] = places(x.shape(), axis, indices);
  return write("scatter", {x, stacked, updates}, x.type,
               text("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = ", whole,
                    ", inserted_window_dims = ", indexed, ", scatter_dims_to_operand_dims = ", indexed,
                    ", index_vector_dim = ", selected.size(), ">"),
               {combiner(combine, x.dtype())});
}

Value Writer::argsort(const Operation& operation, const Value& x, const Type& result) {
  const int rank = result.rank();
  Value keys = x;
  if (is_floating(x.dtype())) {
    // With one zero and one NaN, the total order of floats is the order that is wanted.
    keys = select(with(Op::equal, x, 0), constant(0, x.dtype()), x);
    keys = select(apply(Op::equal, {x, x}), keys, constant(std::numeric_limits<double>::quiet_NaN(), x.dtype()));
  }
  const Value positions = apply(ir::iota(i32, x.shape(), rank - 1));
  const std::string precedes =
      region({{x.dtype(), {}}, {x.dtype(), {}}, {i32, {}}, {i32, {}}}, [&](const Values& pair) {
        return Values{compare(operation.integer(Attr::reverse) != 0 ? "GT" : "LT", pair[0], pair[1], "TOTALORDER")};
      });
  const Values sorted = write_all("sort", {keys, positions}, {keys.type, positions.type},
                                  text("dimension = ", rank - 1, " : i64, is_stable = true"), {precedes});
  return apply(ir::slice(Dims::filled(rank, 0), result.shape, Dims::filled(rank, 1)), {sorted[1]});
}

}  // namespace plait::stablehlo
