#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plait/ops/parameters.h"

// Functions that rearrange elements.
namespace plait {

/// The same elements in another shape. One size may be -1, to be worked out from the others.
[[nodiscard]] Tensor reshape(const Tensor& x, const Shape& shape);
/// `x` with the axes from `first` to `last`, inclusive, merged into one.
[[nodiscard]] Tensor flatten(const Tensor& x, std::int64_t first = 0, std::int64_t last = -1);
/// `x` with new axes of size 1, at these positions in the result.
[[nodiscard]] Tensor expand_dims(const Tensor& x, const Axes& axes = 0);
/// `x` without these axes, which must have size 1. `none` drops all that have.
[[nodiscard]] Tensor squeeze(const Tensor& x, const Axes& axes = none);

/// Axis i of the result is axis `axes[i]` of `x`.
[[nodiscard]] Tensor permute_dims(const Tensor& x, const Dims& axes);
/// `x` with the `source` axes moved to `destination`, and the others in their order.
[[nodiscard]] Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination);
/// `x` with two axes exchanged: for `matrix_transpose`, the last two.
[[nodiscard]] Tensor swapaxes(const Tensor& x, std::int64_t a, std::int64_t b);
[[nodiscard]] Tensor matrix_transpose(const Tensor& x);

/// `x` repeated along new first axes and along those of size 1.
[[nodiscard]] Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// All of the tensors, broadcast to one shape.
[[nodiscard]] std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& tensors);

/// The tensors joined along an axis that they have, or flattened and joined for `none`.
[[nodiscard]] Tensor concat(const std::vector<Tensor>& tensors, std::optional<std::int64_t> axis = 0);
/// The tensors joined along a new axis.
[[nodiscard]] Tensor stack(const std::vector<Tensor>& tensors, std::int64_t axis = 0);
/// The reverse of `stack`.
[[nodiscard]] std::vector<Tensor> unstack(const Tensor& x, std::int64_t axis = 0);
/// `x` cut into `count` equal parts.
[[nodiscard]] std::vector<Tensor> split(const Tensor& x, std::int64_t count, std::int64_t axis = 0);

/// `x` with the order along these axes reversed.
[[nodiscard]] Tensor flip(const Tensor& x, const Axes& axes = none);
/// `x` moved `shift` places along each of the axes, coming round at the end. For `none` it moves as if flattened.
[[nodiscard]] Tensor roll(const Tensor& x, std::int64_t shift, const Axes& axes = none);
[[nodiscard]] Tensor roll(const Tensor& x, const Dims& shifts, const Axes& axes);
/// Each element `count` times in a row along `axis`, or in the flattened tensor for `none`.
[[nodiscard]] Tensor repeat(const Tensor& x, std::int64_t count, std::optional<std::int64_t> axis = none);
/// The same with a count for each element: `repeat(x, {2, 0, 1})`. One count alone serves all.
[[nodiscard]] Tensor repeat(const Tensor& x, const std::vector<std::int64_t>& counts,
                            std::optional<std::int64_t> axis = none);
/// All of `x`, so many times along each of the last axes.
[[nodiscard]] Tensor tile(const Tensor& x, const Dims& counts);

/// What `pad` puts beside 1 2 3: `edge` gives 1 1 | 1 2 3 | 3 3, `reflect` gives 3 2 | 1 2 3 | 2 1, `symmetric`
/// gives 2 1 | 1 2 3 | 3 2, and `wrap` gives 2 3 | 1 2 3 | 1 2.
enum class PadMode : std::uint8_t { edge, reflect, symmetric, wrap };
/// `x` with a margin around each axis: `pad(x, {{1, 1}, {0, 2}})`. One margin alone serves all axes.
[[nodiscard]] Tensor pad(const Tensor& x, const std::vector<Margin>& margins, Operand fill = 0);
[[nodiscard]] Tensor pad(const Tensor& x, const std::vector<Margin>& margins, PadMode mode);

}  // namespace plait
