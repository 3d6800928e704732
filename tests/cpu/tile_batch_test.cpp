// Runs of instructions that go through a scan, a tile of the batch at a time.

#include <gtest/gtest.h>
#include <plait/plait.h>

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "new_process.h"

namespace plait {
namespace {

using Tensors = std::vector<Tensor>;
using Layer = std::function<Tensor(const Tensor&)>;

/// Plans depend on the pool's size, so each test that looks at them names one.
void with_threads(int threads, const std::function<void()>& check) {
  in_new_process([&] {
    setenv("PLAIT_THREADS", std::to_string(threads).c_str(), 1);
    check();
  });
}

bool is_tiled(const std::string& plan) { return plan.find("= scan") != std::string::npos; }

std::size_t arena_bytes(const std::string& plan) {
  const std::string lead = "\nplan, with an arena of ";
  return std::stoull(plan.substr(plan.find(lead) + lead.size()));
}

void expect_near(const Tensors& found, const Tensors& right) {
  for (std::size_t i = 0; i < right.size(); ++i)
    EXPECT_LT((max(abs(found[i] - right[i])) / max(abs(right[i]))).item<double>(), 1e-4) << "in result " << i;
}

/// Something between two layers, from [batch, 8, 8, 32] to the same.
Layer between_layers(unsigned kind, std::int64_t batch, const random::Generator& seed) {
  const Shape shape = {batch, 8, 8, 32};
  const Tensor noise = random::normal(seed, shape);
  const nn::Dense dense(32, 32, seed);
  const nn::MultiHeadAttention attention(32, 2, seed);
  const Tensor key = seed.next_key();
  const std::vector<Layer> kinds = {
      [=](const Tensor& x) { return x + noise; },
      [=](const Tensor& x) { return x + moveaxis(reshape(noise, {8, batch, 8, 32}), 0, 1); },
      [=](const Tensor& x) { return x * tanh(dense(mean(x, {1, 2}, keepdims))); },
      [=](const Tensor& x) { return moveaxis(dense(moveaxis(x, 0, 2)), 2, 0); },
      [=](const Tensor& x) { return reshape(dense(reshape(x, {-1, 32})), shape); },
      [=](const Tensor& x) { return x + reshape(attention(reshape(x, {batch, 64, 32}), {.causal = true}), shape); },
      [=](const Tensor& x) { return x + random::uniform(key, shape); },
      [=](const Tensor& x) { return x + reshape(astype(arange(batch), f32), {batch, 1, 1, 1}) / 8; },
      [=](const Tensor& x) { return concat({max_pool(x, {2, 1}), flip(x, 2)[{slice(), slice(0, 4)}]}, 1); },
      [=](const Tensor& x) { return softmax(x) * 8; },
      // These two mix the rows.
      [=](const Tensor& x) { return x - mean(x, 0); }, [=](const Tensor& x) { return x + flip(x, 0); }};
  return kinds[kind % kinds.size()];
}

void check_random_networks() {
  std::mt19937 dice(5);
  const random::Generator seed(0);
  constexpr int networks = 16;
  int tiled = 0;
  for (int network = 0; network < networks; ++network) {
    SCOPED_TRACE(network);
    const std::int64_t batch = 11 + dice() % 22;
    std::vector<Layer> layers;
    while (layers.size() < 12) {
      layers.emplace_back([conv = nn::Conv2d(32, 32, dice() % 2 == 0 ? 1 : 3, seed, {.padding = Padding::same})](
                              const Tensor& x) { return tanh(conv(x)); });
      layers.push_back(between_layers(dice(), batch, seed));
    }
    const auto run = [&, shown = dice() % layers.size()](Tensor x) {
      Tensors results;
      for (std::size_t i = 0; i < layers.size(); ++i) {
        x = layers[i](x);
        if (i == shown) results = {moveaxis(x[{ellipsis, 0}], 0, 1), sum(square(x))};
      }
      results.push_back(x);
      return results;
    };
    const Tensor x = random::normal(seed, {batch, 8, 8, 32});
    const auto compiled = jit(run);

    expect_near(compiled(x), run(x));
    tiled += is_tiled(compiled.optimized_program(x)) ? 1 : 0;
  }
  EXPECT_GT(tiled, networks / 2);
}

TEST(TileBatch, MatchesEagerOnRandomNetworks) {
  for (const int threads : {3, 8}) with_threads(threads, check_random_networks);
}

TEST(TileBatch, TakesAnUnevenBatchThroughATowerInOneStep) {
  with_threads(32, [] {
    const random::Generator seed(1);
    std::vector<nn::Conv2d> layers;
    while (layers.size() < 8) layers.push_back({32, 32, 3, seed, {.padding = Padding::same}});
    const auto tower = [&](Tensor x) {
      for (const nn::Conv2d& layer : layers) x = x + nn::relu(layer(x));
      return mean(x, {1, 2});
    };
    const auto compiled = jit(tower);
    const Tensor x = random::normal(seed, {127, 8, 8, 32});
    expect_near({compiled(x)}, {tower(x)});
    const std::string plan = compiled.optimized_program(x);
    const std::size_t scan = plan.find("= scan: in 32 tasks");
    ASSERT_NE(scan, std::string::npos) << plan;
    EXPECT_EQ(plan.find("winograd_filter"), std::string::npos) << "Filters are packed before any call.";
    EXPECT_NE(plan.find("[4, 8, 8, 32] in 1 task", scan), std::string::npos) << plan;
    EXPECT_FALSE(is_tiled(compiled.optimized_program(x[slice(0, 1)])));
  });
}

/// No kernel takes this whole, so it stays as it is spelled.
Tensor attend_with_dropout(const Tensors& qkv, const Tensor& key) {
  const Tensor weights = softmax(matmul(qkv[0], swapaxes(qkv[1], -1, -2)) * 0.25);
  return matmul(where(random::uniform(key, weights.shape()) < 0.9, weights, 0), qkv[2]);
}

Tensors gradient_with_dropout(const Tensors& qkv, const Tensor& key) {
  return grad([&](const Tensors& in) { return sum(square(attend_with_dropout(in, key))); })(qkv);
}

TEST(TileBatch, DropsTheSameScoresAsEagerInBothDirections) {
  const random::Generator seed(2);
  const Tensor key = seed.next_key();
  for (const Shape& shape : {Shape{6, 4, 200, 16}, {1, 7, 600, 24}, {1, 1, 1021, 8}, {37, 256, 8}}) {
    SCOPED_TRACE(to_string(shape));
    const Tensors qkv = {random::normal(seed, shape), random::normal(seed, shape), random::normal(seed, shape)};
    expect_near({jit(attend_with_dropout)(qkv, key)}, {attend_with_dropout(qkv, key)});
    expect_near(jit(gradient_with_dropout)(qkv, key), gradient_with_dropout(qkv, key));
  }
}

TEST(TileBatch, HoldsAFewHeadsOfScoresWhateverThePool) {
  for (const int threads : {1, 8, 12, 16, 64}) {
    with_threads(threads, [] {
      const Tensors qkv(3, ones({1, 12, 4096, 64}));
      const std::size_t head = std::size_t{4096} * 4096 * sizeof(float);
      EXPECT_LT(arena_bytes(jit(gradient_with_dropout).optimized_program(qkv, random::Generator(0).next_key())),
                6 * head);
    });
  }
}

}  // namespace
}  // namespace plait
