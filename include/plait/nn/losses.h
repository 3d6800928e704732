#pragma once

#include <cstdint>

#include "plait/tensor/tree.h"

// Losses of 16-bit floats are computed and returned in `f32`.
namespace plait::nn {

/// What a loss returns: the weighted mean, the weighted sum, or each loss times its weight.
enum class Reduction : std::uint8_t { mean, sum, none };

/// How single losses are combined.
struct LossOptions {
  /// Numbers or booleans, shaped as the first axes of the losses: usually one for each example. An example of weight 0
  /// takes no part, even if it holds NaN. The mean divides by the sum of the weights, and is 0 if that is.
  Tensor weights;
  /// Whether the result is one number, and which.
  Reduction reduction = Reduction::mean;
  PLAIT_FIELDS(weights, reduction);
};

/// The cross-entropy of `softmax(logits)`, [..., classes], with integer `labels` of [...]. A label out of range is
/// an error, unless its weight is 0.
[[nodiscard]] Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const LossOptions& options = {});

/// The same with a probability for each class as the target.
[[nodiscard]] Tensor soft_cross_entropy(const Tensor& logits, const Tensor& targets, const LossOptions& options = {});

/// The cross-entropy of each element of `sigmoid(logits)` with its target probability.
[[nodiscard]] Tensor binary_cross_entropy(const Tensor& logits, const Tensor& targets, const LossOptions& options = {});

/// The square of each difference. The shapes must be equal, since [n, 1] against [n] would broadcast by mistake.
[[nodiscard]] Tensor squared_error(const Tensor& predictions, const Tensor& targets, const LossOptions& options = {});

/// Half of the squared error for differences up to `delta`, and linear beyond.
[[nodiscard]] Tensor huber(const Tensor& predictions, const Tensor& targets, double delta = 1,
                           const LossOptions& options = {});

}  // namespace plait::nn
