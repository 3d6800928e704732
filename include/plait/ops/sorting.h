#pragma once

#include <cstdint>

#include "plait/ops/parameters.h"
#include "plait/tensor/tree.h"

// Sorts are stable. NaN is larger than every number, -0 equals 0, and positions are `i32`.
namespace plait {

/// The direction of a sort.
enum class Order : bool { ascending, descending };

/// The elements along `axis` in order.
[[nodiscard]] Tensor sort(const Tensor& x, std::int64_t axis = -1, Order order = Order::ascending);
/// The positions from which `sort` takes them.
[[nodiscard]] Tensor argsort(const Tensor& x, std::int64_t axis = -1, Order order = Order::ascending);

/// What `top_k` gives.
struct TopK {
  /// The elements, and their `i32` positions along the axis.
  Tensor values, indices;
  PLAIT_FIELDS(values, indices);
};
/// The `k` largest elements along `axis`, largest first.
[[nodiscard]] TopK top_k(const Tensor& x, std::int64_t k, std::int64_t axis = -1);

/// Whether a value goes before or after those that equal it.
enum class Side : bool { left, right };
/// Where each of `values` would go in the ascending vector `sorted`.
[[nodiscard]] Tensor searchsorted(const Tensor& sorted, Operand values, Side side = Side::left);
/// Whether each element of `x` occurs anywhere in `candidates`.
[[nodiscard]] Tensor isin(const Tensor& x, const Tensor& candidates);

}  // namespace plait
