#pragma once

#include <span>
#include <string_view>

#include "plait/ops/parameters.h"

// How operands reach one dtype. `op` is the name that errors carry.
namespace plait::detail {

DType promote(std::string_view op, DType a, DType b);
DType promote(std::string_view op, DType a, const Operand& b);
DType promote(std::string_view op, const Operand& a, const Operand& b);
DType promote(std::string_view op, std::span<const Tensor> tensors);

/// The dtype of a tensor, or the one that a number takes when it has no tensor to follow.
DType own_dtype(const Operand& x);

/// The dtype of a fractional result.
constexpr DType floating_of(DType dtype) { return is_floating(dtype) ? dtype : f32; }

/// The dtype in which a formula with a fractional result is worked out.
constexpr DType working_dtype(DType dtype) { return accumulator_of(floating_of(dtype)); }

/// The dtype of a sum.
constexpr DType summed_dtype(DType dtype) {
  if (is_floating(dtype) || size_of(dtype) >= 4) return dtype;
  return is_unsigned_integer(dtype) ? u32 : i32;
}

/// The dtype of positions along an axis of this size.
constexpr DType position_dtype(std::int64_t size) { return size <= INT32_MAX ? i32 : i64; }

/// Throws if `dtype` cannot hold `number`.
void check_fits(std::string_view op, Scalar number, DType dtype);

/// The dtype in which an op works so that `x`, if it is a number, is not rounded: `dtype`, or else a wider float. A
/// C++ float within the range of `f32` counts as the nearest `f32`, which is what `tensor(0.1)` holds.
DType dtype_holding(const Operand& x, DType dtype);

/// A number that is compared with a tensor, rounded to an element so that no other element lies between the two.
struct Threshold {
  Threshold(std::string_view op, Scalar number, DType of_tensor);

  Tensor element;
  /// Whether the element is below or above the number.
  bool is_below = false, is_above = false;
};

/// Throws unless `x` holds integers. `role` says what it is to the op.
void check_integer(std::string_view op, std::string_view role, const Tensor& x);

/// `x` as a tensor of `dtype`. A number must fit.
Tensor as_tensor(std::string_view op, const Operand& x, DType dtype);

/// The same for a value that is stored into a tensor of `dtype`, to which it must promote.
Tensor as_element(std::string_view op, const Operand& x, DType dtype);

/// The shape of a tensor, or of a scalar for a number.
const Shape& shape_of(const Operand& x);

/// Throws unless `from` broadcasts to exactly `to`.
void check_broadcasts_to(std::string_view op, const Shape& from, const Shape& to);

/// Two operands in one dtype, with shapes that broadcast. A tensor that has the dtype already is only borrowed.
class Pair {
 public:
  Pair(std::string_view op, const Operand& a, const Operand& b, DType dtype);
  Pair(std::string_view op, const Operand& a, const Operand& b) : Pair(op, a, b, promote(op, a, b)) {}

  const Tensor& first() const { return borrowed_[0] != nullptr ? *borrowed_[0] : converted_[0]; }
  const Tensor& second() const { return borrowed_[1] != nullptr ? *borrowed_[1] : converted_[1]; }
  DType dtype() const { return first().dtype(); }

 private:
  const Tensor* borrowed_[2] = {};
  Tensor converted_[2];
};

}  // namespace plait::detail
