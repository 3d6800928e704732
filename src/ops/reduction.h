#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "ops/axes.h"
#include "ops/composite.h"
#include "ops/scaling.h"
#include "plait/ops/elementwise.h"

namespace plait::detail {

/// The axes of one call.
class Reduction {
 public:
  Reduction(std::string_view name, const Tensor& x, const Axes& axes, KeepDims keep)
      : name_(name), shape_(x.shape()), axes_(ascending(resolve_axes(name, axes, shape_))), keep_(keep) {}

  /// How many elements go into each result.
  double count() const { return static_cast<double>(shape_.at(axes_).product()); }

  /// For ops that have no answer for no elements.
  const Reduction& not_empty() const {
    if (count() == 0) fail(name_, ": there are no elements along axes ", axes_, " of ", shape_);
    return *this;
  }

  /// `x` reduced, in the shape that the caller asked for.
  Tensor of(ir::Op combine, const Tensor& x) const {
    return keep_ == keepdims ? kept(combine, x) : dropped(combine, x);
  }

  /// `x` reduced, in a shape that broadcasts against it.
  Tensor kept(ir::Op combine, const Tensor& x) const { return with_shape(dropped(combine, x), kept_shape()); }

  /// The sum of `x`, or of its squares, over `divisor`, in the shape of `kept`.
  Tensor average(const Tensor& x, double divisor, int degree = 1) const {
    const auto total = [&](const Tensor& v) { return kept(ir::Op::add, degree == 1 ? v : square(v)); };
    return detail::average(total, x, scalar(divisor, x.dtype()), count(), degree);
  }

  /// The product of floats, in the shape that the caller asked for.
  Tensor product(const Tensor& x) const {
    const auto plain = [&](const Tensor& v) { return of(ir::Op::mul, v); };
    const auto in_range = [&](const Tensor& v) {
      return finish(with_shape(scaled_product(v, axes_).value(), kept_shape()));
    };
    return with_derivatives_of(plain, in_range, x);
  }

  /// A result of `kept` in the shape that the caller asked for.
  Tensor finish(const Tensor& x) const { return keep_ == keepdims ? x : with_shape(x, shape_.without(axes_)); }

  /// `body(x)` as a composite. `setting` is any other number that the body depends on.
  Tensor run(const Tensor& x, FunctionRef<Tensor(const Tensor&)> body, double setting = 0) const {
    return composite(name_, x, {axes_, {keep_ == keepdims ? 1 : 0, std::bit_cast<std::int64_t>(setting)}}, body);
  }

  /// The same for a body with a fractional result. It sees `f32` or `f64`.
  Tensor run_on_floats(const Tensor& x, FunctionRef<Tensor(const Tensor&)> body, double setting = 0) const {
    const DType dtype = floating_of(x.dtype());
    return run(x, [&](const Tensor& v) { return astype(body(astype(v, working_dtype(dtype))), dtype); }, setting);
  }

  /// The same for a body that keeps the shape and has derivatives of its own.
  Tensor run_on_floats(const Tensor& x, FunctionRef<Tensor(const Tensor&)> body, Rule forward, Rule backward) const {
    const DType dtype = floating_of(x.dtype());
    const auto wide = [&](const Tensor& v) { return astype(v, working_dtype(dtype)); };
    const auto applying = [&](Rule rule) {
      return [=](const Tensor& v, const Tensor& t) {
        const Tensor derivative = rule(wide(v), wide(t));
        // As for the primitives, a row that is not used has no effect even if it holds NaN.
        return astype(where(t == 0 && isnan(derivative), 0, derivative), dtype);
      };
    };
    const auto rounded = [&](const Tensor& v) { return astype(body(wide(v)), dtype); };
    return composite(name_, astype(x, dtype), {axes_}, rounded, applying(forward), applying(backward));
  }

  /// `x` converted to `dtype` and reduced.
  Tensor as(DType dtype, ir::Op combine, const Tensor& x) const {
    if (x.dtype() == dtype) return of(combine, x);
    return run(x, [&](const Tensor& v) { return of(combine, astype(v, dtype)); }, static_cast<int>(dtype));
  }

 private:
  Shape kept_shape() const {
    Shape shape = shape_;
    for (const std::int64_t axis : axes_) shape[axis] = 1;
    return shape;
  }

  Tensor dropped(ir::Op combine, const Tensor& x) const {
    return axes_.empty() ? x : emit(ir::reduce(combine, axes_), {x});
  }

  std::string_view name_;
  Shape shape_;
  Dims axes_;
  KeepDims keep_;
};

}  // namespace plait::detail
