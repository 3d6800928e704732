// Nothing depends on the size of the caller's stack.

#include <plait/base/stack.h>

#include <gtest/gtest.h>
#include <plait/plait.h>

#include <array>

#include "expectations.h"
#include "host/small_stack.h"
#include "ir/parse.h"

namespace plait {
namespace {

/// Takes about a kilobyte of stack for each level.
int descend(int levels, const std::function<void()>& at_bottom) {
  std::array<volatile char, 1000> frame{};
  if (levels == 0) at_bottom();
  return levels == 0 ? 0 : descend(levels - 1, at_bottom) + 1 + frame[levels % frame.size()];
}

TEST(SmallStack, IsLeftForWorkThatNestsAndThrows) {
  on_small_stacks([] {
    const pthread_t caller = pthread_self();
    std::function<void(int)> nest = [&](int times) {
      if (times == 0) fail(pthread_self() == caller ? "the bottom" : "another thread");
      detail::run_on_large_stack([&] { descend(3000, [&] { nest(times - 1); }); });
    };
    EXPECT_REFUSED(nest(10), "the bottom");
    EXPECT_EQ(detail::on_large_stack([] { return descend(3000, [] {}); }), 3000);
  });
}

TEST(SmallStack, CompilesLongChains) {
  on_small_stacks([] {
    const auto chain = [](Tensor x, int steps) {
      for (int i = 0; i < steps; ++i) x = x * 0.5 + 1;
      return sum(x);
    };
    for (const int steps : {200, 5000}) {
      EXPECT_EQ(jit(chain)(zeros({100}), steps).item<float>(), 200);
      EXPECT_TRUE(is_same(jit(grad(chain))(zeros({100}), steps), zeros({100})));
      EXPECT_TRUE(is_same(grad(chain)(zeros({100}), steps), zeros({100})));
    }
  });
}

Tensor in_branches(const Tensor& x, int depth) {
  if (depth == 0) return x * 2;
  return cond(
      sum(x) > 0, [=](const Tensor& y) { return in_branches(y, depth - 1); }, [](const Tensor& y) { return y; }, x);
}

Tensor without_end(const Tensor& x) {
  return jit([](const Tensor& y) { return without_end(y); })(x);
}

TEST(SmallStack, HoldsTheDeepestNesting) {
  on_small_stacks([] {
    const auto nested = jit([](const Tensor& x) { return in_branches(x, 40); });
    const Tensor x = ones({4}), twice = full({4}, 2.0);
    EXPECT_TRUE(is_same(jit(in_branches)(x, 95), twice));
    EXPECT_TRUE(is_same(grad([&](const Tensor& y) { return sum(nested(y)); })(x), twice));
    EXPECT_TRUE(is_same(vmap(nested)(x), twice));
    EXPECT_TRUE(is_same(data_parallel(nested, Replicas(cpu_devices(2)))(x), twice));
    const std::string text = jit(in_branches).program(x, 95);
    EXPECT_EQ(to_string(*ir::parse(text)), text);
    EXPECT_REFUSED(without_end(x), "nested more than 100 deep");
  });
}

/// Takes eager and compiled steps of Adam, which must lower the loss.
void expect_learning(const auto& model, const std::function<Tensor()>& loss) {
  const nn::Adam adam(model);
  const auto step = [&] {
    auto [value, gradients] = value_and_grad(model, loss);
    adam.update(model, gradients);
    return value;
  };
  const auto compiled = jit(step);
  const auto first = step().template item<float>();
  for (int i = 0; i < 5; ++i) compiled();
  EXPECT_LT(jit(loss)().template item<float>(), first);
  EXPECT_NE(compiled.optimized_program().find("plan"), std::string::npos);
}

TEST(SmallStack, TrainsAResidualNetwork) {
  on_small_stacks([] {
    const random::Generator seed(0);
    const std::tuple model(
        nn::Conv2d(3, 32, 7, seed, {.strides = 2, .padding = 3}), nn::BatchNorm(32),
        nn::Conv2d(32, 32, 3, seed, {.padding = 1}), nn::Conv2d(32, 32, 3, seed, {.padding = 1, .groups = 32}),
        nn::Conv2d(32, 32, 5, seed, {.strides = 2, .dilations = 2, .groups = 2}), nn::Dense(32, 10, seed));
    const Tensor images = random::normal(seed, {4, 40, 40, 3}), labels = arange(4);
    expect_learning(model, [&] {
      const auto& [stem, norm, wide, depthwise, grouped, head] = model;
      Tensor x = nn::relu(norm(stem(images), nn::Mode::train));
      x = nn::relu(x + depthwise(nn::relu(wide(x))));
      return nn::cross_entropy(head(mean(grouped(x), {1, 2})), labels);
    });
  });
}

TEST(SmallStack, TrainsATransformerAndALoop) {
  on_small_stacks([] {
    const random::Generator seed(1);
    const std::tuple model(nn::Embedding(50, 64, seed), nn::LayerNorm(64), nn::MultiHeadAttention(64, 4, seed),
                           nn::Dense(64, 64, seed), nn::Dense(64, 50, seed));
    const Tensor tokens = random::integers(seed, {4, 256}, 0, 50);
    expect_learning(model, [&] {
      const auto& [embed, norm, attend, recur, head] = model;
      Tensor x = embed(tokens);
      x = x + attend(norm(x), {.causal = true});
      const auto step = [&](const Tensor& h, const Tensor& row) { return std::pair(tanh(recur(h) + row), h); };
      return nn::cross_entropy(head(nn::gelu(x + scan(step, x[0], x).second)), tokens);
    });
  });
}

TEST(SmallStack, RunsOneDnnAndTheRoutines) {
  on_small_stacks([] {
    for (const DType dtype : {f32, bf16}) {
      const Tensor square = ones({1056, 1056}, dtype), image = ones({2, 20, 20, 64}, dtype);
      EXPECT_EQ(max(matmul(square, square)).item<int>(), 1056);
      EXPECT_EQ(max(matmul(square[0], square)).item<int>(), 1056);
      EXPECT_EQ(max(conv(image, ones({2, 2, 64, 64}, dtype), {.strides = 2})).item<int>(), 256);
    }
    const Tensor line = arange(100'000);
    EXPECT_TRUE(is_same(sort(flip(line, 0)), line));
    EXPECT_TRUE(is_same(cumulative_sum(ones({100'000}, line.dtype()), 0) - 1, line));
    EXPECT_TRUE(is_same(vmap([](const Tensor& x) { return x + 1; })(line), line + 1));
  });
}

TEST(Cancellation, WaitsUntilTracingAndServingAreOver) {
  static int answer = 0;
  const auto work = [](void* /*unused*/) -> void* {
    const auto cancelling = [](Tensor x) {
      pthread_cancel(pthread_self());
      pthread_testcancel();
      return x;
    };
    const serve::Evaluator evaluator(cancelling, tensor({0}));
    const auto compiled = jit(cancelling);
    std::ignore = compiled.program(tensor(0));
    answer = evaluator(tensor({1})).output.item<int>();
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, nullptr, work, nullptr), 0);
  pthread_join(thread, nullptr);
  EXPECT_EQ(answer, 1);
}

}  // namespace
}  // namespace plait
