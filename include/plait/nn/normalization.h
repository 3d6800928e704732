#pragma once

#include <cstdint>

#include "plait/nn/layers.h"

// Each layer normalizes, then multiplies by `weight` and adds `bias`, which have an entry for each channel of the last
// axis and start at 1 and 0. A 16-bit input is normalized in `f32`, and the result has its dtype again.
namespace plait::nn {

/// The statistics of each channel.
struct Moments {
  /// Each is [channels]. The variance is the biased one.
  Tensor mean, variance;
  /// How many values went into each, as a scalar.
  Tensor count;
  PLAIT_FIELDS(mean, variance, count);
};

/// The moments over all axes but the last, and over all replicas. Rows where the boolean `mask` is false take no part.
[[nodiscard]] Moments batch_moments(const Tensor& x, const Tensor& mask = {});

/// What every normalizing layer takes.
struct NormOptions {
  /// Added to the variance.
  double epsilon = 1e-5;
  /// The dtype of the weight and the bias.
  DType dtype = f32;
};

/// Normalizes each channel by `batch_moments` in training, and by running averages of those otherwise.
struct BatchNorm {
  BatchNorm() = default;
  explicit BatchNorm(std::int64_t channels, NormOptions options = {}, double batch_weight = 0.1);

  /// The scale and the shift of each channel.
  Variable weight, bias;
  /// Not trainable. The variance is the unbiased one.
  Variable running_mean, running_var;
  /// As in `NormOptions`.
  double epsilon = 0;
  /// The weight of each new batch in the running averages.
  double momentum = 0;
  PLAIT_FIELDS(weight, bias, running_mean, running_var, epsilon, momentum);

  /// Give a padded shard's `mask`, so that the padding stays out of the statistics.
  Tensor operator()(const Tensor& x, Mode mode, const Tensor& mask = {}) const;

 private:
  detail::SettingsWatch<BatchNorm> settings_watch;
  PLAIT_SKIP(settings_watch);
};

/// What `LayerNorm` computes, for weights that are tensors. `bias` may be undefined.
[[nodiscard]] Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                double epsilon = NormOptions().epsilon);

/// Normalizes each vector along the last axis.
struct LayerNorm {
  LayerNorm() = default;
  explicit LayerNorm(std::int64_t channels, NormOptions options = {});

  /// The scale and the shift of each channel.
  Variable weight, bias;
  /// As in `NormOptions`.
  double epsilon = 0;
  PLAIT_FIELDS(weight, bias, epsilon);

  [[nodiscard]] Tensor operator()(const Tensor& x) const;

 private:
  detail::SettingsWatch<LayerNorm> settings_watch;
  PLAIT_SKIP(settings_watch);
};

/// Normalizes each example of [batch, space..., channels] over its space and each group of neighbouring channels.
struct GroupNorm {
  GroupNorm() = default;
  GroupNorm(std::int64_t group_count, std::int64_t channels, NormOptions options = {});

  /// The scale and the shift of each channel.
  Variable weight, bias;
  /// How many groups the channels fall into.
  std::int64_t groups = 1;
  /// As in `NormOptions`.
  double epsilon = 0;
  PLAIT_FIELDS(weight, bias, groups, epsilon);

  [[nodiscard]] Tensor operator()(const Tensor& x) const;

 private:
  detail::SettingsWatch<GroupNorm> settings_watch;
  PLAIT_SKIP(settings_watch);
};

/// Divides each vector along the last axis by its root mean square.
struct RmsNorm {
  RmsNorm() = default;
  explicit RmsNorm(std::int64_t channels, NormOptions options = {});

  /// The scale of each channel.
  Variable weight;
  /// As in `NormOptions`.
  double epsilon = 0;
  PLAIT_FIELDS(weight, epsilon);

  [[nodiscard]] Tensor operator()(const Tensor& x) const;

 private:
  detail::SettingsWatch<RmsNorm> settings_watch;
  PLAIT_SKIP(settings_watch);
};

}  // namespace plait::nn
