#include "trees/models.h"

namespace plait::nn {
namespace {

struct Network {
  explicit Network(std::uint64_t seed) : generator(seed) {}

  random::Generator generator;
  std::shared_ptr<Dense> first = std::make_shared<Dense>(2, 2, generator), again = first;
  std::unique_ptr<BatchNorm> norm = std::make_unique<BatchNorm>(2);
  Variable tied = first->bias, calls{tensor(0)};
  Dropout dropout{0.5, generator};
  PLAIT_FIELDS(generator, first, again, norm, tied, calls, dropout);
};

TEST(Clone, HasItsOwnVariablesAndKeepsTies) {
  const Network model(0), copy = clone(model);
  EXPECT_TRUE(is_same(copy.first->weight.value(), model.first->weight.value()));
  EXPECT_EQ(copy.first, copy.again);
  EXPECT_EQ(saved_paths(copy), saved_paths(model));
  EXPECT_FALSE(copy.norm->running_mean.trainable());

  copy.tied.assign(ones({2}));
  EXPECT_TRUE(is_same(copy.again->bias.value(), ones({2})));
  EXPECT_TRUE(is_same(model.first->bias.value(), zeros({2})));
  EXPECT_REFUSED(jit([&] { (void)clone(model); })(), "clone", "outside");
}

TEST(Clone, DrawsOtherRandomNumbersRepeatably) {
  const auto masks = [] {
    const Network model(0);
    const auto mask = [](const Network& each) { return each.dropout(ones({64}), train); };
    return std::vector{mask(clone(model)), mask(clone(model)), mask(model)};
  };
  const std::vector<Tensor> drawn = masks();
  EXPECT_FALSE(is_same(drawn[0], drawn[1]));
  EXPECT_FALSE(is_same(drawn[0], drawn[2]));
  EXPECT_TRUE(is_same(drawn[0], masks()[0]));
}

TEST(Clone, OfAModelAndItsOptimizerTrainsApart) {
  const Gain model;
  const auto [copy, sgd] = clone(std::pair(model, Sgd(model, 1)));
  sgd.update(copy, {{"weight", tensor(1.0)}});
  EXPECT_EQ(copy.value(), 1);
  EXPECT_EQ(model.value(), 2);
}

TEST(CopyWeights, CopiesEveryVariableEagerlyOrCompiled) {
  const Network model(0), eager(1), compiled(2);
  model.calls.assign(tensor(7));
  model.norm->running_mean.assign(ones({2}));
  copy_weights(model, eager);
  jit([](const Network& from, const Network& to) { copy_weights(from, to); })(model, compiled);
  for (const Network* target : {&eager, &compiled}) {
    EXPECT_TRUE(is_same(target->first->weight.value(), model.first->weight.value()));
    EXPECT_TRUE(is_same(target->norm->running_mean.value(), ones({2})));
    EXPECT_EQ(target->calls.value().item<int>(), 7);
  }
}

TEST(CopyWeights, ReadsAllBeforeItAssignsAny) {
  const Gain a(1), b(2);
  copy_weights(std::tie(a, b), std::tie(b, a));
  EXPECT_EQ(a.value(), 2);
  EXPECT_EQ(b.value(), 1);
}

TEST(CopyWeights, RefusesModelsThatDoNotMatchAndChangesNothing) {
  const Gain a(1), b(2), c(3);
  const Variable wide(ones({2}));
  EXPECT_REFUSED(copy_weights(a, Gain(a)), "share all", "clone");
  EXPECT_REFUSED(copy_weights(std::tie(a), std::tie(b, c)), "only the second has \"1.weight\"");
  EXPECT_REFUSED(copy_weights(std::tie(a, wide), std::tie(b, c.weight)), "f32[2]", "f32[]");
  EXPECT_REFUSED(copy_weights(std::tie(a, c), std::tie(b, b)), "ties 1.weight to 0.weight");
  EXPECT_REFUSED(copy_weights(ones({}), ones({})), "no variable");
  EXPECT_EQ(b.value(), 2);
}

TEST(PolyakUpdate, MovesEachFloatOnceAndCopiesIntegers) {
  const Network model(0), target = clone(model);
  model.tied.assign(full({2}, 8.0));
  model.calls.assign(tensor(7));
  polyak_update(model, target, 0.25);
  EXPECT_TRUE(is_same(target.tied.value(), full({2}, 2.0)));
  EXPECT_EQ(target.calls.value().item<int>(), 7);

  const auto follow = jit([&](Tensor rate) { polyak_update(model, target, rate); });
  follow(0.5);
  EXPECT_TRUE(is_same(target.tied.value(), full({2}, 5.0)));
  follow(1.0);
  EXPECT_TRUE(is_same(target.tied.value(), full({2}, 8.0)));
  EXPECT_EQ(follow.trace_count(), 1);
}

TEST(PolyakUpdate, DoesNotRoundItsRateOrItsSteps) {
  const Variable from(tensor(1.0, f64)), to(tensor(0.0, f64));
  polyak_update(from, to, 0.1);
  EXPECT_EQ(to.value().item<double>(), 0.1);
  EXPECT_REFUSED(polyak_update(from, Variable(tensor(0.0, bf16)), 0.005), "bf16", "f32");
  EXPECT_REFUSED(polyak_update(from, to, 1.5), "rate", "1.5");
  EXPECT_REFUSED(polyak_update(from, to, ones({2})), "scalar");
}

}  // namespace
}  // namespace plait::nn
