#include "plait/ops/manipulation.h"

#include <algorithm>

#include "ops/axes.h"
#include "ops/composite.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"

namespace plait {

namespace {

using detail::emit;
using detail::narrow;
using detail::resolve_axes;
using detail::with_new_axis;
using detail::with_shape;

Tensor transposed(const Tensor& x, const Dims& order) {
  return std::is_sorted(order.begin(), order.end()) ? x : emit(ir::transpose(order), {x});
}

/// Positions among the axes of a result that has `added` more of them than `x`.
Dims resolve_new_axes(std::string_view op, const Dims& axes, const Tensor& x) {
  const int rank = x.rank() + axes.size();
  for (const std::int64_t axis : axes) {
    if (axis < -rank || axis >= rank) {
      fail(op, ": a new axis of ", x.shape(), " must be from ", -rank, " to ", rank - 1, ", but is ", axis);
    }
  }
  return resolve_axes(op, axes, Dims::filled(rank, 1));
}

Tensor join(std::string_view op, const std::vector<Tensor>& tensors, int axis) {
  const DType dtype = detail::promote(op, tensors);
  if (tensors.size() == 1) return tensors.front();
  std::vector<Tensor> parts;
  parts.reserve(tensors.size());
  for (const Tensor& x : tensors) parts.push_back(astype(x, dtype));
  return emit(ir::concatenate(axis), parts);
}

/// Multiplies the size of `axis` by `count`, with the copies on a new axis at `position`, just before or after it.
Tensor multiply_axis(std::string_view op, const Tensor& x, int axis, int position, std::int64_t count) {
  if (count < 0) fail(op, ": a count must not be negative, but is ", count);
  if (count == 1) return x;
  const Shape spread = with_new_axis(x.shape(), position, count);
  check_shape(op, spread);
  const Tensor copies = broadcast_to(with_shape(x, spread.with(position, 1)), spread);
  return with_shape(copies, x.shape().with(axis, x.shape()[axis] * count));
}

Tensor rotated(const Tensor& x, std::int64_t shift, std::int64_t axis) {
  const std::int64_t size = x.shape()[axis];
  if (size == 0 || shift % size == 0) return x;
  const std::int64_t tail = (shift % size + size) % size;
  return concat({narrow(x, axis, size - tail, tail), narrow(x, axis, 0, size - tail)}, axis);
}

struct Margins {
  Dims low, high;
};

Margins margins_for(const Tensor& x, const std::vector<Margin>& given) {
  if (given.size() != 1 && std::ssize(given) != x.rank()) {
    fail("pad: ", x.shape(), " needs one margin, or one for each axis, but got ", given.size());
  }
  Margins margins;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [low, high] = given[given.size() == 1 ? 0 : axis];
    if (low < 0 || high < 0) fail("pad: margins must not be negative, but got ", Dims{low, high}, "; to crop, slice");
    for (const std::int64_t amount : {low, high}) check_shape("pad", x.shape().with(axis, amount));
    margins.low.push_back(low);
    margins.high.push_back(high);
  }
  return margins;
}

/// The elements of an axis of `size` that stand at positions beyond its ends.
Tensor folded(const Tensor& positions, std::int64_t size, PadMode mode) {
  if (mode == PadMode::edge || size == 1) return clip(positions, 0, size - 1);
  if (mode == PadMode::wrap) return positions % size;
  const std::int64_t period = mode == PadMode::reflect ? 2 * size - 2 : 2 * size;
  const Tensor phase = positions % period;
  return minimum(phase, (mode == PadMode::reflect ? period : period - 1) - phase);
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  const auto refuse = [&](std::string_view reason) {
    fail("reshape: ", x.type(), " cannot become ", shape, ": ", reason);
  };
  Shape sizes = shape;
  std::int64_t* const open = std::find(sizes.begin(), sizes.end(), -1);
  if (open != sizes.end()) *open = 1;
  if (sizes.contains(-1)) refuse("only one size may be -1");
  check_shape("reshape", sizes);
  if (open != sizes.end()) {
    if (sizes.product() == 0) refuse("beside a size of 0, -1 could be anything");
    *open = x.size() / sizes.product();
  }
  if (sizes.product() != x.size()) refuse(detail::text("it has ", x.size(), " elements"));
  return with_shape(x, sizes);
}

Tensor flatten(const Tensor& x, std::int64_t first, std::int64_t last) {
  const Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  const int begin = resolve_axis("flatten", first, shape);
  const int end = resolve_axis("flatten", last, shape) + 1;
  if (begin >= end) fail("flatten: axis ", first, " of ", shape, " comes after axis ", last);
  return with_shape(x,
                    shape.slice(0, begin) + Dims{shape.slice(begin, end).product()} + shape.slice(end, shape.size()));
}

Tensor expand_dims(const Tensor& x, const Axes& axes) {
  if (axes.is_all()) fail("expand_dims: name the new axes rather than none");
  const Dims added = detail::ascending(resolve_new_axes("expand_dims", axes.list(), x));
  Shape shape = x.shape();
  for (const std::int64_t axis : added) shape = with_new_axis(shape, axis, 1);
  return with_shape(x, shape);
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  Dims dropped;
  for (const std::int64_t axis : resolve_axes("squeeze", axes, x.shape())) {
    if (x.shape()[axis] == 1) {
      dropped.push_back(axis);
    } else if (!axes.is_all()) {
      fail("squeeze: axis ", axis, " of ", x.shape(), " must have size 1");
    }
  }
  return with_shape(x, x.shape().without(dropped));
}

Tensor permute_dims(const Tensor& x, const Dims& axes) {
  if (axes.size() != x.rank()) fail("permute_dims: ", axes, " must name each axis of ", x.shape(), " once");
  return transposed(x, resolve_axes("permute_dims", axes, x.shape()));
}

Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination) {
  const Dims from = resolve_axes("moveaxis", source, x.shape());
  const Dims to = resolve_axes("moveaxis", destination, x.shape());
  if (from.size() != to.size()) fail("moveaxis: the sources ", from, " and destinations ", to, " must be equally many");
  const Dims every = Dims::range(0, x.rank());
  const Dims sources = from + every.without(from);
  const Dims places = to + every.without(to);
  Dims order = every;
  for (int i = 0; i < x.rank(); ++i) order[places[i]] = sources[i];
  return transposed(x, order);
}

Tensor swapaxes(const Tensor& x, std::int64_t a, std::int64_t b) {
  Dims order = Dims::range(0, x.rank());
  std::swap(order[resolve_axis("swapaxes", a, x.shape())], order[resolve_axis("swapaxes", b, x.shape())]);
  return transposed(x, order);
}

Tensor matrix_transpose(const Tensor& x) {
  detail::check_min_rank("matrix_transpose", x, 2);
  return swapaxes(x, -2, -1);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  check_shape("broadcast_to", shape);
  detail::check_broadcasts_to("broadcast_to", x.shape(), shape);
  return x.size() == shape.product() ? with_shape(x, shape) : emit(ir::broadcast(shape), {x});
}

std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& tensors) {
  Shape shape;
  for (const Tensor& x : tensors) shape = broadcast_shapes("broadcast_arrays", shape, x.shape());
  std::vector<Tensor> results = tensors;
  for (Tensor& x : results) x = broadcast_to(x, shape);
  return results;
}

Tensor concat(const std::vector<Tensor>& tensors, std::optional<std::int64_t> axis) {
  if (!axis || tensors.empty()) {
    std::vector<Tensor> flat = tensors;
    for (Tensor& x : flat) x = flatten(x);
    return join("concat", flat, 0);
  }
  const Shape& first = tensors.front().shape();
  const int along = resolve_axis("concat", *axis, first);
  for (const Tensor& x : tensors) {
    if (x.rank() != first.size() || x.shape().with(along, first[along]) != first) {
      fail("concat: shapes may differ only in axis ", along, ", but got ", first, " and ", x.shape());
    }
  }
  return join("concat", tensors, along);
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t axis) {
  if (tensors.empty()) fail("stack: there must be at least one tensor");
  const Shape& shape = tensors.front().shape();
  const auto along = static_cast<int>(resolve_new_axes("stack", {axis}, tensors.front())[0]);
  std::vector<Tensor> layers = tensors;
  for (Tensor& x : layers) {
    if (x.shape() != shape) fail("stack: the shapes must be equal, but got ", shape, " and ", x.shape());
    x = with_shape(x, with_new_axis(shape, along, 1));
  }
  return join("stack", layers, along);
}

std::vector<Tensor> unstack(const Tensor& x, std::int64_t axis) {
  const int along = resolve_axis("unstack", axis, x.shape());
  std::vector<Tensor> layers(x.shape()[along]);
  for (std::int64_t i = 0; i < std::ssize(layers); ++i) layers[i] = squeeze(narrow(x, along, i, 1), along);
  return layers;
}

std::vector<Tensor> split(const Tensor& x, std::int64_t count, std::int64_t axis) {
  const int along = resolve_axis("split", axis, x.shape());
  if (count < 1 || x.shape()[along] % count != 0) {
    fail("split: axis ", along, " of ", x.shape(), " does not divide into ", count, " equal parts; use slices");
  }
  const std::int64_t size = x.shape()[along] / count;
  std::vector<Tensor> parts(count);
  for (std::int64_t i = 0; i < count; ++i) parts[i] = narrow(x, along, i * size, size);
  return parts;
}

Tensor flip(const Tensor& x, const Axes& axes) {
  const Dims flipped = detail::ascending(resolve_axes("flip", axes, x.shape()));
  return flipped.empty() ? x : emit(ir::reverse(flipped), {x});
}

Tensor roll(const Tensor& x, std::int64_t shift, const Axes& axes) {
  if (axes.is_all()) return with_shape(rotated(flatten(x), shift, 0), x.shape());
  return roll(x, Dims::filled(axes.list().size(), shift), axes);
}

Tensor roll(const Tensor& x, const Dims& shifts, const Axes& axes) {
  const Dims along = resolve_axes("roll", axes, x.shape());
  if (shifts.size() != along.size()) fail("roll: the shifts ", shifts, " and axes ", along, " must be equally many");
  return detail::composite("roll", x, {shifts, along}, [&](Tensor result) {
    for (int i = 0; i < along.size(); ++i) result = rotated(result, shifts[i], along[i]);
    return result;
  });
}

Tensor repeat(const Tensor& x, std::int64_t count, std::optional<std::int64_t> axis) {
  if (!axis) return multiply_axis("repeat", flatten(x), 0, 1, count);
  const int along = resolve_axis("repeat", *axis, x.shape());
  return multiply_axis("repeat", x, along, along + 1, count);
}

Tensor repeat(const Tensor& x, const std::vector<std::int64_t>& counts, std::optional<std::int64_t> axis) {
  if (counts.size() == 1) return repeat(x, counts.front(), axis);
  if (!axis) return repeat(flatten(x), counts, 0);
  const int along = resolve_axis("repeat", *axis, x.shape());
  const std::int64_t size = x.shape()[along];
  if (std::ssize(counts) != size)
    fail("repeat: ", size, " elements need 1 count or ", size, ", but got ", counts.size());
  std::int64_t total = 0;
  for (const std::int64_t count : counts) {
    if (count < 0) fail("repeat: a count must not be negative, but is ", count);
    total += std::min(count, INT64_MAX - total);
  }
  check_shape("repeat", x.shape().with(along, total));
  const Tensor sources = make_tensor({i64, {total}}, [&](void* elements) {
    auto* next = static_cast<std::int64_t*>(elements);
    for (std::int64_t i = 0; i < size; ++i) next = std::fill_n(next, counts[i], i);
  });
  return gather(x, {sources}, along, OutOfRange::zero);
}

Tensor tile(const Tensor& x, const Dims& counts) {
  const int rank = std::max(x.rank(), counts.size());
  const Dims each = Dims::filled(rank - counts.size(), 1) + counts;
  Tensor result = with_shape(x, Dims::filled(rank - x.rank(), 1) + x.shape());
  for (int axis = rank - 1; axis >= 0; --axis) result = multiply_axis("tile", result, axis, axis, each[axis]);
  return result;
}

Tensor pad(const Tensor& x, const std::vector<Margin>& margins, Operand fill) {
  const auto [low, high] = margins_for(x, margins);
  const Tensor value = detail::as_element("pad", fill, x.dtype());
  if (value.rank() != 0) fail("pad: the fill must be a scalar, but is ", value.type());
  const Dims nothing = Dims::filled(x.rank(), 0);
  return low == nothing && high == nothing ? x : emit(ir::pad(low, high, nothing), {x, value});
}

Tensor pad(const Tensor& x, const std::vector<Margin>& margins, PadMode mode) {
  const Margins amounts = margins_for(x, margins);
  return detail::composite("pad", x, {amounts.low, amounts.high, {static_cast<int>(mode)}}, [&](Tensor result) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const std::int64_t size = x.shape()[axis];
      const std::int64_t end = size + amounts.high[axis];
      if (amounts.low[axis] == 0 && end == size) continue;
      if (size == 0) fail("pad: axis ", axis, " of ", x.shape(), " has no elements to repeat; pad with a constant");
      const Tensor positions = arange(-amounts.low[axis], end, detail::position_dtype(2 * (amounts.low[axis] + end)));
      result = gather(result, {folded(positions, size, mode)}, axis, OutOfRange::zero);
    }
    return result;
  });
}

}  // namespace plait
