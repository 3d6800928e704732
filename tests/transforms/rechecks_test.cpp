// Captured C++ values that change under a cached trace, and numbers that change in the arguments.

#include <plait/plait.h>

#include <algorithm>

#include "expectations.h"

namespace plait {
namespace {

void call_again(int calls, detail::FunctionRef<void()> call) {
  for (int i = 0; i < calls; ++i) call();
}

TEST(Rechecks, FindANumberAtTheNextOfTheFirstCalls) {
  for (int before = 1; before <= 4; ++before) {
    float epsilon = 0.25;
    const auto explore = jit("explore", [&](Tensor x) { return x * epsilon; });
    call_again(before, [&] { explore(1.0); });
    epsilon = 0.5;
    EXPECT_REFUSED(explore(1.0), "explore", "0.25", "0.5", "mul", "as an argument");
  }
}

TEST(Rechecks, FindALateChangeWithinAsManyCallsAgain) {
  int steps = 1;
  const auto f = jit([&](Tensor x) { return x + steps; });
  call_again(300, [&] { f(1); });
  steps = 2;
  EXPECT_REFUSED(call_again(340, [&] { f(1); }), "has changed");
}

TEST(Rechecks, KeepRefusingUntilTheValueIsBack) {
  bool doubled = false;
  const Variable total(tensor(0));
  const auto add = jit([&](Tensor x) { total.assign(total.value() + (doubled ? x * 2 : x)); });
  add(1);
  doubled = true;
  for (int call = 0; call < 20; ++call) EXPECT_REFUSED(add(1), "has changed");
  doubled = false;
  add(1);
  EXPECT_EQ(total.value().item<int>(), 2);
}

TEST(Rechecks, FindAModeSwappedLayersAndAChangeInACallee) {
  const random::Generator generator(0);
  const nn::Dropout dropout(0.5, generator);
  nn::Mode mode = nn::train;
  const auto thin = jit([&](Tensor x) { return dropout(x, mode); });
  thin(ones({4}));
  mode = nn::infer;
  EXPECT_REFUSED(thin(ones({4})), "has changed");

  std::vector<nn::Dense> online = {{2, 2, generator}}, target = {{2, 2, generator}};
  const auto forward = jit([&](Tensor x) { return online[0](x); });
  forward(ones({2}));
  std::swap(online, target);
  EXPECT_REFUSED(forward(ones({2})), "variable", "another");

  double factor = 2;
  const auto inner = custom_op("acme.scale", [&](Tensor x) { return x * factor; });
  const auto outer = jit([&](Tensor x) { return inner(x) + 1; });
  outer(1.0);
  factor = 3;
  EXPECT_REFUSED(outer(1.0), "acme.scale", "2", "3");
}

TEST(Rechecks, FindAValueThatIsOnlyReturnedOrHandedToTheHost) {
  int epoch = 3;
  const auto tagged = jit([&](Tensor x) { return std::pair(x, epoch); });
  const auto logged = jit([&](Tensor x) { host_callback("log", [](Tensor, int) {}, x, epoch); });
  const auto printed = jit([&](Tensor x) { check(x > 0, "in epoch ", epoch); });
  tagged(1), logged(1), printed(1);
  epoch = 4;
  EXPECT_REFUSED(tagged(1), "the value 3 in its result is now 4");
  EXPECT_REFUSED(logged(1), "log", "has changed");
  EXPECT_REFUSED(printed(1), "in epoch 3", "in epoch 4");
}

TEST(Rechecks, FindAKernelsAttribute) {
  const auto fill = kernel_op(
      "acme.fill", [](Tensor x, int /*value*/) { return x; },
      [](KernelInputs /*in*/, KernelOutputs out, int value) { out[0].elements<int>()[0] = value; });
  int value = 1;
  const auto f = jit([&](Tensor x) { return fill(x, value); });
  f(0);
  value = 5;
  EXPECT_REFUSED(f(0), "acme.fill", "has changed");
}

TEST(Rechecks, KeepAStaleCalleeOutOfANewCaller) {
  int factor = 2;
  const auto inner = jit("inner", [&](Tensor x) { return x * factor; });
  call_again(100, [&] { inner(1); });
  factor = 4;
  EXPECT_REFUSED(jit([&](Tensor x) { return inner(x); })(1), "inner", "has changed");
}

TEST(Rechecks, RunNothingAndThinOut) {
  const random::Generator generator(0);
  const Variable calls(tensor(0));
  int traces = 0;
  const auto f = jit([&] {
    ++traces;
    calls.assign(calls.value() + 1);
    return random::uniform(generator, {});
  });
  call_again(1000, [&] { f(); });
  EXPECT_EQ(calls.value().item<int>(), 1000);
  EXPECT_EQ(generator.state().draws, 1000);
  EXPECT_EQ(f.trace_count(), 1);
  EXPECT_GE(traces, 5);
}

TEST(Rechecks, CanBeTurnedOffByName) {
  int traces = 0;
  const auto body = [&](Tensor x) { return x + ++traces; };
  const auto control = jit({.name = "control", .recheck_captures = false}, body);
  call_again(100, [&] { EXPECT_EQ(control(0).item<int>(), 1); });
  const auto op = custom_op("acme.count", body).without_rechecks();
  call_again(100, [&] { EXPECT_EQ(op(0).item<int>(), 2); });
}

TEST(ChangingArguments, AreReportedOnce) {
  const auto f = jit("anneal", [](Tensor x, float epsilon) { return x * epsilon; });
  testing::internal::CaptureStderr();
  for (int step = 1; step < 40; ++step) f(1.0, 1.0F / static_cast<float>(step));
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
  for (const char* part : {"anneal", "argument 1", "make it a Tensor"}) EXPECT_NE(said.find(part), std::string::npos);
}

TEST(ChangingArguments, AreReportedInPairsAndAsSettings) {
  nn::Dropout dropout(0.5, random::Generator(0));
  const auto pair = jit([](Tensor x, int step, double rate) { return x * rate + step; });
  const auto thin = jit([&](Tensor x) { return dropout(x, nn::train); });
  testing::internal::CaptureStderr();
  for (int step = 0; step < 20; ++step, dropout.rate *= 0.9) pair(1.0, step, dropout.rate), thin(1.0);
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(said, '\n'), 2);
  for (const char* part : {"argument 2", "dropout rate"}) EXPECT_NE(said.find(part), std::string::npos);
}

TEST(ChangingArguments, AreNotReportedWhileTheyTakeAFewValues) {
  const auto f = jit([](Tensor x, int turns, double level) { return roll(x, turns, 0) * level; });
  testing::internal::CaptureStderr();
  for (int step = 0; step < 200; ++step) f(ones({4}), step % 4, step % 3);
  for (int size = 1; size < 20; ++size) f(ones({size}), 0, 1.0 / size);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(NumbersForTensors, KeepTheirDigitsWhereTheyMeetF64) {
  const Tensor x = tensor({1.0, 3.0}, f64);
  const auto blend = [](Tensor values, auto rate) { return values * (1 - rate / 3) + -rate; };
  const auto compiled = jit([&](Tensor values, Tensor rate) { return blend(values, rate); });
  const auto nested = jit([&](Tensor values, Tensor rate) {
    return scan([&](Tensor carry) { return compiled(carry, rate * 1); }, values, 1);
  });
  const Replicas group(cpu_devices(2));
  for (const double rate : {0.1, 0.7, 1e-60, 1e60, 0.3, 0.9}) {
    const Tensor expected = blend(x, rate);
    EXPECT_TRUE(is_same(compiled(x, rate), expected)) << rate;
    EXPECT_TRUE(is_same(nested(x, rate), expected)) << rate;
    EXPECT_TRUE(is_same(jit([&] { return compiled(x, rate); })(), expected)) << rate;
    EXPECT_TRUE(is_same(group.run(compiled, x, rate)[1], expected)) << rate;
    EXPECT_TRUE(is_same(data_parallel(compiled, group)(x, rate), expected)) << rate;
    EXPECT_TRUE(is_same(grad([&](Tensor y) { return sum(compiled(y, rate)); })(x), full({2}, 1 - rate / 3, f64)));
  }
  EXPECT_EQ(nested.trace_count(), 1);
}

TEST(NumbersForTensors, MayRecurAtLength) {
  const auto decay = [](auto x, int steps) {
    for (int i = 0; i < steps; ++i) x = x - 0.001 * x;
    return x;
  };
  const auto compiled = jit([&](Tensor one, Tensor x, int steps) { return one * decay(x, steps); });
  EXPECT_NEAR(compiled(tensor(1.0, f64), 0.1, 100).item<double>(), decay(0.1, 100), 1e-15);
  EXPECT_NEAR(compiled(tensor(1.0), 0.1, 1000).item<double>(), decay(0.1, 1000), 1e-6);
}

TEST(NumbersForTensors, AreF32Otherwise) {
  const auto scale = jit([](Tensor x, Tensor factor) { return x * factor; });
  EXPECT_TRUE(is_same(scale(tensor(3.0), 0.1), tensor(3.0) * 0.1));
  EXPECT_EQ(scale.program(tensor(3.0), 0.1).find("f64"), std::string::npos);
  EXPECT_EQ(scale(tensor(1.0, f64), tensor(0.1)).item<double>(), 0.1F);
  EXPECT_EQ(scale.stablehlo(tensor(1.0, f64), 0.25), scale.stablehlo(tensor(1.0, f64), 0.5));
}

}  // namespace
}  // namespace plait
