#pragma once

#include <cstdint>
#include <optional>

#include "plait/ops/parameters.h"

// Functions over whole axes. 16-bit floats accumulate in `f32`. Counts and positions are `i32`.
namespace plait {

/// Sums and products. Booleans and integers narrower than 32 bits give 32 bits.
[[nodiscard]] Tensor sum(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no);
[[nodiscard]] Tensor prod(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no);
/// The same of the elements converted to `dtype`, which is also the result's: `sum(x, none, i64)`.
[[nodiscard]] Tensor sum(const Tensor& x, const Axes& axes, DType dtype, KeepDims keep = KeepDims::no);
[[nodiscard]] Tensor prod(const Tensor& x, const Axes& axes, DType dtype, KeepDims keep = KeepDims::no);

/// The largest or smallest element, or NaN if there is one. An empty axis throws.
[[nodiscard]] Tensor max(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no);
[[nodiscard]] Tensor min(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no);
/// The position of the first element that `max` or `min` would give: in the flattened tensor for `none`.
[[nodiscard]] Tensor argmax(const Tensor& x, std::optional<std::int64_t> axis = none, KeepDims keep = KeepDims::no);
[[nodiscard]] Tensor argmin(const Tensor& x, std::optional<std::int64_t> axis = none, KeepDims keep = KeepDims::no);

/// The arithmetic mean. Integers give `f32`.
[[nodiscard]] Tensor mean(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no);
/// The squared distances from the mean, summed and divided by their number less `correction`.
[[nodiscard]] Tensor var(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no, double correction = 0);
/// The root of `var`, which NumPy calls `std`. Its gradient is 0 where all elements are equal.
[[nodiscard]] Tensor stddev(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no,
                            double correction = 0);
/// The norm of this order, which may be 0 or infinite. Its gradient is 0 at a zero vector.
[[nodiscard]] Tensor vector_norm(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no,
                                 double order = 2);

/// Whether all elements, or any, are not zero, and how many.
[[nodiscard]] Tensor all(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no);
[[nodiscard]] Tensor any(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no);
[[nodiscard]] Tensor count_nonzero(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no);

/// log(sum(exp(x))), without overflow.
[[nodiscard]] Tensor logsumexp(const Tensor& x, const Axes& axes = none, KeepDims keep = KeepDims::no);
/// exp(x), scaled to sum to 1. Entries of -inf get 0 and no gradient, even if the whole axis is -inf.
[[nodiscard]] Tensor softmax(const Tensor& x, const Axes& axes = -1);
/// The logarithm of `softmax`, accurate where that would round to 0.
[[nodiscard]] Tensor log_softmax(const Tensor& x, const Axes& axes = -1);

/// How a cumulative op runs.
struct CumulativeOptions {
  /// From the last element to the first.
  bool reverse = false;
  /// Start with the result for no elements, which makes the axis one longer.
  bool include_initial = false;
  /// The dtype of the result, to which the elements are converted first.
  std::optional<DType> dtype = none;
};
/// The result for each prefix along `axis`, by default in the dtype that the matching reduction gives.
[[nodiscard]] Tensor cumulative_sum(const Tensor& x, std::int64_t axis = -1, CumulativeOptions options = {});
[[nodiscard]] Tensor cumulative_prod(const Tensor& x, std::int64_t axis = -1, CumulativeOptions options = {});
[[nodiscard]] Tensor cumulative_max(const Tensor& x, std::int64_t axis = -1, CumulativeOptions options = {});
[[nodiscard]] Tensor cumulative_min(const Tensor& x, std::int64_t axis = -1, CumulativeOptions options = {});

/// What `diff` first joins to the ends of its axis. A scalar stands for one entry along it.
struct DiffOptions {
  /// What goes before the first entry, and after the last.
  std::optional<Tensor> prepend = none;
  std::optional<Tensor> append = none;
};
/// Each element less the one before it along `axis`, `order` times over.
[[nodiscard]] Tensor diff(const Tensor& x, std::int64_t axis = -1, std::int64_t order = 1,
                          const DiffOptions& options = {});

}  // namespace plait
