#include <limits>

#include "expectations.h"
#include "plait/data/shard.h"
#include "plait/io/state.h"
#include "plait/nn/nn.h"
#include "plait/ops/ops.h"
#include "plait/transforms/grad.h"

namespace plait::nn {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

struct Network {
  Dense hidden;
  BatchNorm norm{4};
  Dropout dropout;
  Dense out;
  PLAIT_FIELDS(hidden, norm, dropout, out);

  Network(const random::Generator& generator, double rate)
      : hidden(2, 4, generator, {.bias = false}), dropout(rate, generator), out(4, 3, generator) {}

  Tensor operator()(const Tensor& x, const Tensor& mask = {}) const {
    return out(dropout(tanh(norm(hidden(x), train, mask)), train));
  }
};

void expect_close(const NamedTensors& actual, const NamedTensors& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [path, value] : expected) EXPECT_TRUE(is_close(actual.at(path), value, tolerance)) << path;
}

class Kit : public testing::Test {
 protected:
  const random::Generator generator{0};
  const Tensor x = tensor({{1.0, -2.0}, {0.5, 3.0}, {-1.0, 0.25}});
  const Tensor labels = tensor({2, 0, 1});
};

TEST_F(Kit, DropoutDrawsANewMaskForEachCallAndUsesItBackward) {
  const Dropout dropout(0.25, generator);
  const auto step = jit([&](const Tensor& input) {
    const auto [result, gradient] = value_and_grad([&](const Tensor& z) {
      const Tensor dropped = dropout(z, train);
      return std::pair(sum(dropped), dropped);
    })(input);
    return std::pair(result.second, gradient);
  });
  const Tensor input = ones({4000});
  const auto start = generator.state();
  const auto [first, gradient] = step(input);
  EXPECT_TRUE(is_same(gradient, first));
  EXPECT_TRUE(is_close(max(first), tensor(4.0 / 3)));
  EXPECT_NEAR(mean(first == 0).item<double>(), 0.25, 0.03);
  EXPECT_FALSE(is_same(step(input).first, first));
  generator.restore(start);
  EXPECT_TRUE(is_same(step(input).first, first));

  EXPECT_TRUE(is_same(dropout(input, infer), input));
  EXPECT_TRUE(is_same(Dropout(1, generator)(input, train), zeros({4000})));
}

TEST_F(Kit, ReplicasOfOneSeedDrawDifferentMasksReproducibly) {
  const Replicas group(cpu_devices(4));
  const auto masks = [&] {
    const Dropout dropout(0.5, random::Generator(7));
    return group.run([&] { return dropout(ones({64}), train); });
  };
  const PerReplica<Tensor> first = masks();
  const PerReplica<Tensor> again = masks();
  for (int i = 0; i < group.size(); ++i) {
    EXPECT_TRUE(is_same(again[i], first[i]));
    for (int j = 0; j < i; ++j) EXPECT_FALSE(is_same(first[i], first[j]));
  }
}

TEST_F(Kit, ThreeExamplesOnFourReplicasTrainAsOnOneDevice) {
  const Network alone(random::Generator(1), 0);
  const auto [loss, gradients] = value_and_grad(alone, [&] { return cross_entropy(alone(x), labels); });

  const Network model(random::Generator(1), 0);
  const Mean mean_loss;
  const Replicas group(cpu_devices(4));
  const auto step = [&](const data::Shard<std::pair<Tensor, Tensor>>& shard) {
    return all_sum(value_and_grad(model, [&] {
      const Tensor logits = model(shard.examples.first, shard.mask);
      const Tensor losses = cross_entropy(logits, shard.examples.second, {.reduction = Reduction::none});
      mean_loss.update(losses, shard.mask);
      return shard.share_of_mean(losses);
    }));
  };
  for (const auto& each : group.run(step, data::distribute(std::pair(x, labels), group))) {
    EXPECT_TRUE(is_close(each.first, loss));
    expect_close(each.second, gradients, 1e-5);
  }
  EXPECT_NEAR(mean_loss.result(), loss.item<double>(), 1e-5);
  expect_close(io::state_of(model), io::state_of(alone), 1e-5);
}

TEST_F(Kit, UnevenShardsGiveTheStatisticsOfTheWholeBatch) {
  const PerReplica<Tensor> rows = {tensor({1.0, 2.0, 3.0}), tensor({10.0, nan, nan}), tensor({nan, nan, nan})};
  const BatchNorm norm(1, {}, 1);
  const Mean metric;
  const auto step = [&](const Tensor& values) {
    const Tensor mask = !isnan(values);
    const Tensor column = expand_dims(values, 1);
    metric.update(values, mask);
    return std::pair(batch_moments(column, mask),
                     all_sum(grad(norm, [&] { return sum(square(norm(column, train, mask))); })));
  };
  for (const auto& [moments, gradients] : Replicas(cpu_devices(3)).run(step, rows)) {
    EXPECT_TRUE(is_close(moments.mean, tensor({4.0})));
    EXPECT_TRUE(is_close(moments.variance, tensor({12.5})));
    EXPECT_TRUE(is_close(gradients.at("weight"), tensor({8.0})));
  }
  EXPECT_TRUE(is_close(norm.running_var.value(), tensor({50.0 / 3})));
  EXPECT_EQ(metric.result(), 4);
}

TEST_F(Kit, UnreducedGradientsCannotMakeReplicasDrift) {
  const Dense dense(2, 1, generator);
  const Sgd sgd(dense, 0.1);
  const auto step = [&](const Tensor& input) { sgd.update(dense, grad(dense, [&] { return sum(dense(input)); })); };
  EXPECT_REFUSED(Replicas(cpu_devices(2)).run(step, PerReplica<Tensor>{x, -x}), "replica");
  EXPECT_EQ(sgd.steps.value().item<int>(), 0);
}

TEST_F(Kit, TrainingResumesExactlyFromSavedState) {
  const auto train_on = [&](const Network& model, const Adam& adam) {
    for (int i = 0; i < 3; ++i) adam.update(model, grad(model, [&] { return cross_entropy(model(x), labels); }));
    return io::state_of(std::tie(model, adam));
  };
  const Network model(generator, 0.5);
  const Adam adam(model, 0.1);
  const NamedTensors halfway = train_on(model, adam);

  const Network other(random::Generator(99), 0.5);
  const Adam other_adam(other);
  io::load_state(std::tie(other, other_adam), halfway);
  expect_close(train_on(other, other_adam), train_on(model, adam), 0);
}

TEST_F(Kit, OneTraceServesEveryModelAndOptimizerPassedToIt) {
  const auto step = jit([&](const Network& model, const Adam& adam, const Accuracy& accuracy) {
    adam.update(model, grad(model, [&] { return cross_entropy(model(x), labels); }));
    accuracy.update(model(x), labels);
  });
  for (const int seed : {1, 2}) {
    const Network model(random::Generator(seed), 0);
    const Adam adam(model, 0.1);
    const Accuracy accuracy;
    for (int i = 0; i < 50; ++i) step(model, adam, accuracy);
    accuracy.reset();
    step(model, adam, accuracy);
    EXPECT_EQ(accuracy.result(), 1);
  }
  EXPECT_EQ(step.trace_count(), 1);
}

TEST_F(Kit, ATiedParameterMovesOnce) {
  const Variable weight(tensor(1.0, bf16));
  const std::pair model(weight, weight);
  Sgd(model, 0.25, {.momentum = 0.5}).update(model, grad(model, [&] {
                                               return model.first.value() + model.second.value();
                                             }));
  EXPECT_TRUE(is_same(weight.value(), tensor(0.5, bf16)));
}

TEST_F(Kit, CrossEntropyIsFiniteForHugeAndMaskedLogits) {
  const Tensor logits = tensor({{1e4, -1e4, 0.0}, {0.0, -infinity, 0.0}});
  const Tensor targets = tensor({1, 2}, u8);
  for (const bool soft : {false, true}) {
    const auto [loss, gradient] = value_and_grad([&](const Tensor& z) {
      return soft ? soft_cross_entropy(z, one_hot(targets, 3)) : cross_entropy(z, targets);
    })(logits);
    EXPECT_TRUE(is_close(loss, tensor(1e4 + std::log(2) / 2)));
    EXPECT_TRUE(is_close(gradient, tensor({{0.5, -0.5, 0.0}, {0.25, 0.0, -0.25}})));
  }
  EXPECT_TRUE(is_close(binary_cross_entropy(tensor({1e4, -1e4}), tensor({0.0, 0.0})), tensor(5e3)));
}

TEST_F(Kit, ALabelOutOfRangeIsAnErrorUnlessItsWeightIsZero) {
  for (const int label : {-1, 2}) {
    EXPECT_REFUSED(cross_entropy(zeros({2, 2}), tensor({0, label})), "out of range for 2 classes");
    EXPECT_TRUE(
        is_close(cross_entropy(zeros({2, 2}), tensor({0, label}), {tensor({true, false})}), tensor(std::log(2))));
  }
}

TEST_F(Kit, AnExampleOfWeightZeroTakesNoPart) {
  const auto loss = [](const Tensor& z, const LossOptions& options) {
    return squared_error(z, tensor({1.0, nan}), options);
  };
  const Tensor predictions = tensor({4.0, nan});
  const Tensor weights = tensor({2.0, 0.0});
  EXPECT_TRUE(is_same(loss(predictions, {weights, Reduction::none}), tensor({18.0, 0.0})));
  EXPECT_TRUE(is_same(loss(predictions, {weights, Reduction::sum}), tensor(18.0)));
  EXPECT_TRUE(is_same(loss(predictions, {zeros({2})}), tensor(0.0)));
  EXPECT_TRUE(is_same(grad(loss)(predictions, LossOptions{weights}), tensor({6.0, 0.0})));
}

TEST_F(Kit, AccuracyCountsExamplesRatherThanBatches) {
  const Accuracy accuracy;
  accuracy.update(x, tensor({0, 1, 0}, u8));
  accuracy.update(x, tensor({1, 1, 1}), tensor({true, false, false}));
  EXPECT_EQ(accuracy.result(), 0.5);
  accuracy.reset();
  EXPECT_TRUE(std::isnan(accuracy.result()));
}

TEST_F(Kit, AttentionMasks) {
  const Tensor values = tensor({{3.0}, {6.0}, {9.0}});
  const auto attend = [&](const AttentionOptions& options) { return attention(zeros({2, 2}), x, values, options); };
  EXPECT_TRUE(is_close(attend({.causal = true}), tensor({{4.5}, {6.0}})));
  EXPECT_TRUE(is_close(attend({tensor({{false, false, false}, {true, false, true}})}), tensor({{0.0}, {6.0}})));
  EXPECT_TRUE(is_close(attend({tensor({std::log(2), 0.0, -infinity})}), tensor({{4.0}, {4.0}})));
}

TEST_F(Kit, AMaskedSequenceEqualsItsSteps) {
  const Tensor mask = tensor({{true, false, true}});
  const Tensor sequence = where(expand_dims(mask, -1), expand_dims(x), nan);
  const Lstm lstm(2, 3, generator);
  const Lstm::State first{ones({1, 3}), -ones({1, 3})};
  const Lstm::State stepped = lstm.step(x[slice(2)], lstm.step(x[slice(0, 1)], first));
  EXPECT_TRUE(is_close(lstm(sequence, first, mask).second.cell, stepped.cell));
  const Gru gru(2, 3, generator);
  EXPECT_TRUE(is_close(gru(sequence, {}, mask).second, gru.step(x[slice(2)], gru.step(x[slice(0, 1)], {}))));
}

TEST_F(Kit, NormsOfSixteenBitFloatsDoNotOverflow) {
  const Tensor large = tensor({{1000.0, -1000.0}}, f16);
  EXPECT_TRUE(is_close(LayerNorm(2, {.dtype = f16})(large), tensor({{1.0, -1.0}}, f16)));
  EXPECT_TRUE(is_close(RmsNorm(2)(large), tensor({{1.0, -1.0}}, f16)));
}

TEST_F(Kit, RunningAveragesSurviveABatchThatOverflowed) {
  const BatchNorm norm(1);
  norm(tensor({{1.0}, {2.0}}) / 0, train);
  EXPECT_EQ(norm.running_mean.value().item<float>(), 0);
  EXPECT_EQ(norm.running_var.value().item<float>(), 1);
}

TEST_F(Kit, InitializersHaveTheirVariances) {
  const std::vector<std::pair<Initializer, double>> cases = {{glorot_uniform, 2.0 / 450}, {glorot_normal, 2.0 / 450},
                                                             {he_uniform, 2.0 / 150},     {he_normal, 2.0 / 150},
                                                             {lecun_uniform, 1.0 / 150},  {lecun_normal, 1.0 / 150}};
  for (const auto& [initializer, variance] : cases) {
    EXPECT_NEAR(mean(square(initializer(generator, {3, 50, 100}))).item<double>() / variance, 1, 0.05);
  }
  const Tensor tall = reshape(orthogonal(generator, {2, 3, 4}), {6, 4});
  EXPECT_TRUE(is_close(matmul(matrix_transpose(tall), tall), eye(4)));
  const Tensor wide = orthogonal(generator, {3, 5});
  EXPECT_TRUE(is_close(matmul(wide, matrix_transpose(wide)), eye(3)));
}

TEST_F(Kit, LayersAndLossesRefuseBadArguments) {
  EXPECT_REFUSED(Dense(0, 3, generator), "Dense", "positive");
  EXPECT_REFUSED(Dense(3, 3, generator)(x), "Dense", "size 3", "f32[3, 2]");
  EXPECT_REFUSED(Conv2d(4, 6, 3, generator, {.groups = 4}), "4 groups", "6");
  EXPECT_REFUSED(Conv2d(4, 6, {1, 2, 3}, generator), "window", "[1, 2, 3]");
  EXPECT_REFUSED(Embedding(3, 2, generator)(x), "integers");
  EXPECT_REFUSED(Dropout(1.5, generator), "Dropout", "1.5");
  EXPECT_REFUSED(GroupNorm(4, 6), "4 groups");
  EXPECT_REFUSED(BatchNorm(2)(x, train, ones({2}, boolean)), "mask", "bool[2]");
  EXPECT_REFUSED(MultiHeadAttention(6, 4, generator), "4 heads");
  EXPECT_REFUSED(attention(x, x, x, {ones({3, 3}, i32)}), "mask", "i32[3, 3]");
  const Tensor queries = ones({2, 4, 8, 16}), keys = ones({2, 2, 8, 16});
  EXPECT_REFUSED(attention(queries, keys, keys, {ones({2, 8}, boolean)}), "mask", "[2, 4, 8, 8]", "bool[2, 8]");
  EXPECT_REFUSED(rotary_embedding(queries, arange(7)), "positions", "[2, 4, 8]");
  EXPECT_REFUSED(Lstm(2, 2, generator)(x), "Lstm", "[batch, time, inputs]");
  EXPECT_REFUSED(cross_entropy(x, x), "integer labels", "f32[3, 2]");
  EXPECT_REFUSED(squared_error(zeros({3, 1}), zeros({3})), "one shape");
  EXPECT_REFUSED(huber(x, x, 1, {ones({2})}), "first axes of [3, 2]");
}

TEST_F(Kit, OptimizersRefuseBadArguments) {
  const Dense dense(2, 1, generator);
  const Adam adam(dense);
  EXPECT_REFUSED(Adam(x), "no trainable variables");
  EXPECT_REFUSED(Adam(dense, nan), "learning rate");
  EXPECT_REFUSED(Adam(dense, 0.1, {.beta2 = 1}), "beta");
  EXPECT_REFUSED(Sgd(dense, 0.1, {}, {.frozen = {"wieght"}}), "wieght", "matches no parameter");
  EXPECT_REFUSED(Sgd(dense, 0.1, {}, {.schedule = {.decay = Decay::cosine}}), "decay_steps");
  EXPECT_REFUSED(adam.update(dense, {{"bias", ones({1})}}), "no gradient for weight");
  EXPECT_REFUSED(adam.update(dense, {{"bias", ones({1})}, {"weight", ones({1})}}), "weight is f32[2, 1]");
  EXPECT_REFUSED(adam.update(dense, {{"other", ones({1})}}), "other");
  EXPECT_TRUE(is_same(dense.bias.value(), zeros({1})));
}

}  // namespace
}  // namespace plait::nn
