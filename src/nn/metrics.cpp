#include "plait/nn/metrics.h"

#include "nn/support.h"
#include "plait/ops/ops.h"
#include "plait/transforms/jit.h"

namespace plait::nn {

Mean::Mean() : totals(zeros({2}, f64), Trainable::no) {}

void Mean::update(const Tensor& values, const Tensor& weights) const {
  // Compiled, so that no update is lost when threads call this eagerly.
  static const auto add =
      detail::jit_pure("nn.mean_metric", [](const Variable& sums, const Tensor& x, const Tensor& factors) {
        const Weighted weighted = weigh("Mean", astype(stop_gradient(x), f64), factors);
        sums.assign(sums.value() + all_sum(stack({sum(weighted.values), sum(weighted.weights)})));
      });
  add(totals, values, weights);
}

double Mean::result() const {
  const std::vector<double> sums = totals.value().to_vector<double>();
  return sums[0] / sums[1];
}

void Mean::reset() const { totals.assign(zeros({2}, f64)); }

void Accuracy::update(const Tensor& logits, const Tensor& labels, const Tensor& weights) const {
  check_labels("Accuracy", logits, labels, weights);
  Mean::update(argmax(logits, -1) == (labels.dtype() == u64 ? astype(labels, i64) : labels), weights);
}

}  // namespace plait::nn
