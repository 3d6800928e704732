#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "plait/nn/parameters.h"
#include "plait/transforms/grad.h"

namespace plait::nn {

/// How a `Schedule` goes from 1 to `decay_to` over `decay_steps`. `linear` and `cosine` then stay there.
/// `exponential` goes on at the same rate, and so does `staircase`, in one jump for each `decay_steps`.
enum class Decay : std::uint8_t { none, linear, cosine, exponential, staircase };

/// A factor on the learning rate: a linear rise to 1 over `warmup_steps`, and then a decay.
struct Schedule {
  std::int64_t warmup_steps = 0;
  /// The decay's shape, its length after the warm-up, and the factor that it reaches then.
  Decay decay = Decay::none;
  std::int64_t decay_steps = 0;
  double decay_to = 0;
  PLAIT_FIELDS(warmup_steps, decay, decay_steps, decay_to);
  /// For the library's own use.
  detail::SettingsWatch<Schedule> settings_watch{};
  PLAIT_SKIP(settings_watch);

  /// The factor for the update that follows `step` others.
  [[nodiscard]] Tensor operator()(const Tensor& step) const;
};

/// How an optimizer finds a factor on the loss that is large enough to keep small `f16` gradients from becoming 0, and
/// small enough to keep large ones finite. With `growth` and `backoff` of 1 the factor is fixed.
struct LossScaling {
  /// The first factor.
  double initial = 65536;
  /// Multiplies the factor after `growth_interval` updates in a row with finite gradients.
  double growth = 2;
  std::int64_t growth_interval = 2000;
  /// Multiplies the factor at each update that is skipped, down to `minimum`.
  double backoff = 0.5;
  double minimum = 1;
  PLAIT_FIELDS(initial, growth, growth_interval, backoff, minimum);
};

/// What every optimizer can do around its own rule.
struct UpdateOptions {
  /// Multiplies the learning rate.
  Schedule schedule;
  /// Holds each element of the gradients within this distance of 0.
  std::optional<double> clip_value;
  /// Then scales the gradients down together until their `global_norm` is at most this.
  std::optional<double> clip_norm;
  /// The parameters move on every so many calls of `update`, by the mean of those calls' gradients.
  std::int64_t accumulate = 1;
  /// Parameters that are left alone, as shell patterns on their paths: "encoder.*". Each must match something.
  std::vector<std::string> frozen;
  /// Parameters without weight decay, in the same way: "*.bias".
  std::vector<std::string> undecayed;
  /// Scales the loss in the optimizer's own `value_and_grad`. An `update` with a gradient that is not finite then
  /// changes nothing but `Optimizer::loss_scale`.
  std::optional<LossScaling> loss_scaling;
  PLAIT_FIELDS(schedule, clip_value, clip_norm, accumulate, frozen, undecayed, loss_scaling);
};

/// The settings of `Sgd`.
struct SgdOptions {
  /// The share of the last velocity that the next one keeps.
  double momentum = 0;
  /// Whether each step looks ahead along the velocity.
  bool nesterov = false;
  /// This times each parameter is added to its gradient.
  double weight_decay = 0;
  PLAIT_FIELDS(momentum, nesterov, weight_decay);
};

/// The settings of `Adam` and `AdamW`.
struct AdamOptions {
  /// How slowly the averages of the gradients, and of their squares, forget.
  double beta1 = 0.9;
  double beta2 = 0.999;
  /// Added to the root of the second of those.
  double epsilon = 1e-8;
  /// Unless given, 0 for `Adam` and 0.01 for `AdamW`.
  std::optional<double> weight_decay;
  PLAIT_FIELDS(beta1, beta2, epsilon, weight_decay);
};

/// What `Sgd`, `Adam` and `AdamW` are. It is a tree, so save it beside the model to resume training.
struct Optimizer {
  /// What is remembered about one parameter, in `f32` at least. A rule makes only those that it needs.
  struct Slots {
    /// The velocity or average gradient, the average of its square, and the sum for `UpdateOptions::accumulate`.
    Variable first_moment, second_moment, accumulated;
    PLAIT_FIELDS(first_moment, second_moment, accumulated);
  };

  /// The state of `UpdateOptions::loss_scaling`, without which these have no values.
  struct LossScale {
    /// An `f32` scalar.
    Variable factor;
    /// The updates since the factor last grew or one was skipped, and all that were skipped, as `i64` scalars.
    Variable streak, skipped;
    PLAIT_FIELDS(factor, streak, skipped);
  };

  /// An `f32` scalar. Assign to it for a schedule of your own; that compiles nothing.
  Variable learning_rate;
  /// The calls of `update` so far that were not skipped, as an `i64` scalar.
  Variable steps;
  /// An entry for each parameter that is not frozen.
  std::map<std::string, Slots> slots;
  /// Part of a checkpoint, like the slots.
  LossScale loss_scale;
  /// The settings. A change counts at the next `update`, which throws if it needs state that was not made.
  std::variant<SgdOptions, AdamOptions> rule;
  UpdateOptions options;
  /// Whether weight decay shrinks the parameters directly, rather than through their gradients.
  bool decoupled_decay = false;
  /// For the library's own use: the parameters that it was made for.
  detail::TargetVariables made_for;
  PLAIT_FIELDS(learning_rate, steps, slots, loss_scale, rule, options, decoupled_decay, made_for);

  /// `plait::value_and_grad(model, loss)`, with the loss scale applied on the way back and then taken out again, so
  /// that both the loss and the gradients are the true ones.
  template <class Model, class F>
  [[nodiscard]] std::pair<detail::ResultOf<F>, NamedTensors> value_and_grad(const Model& model, const F& loss) const {
    const Tensor factor = scale_factor();
    auto [results, gradients] = plait::value_and_grad(model, [&] {
      detail::ResultOf<F> result = loss();
      Tensor first = scaled(tensors_of(result), factor);
      return std::pair(std::move(first), std::move(result));
    });
    return {std::move(results.second), unscaled(std::move(gradients), factor)};
  }

  /// Moves the parameters of `model`, which the optimizer must have been made for, against their gradients, in one
  /// transaction.
  /// Under `Replicas::run`, reduce the gradients first, with `all_sum` or `all_mean`.
  template <class Model>
  void update(const Model& model, const NamedTensors& gradients) const {
    apply(parameters_of(model), gradients);
  }

 protected:
  Optimizer(const Parameters& parameters, double rate, std::variant<SgdOptions, AdamOptions> settings,
            UpdateOptions around, bool decoupled = false);

 private:
  static Tensor scaled(const std::vector<Tensor>& results, const Tensor& factor);
  static NamedTensors unscaled(NamedTensors gradients, const Tensor& factor);
  Tensor scale_factor() const;
  void apply(const Parameters& parameters, const NamedTensors& gradients) const;

  detail::SettingsWatch<Optimizer> settings_watch;
  PLAIT_SKIP(settings_watch);
};

/// Gradient descent, with momentum if asked for: `Sgd(model, 0.1, {.momentum = 0.9})`.
struct Sgd : Optimizer {
  template <class Model>
  Sgd(const Model& model, double rate, SgdOptions settings = {}, const UpdateOptions& around = {})
      : Optimizer(parameters_of(model), rate, settings, around) {}
};

/// Adam, with bias correction. Weight decay is added to the gradients.
struct Adam : Optimizer {
  template <class Model>
  explicit Adam(const Model& model, double rate = 1e-3, AdamOptions settings = {}, const UpdateOptions& around = {})
      : Optimizer(parameters_of(model), rate, settings, around) {}
};

/// Adam whose weight decay shrinks the parameters directly.
struct AdamW : Optimizer {
  template <class Model>
  explicit AdamW(const Model& model, double rate = 1e-3, AdamOptions settings = {}, const UpdateOptions& around = {})
      : Optimizer(parameters_of(model), rate, settings, around, /*decoupled=*/true) {}
};

/// The Euclidean norm of all of the tensors' elements together.
[[nodiscard]] Tensor global_norm(const NamedTensors& tensors);

}  // namespace plait::nn
