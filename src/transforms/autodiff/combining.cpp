// Forward rules for the ops that combine elements by `mul`, `max` or `min`.

#include "ops/scaling.h"
#include "plait/ops/dtypes.h"
#include "plait/ops/elementwise.h"
#include "transforms/autodiff/rules.h"
#include "transforms/autodiff/tape.h"

namespace plait::detail {
namespace {

using ir::Attr;
using ir::Op;

/// A `reduce`, `scatter` or `all_reduce`, seen as groups of elements that each give one result. Its members are the
/// elements of its floating operands.
class Groups {
 public:
  explicit Groups(const Step& step)
      : sum_{step.operation.with(Attr::combine, Op::add), step.operands, step.results},
        members_(part(step.operands, 0, step.operation.op == Op::scatter ? 2 : 1)) {}

  /// Combines `term(i, x)` for each floating operand x into the results.
  template <class F>
  Tensor collect(Op combine, const F& term) const {
    Tensors operands = sum_.operands;
    for (std::size_t i = 0; i < members_.size(); ++i) operands[i] = term(i, members_[i]);
    return emit(sum_.operation.with(Attr::combine, combine), operands);
  }

  /// The product of each group's terms.
  template <class F>
  Scaled product(const F& term) const {
    if (sum_.operation.op == Op::reduce) return scaled_product(term(0, members_[0]), sum_.operation.dims(Attr::axes));
    return {collect(Op::mul, [&](std::size_t i, const Tensor& x) { return Scaled::of(term(i, x)).mantissa; }),
            collect(Op::add, [&](std::size_t i, const Tensor& x) { return Scaled::of(term(i, x)).exponent; })};
  }

  /// For each element of operand i, its group's entry in `values`.
  Tensor share(std::size_t i, const Tensor& values) const {
    return sum_.operation.op == Op::all_reduce ? values : transposed(sum_, i, values);
  }

 private:
  Step sum_;
  Tensors members_;
};

/// Members that tie for the extreme have equal shares in it.
Tensor extreme_tangent(const Step& step, const Tensors& tangents) {
  const Groups groups(step);
  Tensors wins(tangents.size());
  const Tensor winners = groups.collect(Op::add, [&](std::size_t i, const Tensor& x) {
    wins[i] = x == groups.share(i, step.results[0]);
    return astype(wins[i], x.dtype());
  });
  const Tensor total = groups.collect(Op::add, [&](std::size_t i, const Tensor& x) {
    return tangents[i].defined() ? where(wins[i], tangents[i], 0) : zeros_of(x.type());
  });
  return total / maximum(winners, 1);
}

/// A member's partial derivative is the product of the others. Dividing gives that only for the nonzero ones, so
/// zeros are counted apart. A lone zero stays a factor, which keeps second derivatives right.
Tensor product_tangent(const Step& step, const Tensors& tangents) {
  const auto or_one = [](std::size_t, const Tensor& x) { return where(x == 0, 1, x); };
  const auto one_if_zero = [](std::size_t, const Tensor& x) { return astype(x == 0, x.dtype()); };
  const auto if_zero = [](std::size_t, const Tensor& x) { return where(x == 0, x, 0); };
  const Groups groups(step);
  const Scaled product = groups.product(or_one);
  const Tensor zero_count = groups.collect(Op::add, one_if_zero);
  const Tensor zero_sum = groups.collect(Op::add, if_zero);
  return groups.collect(Op::add, [&](std::size_t i, const Tensor& x) {
    if (!tangents[i].defined()) return zeros_of(x.type());
    const Tensor other_zeros = groups.share(i, zero_count) - one_if_zero(i, x);
    const Tensor lone_zero = where(other_zeros == 1, groups.share(i, zero_sum) - if_zero(i, x), 0);
    const Scaled own = Scaled::of(or_one(i, x));
    const Tensor partial =
        Scaled{groups.share(i, product.mantissa) / own.mantissa * where(other_zeros == 0, 1, lone_zero),
               groups.share(i, product.exponent) - own.exponent}
            .value();
    // An infinite partial is applied as two finite factors, so that a tangent of 0 stays 0.
    const double largest = finfo(x.dtype()).max;
    return tangents[i] * clip(partial, -largest, largest) * where(isinf(partial), largest, scalar(1, x.dtype()));
  });
}

/// `x` with margins of the value that `combine` ignores.
Tensor with_margins(const Tensor& x, Op combine, const Dims& low, const Dims& high) {
  const Tensor fill = scalar(ir::identity_of(combine, x.dtype()), x.dtype());
  return emit(ir::pad(low, high, Dims::filled(x.rank(), 0)), {x, fill});
}

/// `cumulative` as elementwise ops. After each round, an element has combined twice as many before it.
Tensor cumulative_by_doubling(const ir::Operation& operation, Tensor x) {
  const std::int64_t axis = operation.integer(Attr::axis);
  const bool reverse = operation.integer(Attr::reverse) != 0;
  const Dims nothing = Dims::filled(x.rank(), 0);
  for (std::int64_t distance = 1; distance < x.shape()[axis]; distance *= 2) {
    const Dims low = nothing.with(axis, reverse ? 0 : distance);
    const Dims high = nothing.with(axis, reverse ? distance : 0);
    const Tensor padded = with_margins(x, operation.combine(), low, high);
    const Tensor earlier = emit(ir::slice(high, x.shape(), Dims::filled(x.rank(), 1)), {padded});
    x = emit(operation.combine(), {earlier, x});
  }
  return x;
}

/// A product over windows as elementwise ops, one axis at a time.
Tensor window_product_by_slices(const ir::Window& window, Tensor x) {
  const Shape windows = window.result_shape(x.shape());
  const Dims origin = Dims::filled(x.rank(), 0);
  x = with_margins(x, Op::mul, window.low, window.high);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Shape shape = x.shape().with(axis, windows[axis]);
    const Dims strides = Dims::filled(x.rank(), 1).with(axis, window.strides[axis]);
    const auto factor = [&](std::int64_t offset) {
      return emit(ir::slice(origin.with(axis, offset), shape, strides), {x});
    };
    Tensor product = factor(0);
    for (std::int64_t offset = 1; offset < window.window[axis]; ++offset) product *= factor(offset);
    x = product;
  }
  return x;
}

/// The tangent of another way to compute the op.
template <class F>
Tensor tangent_of(const F& equivalent, const Step& step, const Tensors& tangents) {
  const auto function = [&](const Tensors& x) { return Tensors{equivalent(x[0])}; };
  return record("jvp", Sweep::forward, function, step.operands).record->forward(tangents)[0];
}

}  // namespace

Tensor combined_tangent(const Step& step, const Tensors& tangents) {
  const ir::Operation& operation = step.operation;
  const bool multiplies = operation.combine() == Op::mul;
  // Counts of ties and partial products do not fit in 16 bits.
  if (const DType dtype = step.results[0].dtype(); dtype != accumulator_of(dtype)) {
    return astype(combined_tangent({operation, each(step.operands, widened), each(step.results, widened)},
                                   each(tangents, widened)),
                  dtype);
  }
  if (operation.op == Op::cumulative) {
    return tangent_of([&](const Tensor& x) { return cumulative_by_doubling(operation, x); }, step, tangents);
  }
  if (operation.op != Op::reduce_window) {
    return multiplies ? product_tangent(step, tangents) : extreme_tangent(step, tangents);
  }
  const ir::Window window = ir::Window::of(operation);
  if (multiplies)
    return tangent_of([&](const Tensor& x) { return window_product_by_slices(window, x); }, step, tangents);
  const Tensor choice = emit(ir::window_choice(operation.combine(), window), {step.operands[0]});
  return emit(ir::window_take(window), {tangents[0], choice});
}

}  // namespace plait::detail
