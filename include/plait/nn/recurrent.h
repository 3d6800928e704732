#pragma once

#include <cstdint>
#include <utility>

#include "plait/nn/layers.h"

// A layer reads a sequence of [batch, time, inputs], and returns the outputs, [batch, time, features], with the last
// state. The first state is zeros unless given. Where the boolean `mask` of [batch, time] is false, the state is
// carried past that step unchanged.
namespace plait::nn {

/// Long short-term memory. The gates are in the order input, forget, cell, output.
struct Lstm {
  /// Each is [batch, features].
  struct State {
    /// The layer's output, and its memory.
    Tensor hidden, cell;
    PLAIT_FIELDS(hidden, cell);
  };

  Lstm() = default;
  Lstm(std::int64_t inputs, std::int64_t features, const random::Generator& generator,
       const WeightOptions& weights = {});

  /// The gates' terms from the input and from the state.
  Dense input, recurrent;
  PLAIT_FIELDS(input, recurrent);

  [[nodiscard]] std::pair<Tensor, State> operator()(const Tensor& sequence, const State& first = {},
                                                    const Tensor& mask = {}) const;
  /// The state after one more input of [batch, inputs].
  [[nodiscard]] State step(const Tensor& x, const State& state) const;
};

/// A gated recurrent unit. The gates are in the order reset, update, new, and the reset comes after the product.
struct Gru {
  Gru() = default;
  Gru(std::int64_t inputs, std::int64_t features, const random::Generator& generator,
      const WeightOptions& weights = {});

  /// The gates' terms from the input and from the state.
  Dense input, recurrent;
  PLAIT_FIELDS(input, recurrent);

  [[nodiscard]] std::pair<Tensor, Tensor> operator()(const Tensor& sequence, const Tensor& first = {},
                                                     const Tensor& mask = {}) const;
  /// The state after one more input of [batch, inputs].
  [[nodiscard]] Tensor step(const Tensor& x, const Tensor& state) const;
};

}  // namespace plait::nn
