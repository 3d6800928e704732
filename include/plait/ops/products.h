#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <vector>

#include "plait/ops/parameters.h"

// Sums of products. 16-bit floats accumulate in `f32`.
namespace plait {

/// The matrix product over the last two axes; the others broadcast. A vector counts as a row or a column.
[[nodiscard]] Tensor matmul(const Tensor& a, const Tensor& b);
/// Contracts the last `count` axes of `a` with the first of `b`, or the axes named.
[[nodiscard]] Tensor tensordot(const Tensor& a, const Tensor& b, std::int64_t count = 2);
[[nodiscard]] Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_axes, const Dims& b_axes);
/// Dot products of the vectors along `axis`; the other axes broadcast.
[[nodiscard]] Tensor vecdot(const Tensor& a, const Tensor& b, std::int64_t axis = -1);
/// The matrix of products of the elements of two vectors.
[[nodiscard]] Tensor outer(const Tensor& a, const Tensor& b);

/// The diagonal that lies `offset` above the main one, for each matrix in the last two axes, and its sum.
[[nodiscard]] Tensor diagonal(const Tensor& x, std::int64_t offset = 0);
[[nodiscard]] Tensor trace(const Tensor& x, std::int64_t offset = 0);

/// NumPy's Einstein summation: `einsum("bij,bjk->bik", a, b)`. The pair with the smallest result is contracted first.
[[nodiscard]] Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);
template <std::same_as<Tensor>... Rest>
[[nodiscard]] Tensor einsum(std::string_view equation, const Tensor& first, const Rest&... rest) {
  return einsum(equation, std::vector<Tensor>{first, rest...});
}

}  // namespace plait
