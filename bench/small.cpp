// The cases that need no network: the cost of a call, a user's op, and a simulator.

#include <latch>
#include <thread>

#include "trial.h"

namespace plait::bench {
namespace {

Tensor five_elements(const Trial& trial) {
  const Tensor x = random::normal(random::Generator(0), {5});
  trial.save_inputs({{"x", x}});
  return x.to(trial.device);
}

void dispatch_eager(const Trial& trial) {
  const Tensor x = five_elements(trial);
  trial.measure([&] { return x * x; });
}

void dispatch_compiled(const Trial& trial) {
  const Tensor x = five_elements(trial);
  const auto twice = jit([](Tensor y) { return y * 2; });
  trial.measure([&] { return twice(x); });
}

/// The wall time for each call, when this many threads share the calls of one function.
template <int Threads>
void share_calls(const Trial& trial, const auto& function, const Shape& input) {
  function(ones(input).to(trial.device));
  trial.report_median([&](std::int64_t calls) {
    // Enough that starting the threads does not count.
    const std::int64_t each = std::max<std::int64_t>(calls / Threads, trial.brief() ? 2'000 : 20'000);
    std::latch start(Threads + 1);
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < Threads; ++thread) {
      threads.emplace_back([&] {
        const Tensor x = ones(input).to(trial.device);
        start.arrive_and_wait();
        for (std::int64_t i = 0; i < each; ++i) function(x);
      });
    }
    const double seconds = seconds_taken([&] {
      start.count_down();
      threads.clear();
    });
    return seconds / (each * Threads) * calls;
  });
}

template <int Threads>
void shared_function(const Trial& trial) {
  share_calls<Threads>(trial, jit([](Tensor y) { return y * 2; }), {5});
}

/// Eight layers so small that reading their sixteen variables is much of the work.
template <int Threads>
void shared_weights(const Trial& trial) {
  const random::Generator seed(0);
  std::vector<nn::Dense> layers;
  while (layers.size() < 8) layers.emplace_back(16, 16, seed);
  const auto forward = jit([&](Tensor y) {
    for (const nn::Dense& layer : layers) y = nn::relu(layer(y));
    return y;
  });
  share_calls<Threads>(trial, forward, {1, 16});
}

void warp(const Trial& trial) {
  const Tensor images = random::uniform(random::Generator(0), {32, 224, 224, 3}).to(trial.device);
  const Tensor transforms = tile(tensor({{0.96, -0.26, 30.0, 0.26, 0.96, -25.0, 0.0, 0.0}}), {32, 1}).to(trial.device);
  trial.save_inputs({{"images", images}, {"transforms", transforms}});
  trial.measure([&] { return image::projective_transform(images, transforms); });
}

/// The mean squared angle of pendulums that a controller with these gains steers for 1,000 steps.
Tensor pendulum_cost(const Tensor& gains, const Tensor& start) {
  using State = std::pair<Tensor, Tensor>;
  const auto advance = [&](const State& state) {
    const auto& [angle, speed] = state;
    const Tensor torque = tanh(gains[0] * angle + gains[1] * speed);
    const Tensor faster = speed + 0.01 * (torque - 9.81 * sin(angle));
    return std::pair(State(angle + 0.01 * faster, faster), angle * angle);
  };
  return mean(scan(advance, State(start, zeros_like(start)), 1000).second);
}

void rollout(const Trial& trial) {
  const Tensor gains = tensor({-1.0, -0.5}).to(trial.device), start = linspace(-1, 1, 256).to(trial.device);
  trial.save_inputs({{"gains", gains}, {"start", start}});
  const auto gradient = jit(grad(&pendulum_cost));
  trial.measure([&] { return gradient(gains, start); });
}

}  // namespace

Cases small_cases() {
  return {
      {"dispatch/eager", dispatch_eager},
      {"dispatch/compiled", dispatch_compiled},
      {"threads/1", shared_function<1>},
      {"threads/2", shared_function<2>},
      {"threads/64", shared_function<64>},
      {"threads/weights/1", shared_weights<1>},
      {"threads/weights/2", shared_weights<2>},
      {"threads/weights/64", shared_weights<64>},
      {"warp/b32", warp},
      {"rollout/grad/256x1000", rollout},
  };
}

}  // namespace plait::bench
