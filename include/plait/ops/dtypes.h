#pragma once

#include <cstdint>
#include <string_view>

#include "plait/ops/parameters.h"

namespace plait {

/// `x` converted to `dtype`. From floats to integers it truncates and saturates, and NaN becomes 0.
[[nodiscard]] Tensor astype(const Tensor& x, DType dtype);
/// The bits of each element, read as a numeric dtype of the same width.
[[nodiscard]] Tensor bitcast(const Tensor& x, DType dtype);

/// The dtype to which ops promote `a` and `b`. Throws for `u64` with a signed integer, which no integer holds.
DType result_type(DType a, DType b);
/// The same for tensors and numbers. A number takes the tensor's dtype unless it is of a higher kind.
DType result_type(Operand a, Operand b);

/// Whether promotion takes `from` to `to` within one kind (boolean, integer or floating), and so loses nothing.
bool can_cast(DType from, DType to);
/// Whether `dtype` is of a kind: "bool", "signed integer", "unsigned integer", "integral", "real floating", "numeric".
bool isdtype(DType dtype, std::string_view kind);

/// The limits of a floating dtype.
struct FloatInfo {
  /// The width of one element.
  int bits;
  /// The distance from 1 to the next larger number.
  double eps;
  /// The largest and the most negative finite numbers, and the smallest positive one with full precision.
  double max, min, smallest_normal;
};
/// Throws unless `dtype` is floating.
FloatInfo finfo(DType dtype);

/// The limits of an integer dtype.
struct IntegerInfo {
  /// The width of one element.
  int bits;
  /// The largest and smallest values.
  std::uint64_t max;
  std::int64_t min;
};
/// Throws unless `dtype` is an integer type.
IntegerInfo iinfo(DType dtype);

}  // namespace plait
