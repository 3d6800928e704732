// What large programs keep in memory: values that are computed again, and attention in parts.

#include <gtest/gtest.h>
#include <plait/plait.h>

#include <string>
#include <vector>

#include "base/thread_pool.h"

namespace plait {
namespace {

using Tensors = std::vector<Tensor>;

std::size_t arena_bytes(const std::string& plan) {
  const std::string lead = "\nplan, with an arena of ";
  return std::stoull(plan.substr(plan.find(lead) + lead.size()));
}

void expect_near(const Tensors& found, const Tensors& right) {
  for (std::size_t i = 0; i < right.size(); ++i)
    EXPECT_LT((max(abs(found[i] - right[i])) / max(abs(right[i]))).item<double>(), 2e-5) << "in result " << i;
}

TEST(Rematerialization, KeepsOneArrayForEachLayer) {
  const random::Generator seed(0);
  const Tensor x = random::normal(seed, {16384, 32});
  Tensors weights;
  while (weights.size() < 12) weights.push_back(random::normal(seed, {32, 32}) * 0.3);
  const auto gradient = grad([](const Tensors& layers, Tensor y) {
    for (const Tensor& layer : layers) y = nn::gelu(tanh(matmul(y, layer)) * 2 + 0.1);
    return mean(square(y));
  });
  const auto compiled = jit(gradient);
  expect_near(compiled(weights, x), gradient(weights, x));
  const std::size_t scratch = detail::pool_size() * std::size_t{64 << 10};
  EXPECT_LT(arena_bytes(compiled.optimized_program(weights, x)), (weights.size() + 6) * x.type().bytes() + scratch);
}

// The gradient of a maximum looks for the element that equals it, so a copy must round as the original did.
TEST(Rematerialization, RepeatsEveryBit) {
  const random::Generator seed(1);
  const Tensor x = random::normal(seed, {40000, 64});
  const Tensors inputs = {zeros({40000, 1}), random::normal(seed, {64}), random::normal(seed, {64})};
  const auto gradient = jit(grad([](const Tensors& in, const Tensor& data) {
    Tensor total = zeros({});
    for (int i = 1; i < 6; ++i) {
      const Tensor shared = (data + i) * in[1];
      total += sum(max(shared + in[2] + in[0], -1)) + sum(max(data * (in[2] + i) - in[1] + in[0], -1));
      total += sum(square(shared));
    }
    return total;
  }));
  EXPECT_TRUE(all(abs(gradient(inputs, x)[0] - 10) < 1e-5).item<bool>());
}

struct AttentionCase {
  Shape queries;
  std::int64_t keys;
  bool causal, masked;
};

TEST(FusedAttention, MatchesEagerInBothDirections) {
  const random::Generator seed(2);
  const std::vector<AttentionCase> cases = {{{6, 4, 70, 16}, 90, false, true},
                                            {{1, 6, 300, 24}, 300, true, false},
                                            {{1, 1, 768, 32}, 640, true, true},
                                            {{3, 2, 512, 8}, 512, false, false},
                                            {{8, 200, 40}, 131, false, true}};
  for (const AttentionCase& test : cases) {
    SCOPED_TRACE(to_string(test.queries));
    const Shape keys = test.queries.with(test.queries.size() - 2, test.keys);
    const Tensors qkv = {random::normal(seed, test.queries), random::normal(seed, keys), random::normal(seed, keys)};
    const Shape mask_shape = Shape::filled(keys.size(), 1).with(0, keys[0]).with(keys.size() - 1, test.keys);
    const Tensor mask = test.masked ? random::normal(seed, mask_shape) : Tensor();
    const auto attend = [&](const Tensors& in) {
      return nn::attention(in[0], in[1], in[2], {.mask = mask, .causal = test.causal});
    };
    const auto forward = jit(attend);
    const auto gradient = grad([&](const Tensors& in) { return sum(square(attend(in))); });
    const auto in_f64 = map_tensors(qkv, [](const Tensor& x) { return astype(x, f64); });
    expect_near({forward(qkv)}, {attend(in_f64)});
    expect_near(jit(gradient)(qkv), gradient(in_f64));
    EXPECT_NE(forward.optimized_program(qkv).find("= attention:"), std::string::npos);
  }
}

// Each bias is a product from before the previous loop, and must still be rounded with its sum, as its copy is.
TEST(FusedAttention, RepeatsEveryBit) {
  const random::Generator seed(3);
  const Tensors qk = {random::normal(seed, {16, 512, 8}), random::normal(seed, {16, 8, 512})};
  const auto gradient = jit(grad([](const Tensor& shift, const Tensors& in) {
    Tensors biases;
    for (int i = 0; i < 4; ++i)
      biases.push_back(in[0][{slice(), slice(), slice(i, i + 1)}] * in[1][{slice(), slice(i, i + 1)}]);
    Tensor total = zeros({});
    for (int i = 0; i < 4; ++i) total += sum(max(matmul(in[0] + i, in[1]) + biases[i] + shift, -1));
    return total;
  }));
  EXPECT_TRUE(all(abs(gradient(zeros({16, 512, 1}), qk) - 4) < 1e-5).item<bool>());
}

TEST(FusedAttention, TakesTheHeadsOfOneSequenceApart) {
  const random::Generator seed(5);
  const nn::MultiHeadAttention layer(96, 4, seed);
  const Tensor x = random::normal(seed, {1, 384, 96});
  const auto attend = [&](const Tensor& y) { return layer(y, {.causal = true}); };
  const auto gradient = grad([&](const Tensor& y) { return sum(square(attend(y))); });
  const auto compiled = jit(attend);
  expect_near({compiled(x), jit(gradient)(x)}, {attend(astype(x, f64)), gradient(astype(x, f64))});
  EXPECT_NE(compiled.optimized_program(x).find("= attention:"), std::string::npos);
}

TEST(FusedAttention, NeverHoldsAllScores) {
  const Tensors qkv(3, ones({64, 8, 256, 8}));
  const auto gradient = jit(grad([](const Tensors& in) { return sum(square(nn::attention(in[0], in[1], in[2]))); }));
  const std::size_t scores = std::size_t{64} * 8 * 256 * 256 * sizeof(float);
  EXPECT_LT(arena_bytes(gradient.optimized_program(qkv)), scores);
}

}  // namespace
}  // namespace plait
