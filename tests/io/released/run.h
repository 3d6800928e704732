#pragma once

#include <plait/plait.h>

namespace plait {

/// A training run with every kind of state, written for Plait 0.1.
struct ReleasedRun {
  struct Model {
    explicit Model(const random::Generator& seed)
        : conv(2, 3, 2, seed, {}, {.bias = false}), dropout(0.25, seed), heads{{3, 2, seed}}, tied(heads[0]) {}

    nn::Conv1d conv;
    nn::BatchNorm norm{3};
    nn::Dropout dropout;
    std::vector<nn::Dense> heads;
    nn::Dense tied;
    int depth = 1;
    PLAIT_FIELDS(conv, norm, dropout, heads, tied, depth);
  };

  explicit ReleasedRun(std::uint64_t seed) : noise(seed), model(random::Generator(seed + 1)) {}

  auto state() { return std::tie(model, adam, noise, position, step); }

  void train(int steps) {
    const auto update = jit([&](const Tensor& x) {
      const auto loss = [&] {
        const Tensor features = model.norm(model.conv(x + random::normal(noise, x.shape())), nn::train);
        return mean(square(model.tied(model.dropout(features, nn::train)) - 1));
      };
      adam.update(model, adam.value_and_grad(model, loss).second);
    });
    const auto examples = data::from_tensors(random::normal(tensor(5, u64), {20, 4, 2}));
    const auto pass = examples.shuffle(20, 1).repeat().batch(6).iterate(position);
    for (int i = 0; i < steps; ++i, ++step) update(*pass.next());
    position = pass.position();
  }

  random::Generator noise;
  Model model;
  nn::Adam adam{model, 0.05, {}, {.schedule = {.warmup_steps = 4}, .accumulate = 2, .loss_scaling = nn::LossScaling()}};
  data::Position position;
  int step = 0;
};

}  // namespace plait
