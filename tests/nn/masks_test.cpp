// What is masked has no effect on results or gradients, whatever it holds.

#include <functional>
#include <limits>

#include "expectations.h"
#include "plait/plait.h"

namespace plait::nn {
namespace {

using Tensors = std::vector<Tensor>;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Tensor noise(const Shape& shape) {
  static const random::Generator seed(1);
  return random::normal(seed, shape);
}

/// Puts rubbish into each input where `masked` says, and expects the result and all of its derivatives to stay the
/// same.
void expect_no_effect(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs,
                      const Tensors& masked, const Parameters& weights = {},
                      const std::vector<double>& rubbish = {not_a_number, infinity, -infinity, 3e38}) {
  const auto loss = [&](const Tensors& x) { return sum(sin(function(x))); };
  const auto outcomes = [&](const Tensors& x) {
    Tensors all = grad(loss)(x);
    const auto [y, tangent] = jvp(function, x, x);
    all.insert(all.end(), {y, tangent});
    if (weights.empty()) return all;
    for (const auto& entry : grad(weights, [&] { return loss(x); })) all.push_back(entry.second);
    return all;
  };
  const auto compiled = jit(outcomes);
  const Tensors expected = outcomes(inputs);
  for (const double value : rubbish) {
    Tensors spoiled = inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) spoiled[i] = where(masked[i], value, inputs[i]);
    for (const Tensors& got : {outcomes(spoiled), compiled(spoiled)}) {
      for (std::size_t i = 0; i < got.size(); ++i)
        EXPECT_TRUE(is_close(got[i], expected[i], 1e-4)) << i << " with " << value;
    }
  }
}

const Tensor& last_two() {
  static const Tensor rows = expand_dims(arange(6) >= 4, -1);
  return rows;
}

Tensors qkv() { return {noise({2, 2, 6, 4}), noise({2, 2, 6, 4}), noise({2, 2, 6, 4})}; }

TEST(Masks, HideKeysAndValuesFromAttention) {
  const Tensor seen = arange(6) < 4;
  for (const Tensor& mask : {seen, broadcast_to(seen, {6, 6}), where(seen, noise({6, 6}), -infinity)}) {
    const auto attend = [&](const Tensors& x) { return attention(x[0], x[1], x[2], {.mask = mask}); };
    expect_no_effect(attend, qkv(), {tensor(false), last_two(), last_two()});
  }
}

TEST(Masks, HideQueriesThatSeeNothing) {
  const auto attend = [&](const Tensors& x) { return attention(x[0], x[1], x[2], {.mask = !last_two()}); };
  expect_no_effect(attend, qkv(), {last_two(), tensor(false), tensor(false)});
}

TEST(Masks, HideLaterAndPaddedPositionsFromTheOthers) {
  for (const AttentionOptions& options : {AttentionOptions{.causal = true}, AttentionOptions{.mask = arange(6) < 4}}) {
    const auto attend = [&](const Tensors& x) { return where(last_two(), 0, attention(x[0], x[1], x[2], options)); };
    expect_no_effect(attend, qkv(), Tensors(3, last_two()), {}, {not_a_number, infinity});
  }
}

TEST(Masks, LetThroughTheNanThatAQuerySees) {
  for (int i = 0; i < 3; ++i) {
    Tensors x = qkv();
    x[i] = index_update(x[i], {0, 0, 4, 1}, not_a_number);
    const auto attend = [](const Tensors& in) { return attention(in[0], in[1], in[2], {.causal = true}); };
    const Tensor spoiled = any(isnan(attend(x)), -1);
    EXPECT_TRUE(is_same(spoiled[0][0], i == 0 ? arange(6) == 4 : arange(6) >= 4));
    EXPECT_EQ(sum(spoiled).item<int>(), i == 0 ? 1 : 2);
    EXPECT_TRUE(any(isnan(grad([&](const Tensors& in) { return sum(attend(in)); })(x)[0])).item<bool>());
  }
}

TEST(Masks, KeepPaddingFromTheWeightsOfAttention) {
  const MultiHeadAttention layer(4, 2, random::Generator(1));
  const Tensor seen = arange(6) < 4;
  expect_no_effect([&](const Tensors& x) { return layer.cross(x[0], x[1], {.mask = seen}); },
                   {noise({2, 3, 4}), noise({2, 6, 4})}, {tensor(false), last_two()}, parameters_of(layer));
  expect_no_effect([&](const Tensors& x) { return layer(x[0], {.mask = seen && !last_two()}); }, {noise({2, 6, 4})},
                   {last_two()}, parameters_of(layer));
}

TEST(Attention, KeepsSixteenBitScoresInF32) {
  for (const DType dtype : {f16, bf16}) {
    // The scores are 2^17 + 1 and 2^17.
    const Tensor queries = tensor({{512, 1, 0, 0}}, dtype), keys = tensor({{512, 2, 0, 0}, {512, 0, 0, 0}}, dtype);
    EXPECT_TRUE(is_close(attention(queries, keys, tensor({{1}, {0}}, dtype)), tensor({{0.731}}, dtype), 2e-3));
  }
}

TEST(Masks, KeepRowsOutOfBatchNorm) {
  const BatchNorm norm(3);
  expect_no_effect([&](const Tensors& x) { return norm(x[0], train, arange(6) < 4); }, {noise({6, 3})}, {last_two()},
                   parameters_of(norm));
  const Tensor x = noise({6, 3});
  const auto masked = grad([&](const Tensor& v) { return sum(exp(norm(v, train, arange(6) < 4))); });
  const auto alone = grad([&](const Tensor& v) { return sum(exp(norm(v[slice(0, 4)], train))); });
  EXPECT_TRUE(is_close(masked(x), alone(x)));
}

TEST(Masks, KeepUnusedRowsFromTheWeightsOfNorms) {
  const LayerNorm layer(3);
  const RmsNorm rms(3);
  const BatchNorm batch(3);
  expect_no_effect([&](const Tensors& x) { return where(last_two(), 0, batch(rms(gelu(layer(x[0]))), infer)); },
                   {noise({6, 3})}, {last_two()}, parameters_of(std::tie(layer, rms, batch)));
}

TEST(BatchNorm, KeepsItsAveragesWhereStatisticsAreUndefined) {
  const BatchNorm norm(1);
  norm.running_mean.assign(tensor({0.45}));
  norm(zeros({0, 1}), train);
  norm(zeros({3, 0, 1}), train);
  norm(ones({3, 1}), train, zeros({3}, boolean));
  EXPECT_TRUE(is_same(norm.running_mean.value(), tensor({0.45})));
  norm(tensor({{1.45}}), train);  // One value has a mean, but no unbiased variance.
  EXPECT_TRUE(is_close(norm.running_mean.value(), tensor({0.55})));
  EXPECT_TRUE(is_same(norm.running_var.value(), tensor({1.0})));
}

TEST(Norms, TakeEqualValuesOfAnySizeToZero) {
  for (const double value : {1000.1, 1.1e10, 3e38}) {
    const Tensor x = full({77, 77}, value);
    EXPECT_TRUE(is_same(LayerNorm(77)(x), zeros_like(x)));
    EXPECT_TRUE(is_same(BatchNorm(77)(x, train), zeros_like(x)));
  }
  EXPECT_TRUE(is_close(LayerNorm(2)(tensor({1e8, 1e8 + 8})), tensor({-1.0, 1.0})));
}

TEST(Masks, KeepExamplesOfWeightZeroOutOfLosses) {
  for (const Tensor& weights : {arange(6) < 4, tensor({1.0, 2.0, 0.5, 1.0, 0.0, 0.0})}) {
    const auto losses = [&](const Tensors& x) {
      const LossOptions options{.weights = weights};
      return stack({cross_entropy(x[0], arange(6) % 3, options), soft_cross_entropy(x[0], x[1], options),
                    binary_cross_entropy(x[0], x[1], options), squared_error(x[0], x[1], options),
                    huber(x[0], x[1], 1, options)});
    };
    expect_no_effect(losses, {noise({6, 3}), softmax(noise({6, 3}))}, {last_two(), last_two()});
  }
  const Mean metric;
  metric.update(tensor({2.0, not_a_number, infinity}), tensor({0.5, 0.0, 0.0}));
  EXPECT_EQ(metric.result(), 2);
}

TEST(Losses, HaveAMeanWhereverItFits) {
  const auto loss = [](const Tensor& x, const Tensor& weights) {
    return squared_error(x, zeros_like(x), {.weights = weights}).item<float>();
  };
  EXPECT_FLOAT_EQ(loss(tensor({2e19, 0.0, 0.0, 0.0}), {}), 1e38F);
  EXPECT_FLOAT_EQ(loss(tensor({1e19, 1e19}), tensor({3e38, 2e38})), 1e38F);
  EXPECT_FLOAT_EQ(loss(tensor({1e-10, 1e-10}), tensor({1e-30, 2e-30})), 1e-20F);
}

TEST(Optimizers, StepOnHugeGradients) {
  const NamedTensors gradients{{"weight", tensor({3e30, 4e30})}};
  const Parameters clipped{{"weight", Variable(zeros({2}))}}, adapted{{"weight", Variable(zeros({2}))}};
  Sgd(clipped, 1, {}, {.clip_norm = 1}).update(clipped, gradients);
  EXPECT_TRUE(is_close(clipped.at("weight").value(), tensor({-0.6, -0.8})));
  Adam(adapted, 1).update(adapted, gradients);
  EXPECT_TRUE(is_close(adapted.at("weight").value(), tensor({-1.0, -1.0})));
}

TEST(Masks, KeepPaddedStepsOutOfRecurrentLayers) {
  const Lstm lstm(3, 4, random::Generator(1));
  const Gru gru(3, 4, random::Generator(2));
  const Tensor real = broadcast_to(arange(6) < 4, {2, 6});
  expect_no_effect([&](const Tensors& x) { return lstm(x[0], {}, real).first + gru(x[0], {}, real).first; },
                   {noise({2, 6, 3})}, {last_two()}, parameters_of(std::tie(lstm, gru)));
}

TEST(HugeGradients, AreClippedAndDoNotStopAdam) {
  const NamedTensors huge = {{"w", tensor({3e30, 4e30})}};
  EXPECT_TRUE(is_close(nn::global_norm(huge), tensor(5e30)));
  const std::map<std::string, Variable> model = {{"w", Variable(zeros({2}))}};
  nn::Sgd(model, 1, {}, {.clip_norm = 1}).update(model, huge);
  EXPECT_TRUE(is_close(model.at("w").value(), tensor({-0.6, -0.8})));
  const nn::Adam adam(model, 1);
  adam.update(model, huge);
  EXPECT_TRUE(is_close(model.at("w").value(), tensor({-1.6, -1.8})));
  EXPECT_TRUE(all(isfinite(adam.slots.at("w").second_moment.value())).item<bool>());
}

TEST(MaskedBranches, AddNoNanToASharedGradient) {
  const auto loss = [](Tensor w) {
    const auto root = [&](Tensor x) { return cond(x > 0, [&] { return sqrt(w * x); }, [&] { return w * 0; }); };
    return sum(vmap(root)(tensor({4.0, -1.0})));
  };
  EXPECT_TRUE(is_close(grad(loss)(1.0), tensor(1.0)));
  EXPECT_TRUE(is_close(jit(grad(loss))(1.0), tensor(1.0)));
}

TEST(MaskedBranches, AddNoNanThroughAProduct) {
  const auto loss = [](Tensor w) {
    const auto one = [&](Tensor row) {
      return cond(row[0] > 0, [&] { return sum(matmul(log(row), w)); }, [] { return tensor(0.0); });
    };
    return sum(vmap(one)(tensor({{1.0, 2.0}, {-1.0, -2.0}})));
  };
  const Tensor expected = tensor({{0.0, 0.0}, {std::log(2.0), std::log(2.0)}});
  EXPECT_TRUE(is_close(grad(loss)(ones({2, 2})), expected));
  EXPECT_TRUE(is_close(jit(grad(loss))(ones({2, 2})), expected));
}

TEST(MaskedKeys, AddNoNanToTheProjections) {
  const nn::MultiHeadAttention layer(2, 1, random::Generator(0));
  const Tensor x = tensor({{1.0, 2.0}, {0.5, -1.0}, {std::nan(""), 0.0}});
  const NamedTensors gradients =
      grad(layer, [&] { return sum(layer(x, {.mask = tensor({true, true, false})})[slice(0, 2)]); });
  const NamedTensors expected = grad(layer, [&] { return sum(layer(x[slice(0, 2)])); });
  for (const auto& [path, gradient] : gradients) EXPECT_TRUE(is_close(gradient, expected.at(path))) << path;
}

}  // namespace
}  // namespace plait::nn
