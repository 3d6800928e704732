#pragma once

#include <cstdint>

#include "plait/nn/initializers.h"
#include "plait/nn/precision.h"
#include "plait/ops/convolution.h"
#include "plait/tensor/tree.h"

// Channels come last. An input is promoted with the weights, so `bf16` into an `f32` layer computes in `f32`,
// unless the layer has a `precision`: see `mixed_precision`.
namespace plait::nn {

/// Whether dropout drops, and batch norm uses and records the batch's statistics: `nn::train` or `nn::infer`.
enum class Mode : std::uint8_t { infer, train };
using enum Mode;

/// How a layer makes its variables.
struct WeightOptions {
  /// Whether to have a bias, which starts at 0.
  bool bias = true;
  /// Gives the weight its first value.
  Initializer initializer = glorot_uniform;
  /// The dtype of the weight and the bias.
  DType dtype = f32;
};

/// `matmul(x, weight) + bias` over the last axis.
struct Dense {
  Dense() = default;
  Dense(std::int64_t inputs, std::int64_t outputs, const random::Generator& generator,
        const WeightOptions& weights = {});

  /// [inputs, outputs] and [outputs].
  Variable weight, bias;
  /// The dtype of the products, if not that of the weights.
  Precision precision;
  PLAIT_FIELDS(weight, bias, precision);

  [[nodiscard]] Tensor operator()(const Tensor& x) const;
};

/// `conv` plus a bias, over [batch, space..., inputs] with `Rank` spatial axes.
template <int Rank>
struct Conv {
  Conv() = default;
  Conv(std::int64_t inputs, std::int64_t outputs, const Spatial& window, const random::Generator& generator,
       const ConvOptions& movement = {}, const WeightOptions& weights = {});

  /// [window..., inputs / groups, outputs] and [outputs].
  Variable weight, bias;
  /// The strides, padding, dilations and groups.
  ConvOptions options;
  /// The dtype of the products, if not that of the weights.
  Precision precision;
  PLAIT_FIELDS(weight, bias, options, precision);

  [[nodiscard]] Tensor operator()(const Tensor& x) const;

 private:
  detail::SettingsWatch<Conv> settings_watch;
  PLAIT_SKIP(settings_watch);
};
using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

/// `conv_transpose` plus a bias.
template <int Rank>
struct ConvTranspose {
  ConvTranspose() = default;
  ConvTranspose(std::int64_t inputs, std::int64_t outputs, const Spatial& window, const random::Generator& generator,
                const ConvOptions& movement = {}, const WeightOptions& weights = {});

  /// [window..., outputs / groups, inputs] and [outputs].
  Variable weight, bias;
  /// The strides, padding, dilations and groups.
  ConvOptions options;
  /// The dtype of the products, if not that of the weights.
  Precision precision;
  PLAIT_FIELDS(weight, bias, options, precision);

  [[nodiscard]] Tensor operator()(const Tensor& x, const Spatial& output_padding = 0) const;

 private:
  detail::SettingsWatch<ConvTranspose> settings_watch;
  PLAIT_SKIP(settings_watch);
};
using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

/// A table of `count` vectors, which start standard normal.
struct Embedding {
  Embedding() = default;
  Embedding(std::int64_t count, std::int64_t features, const random::Generator& generator, DType dtype = f32);

  /// [count, features].
  Variable weight;
  PLAIT_FIELDS(weight);

  /// The vector of each integer id, along a new last axis. An id out of range is an error; to pad with one such as -1,
  /// ask for `OutOfRange::zero`.
  [[nodiscard]] Tensor operator()(const Tensor& ids, OutOfRange outside = OutOfRange::error) const;
};

/// In training, zeroes each element with probability `rate` and scales the others to keep the mean.
struct Dropout {
  Dropout() = default;
  Dropout(double probability, random::Generator source);

  /// The share of elements that are dropped, and what chooses them.
  double rate = 0;
  random::Generator generator;
  PLAIT_FIELDS(rate, generator);

  [[nodiscard]] Tensor operator()(const Tensor& x, Mode mode) const;

 private:
  detail::SettingsWatch<Dropout> settings_watch;
  PLAIT_SKIP(settings_watch);
};

}  // namespace plait::nn
