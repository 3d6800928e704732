// A change to a plain field of one of Plait's objects counts at the next call.

#include <functional>

#include "plait/transforms/control_flow.h"
#include "trees/models.h"

namespace plait::nn {
namespace {

/// Expects a compiled `body`, and a compiled caller of that, to give what it gives eagerly, before and after `change`.
void expect_noticed(const std::function<Tensor()>& body, const std::function<void()>& change) {
  const auto inner = jit(body);
  const auto outer = jit([&] { return inner(); });
  const Tensor before = inner();
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(is_close(outer(), before));
  EXPECT_EQ(outer.trace_count(), 1);
  change();
  ASSERT_FALSE(is_close(body(), before)) << "the change has no effect";
  EXPECT_TRUE(is_close(outer(), body()));
  EXPECT_TRUE(is_close(inner(), body()));
}

class Settings : public testing::Test {
 protected:
  const random::Generator generator{0};
  const Tensor x = random::normal(generator, {2, 4, 4});
};

TEST_F(Settings, OfDropout) {
  Dropout dropout(0, generator);
  expect_noticed([&] { return dropout(x, train); }, [&] { dropout.rate = 1; });
  dropout.rate = 2;
  EXPECT_REFUSED(dropout(x, train), "rate", "2");
}

TEST_F(Settings, OfPrecision) {
  Dense dense = mixed_precision(Dense(4, 4, generator), bf16);
  expect_noticed([&] { return dense(x); }, [&] { dense.precision = {}; });
  Precision alone{f16};
  expect_noticed([&] { return alone(x); }, [&] { alone.dtype = bf16; });
}

TEST_F(Settings, OfConvolutions) {
  Conv1d conv(4, 4, 1, generator);
  expect_noticed([&] { return conv(x); }, [&] { conv.options.strides = 2; });
  ConvTranspose1d up(4, 4, 1, generator, {.strides = 2});
  expect_noticed([&] { return up(x); }, [&] { up.options.strides.values[0] = 3; });
}

TEST_F(Settings, OfNorms) {
  BatchNorm batch(4);
  expect_noticed([&] { return batch(x, infer); }, [&] { batch.epsilon = 1; });
  GroupNorm group(2, 4);
  expect_noticed([&] { return group(x); }, [&] { group.groups = 1; });
  RmsNorm rms(4);
  expect_noticed([&] { return rms(x); }, [&] { rms.epsilon = 1; });
  LayerNorm layer(4);
  expect_noticed([&] { return layer(x); }, [&] { layer.epsilon = 1; });
}

TEST_F(Settings, OfAttention) {
  MultiHeadAttention attention(4, 2, generator);
  expect_noticed([&] { return attention(x); }, [&] { attention.heads = 1; });
  expect_noticed([&] { return attention.cross(x, x + 1); }, [&] { attention.heads = 4; });
}

TEST_F(Settings, OfTheBodysOwnConstantsEndNoTrace) {
  const auto rate = jit([](Tensor step) {
    constexpr Schedule schedule{.warmup_steps = 2};
    return schedule(step);
  });
  for (int call = 0; call < 3; ++call) rate(0);
  EXPECT_EQ(rate.trace_count(), 1);
}

TEST_F(Settings, InSkippedFieldsOfAnArgumentSelectTheTrace) {
  struct Policy {
    std::function<Tensor(const Tensor&)> activation = relu;
    const Gain* gain = nullptr;
    Dropout dropout;
    int turns = 0;
    PLAIT_FIELDS();
    PLAIT_SKIP(activation, gain, dropout, turns);
    Tensor operator()(const Tensor& y) const { return roll(dropout((*gain)(activation(y)), train), turns, 1); }
  };
  const Gain two(2), three(3);
  Policy policy{.gain = &two, .dropout = {0, generator}};
  const auto run = jit({.recheck_captures = false}, [](const Policy& p, Tensor y) { return p(y); });
  for (const auto& change : std::vector<std::function<void()>>{
           [] {}, [&] { policy.activation = silu; }, [&] { policy.gain = &three; }, [&] { policy.turns = 1; },
           [&] { policy.activation = [](const Tensor& y) { return -y; }; }, [&] { policy.dropout.rate = 1; }}) {
    change();
    EXPECT_TRUE(is_close(run(policy, x), policy(x)));
  }
}

TEST_F(Settings, OfASchedule) {
  constexpr Schedule constant{.warmup_steps = 2};
  Schedule schedule = constant;
  expect_noticed([&] { return schedule(tensor(0)); }, [&] { schedule.warmup_steps = 4; });
  static constinit Schedule global{.warmup_steps = 2};
  expect_noticed([&] { return global(tensor(0)); }, [&] { global.warmup_steps *= 2; });
}

TEST_F(Settings, OfAnObjectThatTheBodyCopies) {
  std::vector<Dropout> layers = {{0, generator}};
  expect_noticed([&] { return std::vector(layers)[0](x, train); }, [&] { layers[0].rate = 1; });
  const auto conv = std::make_unique<Conv1d>(4, 4, 1, generator);
  expect_noticed([&] { return (*mixed_precision(conv, f32))(x); }, [&] { conv->options.strides = 2; });
}

TEST_F(Settings, OfAnObjectInALoop) {
  Dropout dropout(0, generator);
  expect_noticed([&] { return scan([&](const Tensor& y) { return dropout(y, train); }, x, 2); },
                 [&] { dropout.rate = 1; });
}

TEST_F(Settings, OfAnObjectThatIsReplaced) {
  auto precision = std::make_unique<Precision>();
  expect_noticed([&] { return (*precision)(x); }, [&] { precision = std::make_unique<Precision>(Precision{f16}); });
}

TEST_F(Settings, OfTheBodysOwnObjectsOrSetAgainCostNoTrace) {
  Dropout dropout(0.5, generator);
  const auto f = jit([&](Dropout given) {
    given.rate = 0;
    return given(dropout(x, train), train);
  });
  for (int call = 0; call < 3; ++call) {
    dropout.rate = 0.5;
    f(dropout);
  }
  EXPECT_EQ(f.trace_count(), 1);
}

class OptimizerSettings : public testing::Test {
 protected:
  /// How far one compiled step with gradients of 1 moves each weight.
  std::pair<float, float> moves() const {
    const float first = model.first.value(), second = model.second.value();
    step();
    return {first - model.first.value(), second - model.second.value()};
  }

  const std::pair<Gain, Gain> model;
  Sgd sgd{model, 1, {}, {.frozen = {"1.*"}}};
  const std::function<void()> step =
      jit([this] { sgd.update(model, {{"0.weight", ones({})}, {"1.weight", ones({})}}); });
};

TEST_F(OptimizerSettings, CountAtTheNextStep) {
  EXPECT_EQ(moves(), std::pair(1.0F, 0.0F));
  sgd.options.clip_value = 0.5;
  EXPECT_EQ(moves(), std::pair(0.5F, 0.0F));
  sgd.options.frozen[0] = "0.*";
  EXPECT_EQ(moves(), std::pair(0.0F, 0.5F));
  std::get<SgdOptions>(sgd.rule).weight_decay = 1;
  EXPECT_EQ(moves(), std::pair(0.0F, 2.0F));
}

TEST_F(OptimizerSettings, AreCheckedAgain) {
  step();
  const Sgd original = sgd;
  const auto expect_refused = [&](const std::function<void()>& change, std::string_view part) {
    change();
    EXPECT_REFUSED(step(), part);
    sgd = original;
  };
  expect_refused([&] { sgd.options.clip_norm = -1; }, "clip_norm");
  expect_refused([&] { sgd.options.undecayed = {"typo"}; }, "matches no parameter");
  expect_refused([&] { sgd.options.accumulate = 2; }, "make a new optimizer");
  expect_refused([&] { sgd.options.loss_scaling.emplace(); }, "make a new optimizer");
  expect_refused([&] { sgd.rule = SgdOptions{.momentum = 0.9}; }, "make a new optimizer");
  EXPECT_EQ(sgd.steps.value().item<int>(), 1);
}

TEST(AverageSettings, CountAtTheNextUpdate) {
  const Gain model(0);
  WeightAverage average(model, 0.5);
  const auto update = jit([&] { average.update(model); });
  update();
  model.weight.assign(tensor(8.0));
  average.decay = 0.75;
  update();
  EXPECT_EQ(average.averages.at("weight").value().item<float>(), 2);
}

}  // namespace
}  // namespace plait::nn
