#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/op.h"
#include "plait/tensor/tensor.h"

namespace plait::detail {

/// A C++ `double` that was passed for a tensor, or arithmetic on such numbers. The tracer that stands for it is `f32`.
/// This keeps its formula, so that it can be worked out again with all of its digits where it meets `f64`.
class TracedNumber {
 public:
  using Ptr = std::shared_ptr<const TracedNumber>;

  /// One that each call gives as this `f64` capture.
  explicit TracedNumber(const Tensor& capture) : capture_(Ref<Array>::share(&capture.array())) {}
  explicit TracedNumber(Scalar constant) : constant_(constant) {}
  TracedNumber(ir::Op op, std::vector<Ptr> operands);

  /// That of a tensor, or null.
  static Ptr of(const Tensor& x);

  /// How many ops lie on the longest path to it.
  int depth() const { return depth_; }
  /// Adds the formula to the trace in progress.
  Tensor as_f64() const;

 private:
  Tensor emit_once(std::unordered_map<const TracedNumber*, Tensor>& emitted) const;

  Ref<Array> capture_;
  Scalar constant_ = 0;
  std::optional<ir::Op> op_;
  std::vector<Ptr> operands_;
  int depth_ = 0;
};

}  // namespace plait::detail
