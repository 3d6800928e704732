// Under which names work appears.

#include "expectations.h"
#include "support.h"

namespace plait {
namespace {

constexpr Activity kernel = Activity::kernel;

class Names : public testing::Test {
 protected:
  const random::Generator seed{0};
  const Network network{seed};
  const Tensor x = random::normal(seed, {12, 16});
};

TEST_F(Names, FollowFieldsThroughATrainingStep) {
  const nn::Adam adam(network);
  const auto step = jit("step", [&](const Tensor& batch) {
    adam.update(network, grad(network, [&] { return sum(square(network(batch))); }));
  });
  step(x);  // Names are there even if the profile starts later.
  for (const Profile& profile :
       {record([&] { step(x); }), record([&] { data_parallel(step, Replicas(cpu_devices(2)))(x); })}) {
    EXPECT_TRUE(has(profile, kernel, "step/first: dot"));
    EXPECT_TRUE(has(profile, kernel, "step/second: dot"));
    EXPECT_EQ(total(profile, kernel, "step/first (backward): dot").count, 1);
    EXPECT_EQ(total(profile, kernel, "step/second (backward): dot").count, 2);
    EXPECT_TRUE(has(profile, kernel, "step/nn.update"));
  }
}

TEST_F(Names, FollowFieldsEagerly) {
  const Profile profile = record([&] { (void)grad(network, [&] { return sum(network(x)); }); });
  for (const char* name : {"first: dot f32[12, 24]", "after first: tanh", "second: dot f32[12, 8]",
                           "after first (backward): ", "first (backward): dot f32[16, 24]"}) {
    EXPECT_TRUE(has(profile, Activity::op, name)) << name;
  }
}

TEST_F(Names, ComeFromArguments) {
  const auto predict = jit("predict", [](const Network& model, const Tensor& batch) { return model(batch); });
  name_layers(network, "other");
  const Profile profile = record([&] { predict(network, x); });
  EXPECT_TRUE(has(profile, kernel, "other/predict/first: "));

  const Profile unnamed = record([&] { predict(Network(seed), x); });
  EXPECT_EQ(predict.trace_count(), 1);
  EXPECT_TRUE(has(unnamed, kernel, "predict/second: "));
  EXPECT_FALSE(has(unnamed, kernel, "other"));
}

TEST_F(Names, TellApartTheCallsOfOneNestedFunction) {
  const std::map<std::string, Network> pair = {{"actor", network}, {"critic", Network(seed)}};
  const auto inner = jit("inner", [](const Network& model, const Tensor& batch) { return model(batch); });
  const auto outer = jit("outer", [&](const Tensor& batch) {
    return grad(pair, [&] { return sum(inner(pair.at("actor"), batch) * inner(pair.at("critic"), batch)); });
  });
  const Profile profile = record([&] { outer(x); });
  EXPECT_EQ(inner.trace_count(), 1);
  for (const std::string half : {"actor", "critic"}) {
    EXPECT_TRUE(has(profile, kernel, "outer/" + half + "/inner/second: "));
    EXPECT_TRUE(has(profile, kernel, "outer/" + half + "/inner/second (backward): dot"));
  }
}

TEST_F(Names, AreNeverThoseOfAModelThatSharesTheExecutable) {
  const Network twin(seed);
  name_layers(network, "white");
  name_layers(twin, "black");
  const auto compiled = [](const Network& model) { return jit([&](const Tensor& batch) { return model(batch); }); };
  const auto white = compiled(network), black = compiled(twin);
  white(x);
  const std::int64_t compilations = compilation_count();
  const Tensor expected = black(x);
  EXPECT_EQ(compilation_count(), compilations);

  twin.first.bias.assign(zeros({24}));  // So that its weights are prepared again.
  const Profile profile = record([&] { EXPECT_TRUE(is_same(black(x), expected)); });
  EXPECT_TRUE(has(profile, kernel, "black.first: "));
  EXPECT_FALSE(has(profile, kernel, "white"));
  EXPECT_FALSE(has(record([&] { white(x); }), kernel, "black"));
}

TEST_F(Names, OfScopesStayOutOfTracesThatOutliveThem) {
  const auto inner = jit("inner", [](const Tensor& y) {
    const NameScope scope("squash");
    return tanh(y);
  });
  const auto under = [&](const char* name) {
    const NameScope scope(name);
    inner(x);
  };
  EXPECT_TRUE(has(record([&] { under("morning"); }), kernel, "morning/inner/squash: tanh"));
  const Profile later = record([&] { under("evening"); });
  EXPECT_TRUE(has(later, kernel, "evening/inner/squash: tanh"));
  EXPECT_EQ(total(later, Activity::scope).count, 1);
  EXPECT_FALSE(has(later, kernel, "morning"));
}

TEST_F(Names, ReachCustomOpsLoopsAndMappedFunctions) {
  const auto wave = custom_op("acme.wave", [](Tensor y) { return sin(y); }).with_vjp([](Tensor y, Tensor, Tensor dy) {
    return matmul(dy, cos(matmul(matrix_transpose(y), y)));
  });
  const auto run = jit("run", [&](const Tensor& start) {
    const NameScope scope("rollout");
    const auto step = [&](const Tensor& state, const Tensor& row) { return std::pair(wave(state) + row, row); };
    const auto mapped = vmap([](const Tensor& row) {
      const NameScope inner("rows");
      return cumulative_sum(row, 0);
    });
    return mapped(grad([&](const Tensor& y) { return sum(scan(step, y, start).first); })(start));
  });
  const Profile profile = record([&] { run(x); });
  EXPECT_TRUE(has(profile, kernel, "run/rollout: scan"));
  EXPECT_EQ(total(profile, kernel, "run/rollout/acme.wave (backward): dot").count, 2 * 12) << profile.summary();
  EXPECT_TRUE(has(profile, kernel, "run/rollout/rows: cumulative"));
}

TEST_F(Names, OfUnnamedFunctionsAreTheirLines) {
  const auto twice = jit([](const Tensor& y) { return y * 2; });
  const std::string line = "names_test.cpp:" + std::to_string(__LINE__ - 1);
  const Profile profile = record([&] { twice(x); });
  EXPECT_TRUE(has(profile, Activity::call, line));
  EXPECT_TRUE(has(profile, kernel, line + ": mul f32[12, 16]"));
}

TEST_F(Names, ChangeNeitherProgramsNorResults) {
  const auto loss = [&](const Tensor& batch) {
    const Tensor once = network(batch);
    return sum(once + network(batch));
  };
  const auto plain = jit("f", grad(loss));
  const std::string program = plain.optimized_program(x);
  name_layers(network);
  const auto named = jit("f", grad([&](const Tensor& batch) {
                           const Tensor once = network(batch);
                           const NameScope scope("again");
                           return sum(once + network(batch));
                         }));
  const Tensor expected = plain(x);
  const Profiler profiler;
  EXPECT_TRUE(is_same(named(x), expected));
  EXPECT_EQ(named.program(x), plain.program(x));
  EXPECT_EQ(named.optimized_program(x), program);
}

}  // namespace
}  // namespace plait
