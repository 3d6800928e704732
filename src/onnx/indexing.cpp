// Operators that read or replace parts of a tensor.

#include <algorithm>

#include "onnx/operators.h"
#include "plait/ops/ops.h"

namespace plait::onnx {
namespace {

/// Negative indices count from the end.
Tensor from_start(const Tensor& indices, std::int64_t size) { return where(indices < 0, indices + size, indices); }

/// The positions along `axis` of `shape`, shaped to broadcast against it.
Tensor positions(const Shape& shape, int axis) {
  return reshape(arange(shape[axis], i64), Dims::filled(shape.size(), 1).with(axis, shape[axis]));
}

Outputs slice_axes(const Call& call) {
  Value x = call.value(0);
  const Ints starts = call.ints_from("starts", 1).value();
  const Ints ends = call.ints_from("ends", 2).value();
  const Ints steps = call.has(4) ? call.host_ints(4) : Ints(starts.size(), 1);
  const Dims first = Dims::range(0, std::min<std::size_t>(starts.size(), x.rank()));
  const Dims axes = resolve_axes(call.ints_from("axes", 3).value_or(Ints(first.begin(), first.end())), x.shape());
  if (ends.size() != starts.size() || steps.size() != starts.size() || axes.size() != std::ssize(starts)) {
    fail("starts, ends, axes and steps must be equally long, and name axes of ", x.type());
  }
  for (int i = 0; i < axes.size(); ++i) {
    // Files use the extreme integers for "to the end".
    const std::int64_t reach = x.shape()[axes[i]] + 1;
    const auto held = [&](std::int64_t bound) { return std::clamp(bound, -reach, reach); };
    // Unlike Python, ONNX starts a backward slice from the first element if it is told to start before it.
    x = x.sliced(axes[i], slice(std::max(held(starts[i]), 1 - reach), held(ends[i]), held(steps[i])));
  }
  return x;
}

Outputs split_axis(const Call& call) {
  const Value& x = call.value(0);
  const std::int64_t size = x.shape()[call.axis()];
  const std::int64_t count = std::ssize(call.node.outputs);
  Ints even;
  for (std::int64_t i = 0, left = size; i < count; ++i)
    left -= even.emplace_back(std::min((size + count - 1) / count, left));
  const Ints lengths = call.ints_from("split", 1).value_or(even);
  if (std::ssize(lengths) != count) fail("split has ", lengths.size(), " entries for ", count, " outputs");
  return cut(x, call.axis(), lengths);
}

/// Known indices that reverse the order of equal runs, or the order within each, as rotary embeddings do to pairs, need
/// no lookups.
std::optional<Value> as_reversal(const Value& x, int axis, const Tensor& indices) {
  const std::int64_t size = x.shape()[axis];
  if (indices.shape() != Shape{size} || size == 0 || x.rank() == max_rank) return std::nullopt;
  const std::vector<std::int64_t> wanted = indices.to_vector<std::int64_t>();
  if (wanted[0] < 0 || wanted[0] >= size) return std::nullopt;
  for (const bool within : {true, false}) {
    const std::int64_t run = within ? wanted[0] + 1 : size - wanted[0];
    bool matches = size % run == 0;
    for (std::int64_t i = 0; matches && i < size; ++i)
      matches = wanted[i] == (within ? i / run * run + run - 1 - i % run : size - run - i / run * run + i % run);
    if (!matches) continue;
    const Shape shape = x.stored().shape();
    const int stored = x.stored_axis(axis);
    const Tensor runs =
        reshape(x.stored(), shape.slice(0, stored) + Shape{size / run, run} + shape.slice(stored + 1, shape.size()));
    return x.with(reshape(flip(runs, stored + (within ? 1 : 0)), shape));
  }
  return std::nullopt;
}

Outputs gather_slices(const Call& call) {
  const Value& x = call.value(0);
  const int axis = call.axis();
  if (const auto reversed = call.value(1).is_known() ? as_reversal(x, axis, call.value(1).host()) : std::nullopt)
    return *reversed;
  if (call.value(1).rank() > 0 || !call.value(1).is_known()) return take(call[0], call[1], axis);
  const std::int64_t size = x.shape()[axis];
  const std::int64_t index = call.host_integer(1);
  if (index < -size || index >= size) fail("the index ", index, " is outside axis ", axis, " of ", x.type());
  const std::int64_t start = index < 0 ? index + size : index;
  return x.sliced(axis, slice(start, start + 1)).squeezed({axis});
}

/// Full coordinates for the second input, which gives those along "axis" and otherwise stands for its own position.
Tensors element_coordinates(const Call& call) {
  const Shape shape = call.value(0).shape();
  const Tensor indices = call[1];
  if (indices.rank() != shape.size()) fail("the indices ", indices.type(), " must have the rank of ", shape);
  Tensors coordinates;
  for (int axis = 0; axis < shape.size(); ++axis) {
    coordinates.push_back(axis == call.axis() ? from_start(indices, shape[axis]) : positions(indices.shape(), axis));
  }
  return coordinates;
}

/// Coordinates for the second input, whose last axis holds those that follow the batch axes.
Tensors tuple_coordinates(const Call& call) {
  const Shape shape = call.value(0).shape();
  const Tensor indices = call[1];
  const std::int64_t batch = call.integer("batch_dims", 0);
  if (batch < 0 || batch >= indices.rank() || indices.shape(-1) > shape.size() - batch) {
    fail("the indices ", indices.type(), " with ", batch, " batch axes do not fit ", shape);
  }
  Tensors coordinates;
  for (int axis = 0; axis < batch; ++axis) {
    coordinates.push_back(positions(indices.shape().slice(0, indices.rank() - 1), axis));
  }
  for (const Tensor& each : unstack(indices, -1)) coordinates.push_back(from_start(each, shape[coordinates.size()]));
  return coordinates;
}

template <Tensors (*Coordinates)(const Call&)>
Outputs gather_at(const Call& call) {
  return gather(call[0], Coordinates(call));
}

template <Tensors (*Coordinates)(const Call&)>
Outputs scatter_at(const Call& call) {
  const std::string_view name = call.choice("reduction", {"none", "add", "mul", "max", "min"});
  const Combine combine = name == "none"  ? Combine::replace
                          : name == "add" ? Combine::add
                          : name == "mul" ? Combine::multiply
                          : name == "max" ? Combine::max
                                          : Combine::min;
  return scatter(call[0], Coordinates(call), call[2], 0, combine);
}

/// Writes new steps into a cache, at a place of its own for each row of the batch.
Outputs scatter_steps(const Call& call) {
  const int axis = call.axis();
  const Tensor cache = moveaxis(call[0], axis, 1);
  const Tensor update = moveaxis(call[1], axis, 1);
  const Shape grid = update.shape().slice(0, 2);
  Tensor steps = call.has(2) ? positions(grid, 1) + expand_dims(call[2], 1) : positions(grid, 1);
  if (call.choice("mode", {"linear", "circular"}) == "circular") steps %= cache.shape(1);
  return moveaxis(scatter(cache, {positions(grid, 0), steps}, update), 1, axis);
}

Outputs one_hot_axis(const Call& call) {
  const std::int64_t depth = call.host_integer(1);
  const Tensor indices = astype(call[0], i64);
  const Tensor hot =
      one_hot(call.node.opset < 11 ? indices : from_start(indices, depth), depth, boolean, OutOfRange::zero);
  return moveaxis(where(hot, call[2][1], call[2][0]), -1, call.integer("axis"));
}

Outputs triangle(const Call& call) {
  const Tensor x = call[0];
  const Tensor diagonals = arange(x.shape(-1), i64) - expand_dims(arange(x.shape(-2), i64), 1);
  const Tensor offset = call.has(1) ? reshape(call[1], {}) : zeros({}, i64);
  return where(call.flag("upper") ? diagonals >= offset : diagonals <= offset, x, zeros({}, x.dtype()));
}

Outputs reverse_sequences(const Call& call) {
  const Tensor x = call[0];
  const Tensor steps = positions(x.shape(), call.axis("time_axis"));
  const Tensor lengths = along_axis(call[1], x, call.axis("batch_axis"));
  const Tensor sources = where(steps < lengths, lengths - 1 - steps, steps);
  return take_along_axis(x, broadcast_to(sources, x.shape()), call.axis("time_axis"));
}

/// The row-major positions of the elements that are not zero.
Tensor nonzero_positions(const Tensor& known) {
  const std::vector<bool> flags = known.to_vector<bool>();
  Ints found;
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) found.push_back(i);
  }
  return tensor(found);
}

Outputs compress(const Call& call) {
  const Tensor kept = nonzero_positions(call.host(1));
  return call.has("axis") ? take(call[0], kept, call.axis()) : take(reshape(call[0], {call.value(0).size()}), kept);
}

Outputs nonzero(const Call& call) {
  const auto column = [](const Dims& sizes) { return expand_dims(tensor(Ints(sizes.begin(), sizes.end())), 1); };
  const Shape shape = call.value(0).shape();
  return floor_divide(nonzero_positions(call.host(0)), column(row_major_strides(shape))) % column(shape);
}

}  // namespace

Values cut(const Value& x, int axis, const Ints& lengths) {
  const std::int64_t size = x.shape()[axis];
  Values parts;
  std::int64_t start = 0;
  for (const std::int64_t length : lengths) {
    if (length < 0 || length > size - start) break;
    parts.push_back(x.sliced(axis, slice(start, start + length)));
    start += length;
  }
  if (parts.size() != lengths.size() || start != size) fail("the parts must add up to axis ", axis, " of ", x.type());
  return parts;
}

Operators indexing_operators() {
  return {
      {"Compress", compress, {1}},
      {"Gather", gather_slices},
      {"GatherElements", gather_at<element_coordinates>},
      {"GatherND", gather_at<tuple_coordinates>},
      {"NonZero", nonzero, {0}},
      {"OneHot", one_hot_axis, {1}},
      {"ReverseSequence", reverse_sequences},
      {"Scatter", scatter_at<element_coordinates>},
      {"ScatterElements", scatter_at<element_coordinates>},
      {"ScatterND", scatter_at<tuple_coordinates>},
      {"Slice", slice_axes, {1, 2, 3, 4}},
      {"Split", split_axis, {1}},
      {"TensorScatter", scatter_steps},
      {"Trilu", triangle},
  };
}

}  // namespace plait::onnx
