#include "plait/nn/losses.h"

#include <limits>
#include <utility>

#include "nn/support.h"
#include "plait/ops/ops.h"

namespace plait::nn {
namespace {

Tensor reduce(std::string_view op, const Tensor& losses, const LossOptions& options) {
  const Tensor& given = options.weights;
  if (options.reduction != Reduction::mean || losses.size() == 0) {
    const Tensor values = weigh(op, losses, given).values;
    return options.reduction == Reduction::none ? values : sum(values);
  }
  if (!given.defined()) return mean(losses);
  // Only the ratios of the weights count, and with none above 1 no product overflows.
  const auto relative = [&](const Tensor& x) {
    const Tensor largest = max(abs(stop_gradient(x)));
    return x / where(largest == 0, 1, largest);
  };
  const auto [values, weights] =
      weigh(op, losses, is_floating(given.dtype()) && given.size() > 0 ? relative(widened(given)) : given);
  const Tensor share = mean(weights);
  return mean(values) / where(share == 0, 1, share);
}

/// The predictions and their targets in one dtype.
std::pair<Tensor, Tensor> paired(std::string_view op, const Tensor& predictions, const Tensor& targets) {
  if (predictions.shape() != targets.shape()) {
    fail(op, ": predictions and targets must have one shape, but are ", predictions.type(), " and ", targets.type());
  }
  const Tensor x = widened(predictions);
  return {x, astype(targets, x.dtype())};
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const LossOptions& options) {
  check_labels("cross_entropy", logits, labels, options.weights);
  const std::int64_t classes = logits.shape(-1);
  const Tensor label = size_of(labels.dtype()) < size_of(i32) ? astype(labels, i32) : labels;
  const Tensor is_label = expand_dims(label, -1) == arange(classes, label.dtype());
  const Tensor losses = -sum(where(is_label, log_softmax(widened(logits)), 0), -1);
  return reduce("cross_entropy", losses, options);
}

Tensor soft_cross_entropy(const Tensor& logits, const Tensor& targets, const LossOptions& options) {
  const auto [x, probabilities] = paired("soft_cross_entropy", logits, targets);
  // A class that is masked with -inf and has probability 0 adds nothing.
  const Tensor logs = log_softmax(x);
  const Tensor losses = -sum(probabilities * where(isinf(logs) && probabilities == 0, 0, logs), -1);
  return reduce("soft_cross_entropy", losses, options);
}

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& targets, const LossOptions& options) {
  const auto [x, probabilities] = paired("binary_cross_entropy", logits, targets);
  // softplus(x) - x p, as two terms that are never negative and so cannot cancel.
  const Tensor above = x > 0;
  const Tensor size = where(above, x, -x);
  const Tensor other_side = where(above, 1 - probabilities, probabilities);
  const Tensor losses = other_side * where(isinf(x) && other_side == 0, 0, size) + log1p(exp(-size));
  return reduce("binary_cross_entropy", losses, options);
}

Tensor squared_error(const Tensor& predictions, const Tensor& targets, const LossOptions& options) {
  const auto [x, y] = paired("squared_error", predictions, targets);
  const Tensor error = x - y;
  // One square may overflow where their mean does not.
  const Tensor plain = reduce("squared_error", square(error), options);
  const Tensor rescaled = reduce("squared_error", square(error * 0x1p-16), options) * 0x1p32;
  return where(isinf(plain) && isfinite(rescaled), rescaled, plain);
}

Tensor huber(const Tensor& predictions, const Tensor& targets, double delta, const LossOptions& options) {
  check_within("huber", "delta", delta, 0, std::numeric_limits<double>::infinity());
  const auto [x, y] = paired("huber", predictions, targets);
  const Tensor error = x - y;
  const Tensor slope = clip(error, -delta, delta);
  return reduce("huber", slope * (error - 0.5 * slope), options);
}

}  // namespace plait::nn
