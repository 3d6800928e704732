#pragma once

#include <map>
#include <optional>
#include <string>

#include "plait/tensor/settings_watch.h"
#include "plait/tensor/tree.h"

namespace plait::nn {

/// Variables by path.
using Parameters = std::map<std::string, Variable>;

/// The trainable variables of `model`, named as their gradients are: a tied one appears once, under its first path.
template <class Model>
Parameters parameters_of(const Model& model) {
  const auto trainable = detail::trainable_among(detail::named_leaves<Variable>(model));
  return {trainable.begin(), trainable.end()};
}

/// A running average of a model's parameters, which often predicts better than the last ones.
struct WeightAverage {
  /// With a `decay` such as 0.999 the average is exponential, and with none all updates count equally.
  template <class Model>
  explicit WeightAverage(const Model& model, std::optional<double> rate = std::nullopt) : decay(rate) {
    start(parameters_of(model));
  }

  /// The average of each parameter, in `f32` at least, and the number of updates so far.
  Parameters averages;
  Variable count;
  /// The share of the old average that an update keeps, if it is exponential.
  std::optional<double> decay;
  PLAIT_FIELDS(averages, count, decay);

  /// Takes in the model's present parameters. The first update copies them.
  template <class Model>
  void update(const Model& model) const {
    take_in(parameters_of(model));
  }

  /// Exchanges the averages with the model's parameters: once to evaluate or save, and again to go on training.
  template <class Model>
  void swap_with(const Model& model) const {
    exchange(parameters_of(model));
  }

 private:
  void start(const Parameters& parameters);
  void take_in(const Parameters& parameters) const;
  void exchange(const Parameters& parameters) const;

  detail::SettingsWatch<WeightAverage> settings_watch;
  PLAIT_SKIP(settings_watch);
};

}  // namespace plait::nn
