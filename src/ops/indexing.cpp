#include "plait/ops/indexing.h"

#include <algorithm>

#include "ops/axes.h"
#include "ops/bounds.h"
#include "ops/promotion.h"
#include "plait/ops/creation.h"
#include "plait/ops/dtypes.h"
#include "plait/ops/manipulation.h"
#include "tensor/emit.h"

namespace plait {

namespace {

using detail::Access;
using detail::Bounds;
using detail::emit;
using detail::with_shape;
using ir::Op;

Op primitive_of(Combine combine) {
  constexpr Op primitives[] = {Op::select, Op::add, Op::mul, Op::max, Op::min};
  return primitives[static_cast<int>(combine)];
}

/// The shape that `gather` gives.
Shape gathered_shape(std::string_view op, const Shape& shape, const std::vector<Tensor>& indices, int axis) {
  const std::int64_t end = axis + std::ssize(indices);
  if (indices.empty() || end > shape.size()) {
    fail(op, ": from axis ", axis, ", ", shape, " takes 1 to ", shape.size() - axis, " indices, but got ",
         indices.size());
  }
  Shape common;
  for (const Tensor& index : indices) {
    detail::check_integer(op, "indices", index);
    common = broadcast_shapes(op, common, index.shape());
  }
  return shape.slice(0, axis) + common + shape.slice(end, shape.size());
}

/// `values`, ready to be stored over a part of `x` that has `shape`.
Tensor fitted(std::string_view op, const Operand& values, const Tensor& x, const Shape& shape) {
  detail::check_broadcasts_to(op, detail::shape_of(values), shape);
  return broadcast_to(detail::as_element(op, values, x.dtype()), shape);
}

std::vector<Tensor> positions_of(std::vector<Tensor> indices, const Shape& shape, int axis, const Bounds& bounds) {
  for (Tensor& index : indices) index = bounds.positions(index, axis, shape[axis]), ++axis;
  return indices;
}

Tensor gather_at(const Tensor& x, std::vector<Tensor> positions, int axis) {
  positions.insert(positions.begin(), x);
  return emit(ir::gather(axis), positions);
}

/// A number that is added or multiplied must not be rounded first.
DType dtype_to_combine_in(const Tensor& x, const Operand& values, Combine combine) {
  const bool computes = is_floating(x.dtype()) && (combine == Combine::add || combine == Combine::multiply);
  return computes ? detail::dtype_holding(values, x.dtype()) : x.dtype();
}

Tensor scatter_as(std::string_view op, const Tensor& x, const std::vector<Tensor>& indices, const Operand& updates,
                  int axis, Combine combine) {
  std::vector<Tensor> operands = {x, fitted(op, updates, x, gathered_shape(op, x.shape(), indices, axis))};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return emit(ir::scatter(axis, primitive_of(combine)), operands);
}

/// Evenly spaced elements of one axis.
struct Cut {
  int axis = 0;
  std::int64_t start = 0, count = 0, step = 1;
  /// Stands in for `start` if it is defined.
  Tensor dynamic_start;
};

Cut cut_of(const Slice& range, int axis, std::int64_t size) {
  if (range.step == 0) fail("index: the step of a slice must not be 0");
  const std::int64_t step = std::clamp(range.step, -size - 1, size + 1);
  const std::int64_t first = step > 0 ? 0 : size - 1;
  const std::int64_t past = step > 0 ? size : -1;
  const auto bound = [&](std::int64_t given) {
    return std::clamp(given < 0 ? given + size : given, std::min(first, past), std::max(first, past));
  };
  const std::int64_t start = range.start ? bound(*range.start) : first;
  const std::int64_t stop = range.stop ? bound(*range.stop) : past;
  const std::int64_t count = (stop - start + step + (step > 0 ? -1 : 1)) / step;
  if (count <= 0) return {axis, 0, 0};
  return {axis, start, count, count == 1 ? 1 : step};
}

Tensor read(const Tensor& x, std::span<const Cut> cuts) {
  Dims starts = Dims::filled(x.rank(), 0);
  Dims strides = Dims::filled(x.rank(), 1);
  Shape shape = x.shape();
  Dims reversed;
  Tensor part = x;
  for (const Cut& cut : cuts) {
    shape[cut.axis] = cut.count;
    if (cut.dynamic_start.defined()) part = emit(ir::dynamic_slice(cut.axis, cut.count), {part, cut.dynamic_start});
    starts[cut.axis] = cut.step > 0 ? cut.start : cut.start + (cut.count - 1) * cut.step;
    strides[cut.axis] = std::abs(cut.step);
    if (cut.step < 0) reversed.push_back(cut.axis);
  }
  if (shape != part.shape()) part = emit(ir::slice(starts, shape, strides), {part});
  return flip(part, reversed);
}

/// `x` with `change(part)` in place of the part that `cuts` select.
Tensor rewrite(const Tensor& x, std::span<const Cut> cuts, detail::FunctionRef<Tensor(const Tensor&)> change) {
  if (cuts.empty()) return change(x);
  const Cut& cut = cuts.front();
  const Tensor part = rewrite(read(x, cuts.first(1)), cuts.subspan(1), change);
  if (cut.step != 1)
    return scatter_as("index_update", x, {arange(cut.start, cut.start + cut.count * cut.step, cut.step)}, part,
                      cut.axis, Combine::replace);
  const Tensor start = cut.dynamic_start.defined() ? cut.dynamic_start : full({}, cut.start);
  return emit(ir::dynamic_update(cut.axis), {x, part, start});
}

template <class Kind>
bool is(const Index& index) {
  return std::holds_alternative<Kind>(index.value());
}

/// A list of indices, as steps: cut the axes, reshape to `view`, permute by `order`, and gather.
class Selection {
 public:
  Selection(const Shape& shape, std::span<const Index> indices, const Bounds& bounds) : shape_(shape), bounds_(bounds) {
    const std::int64_t ellipses = std::count_if(indices.begin(), indices.end(), is<Ellipsis>);
    const std::int64_t named = indices.size() - ellipses - std::count_if(indices.begin(), indices.end(), is<NewAxis>);
    if (ellipses > 1) fail("index: there may be only one ellipsis, but there are ", ellipses);
    if (named > shape.size()) fail("index: ", shape, " has ", shape.size(), " axes, but got ", named, " indices");
    unnamed_ = shape.size() - static_cast<int>(named);

    // As in NumPy, the tensors' shape goes first unless they and the integers all stand together.
    int runs = 0;
    bool in_run = false;
    for (const Index& index : indices) {
      const bool picks = is<Tensor>(index) || is<std::int64_t>(index);
      runs += picks && !in_run ? 1 : 0;
      in_run = picks;
      std::visit([&](const auto& entry) { add(entry); }, index.value());
    }
    if (ellipses == 0) add(ellipsis);
    order = Dims::range(0, view.size());
    if (runs > 1) order = gathered_axes_ + order.without(gathered_axes_);
    if (runs == 1 && !positions.empty()) gather_axis = static_cast<int>(gathered_axes_[0]);
  }

  std::vector<Cut> cuts;
  Shape view;
  Dims order;
  std::vector<Tensor> positions;
  int gather_axis = 0;

 private:
  void add(std::int64_t position) {
    const std::int64_t size = shape_[axis_];
    if (position < -size || position >= size) {
      fail("index: ", position, " is out of range for axis ", axis_, " of ", shape_);
    }
    cuts.push_back({axis_++, position < 0 ? position + size : position, 1});
  }

  void add(const Slice& range) {
    const Cut cut = cut_of(range, axis_, shape_[axis_]);
    view.push_back(cut.count);
    if (cut.count != shape_[axis_++] || cut.step != 1) cuts.push_back(cut);
  }

  void add(const DynamicSlice& range) {
    if (!is_integer(range.start.dtype()) || range.start.rank() != 0) {
      fail("dynamic_slice: the start must be an integer scalar, but is ", range.start.type());
    }
    if (range.count < 0 || range.count > shape_[axis_]) {
      fail("dynamic_slice: cannot take ", range.count, " elements from axis ", axis_, " of ", shape_);
    }
    view.push_back(range.count);
    cuts.push_back({axis_, 0, range.count, 1, bounds_.start_of_slice(range.start, range.count, axis_, shape_[axis_])});
    ++axis_;
  }

  void add(const Tensor& index) {
    positions.push_back(bounds_.positions_from_start(index, axis_, shape_[axis_]));
    gathered_axes_.push_back(view.size());
    view.push_back(shape_[axis_++]);
  }

  void add(Ellipsis /*rest*/) {
    for (int i = 0; i < unnamed_; ++i) view.push_back(shape_[axis_++]);
  }

  void add(NewAxis /*added*/) { view.push_back(1); }

  Shape shape_;
  Bounds bounds_;
  int axis_ = 0;
  int unnamed_ = 0;
  Dims gathered_axes_;
};

Tensor select(const Tensor& x, std::span<const Index> indices, OutOfRange outside = OutOfRange::error) {
  const Selection selection(x.shape(), indices, {"index", outside, Access::read});
  Tensor view = with_shape(read(x, selection.cuts), selection.view);
  if (selection.positions.empty()) return view;
  view = permute_dims(view, selection.order);
  gathered_shape("index", view.shape(), selection.positions, selection.gather_axis);
  return gather_at(view, selection.positions, selection.gather_axis);
}

}  // namespace

Tensor Tensor::operator[](const Index& index) const { return select(*this, {&index, 1}); }
Tensor Tensor::operator[](std::initializer_list<Index> indices) const { return select(*this, indices); }
Tensor subscript(const Tensor& x, const std::vector<Index>& indices, OutOfRange outside) {
  return select(x, indices, outside);
}

Tensor index_update(const Tensor& x, const std::vector<Index>& indices, Operand values, Combine combine,
                    OutOfRange outside) {
  if (const DType wide = dtype_to_combine_in(x, values, combine); wide != x.dtype()) {
    return astype(index_update(astype(x, wide), indices, values, combine, outside), x.dtype());
  }
  const Selection selection(x.shape(), indices, {"index_update", outside, Access::write});
  const auto updated = [&](const Tensor& view) {
    if (selection.positions.empty()) {
      Tensor given = fitted("index_update", values, x, view.shape());
      return combine == Combine::replace ? given : emit(primitive_of(combine), {view, given});
    }
    const Tensor scattered = scatter_as("index_update", permute_dims(view, selection.order), selection.positions,
                                        values, selection.gather_axis, combine);
    return moveaxis(scattered, none, selection.order);
  };
  return rewrite(x, selection.cuts, [&](const Tensor& part) {
    return with_shape(updated(with_shape(part, selection.view)), part.shape());
  });
}

Tensor take(const Tensor& x, const Tensor& indices, std::int64_t axis, OutOfRange outside) {
  const int along = resolve_axis("take", axis, x.shape());
  const Bounds bounds("take", outside, Access::read);
  return gather_at(x, {bounds.positions_from_start(indices, along, x.shape()[along])}, along);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, std::int64_t axis, OutOfRange outside) {
  const int along = resolve_axis("take_along_axis", axis, x.shape());
  if (indices.rank() != x.rank()) {
    fail("take_along_axis: the ranks must be equal, but got ", x.shape(), " and indices ", indices.shape());
  }
  broadcast_shapes("take_along_axis", x.shape().with(along, 1), indices.shape());
  const Bounds bounds("take_along_axis", outside, Access::read);
  return detail::gather_along(x, bounds.positions_from_start(indices, along, x.shape()[along]), along);
}

Tensor detail::gather_as(std::string_view op, const Tensor& x, const std::vector<Tensor>& indices, std::int64_t axis,
                         OutOfRange outside) {
  const int along = resolve_axis(op, axis, x.shape());
  gathered_shape(op, x.shape(), indices, along);
  return gather_at(x, positions_of(indices, x.shape(), along, {op, outside, Access::read}), along);
}

Tensor gather(const Tensor& x, const std::vector<Tensor>& indices, std::int64_t axis, OutOfRange outside) {
  return detail::gather_as("gather", x, indices, axis, outside);
}

Tensor scatter(const Tensor& x, const std::vector<Tensor>& indices, Operand updates, std::int64_t axis, Combine combine,
               OutOfRange outside) {
  if (const DType wide = dtype_to_combine_in(x, updates, combine); wide != x.dtype()) {
    return astype(scatter(astype(x, wide), indices, updates, axis, combine, outside), x.dtype());
  }
  const int along = resolve_axis("scatter", axis, x.shape());
  gathered_shape("scatter", x.shape(), indices, along);
  return scatter_as("scatter", x, positions_of(indices, x.shape(), along, {"scatter", outside, Access::write}), updates,
                    along, combine);
}

}  // namespace plait
