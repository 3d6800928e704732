#include "nn/support.h"

#include <algorithm>

#include "plait/ops/ops.h"

namespace plait::nn {

void check_positive(std::string_view op, std::initializer_list<std::int64_t> sizes) {
  if (std::min(sizes) < 1) fail(op, ": sizes must be positive, but are ", Dims(sizes));
}

void check_within(std::string_view op, std::string_view name, double value, double low, double high) {
  const bool within = value >= low && value <= high;
  if (!within) fail(op, ": ", name, " must be from ", low, " to ", high, ", but is ", value);
}

void check_channels(std::string_view op, const Tensor& x, std::int64_t channels) {
  if (x.rank() == 0 || x.shape().back() != channels) {
    fail(op, ": the input's last axis must have size ", channels, ", but the input is ", x.type());
  }
}

void check_labels(std::string_view op, const Tensor& logits, const Tensor& labels, const Tensor& weights) {
  if (logits.rank() == 0 || !is_integer(labels.dtype()) ||
      labels.shape() != logits.shape().slice(0, logits.rank() - 1)) {
    fail(op, ": logits of [..., classes] need integer labels of [...], but got ", logits.type(), " and ",
         labels.type());
  }
  const std::int64_t classes = logits.shape(-1);
  Tensor is_valid = labels >= 0 && (Scalar(classes).fits(labels.dtype()) ? labels < classes : labels == labels);
  if (weights.defined()) is_valid = is_valid || along_first_axes(op, weights, labels.shape()) == 0;
  check(is_valid, op, ": the label ", labels, " is out of range for ", classes,
        " classes. To leave an example out, give it a weight of 0");
}

Tensor widened(const Tensor& x) { return astype(x, x.dtype() == f64 ? f64 : f32); }

Tensor in_full_precision(const Tensor& x, detail::FunctionRef<Tensor(const Tensor&)> formula) {
  return is_half(x.dtype()) ? astype(formula(widened(x)), x.dtype()) : formula(x);
}

Tensor along_first_axes(std::string_view op, const Tensor& weights, const Shape& shape) {
  if (weights.rank() > shape.size() || weights.shape() != shape.slice(0, weights.rank())) {
    fail(op, ": a mask or weights must be shaped as the first axes of ", shape, ", but got ", weights.type());
  }
  return reshape(weights, weights.shape() + Shape::filled(shape.size() - weights.rank(), 1));
}

Weighted weigh(std::string_view op, const Tensor& values, const Tensor& weights) {
  if (!weights.defined()) return {values, ones_like(values)};
  const Tensor aligned = along_first_axes(op, weights, values.shape());
  const Tensor factors = broadcast_to(astype(aligned, values.dtype()), values.shape());
  if (weights.dtype() == boolean) return {where(aligned, values, 0), factors};
  return {where(aligned != 0, values, 0) * factors, factors};
}

Tensor plus_bias(const Tensor& x, const Variable& bias, const Precision& precision) {
  return bias.defined() ? x + precision(bias.value()) : x;
}

}  // namespace plait::nn
