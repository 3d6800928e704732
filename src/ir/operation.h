#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ir/op.h"
#include "plait/base/scalar.h"
#include "plait/base/shape.h"

namespace plait::ir {

class Program;
using ProgramPtr = std::shared_ptr<const Program>;
struct Label;
using LabelPtr = std::shared_ptr<const Label>;

// clang-format off
#define PLAIT_ATTRIBUTES(X)                                                                              \
  X(axes) X(axis) X(bits) X(carries) X(causal) X(combine) X(composite) X(constants) X(count)             \
  X(dilations) X(dtype) X(groups) X(high) X(interior) X(lhs_batch) X(lhs_contract) X(low)                \
  X(merged_groups) X(message) X(name) X(parallel) X(reverse) X(rhs_batch) X(rhs_contract) X(rule)        \
  X(shape) X(starts) X(strides) X(wanted) X(window)
// clang-format on

enum class Attr : std::uint8_t {
#define PLAIT_ENUMERATOR(name) name,
  PLAIT_ATTRIBUTES(PLAIT_ENUMERATOR)
#undef PLAIT_ENUMERATOR
};

inline constexpr std::string_view attribute_names[] = {
#define PLAIT_NAME(name) #name,
    PLAIT_ATTRIBUTES(PLAIT_NAME)
#undef PLAIT_NAME
};

constexpr std::string_view to_string(Attr attr) { return attribute_names[static_cast<int>(attr)]; }

using Attribute = std::variant<std::int64_t, Dims, DType, Op, std::string>;

/// A primitive with all that is fixed about it: everything but its operands.
struct Operation {
  Op op;
  std::vector<std::pair<Attr, Attribute>> attributes;
  /// Regions are closed: they see only their own parameters.
  std::vector<ProgramPtr> regions;
  /// A `NativeKernel`: a `callback`'s code, or what the CPU runs in place of a `call`'s body. It is never printed,
  /// saved or sent.
  std::shared_ptr<const void> native;
  /// Its name in profiles, or null. Nothing else reads it: it is not compared, printed, saved or sent.
  LabelPtr label;

  Operation(Op primitive) : op(primitive) {}
  Operation(Op primitive, std::vector<std::pair<Attr, Attribute>> fixed, std::vector<ProgramPtr> bodies = {})
      : op(primitive), attributes(std::move(fixed)), regions(std::move(bodies)) {}

  // These throw if the attribute is missing or of another kind.
  std::int64_t integer(Attr attr) const;
  const Dims& dims(Attr attr) const;
  const std::string& name() const;
  const std::string& message() const;
  DType dtype() const;
  Op combine() const;

  bool has(Attr attr) const;
  /// A copy with `attr` set to `value`.
  Operation with(Attr attr, Attribute value) const;

  std::uint64_t hash() const;
  friend bool operator==(const Operation& a, const Operation& b);
};

// Each function below makes one primitive, whose attributes are named as the parameters are. The comment starts
// with its operands. Axes count from 0. `combine` is `add`, `mul`, `max` or `min`; 16-bit floats combine in `f32`.

/// (x). `bitcast` needs a numeric dtype of the same width.
Operation convert(DType dtype);
Operation bitcast(DType dtype);

/// (). Every element is `value`, held in `bits`. Larger data reaches a program through its parameters.
Operation constant(Scalar value, DType dtype, const Shape& shape = {});
Scalar constant_value(const Operation& constant);
/// (). Every element is its own position along `axis`.
Operation iota(DType dtype, const Shape& shape, std::int64_t axis);

/// (x).
Operation reshape(const Shape& shape);
/// (x). As NumPy broadcasts: the last axes line up.
Operation broadcast(const Shape& shape);
/// (x). Axis i of the result is axis `axes[i]` of x.
Operation transpose(const Dims& axes);
/// (x). Along each axis, `shape` elements from `starts`, a positive `strides` apart.
Operation slice(const Dims& starts, const Shape& shape, const Dims& strides);
/// (x).
Operation reverse(const Dims& axes);

/// (x, scalar fill). Adds elements before, after and between those of each axis. No amount is negative.
Operation pad(const Dims& low, const Dims& high, const Dims& interior);
/// (x...).
Operation concatenate(std::int64_t axis);
/// (x, integer scalar start). `count` elements along `axis`. The start is clamped so that they exist.
Operation dynamic_slice(std::int64_t axis, std::int64_t count);
/// (x, update, integer scalar start). x with `update` written along `axis` from the start, clamped likewise.
Operation dynamic_update(std::int64_t axis);

/// (x, k integer indices). NumPy's `x[:, ..., i0, i1, ...]` with i0 at `axis`: the indices broadcast to a shape that
/// replaces the k axes. An index that is negative or too large gives zeros.
Operation gather(std::int64_t axis);
/// (x, updates, k integer indices), where `updates` has the type that `gather` would give. Combines each update into
/// its place, in row-major order, and drops those out of range. With `Op::select` an update replaces what is there.
Operation scatter(std::int64_t axis, Op combine);

/// (x). The ascending `axes` are removed.
Operation reduce(Op combine, const Dims& axes);
/// (x). Inclusive.
Operation cumulative(Op combine, std::int64_t axis, bool reverse);
/// (x). The `i32` positions of the first `count` elements along the last axis in a stable sort, which is descending
/// if `reverse`. NaN is larger than every number, and -0 equals 0.
Operation argsort(std::int64_t count, bool reverse);

/// A sliding window, with one entry for every axis of the operand. Padding takes no part in any result.
struct Window {
  Dims window, strides, low, high;

  static Window of(const Operation& operation);
  Shape result_shape(const Shape& operand) const;
};
/// (x).
Operation reduce_window(Op combine, const Window& window);
/// (x). For `max` or `min`, the `i32` row-major position within each window of the first element that wins.
Operation window_choice(Op combine, const Window& window);
/// (x, choice). The chosen element of each window, or 0 where that is padding.
Operation window_take(const Window& window);
/// (values, choice). The transpose of `window_take`: adds each value to its chosen place in zeros of `shape`.
Operation window_put(const Window& window, const Shape& shape);

struct DotAxes {
  Dims lhs_contract, rhs_contract, lhs_batch, rhs_batch;

  static DotAxes of(const Operation& operation);
  Dims lhs_free(int rank) const { return Dims::range(0, rank).without(lhs_batch + lhs_contract); }
  Dims rhs_free(int rank) const { return Dims::range(0, rank).without(rhs_batch + rhs_contract); }
};
/// (lhs, rhs). The result has the batch axes, then the free axes of lhs, then those of rhs.
Operation dot(const DotAxes& axes);

/// A correlation over 1 to 3 spatial axes, with one entry for each. Inputs and outputs are [batch, space...,
/// channels], and filters are [space..., input channels / groups, output channels]. Padding is never negative.
struct Convolution {
  Dims strides, low, high, dilations;
  std::int64_t groups = 1;

  static Convolution of(const Operation& operation);
};
/// (input, filter).
Operation conv(const Convolution& convolution);
/// (output, filter). The transpose of `conv` in its input, which has `shape`.
Operation conv_input_grad(const Convolution& convolution, const Shape& shape);
/// (input, output). The transpose of `conv` in its filter, which has `shape`.
Operation conv_filter_grad(const Convolution& convolution, const Shape& shape);

// A program that runs alone is the only replica. `Op::replica_id` has no operands and gives an `i32` scalar.
/// (x).
Operation all_reduce(Op combine);
/// (x). The values of all `count` replicas along a new first axis.
Operation all_gather(std::int64_t count);

/// (the body's parameters). Nested functions, custom ops and library functions. A custom op's own derivative is in
/// further regions, which `Attr::rule` describes; back ends read only the first.
Operation call(std::string name, ProgramPtr body);
/// (x...), which broadcast. Applies a body of elementwise ops and constants, from scalars to one scalar, to every
/// element. It lets an eager composite run as one loop for any shape, and never appears in a trace.
Operation map(ProgramPtr body);
/// (boolean scalar, the branches' parameters).
Operation cond(ProgramPtr if_false, ProgramPtr if_true);
/// (constants..., carries...). Both regions take all of them; `test` gives a boolean scalar, `body` the next carries.
/// The results are the last carries.
Operation while_loop(std::int64_t constants, ProgramPtr test, ProgramPtr body);
/// (constants..., carries..., sequences...), each sequence with a first axis of `count`. The body takes the
/// constants, the carries and one row of each sequence, and gives the next carries and rows of outputs. The results
/// are the last carries and the stacked outputs.
Operation scan(std::int64_t count, std::int64_t constants, std::int64_t carries, bool reverse, ProgramPtr body);

/// The value that changes nothing when combined with another.
Scalar identity_of(Op combine, DType dtype);

}  // namespace plait::ir
