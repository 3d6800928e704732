#include "plait/nn/normalization.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "nn/support.h"
#include "plait/ops/ops.h"
#include "plait/transforms/custom_op.h"
#include "plait/transforms/replicas.h"

namespace plait::nn {
namespace {

Variable make_scale(std::string_view op, std::int64_t channels, NormOptions options) {
  check_positive(op, {channels});
  check_within(op, "epsilon", options.epsilon, 0, 1);
  if (!is_floating(options.dtype)) fail(op, ": weights must be floating, but the dtype is ", options.dtype);
  return Variable(ones({channels}, options.dtype));
}

Tensor as_result(const Tensor& y, const Tensor& x, const auto& weight) {
  return astype(y, is_half(x.dtype()) ? x.dtype() : result_type(x.dtype(), weight.dtype()));
}

/// A factor that brings numbers near 1, so that their squares stay in range, given a fraction of their mean size. It is
/// a power of two, and so changes no digit. Numbers that `epsilon` outweighs stay smaller.
Tensor scale_for(const Tensor& fraction, double epsilon) {
  const DType dtype = fraction.dtype();
  const Tensor size = stop_gradient(fraction) + (std::sqrt(epsilon) + finfo(dtype).smallest_normal);
  const Tensor bits = bitcast(size, dtype == f64 ? i64 : i32);
  // Subtracting the exponent's bits from those of 2^127 or 2^1023 negates it.
  const int fraction_bits = -std::ilogb(finfo(dtype).eps);
  const int negated = 2 * std::ilogb(finfo(dtype).max);
  return bitcast((negated - (bits >> fraction_bits)) << fraction_bits, dtype);
}

/// 1 / sqrt(variance + epsilon), for numbers that have been multiplied by `scale`.
Tensor inverse_deviation(const Tensor& variance, double epsilon, const Tensor& scale) {
  return rsqrt(variance + maximum(square(scale * std::sqrt(epsilon)), finfo(scale.dtype()).smallest_normal));
}

enum class Centre : bool { zero, mean };

/// `(x - centre) * factor`, where the factor is 1 / sqrt(variance + epsilon) along `axes`.
struct Standardized {
  Standardized(const Tensor& x, const Dims& axes, Centre centre, double epsilon) {
    const double count = std::max<double>(x.shape().at(axes).product(), 1);
    const auto total = [&](const Tensor& v) { return sum(v, axes, keepdims); };
    // Shares this small have a sum in range.
    const double share = std::ldexp(1.0, -std::ilogb(count) - 4);
    Tensor scale, scaled, offset = zeros({}, x.dtype());
    if (centre == Centre::zero) {
      scale = scale_for(total(abs(x * share)), epsilon);
      scaled = x * scale;
    } else {
      // The mean is the first element plus the mean distance from it. What that sum rounds away is the offset.
      std::vector<Index> corner(x.rank(), slice());
      for (const std::int64_t axis : axes) corner[axis] = slice(0, 1);
      const Tensor first = stop_gradient(subscript(x, corner));
      const Tensor shares = x * share - first * share;
      scale = scale_for(total(abs(shares)) + abs(first) * 0x1p-100, epsilon);
      const Tensor distance = total(shares) * scale * (1 / (share * count));
      const Tensor point = stop_gradient(first * scale + distance);
      scaled = x * scale - point;
      offset = (first * scale - point) + distance;
    }
    const Tensor inverse = inverse_deviation(total(square(scaled)) * (1 / count) - square(offset), epsilon, scale);
    values = centre == Centre::zero ? scaled * inverse : scaled * inverse - offset * inverse;
    factor = inverse * scale;
  }

  Tensor values, factor;
};

/// With derivatives of its own, which need one sweep for their sums and none of the scaling.
Tensor standardize(const Tensor& input, const Dims& over, Centre about, double added) {
  const auto body = [](const Tensor& x, const Dims& axes, Centre centre, double epsilon) {
    return Standardized(x, axes, centre, epsilon).values;
  };
  // The Jacobian is symmetric.
  static constexpr auto rule = [](const Tensor& x, const Dims& axes, Centre centre, double epsilon, const Tensor& /*y*/,
                                  const Tensor& t) {
    const auto [y, factor] = Standardized(x, axes, centre, epsilon);
    const auto average = [&](const Tensor& v) { return sum(v, axes, keepdims) / x.shape().at(axes).product(); };
    const Tensor across = t - y * average(y * t);
    const Tensor derivative = (centre == Centre::mean ? across - average(t) : across) * factor;
    return where(t == 0 && isnan(derivative), 0, derivative);  // A row that is not used may hold NaN.
  };
  const auto forward = [](const Tensor& x, const Dims& axes, Centre centre, double epsilon, const Tensor& y,
                          const std::vector<Tensor>& tangents) {
    return rule(x, axes, centre, epsilon, y, tangents[0]);
  };
  static const auto op = custom_op("nn.standardize", body).without_rechecks().with_jvp(forward).with_vjp(rule);
  return op(input, over, about, added);
}

/// The statistics of each channel of a batch, over the rows that a mask keeps on all replicas.
class Batch {
 public:
  Batch(std::string_view op, const Tensor& x, const Tensor& mask, double epsilon) : rank_(x.rank()) {
    if (x.rank() < 2) fail(op, ": the input must be [batch, ..., channels], but is ", x.type());
    if (mask.defined() && mask.type() != Type{boolean, {x.shape(0)}}) {
      fail(op, ": the mask must have a boolean for each row of ", x.type(), ", but is ", mask.type());
    }
    if (mask.defined()) mask_ = along_first_axes(op, mask, x.shape());
    const Tensor wide = widened(x);
    const Tensor rows = mask.defined() ? all_sum(sum(mask)) : full({}, x.shape(0) * replica_count());
    count_ = astype(rows, wide.dtype()) * x.shape().slice(1, x.rank() - 1).product();
    const Tensor shares = real(stop_gradient(wide)) * (0.25 / maximum(count_, 1));
    const Tensor quarter_point = all_sum(total(shares));
    scale_ = scale_for(all_sum(total(abs(shares))), epsilon);
    // Moments about a point near the mean are accurate however large that is.
    const Tensor point = quarter_point * scale_ * 4;
    const Tensor distances = real(wide * scale_ - point);
    const Tensor offset = average(total(distances));
    mean_ = point + offset;
    variance_ = maximum(average(total(square(distances))) - square(offset), 0);
    centred_ = distances - offset;
    inverse_ = inverse_deviation(variance_, epsilon, scale_);
  }

  Moments moments() const { return {mean_ / scale_, variance_ * (1 / scale_) / scale_, count_}; }

  /// Each value's distance from the mean in deviations, times `weight`, plus `bias`.
  Tensor normalized(const Tensor& weight, const Tensor& bias) const {
    return real(centred_ * (weight * inverse_) + bias);
  }

  /// The same with a typical constant in the masked rows. Zeros there could fail the checks of later layers.
  Tensor with_padding(const Tensor& weight, const Tensor& bias) const {
    return mask_.defined() ? where(mask_, normalized(weight, bias), 1) : normalized(weight, bias);
  }

  /// The cotangents of that function's input, weight and bias. Its Jacobian in the input is symmetric, so the first
  /// is also the tangent for a tangent `given`.
  std::array<Tensor, 3> pull_back(const Tensor& weight, const Tensor& given) const {
    const Tensor t = real(given);
    const Tensor of_bias = total(t);
    const Tensor of_weight = total(t * centred_) * inverse_;
    const Tensor across = t - average(of_bias) - centred_ * (average(of_weight) * inverse_);
    return {real(across * (weight * inverse_ * scale_)), of_weight, of_bias};
  }

 private:
  Tensor real(const Tensor& x) const { return mask_.defined() ? where(mask_, x, 0) : x; }
  Tensor total(const Tensor& x) const { return sum(x, Dims::range(0, rank_ - 1)); }
  Tensor average(const Tensor& own_total) const { return all_sum(own_total) / maximum(count_, 1); }

  int rank_;
  Tensor mask_, count_, scale_;
  /// Of the values times `scale_`.
  Tensor mean_, variance_, centred_, inverse_;
};

/// With derivatives of its own, which need one sweep for their sums.
Tensor normalize_batch(const Tensor& input, const Tensor& scale, const Tensor& shift, const Tensor& rows,
                       double added) {
  using In = const Tensor&;
  const auto body = [](In x, In weight, In bias, In mask, double epsilon) {
    return Batch("BatchNorm", x, mask, epsilon).with_padding(weight, bias);
  };
  const auto forward = [](In x, In weight, In /*bias*/, In mask, double epsilon, In /*y*/,
                          const std::vector<Tensor>& tangents) {
    const Batch batch("BatchNorm", x, mask, epsilon);
    return batch.pull_back(weight, tangents[0])[0] + batch.normalized(tangents[1], tangents[2]);
  };
  const auto backward = [](In x, In weight, In /*bias*/, In mask, double epsilon, In /*y*/, In t) {
    const auto [of_x, of_weight, of_bias] = Batch("BatchNorm", x, mask, epsilon).pull_back(weight, t);
    std::vector<Tensor> cotangents = {of_x, of_weight, of_bias};
    if (mask.defined()) cotangents.emplace_back();
    return cotangents;
  };
  static const auto op = custom_op("nn.normalize_batch", body).without_rechecks().with_jvp(forward).with_vjp(backward);
  return op(input, scale, shift, rows, added);
}

}  // namespace

Moments batch_moments(const Tensor& x, const Tensor& mask) { return Batch("batch_moments", x, mask, 1).moments(); }

BatchNorm::BatchNorm(std::int64_t channels, NormOptions options, double batch_weight)
    : weight(make_scale("BatchNorm", channels, options)),
      bias(zeros({channels}, options.dtype)),
      running_mean(zeros({channels}, accumulator_of(options.dtype)), Trainable::no),
      running_var(ones({channels}, accumulator_of(options.dtype)), Trainable::no),
      epsilon(options.epsilon),
      momentum(batch_weight) {
  check_within("BatchNorm", "the momentum", momentum, 0, 1);
}

Tensor BatchNorm::operator()(const Tensor& x, Mode mode, const Tensor& mask) const {
  static const auto infer_op = detail::jit_pure("nn.batch_norm", [](const BatchNorm& norm, const Tensor& input) {
    // A scale and a shift that depend on the variables alone can be folded into the layer before.
    const Tensor scale = norm.weight.value() * rsqrt(norm.running_var.value() + norm.epsilon);
    return as_result(widened(input) * scale + (norm.bias.value() - norm.running_mean.value() * scale), input,
                     norm.weight);
  });
  static const auto train_op =
      detail::jit_pure("nn.batch_norm_train", [](const BatchNorm& norm, const Tensor& input, const Tensor& real) {
        const DType dtype = result_type(widened(input).dtype(), norm.weight.dtype());
        const auto [mean, variance, count] = Batch("BatchNorm", astype(input, dtype), real, norm.epsilon).moments();
        const auto track = [&](const Variable& running, const Tensor& latest, const Tensor& is_defined) {
          const Tensor old = running.value();
          const Tensor next = old + norm.momentum * (astype(stop_gradient(latest), running.dtype()) - old);
          // Mixed precision survives a batch that overflows, and so must the averages.
          running.assign(where(is_defined && isfinite(next), next, old));
        };
        track(norm.running_mean, mean, count > 0);
        track(norm.running_var, variance * (count / (count - 1)), count > 1);
        const Tensor y = normalize_batch(astype(input, dtype), astype(norm.weight.value(), dtype),
                                         astype(norm.bias.value(), dtype), real, norm.epsilon);
        return as_result(y, input, norm.weight);
      });
  check_channels("BatchNorm", x, weight.shape()[0]);
  return mode == train ? train_op(*this, x, mask) : infer_op(*this, x);
}

LayerNorm::LayerNorm(std::int64_t channels, NormOptions options)
    : weight(make_scale("LayerNorm", channels, options)),
      bias(zeros({channels}, options.dtype)),
      epsilon(options.epsilon) {}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon) {
  static const auto op = detail::jit_pure(
      "nn.layer_norm", [](const Tensor& input, const Tensor& scale, const Tensor& shift, double floor) {
        const Tensor scaled = standardize(widened(input), {input.rank() - 1}, Centre::mean, floor) * scale;
        return as_result(shift.defined() ? scaled + shift : scaled, input, scale);
      });
  check_channels("layer_norm", x, weight.size());
  return op(x, weight, bias, epsilon);
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  settings_watch.read();
  check_channels("LayerNorm", x, weight.shape()[0]);
  return layer_norm(x, weight.value(), bias.defined() ? bias.value() : Tensor(), epsilon);
}

GroupNorm::GroupNorm(std::int64_t group_count, std::int64_t channels, NormOptions options)
    : weight(make_scale("GroupNorm", channels, options)),
      bias(zeros({channels}, options.dtype)),
      groups(group_count),
      epsilon(options.epsilon) {
  if (groups < 1 || channels % groups != 0) fail("GroupNorm: ", groups, " groups must divide ", channels, " channels");
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  static const auto op = detail::jit_pure("nn.group_norm", [](const GroupNorm& norm, const Tensor& input) {
    const std::int64_t space = input.shape().slice(1, input.rank() - 1).product();
    const Tensor grouped = reshape(widened(input), {input.shape(0), space, norm.groups, input.shape(-1) / norm.groups});
    const Tensor standard = reshape(standardize(grouped, {1, 3}, Centre::mean, norm.epsilon), input.shape());
    return as_result(plus_bias(standard * norm.weight.value(), norm.bias), input, norm.weight);
  });
  check_channels("GroupNorm", x, weight.shape()[0]);
  if (x.rank() < 2) fail("GroupNorm: the input must be [batch, space..., channels], but is ", x.type());
  return op(*this, x);
}

RmsNorm::RmsNorm(std::int64_t channels, NormOptions options)
    : weight(make_scale("RmsNorm", channels, options)), epsilon(options.epsilon) {}

Tensor RmsNorm::operator()(const Tensor& x) const {
  static const auto op = detail::jit_pure("nn.rms_norm", [](const RmsNorm& norm, const Tensor& input) {
    const Tensor standard = standardize(widened(input), {input.rank() - 1}, Centre::zero, norm.epsilon);
    return as_result(standard * norm.weight.value(), input, norm.weight);
  });
  check_channels("RmsNorm", x, weight.shape()[0]);
  return op(*this, x);
}

}  // namespace plait::nn
