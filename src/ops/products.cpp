#include "plait/ops/products.h"

#include <algorithm>

#include "ops/axes.h"
#include "ops/composite.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/reductions.h"

namespace plait {

namespace {

Tensor dot(std::string_view op, const Tensor& a, const Tensor& b, const ir::DotAxes& axes) {
  if (a.dtype() == b.dtype()) return detail::emit(ir::dot(axes), {a, b});
  const DType dtype = detail::promote(op, a, b);
  return dot(op, astype(a, dtype), astype(b, dtype), axes);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0) {
    fail("matmul: both operands need an axis, but got ", a.shape(), " and ", b.shape(), "; to scale, use *");
  }
  const int b_rows = std::max(b.rank() - 2, 0);
  if (a.shape().back() != b.shape()[b_rows]) {
    fail("matmul: ", a.shape(), " has ", a.shape().back(), " columns, but ", b.shape(), " has ", b.shape()[b_rows],
         " rows; they must be equal");
  }
  if (a.rank() == 1 || b.rank() <= 2) return dot("matmul", a, b, {{a.rank() - 1}, {b_rows}});

  const Shape batch = broadcast_shapes("matmul", a.shape().slice(0, a.rank() - 2), b.shape().slice(0, b_rows));
  const auto batched = [&](const Tensor& x) {
    return broadcast_to(x, batch + x.shape().slice(x.rank() - 2, x.rank()));
  };
  const Dims batch_axes = Dims::range(0, batch.size());
  return dot("matmul", batched(a), batched(b), {{batch.size() + 1}, {batch.size()}, batch_axes, batch_axes});
}

Tensor tensordot(const Tensor& a, const Tensor& b, std::int64_t count) {
  if (count < 0 || count > std::min(a.rank(), b.rank())) {
    fail("tensordot: cannot contract ", count, " axes of ", a.shape(), " and ", b.shape());
  }
  const auto axes = static_cast<int>(count);
  return tensordot(a, b, Dims::range(a.rank() - axes, a.rank()), Dims::range(0, axes));
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_axes, const Dims& b_axes) {
  const Dims left = detail::resolve_axes("tensordot", a_axes, a.shape());
  const Dims right = detail::resolve_axes("tensordot", b_axes, b.shape());
  if (a.shape().at(left) != b.shape().at(right)) {
    fail("tensordot: axes ", a_axes, " of ", a.shape(), " and axes ", b_axes, " of ", b.shape(),
         " must have equal sizes");
  }
  return dot("tensordot", a, b, {left, right});
}

Tensor vecdot(const Tensor& a, const Tensor& b, std::int64_t axis) {
  const int a_axis = resolve_axis("vecdot", axis, a.shape());
  const int b_axis = resolve_axis("vecdot", axis, b.shape());
  if (a.shape()[a_axis] != b.shape()[b_axis]) {
    fail("vecdot: axis ", axis, " of ", a.shape(), " and ", b.shape(), " must have equal sizes");
  }
  broadcast_shapes("vecdot", a.shape().without({a_axis}), b.shape().without({b_axis}));
  const DType dtype = detail::promote("vecdot", a, b);
  const Tensor operands[] = {a, b};
  return detail::composite("vecdot", operands, {{axis}}, [&](std::span<const Tensor> x) {
    const auto vectors = [&](const Tensor& v) { return astype(moveaxis(v, axis, -1), accumulator_of(dtype)); };
    return astype(sum(vectors(x[0]) * vectors(x[1]), -1), dtype);
  });
}

Tensor outer(const Tensor& a, const Tensor& b) {
  if (a.rank() != 1 || b.rank() != 1) fail("outer: both must be vectors, but got ", a.shape(), " and ", b.shape());
  return expand_dims(a, 1) * b;
}

Tensor diagonal(const Tensor& x, std::int64_t offset) {
  detail::check_min_rank("diagonal", x, 2);
  const std::int64_t shift = std::clamp(offset, -x.shape(-2), x.shape(-1));
  const std::int64_t row = std::max<std::int64_t>(-shift, 0);
  const std::int64_t column = std::max<std::int64_t>(shift, 0);
  const std::int64_t count = std::min(x.shape(-2) - row, x.shape(-1) - column);
  return gather(x, {arange(row, row + count), arange(column, column + count)}, -2, OutOfRange::zero);
}

Tensor trace(const Tensor& x, std::int64_t offset) {
  detail::check_min_rank("trace", x, 2);
  return sum(diagonal(x, offset), -1);
}

}  // namespace plait
