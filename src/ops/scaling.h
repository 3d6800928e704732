#pragma once

#include "plait/base/function_ref.h"
#include "plait/tensor/tensor.h"

// Keeps the steps of a formula in range wherever its result is. The tool is a factor that is a power of two, which
// changes no digit: the norm of (3e20, 4e20) is that of (3e20, 4e20) * 2^-47, times 2^47.
//
// All tensors here are `f32` or `f64`, and exponents are whole numbers in the dtype of the values.
namespace plait::detail {

/// A power of two that takes numbers of up to the size `peak` to where their squares can be summed. It goes only part
/// of the way to 1, so that derivatives, which meet its inverse, stay in range too.
Tensor scale_for_squares(const Tensor& peak);

/// `mantissa * 2^exponent`, which need not be in range.
struct Scaled {
  Tensor mantissa, exponent;

  /// The mantissa is within a factor of sqrt(2) of 1 or -1, unless `x` is 0, infinite or NaN.
  static Scaled of(const Tensor& x);
  Tensor value() const;
};

/// The product along `axes`, which are removed.
Scaled scaled_product(const Tensor& x, const Dims& axes);

/// `total(x) / count`, even where the total overflows. It sums at most `most_terms` elements of `x`, or their squares
/// if `degree` is 2.
Tensor average(FunctionRef<Tensor(const Tensor&)> total, const Tensor& x, const Tensor& count, double most_terms,
               int degree = 1);

}  // namespace plait::detail
