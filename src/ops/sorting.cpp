#include "plait/ops/sorting.h"

#include <bit>

#include "ops/axes.h"
#include "ops/composite.h"
#include "plait/ops/creation.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/indexing.h"
#include "plait/ops/manipulation.h"

namespace plait {

namespace {

/// The positions of the first `count` elements in order.
Tensor leading_positions(const Tensor& x, int axis, std::int64_t count, Order order) {
  const Tensor rows = swapaxes(x, axis, -1);
  return swapaxes(detail::emit(ir::argsort(count, order == Order::descending), {rows}), axis, -1);
}

/// A binary search in which every value takes the same steps.
Tensor search(const Tensor& sorted, const Tensor& values, Side side) {
  const std::int64_t size = sorted.size();
  Tensor passed = zeros_like(values, detail::position_dtype(2 * size));
  for (auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(size)); step > 0; step /= 2) {
    const Tensor probe = passed + (step - 1);
    const Tensor found = gather(sorted, {probe}, 0, OutOfRange::zero);
    const Tensor goes_after =
        side == Side::left ? !(values <= found || isnan(found)) : found <= values || isnan(values);
    passed = where(probe < size && goes_after, probe + 1, passed);
  }
  return passed;
}

}  // namespace

Tensor argsort(const Tensor& x, std::int64_t axis, Order order) {
  const int along = resolve_axis("argsort", axis, x.shape());
  return leading_positions(x, along, x.shape()[along], order);
}

Tensor sort(const Tensor& x, std::int64_t axis, Order order) {
  const int along = resolve_axis("sort", axis, x.shape());
  return detail::gather_along(x, argsort(x, along, order), along);
}

TopK top_k(const Tensor& x, std::int64_t k, std::int64_t axis) {
  const int along = resolve_axis("top_k", axis, x.shape());
  if (k < 0 || k > x.shape()[along]) fail("top_k: cannot take ", k, " elements from axis ", along, " of ", x.shape());
  const Tensor indices = leading_positions(x, along, k, Order::descending);
  return {detail::gather_along(x, indices, along), indices};
}

Tensor searchsorted(const Tensor& sorted, Operand values, Side side) {
  if (sorted.rank() != 1) {
    fail("searchsorted: the sorted tensor must be a vector, but is ", sorted.type(), "; use vmap");
  }
  if (values.tensor() == nullptr) {
    const detail::Threshold threshold("searchsorted", values.number(), sorted.dtype());
    return searchsorted(sorted, threshold.element,
                        threshold.is_below   ? Side::right
                        : threshold.is_above ? Side::left
                                             : side);
  }
  const DType dtype = detail::promote("searchsorted", sorted, values);
  const Tensor operands[] = {astype(sorted, dtype), astype(*values.tensor(), dtype)};
  return detail::composite("searchsorted", operands, {{side == Side::left ? 0 : 1}},
                           [&](std::span<const Tensor> x) { return search(x[0], x[1], side); });
}

Tensor isin(const Tensor& x, const Tensor& candidates) {
  const Tensor sorted = sort(flatten(astype(candidates, detail::promote("isin", x, candidates))));
  const Tensor places = searchsorted(sorted, x);
  return places < sorted.size() && gather(sorted, {places}, 0, OutOfRange::zero) == x;
}

}  // namespace plait
