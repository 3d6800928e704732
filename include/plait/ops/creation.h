#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "plait/ops/parameters.h"

// Where no dtype is given, integers make `i32` (or 64 bits if they need them) and floats make `f32`.
namespace plait {

/// A tensor of one repeated value. A tensor as the value is broadcast.
[[nodiscard]] Tensor full(const Shape& shape, Operand value, std::optional<DType> dtype = none);
/// All zeros.
[[nodiscard]] Tensor zeros(const Shape& shape, DType dtype = f32);
/// All ones.
[[nodiscard]] Tensor ones(const Shape& shape, DType dtype = f32);
/// The same as `zeros`, since tensors cannot be filled in later.
[[nodiscard]] Tensor empty(const Shape& shape, DType dtype = f32);

/// The four above, with the shape, device and (unless one is given) dtype of `x`.
[[nodiscard]] Tensor full_like(const Tensor& x, Operand value, std::optional<DType> dtype = none);
[[nodiscard]] Tensor zeros_like(const Tensor& x, std::optional<DType> dtype = none);
[[nodiscard]] Tensor ones_like(const Tensor& x, std::optional<DType> dtype = none);
[[nodiscard]] Tensor empty_like(const Tensor& x, std::optional<DType> dtype = none);

/// `start`, `start + step`, ... up to but not including `stop`. `start` is 0 and `step` is 1 unless given.
[[nodiscard]] Tensor arange(Scalar stop, std::optional<DType> dtype = none);
[[nodiscard]] Tensor arange(Scalar start, Scalar stop, std::optional<DType> dtype = none);
[[nodiscard]] Tensor arange(Scalar start, Scalar stop, Scalar step, std::optional<DType> dtype = none);

/// Whether `linspace` ends at its `stop`.
enum class Endpoint : bool { no, yes };
/// `count` evenly spaced floats from `start` to `stop`.
[[nodiscard]] Tensor linspace(double start, double stop, std::int64_t count, DType dtype = f32,
                              Endpoint endpoint = Endpoint::yes);

/// A matrix with ones on the diagonal that lies `offset` above the main one.
[[nodiscard]] Tensor eye(std::int64_t size, DType dtype = f32);
[[nodiscard]] Tensor eye(std::int64_t rows, std::int64_t columns, std::int64_t offset = 0, DType dtype = f32);

/// The matrices in the last two axes, with zeros above (`tril`) or below (`triu`) the diagonal at `offset`.
[[nodiscard]] Tensor tril(const Tensor& x, std::int64_t offset = 0);
[[nodiscard]] Tensor triu(const Tensor& x, std::int64_t offset = 0);

/// `ij` gives each vector the axis of its own position; `xy` swaps the first two.
enum class GridOrder : std::uint8_t { xy, ij };
/// Each vector, repeated over the grid that they all span.
[[nodiscard]] std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, GridOrder order = GridOrder::xy);

/// A new last axis of size `count`, with 1 at each index. With `OutOfRange::zero`, one outside 0 to `count - 1`
/// gives all zeros.
[[nodiscard]] Tensor one_hot(const Tensor& indices, std::int64_t count, DType dtype = f32,
                             OutOfRange outside = OutOfRange::error);

}  // namespace plait
