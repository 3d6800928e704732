#pragma once

#include "plait/tensor/tensor.h"
#include "plait/tensor/tree.h"

// Ops across the replicas of `Replicas::run`. Code that runs alone is the only replica.
namespace plait {

/// This replica's position in its group, as an `i32` scalar.
[[nodiscard]] Tensor replica_id();

/// The sum, mean, largest or smallest of all replicas' values, on every replica. Dtypes are as for `sum` and `mean`.
[[nodiscard]] Tensor all_sum(const Tensor& x);
[[nodiscard]] Tensor all_mean(const Tensor& x);
[[nodiscard]] Tensor all_max(const Tensor& x);
[[nodiscard]] Tensor all_min(const Tensor& x);
/// The values of all replicas along a new first axis.
[[nodiscard]] Tensor all_gather(const Tensor& x);
/// `all_sum(x)[replica_id()]`. The first axis of `x` has one entry for each replica.
[[nodiscard]] Tensor reduce_scatter(const Tensor& x);
/// The value of one replica, on every replica.
[[nodiscard]] Tensor broadcast_from(const Tensor& x, int replica);

/// The same for each tensor of a tree.
template <class Tree>
[[nodiscard]] Tree all_sum(const Tree& tree) {
  return map_tensors(tree, [](const Tensor& x) { return all_sum(x); });
}
template <class Tree>
[[nodiscard]] Tree all_mean(const Tree& tree) {
  return map_tensors(tree, [](const Tensor& x) { return all_mean(x); });
}
template <class Tree>
[[nodiscard]] Tree all_max(const Tree& tree) {
  return map_tensors(tree, [](const Tensor& x) { return all_max(x); });
}
template <class Tree>
[[nodiscard]] Tree all_min(const Tree& tree) {
  return map_tensors(tree, [](const Tensor& x) { return all_min(x); });
}
template <class Tree>
[[nodiscard]] Tree all_gather(const Tree& tree) {
  return map_tensors(tree, [](const Tensor& x) { return all_gather(x); });
}
template <class Tree>
[[nodiscard]] Tree reduce_scatter(const Tree& tree) {
  return map_tensors(tree, [](const Tensor& x) { return reduce_scatter(x); });
}
template <class Tree>
[[nodiscard]] Tree broadcast_from(const Tree& tree, int replica) {
  return map_tensors(tree, [&](const Tensor& x) { return broadcast_from(x, replica); });
}

}  // namespace plait
