// The CPU's own kernels for layers and products, against the plain loops that serve f64.

#include <gtest/gtest.h>
#include <plait/plait.h>

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "backends/cpu/kernels/onednn.h"
#include "backends/cpu/target.h"
#include "expectations.h"
#include "own_process.h"

namespace plait {
namespace {

/// The largest error, as a share of the largest right value.
double error_of(const Tensor& found, const Tensor& right) {
  return (max(abs(astype(found, f64) - right)) / max(abs(right))).item<double>();
}

bool mentions(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

struct Case {
  Shape input, filter;
  ConvOptions options;
  const char* kernel;
};

TEST(Layers, MatchPlainConvolutionsWithEveryEnding) {
  const random::Generator seed(0);
  const std::vector<Case> cases = {
      {{1, 8, 8, 64}, {3, 3, 64, 64}, {.padding = 1}, "Winograd"},
      {{5, 6, 7, 24}, {3, 3, 24, 40}, {.padding = 1}, "Winograd"},
      {{3, 19, 19, 33}, {3, 3, 33, 97}, {.padding = 1}, "Winograd"},
      {{2, 13, 18, 32}, {3, 3, 32, 17}, {}, "Winograd"},
      {{2, 9, 9, 32}, {3, 3, 32, 32}, {.padding = 3}, "Winograd"},
      {{3, 11, 9, 20}, {1, 1, 20, 70}, {}, "direct"},
      {{2, 9, 9, 20}, {1, 1, 20, 3}, {.strides = 2, .padding = 2}, "direct"},
      {{2, 21, 17, 3}, {7, 7, 3, 64}, {.strides = 2, .padding = 3}, "direct"},
      {{1, 7, 7, 100}, {3, 3, 100, 130}, {.padding = 2, .dilations = 2}, "direct"},
      {{2, 12, 11, 96}, {3, 3, 4, 96}, {.padding = 1, .groups = 24}, "Winograd"},
      {{1, 8, 8, 60}, {3, 3, 20, 288}, {.padding = 1, .groups = 3}, "Winograd"},
      {{2, 9, 9, 24}, {3, 3, 6, 32}, {.strides = 2, .padding = 1, .groups = 4}, "direct"},
      {{2, 9, 9, 30}, {1, 1, 15, 64}, {.groups = 2}, "direct"},
      {{4, 30, 9}, {5, 9, 16}, {.padding = 2}, "direct"},
      {{2, 14, 17, 32}, {3, 3, 1, 32}, {.padding = 1, .groups = 32}, "depthwise"},
      {{3, 15, 40, 21}, {5, 7, 1, 21}, {.strides = 2, .padding = 3, .groups = 21}, "depthwise"},
      {{1, 6, 5, 700}, {3, 3, 1, 700}, {.padding = 7, .dilations = 3, .groups = 700}, "depthwise"},
      {{2, 300, 19}, {15, 1, 19}, {.strides = 3, .padding = 7, .groups = 19}, "depthwise"},
      {{2, 5, 6, 7, 4}, {3, 2, 3, 4, 9}, {.padding = 1}, "direct"},
  };
  for (const Case& test : cases) {
    const Tensor x = random::normal(seed, test.input);
    const Variable filter(random::normal(seed, test.filter));
    const Variable scale(random::normal(seed, {test.filter.back()}));
    const Tensor residual = random::normal(seed, conv(x, filter.value(), test.options).shape());
    Tensor scale_of_errors;
    for (const int ending : {0, 1, 2, 3, 4}) {
      SCOPED_TRACE(detail::text(test.input, " by ", test.filter, ", ending ", ending));
      const auto layer = [&](const Tensor& input, const Tensor& skip) {
        const Tensor channels = astype(scale.value(), input.dtype());
        Tensor y = conv(input, astype(filter.value(), input.dtype()), test.options);
        if (ending > 0) y = (y + channels) * channels + 1;
        if (ending > 1) y = y + skip;
        if (ending == 4) return nn::relu6(y);
        return ending == 1 ? maximum(y, 0) : ending == 3 ? nn::relu(y) : y;
      };
      const auto compiled = jit(layer);
      const Tensor right = layer(astype(x, f64), astype(residual, f64));
      if (ending < 4) scale_of_errors = max(abs(right));  // A ceiling lowers the results but not their errors.
      EXPECT_LT((max(abs(compiled(x, residual) - right)) / scale_of_errors).item<double>(), 3e-6);
      const std::string plan = compiled.optimized_program(x, residual);
      const std::string steps = plan.substr(plan.find("plan, with"));
      EXPECT_TRUE(mentions(steps, test.kernel) && std::ranges::count(steps, '\n') == 2) << plan;
    }
  }
}

TEST(Layers, KeepAWholeTowerAccurate) {
  const random::Generator seed(1);
  std::vector<Variable> filters;
  while (filters.size() < 20) filters.emplace_back(random::normal(seed, {3, 3, 48, 48}) * 0.06);
  const auto tower = [&](Tensor x) {
    const auto layer = [&](const Tensor& y, std::size_t i) {
      return conv(y, astype(filters[i].value(), y.dtype()), {.padding = 1});
    };
    for (std::size_t i = 0; i < filters.size(); i += 2) x = nn::relu(x + layer(nn::relu(layer(x, i)), i + 1));
    return x;
  };
  const Tensor boards = random::normal(seed, {2, 9, 9, 48});
  EXPECT_LT(error_of(jit(tower)(boards), tower(astype(boards, f64))), 1e-5);
}

TEST(Layers, GiveTheGradientsOfPlainConvolutions) {
  const random::Generator seed(2);
  const std::vector<Case> cases = {
      {{6, 14, 15, 40}, {3, 3, 40, 36}, {}, "conv_input_grad: Winograd"},
      {{6, 14, 15, 40}, {3, 3, 40, 36}, {.padding = 3}, "conv_input_grad: Winograd"},
      {{9, 23, 20, 50}, {3, 3, 50, 70}, {.padding = 1}, "conv_filter_grad: Winograd"},
      {{8, 7, 8, 100}, {3, 3, 100, 150}, {.padding = 1}, "conv_filter_grad: Winograd"},
      {{3, 33, 30, 3}, {7, 7, 3, 20}, {.strides = 2, .padding = 3}, "conv_filter_grad: direct"},
      {{2, 9, 8, 70}, {3, 3, 70, 150}, {.strides = 2, .padding = 1}, "conv_filter_grad: direct"},
      {{2, 12, 13, 5}, {4, 5, 5, 9}, {.strides = 3, .padding = 4}, "= dot"},
      {{2, 10, 9, 8, 3}, {2, 3, 2, 3, 9}, {.strides = 2}, "= dot"},
      {{3, 5, 4, 6}, {4, 4, 6, 9}, {}, "= dot"},
      {{3, 11, 12, 30}, {1, 1, 30, 70}, {.strides = 3}, "conv_filter_grad: tiles"},
      {{3, 40, 30}, {1, 30, 20}, {.strides = 2}, "conv_input_grad: tiles"},
  };
  for (const Case& test : cases) {
    SCOPED_TRACE(detail::text(test.input, " by ", test.filter));
    const std::pair operands(random::normal(seed, test.input), random::normal(seed, test.filter));
    const auto gradient = grad([&](const std::pair<Tensor, Tensor>& both) {
      return sum(square(conv(both.first, both.second, test.options)));
    });
    const auto compiled = jit(gradient);
    const auto right = gradient(map_tensors(operands, [](const Tensor& x) { return astype(x, f64); }));
    for (const auto& found : {compiled(operands), gradient(operands)}) {
      EXPECT_LT(error_of(found.first, right.first), 1e-5);
      EXPECT_LT(error_of(found.second, right.second), 1e-5);
    }
    const std::string plan = compiled.optimized_program(operands);
    EXPECT_TRUE(mentions(plan, test.kernel)) << plan;
  }
}

TEST(Layers, InLoopsArePackedOnceAndGetOneProductForTheirGradient) {
  const random::Generator seed(6);
  const Tensor steps = random::normal(seed, {7, 5, 40});
  const Tensor weights = random::normal(seed, {40, 40}) * 0.2;
  const auto recur = [](const Tensor& w, const Tensor& h, const Tensor& x) { return tanh(matmul(h, w) + x); };
  const auto scanned = jit(grad([&](const Tensor& w) {
    const auto step = [&](const Tensor& h, const Tensor& x) { return std::pair(recur(w, h, x), h); };
    return sum(square(scan(step, steps[0], steps).second));
  }));
  const auto unrolled = grad([&](const Tensor& w) {
    Tensor h = astype(steps[0], f64);
    Tensor total = sum(square(h));
    for (int i = 0; i < 6; ++i) total += sum(square(h = recur(w, h, steps[i])));
    return total;
  });
  EXPECT_LT(error_of(scanned(weights), unrolled(astype(weights, f64))), 1e-5);
  const std::string plan = scanned.optimized_program(weights);
  EXPECT_TRUE(mentions(plan, "packed_conv: direct") && mentions(plan, "lhs_contract=[0, 1]")) << plan;

  const Variable stable(weights);
  const auto repeated = jit([&](const Tensor& h) {
    using State = std::pair<Tensor, Tensor>;
    return while_loop([](const State& s) { return s.first < 2; },
                      [&](const State& s) { return State(s.first + 1, recur(stable.value(), s.second, h)); },
                      State(tensor(0), h))
        .second;
  });
  for (int version = 0; version < 2; ++version, stable.assign(-weights)) {
    const Tensor w = astype(stable.value(), f64);
    EXPECT_LT(error_of(repeated(steps[0]), recur(w, recur(w, steps[0], steps[0]), steps[0])), 1e-5);
  }
}

TEST(Layers, InLoopsOf16BitFloatsGetTheirGradient) {
  const random::Generator seed(7);
  const auto gradient = grad([](const Tensor& w, const Tensor& steps) {
    const auto step = [&](const Tensor& h, const Tensor& x) { return std::pair(tanh(matmul(h, w) + x), h); };
    return sum(scan(step, steps[0], steps).first);
  });
  for (const auto& [dtype, tolerance] : {std::pair(f16, 5e-3), std::pair(bf16, 4e-2)}) {
    const Tensor weights = random::normal(seed, {40, 40}, dtype) * 0.1;
    const Tensor steps = random::normal(seed, {4, 5, 40}, dtype);
    EXPECT_LT(error_of(jit(gradient)(weights, steps), gradient(astype(weights, f64), astype(steps, f64))), tolerance);
  }
}

TEST(Layers, InLoopsMayHaveTheMostAxes) {
  const random::Generator seed(8);
  const auto gradient = grad([](const Tensor& w, const Tensor& start) {
    const auto step = [&](const Tensor& h, const Tensor& x) {
      return std::pair(sum(tanh(tensordot(h, w, 1)), -1) + x, x);
    };
    return sum(scan(step, start, ones({3}, w.dtype())).first);
  });
  const Tensor weights = random::normal(seed, {3, 3, 2}, f64);
  const Tensor start = random::normal(seed, Shape::filled(max_rank - 2, 1) + Shape{3}, f64);
  const Tensor right = gradient(weights, reshape(start, {3}));
  EXPECT_LT(error_of(jit(gradient)(weights, start), right), 1e-12);
}

TEST(Layers, PassNanThroughRelu) {
  const Variable weights(ones({32, 32}));
  const Tensor x = full({8, 32}, std::numeric_limits<float>::quiet_NaN());
  EXPECT_TRUE(all(isnan(jit([&](const Tensor& y) { return nn::relu(matmul(y, weights.value())); })(x))).item<bool>());
}

TEST(PreparedWeights, FollowEveryWayOfChangingThem) {
  Variable weights(ones({16, 20}) + 0);
  Tensor scale = ones({20});
  const auto apply = jit([&](const Tensor& x) { return matmul(x, weights.value()) * scale; });
  const auto first = [&] { return apply(ones({4, 16})).to_vector<float>().front(); };
  const auto add_one = jit([&] { weights.assign(weights.value() + 1); });
  EXPECT_EQ(first(), 16);
  for (int i = 2; i < 6; ++i) {
    add_one();  // In place, at the same address.
    EXPECT_EQ(first(), 16 * i);
  }
  for (int i = 0; i < 40; ++i) {
    weights.assign(full({16, 20}, 1.0 * i));  // Addresses come round again.
    EXPECT_EQ(first(), 16 * i);
  }
  weights = Variable(ones({16, 20}));
  scale = full({20}, 3.0);
  EXPECT_EQ(first(), 48);
}

TEST(PreparedWeights, KeepModelsOfOneArchitectureApart) {
  std::vector<Variable> models;
  for (int i = 0; i < 140; ++i) models.emplace_back(full({16, 20}, 1.0 * i));
  const auto apply = jit([](const Variable& weights, const Tensor& x) { return matmul(x, weights.value()); });
  for (int turn = 0; turn < 420; ++turn) {
    EXPECT_EQ(apply(models[turn % 140], ones({4, 16})).to_vector<float>().back(), 16 * (turn % 140));
  }
}

TEST(Products, MatchIntegerProductsInEveryLayout) {
  const random::Generator seed(3);
  const std::vector<Shape> sizes = {{1, 1, 1, 1},       {1, 7, 13, 5},     {1, 32, 1500, 70}, {1, 33, 130, 700},
                                    {1, 1100, 37, 129}, {5, 13, 70, 18},   {3, 50, 300, 66},  {1, 1, 600, 200},
                                    {1, 200, 600, 1},   {1, 90, 100, 110}, {3, 1, 70, 90},    {3, 70, 90, 1}};
  const auto product = [](const Tensor& a, const Tensor& b, int layout) {
    return matmul(layout % 2 == 1 ? matrix_transpose(a) : a, layout >= 2 ? matrix_transpose(b) : b);
  };
  const auto compiled = jit(product);
  for (const Shape& size : sizes) {
    for (int layout = 0; layout < 4; ++layout) {
      const Tensor a = random::integers(seed, size.at(layout % 2 == 1 ? Dims{0, 2, 1} : Dims{0, 1, 2}), -9, 10);
      const Tensor b = random::integers(seed, size.at(layout >= 2 ? Dims{0, 3, 2} : Dims{0, 2, 3}), -9, 10);
      for (const DType dtype : {f32, f64}) {
        EXPECT_TRUE(is_same(compiled(astype(a, dtype), astype(b, dtype), layout), astype(product(a, b, layout), dtype)))
            << to_string(size) << " in layout " << layout;
      }
    }
  }
}

// A sum in bf16 would stop growing at 256.
TEST(Products, OfBf16AreSummedInF32AndRoundedOnce) {
  const random::Generator seed(5);
  const auto all_three = [](const Tensor& x, const Tensor& filter, int stride) {
    const auto apply = [&](const std::pair<Tensor, Tensor>& both) {
      return conv(both.first, both.second, {.strides = stride});
    };
    const auto sum_of = [&](const std::pair<Tensor, Tensor>& both) { return sum(apply(both)); };
    const auto [for_input, for_filter] = grad(sum_of)(std::pair(x, filter));
    return std::vector{apply({x, filter}), for_input, for_filter, matmul(reshape(x, {-1, 150}), filter[{0, 0}])};
  };
  const auto compiled = jit(all_three);
  for (const int size : {1, 3}) {
    const Tensor x = random::integers(seed, {4, 15, 17, 150}, 0, 9);
    const Tensor filter = random::integers(seed, {size, size, 150, 70}, 0, 9);
    const auto right = all_three(astype(x, f64), astype(filter, f64), 2);
    const Tensor narrow = astype(x, bf16);
    for (const auto& found : {all_three(narrow, astype(filter, bf16), 2), compiled(narrow, astype(filter, bf16), 2)}) {
      for (std::size_t i = 0; i < right.size(); ++i)
        EXPECT_TRUE(is_same(found[i], astype(right[i], bf16))) << size << ", result " << i;
    }
  }
}

TEST(Convolutions, NeverRunOnReferenceKernels) {
  const random::Generator seed(4);
  const std::vector<Case> cases = {
      {{8, 28, 28, 1}, {5, 5, 1, 28}, {}, ""},
      {{4, 32, 32, 3}, {7, 7, 3, 64}, {.strides = 2, .padding = 3}, ""},
      {{4, 16, 16, 32}, {3, 3, 1, 32}, {.padding = 1, .groups = 32}, ""},
      {{4, 16, 16, 24}, {3, 3, 6, 20}, {.strides = 2, .padding = 2, .dilations = 2, .groups = 4}, ""},
      {{2, 100, 16}, {2, 16, 32}, {.padding = {Margin{64, 0}}, .dilations = 64}, ""},
      {{2, 32, 32, 3}, {16, 16, 3, 48}, {.strides = 16}, ""},
      {{4, 50, 17}, {5, 17, 9}, {.strides = 3}, ""},
      {{2, 6, 7, 8, 5}, {3, 3, 3, 5, 6}, {.padding = 1}, ""},
      {{3, 41, 24}, {3, 6, 20}, {.strides = 2, .groups = 4}, ""},
      {{3, 41, 19}, {15, 1, 19}, {.strides = 2, .padding = 7, .groups = 19}, ""},
      {{2, 6, 7, 8, 19}, {3, 3, 3, 1, 19}, {.strides = 2, .padding = 1, .groups = 19}, ""},
      {{2, 6, 7, 8, 32}, {3, 3, 3, 16, 32}, {.padding = 1, .groups = 2}, ""},
      {{1, 12, 13, 8}, {3, 3, 1, 16}, {.strides = 2, .dilations = 2, .groups = 8}, ""},
      {{1, 9, 700, 70}, {2, 2, 70, 300}, {.strides = {2, 1}, .padding = 5, .dilations = 3}, ""},
      {{2, 5, 6, 5}, {3, 3, 5, 7}, {.padding = 6}, ""},
      {{2, 5, 6, 12}, {3, 3, 1, 12}, {.strides = 4, .padding = 9, .dilations = 7, .groups = 12}, ""},
  };
  for (const Case& test : cases) {
    const auto gradient = jit(grad([&](const std::pair<Tensor, Tensor>& both) {
      return sum(square(conv(both.first, both.second, test.options)));
    }));
    const std::pair operands(random::normal(seed, test.input), random::normal(seed, test.filter));
    const std::string plan = gradient.optimized_program(operands);
    EXPECT_FALSE(mentions(plan, "ref:")) << plan;
    const auto right = gradient(std::pair(astype(operands.first, f64), astype(operands.second, f64)));
    EXPECT_LT(error_of(gradient(operands).first, right.first), 1e-5) << plan;
    EXPECT_LT(error_of(gradient(operands).second, right.second), 1e-5) << plan;
  }
}

TEST(Convolutions, AnInfinityReachesOnlyTheInputsOfItsTaps) {
  const auto gradient = grad([](const Tensor& x, const Tensor& weights) {
    return sum(conv(x, ones({3, 2, 4}), {.strides = 2, .dilations = 3, .groups = 2}) * weights);
  });
  const Tensor weights = where(reshape(arange(7), {7, 1}) == 2, std::numeric_limits<float>::infinity(), 1.0);
  const Tensor place = arange(20), found = gradient(ones({1, 20, 4}), weights)[{0, slice(), 0}];
  EXPECT_TRUE(is_same(isfinite(found), place != 4 && place != 7 && place != 10));
}

TEST(DISABLED_Child, UsesNothingPastAvx2) {
  (void)flip(ones({64, 64}) + 1, 1);  // Highway's first use need not be a matmul.
  EXPECT_EQ(cpu::target().vector_bytes, 32);
  EXPECT_EQ(cpu::tile_width().lanes, 8);
  EXPECT_FALSE(cpu::multiplies_bf16());
  const auto convolve = jit([](const Tensor& x, const Tensor& filter) { return conv(x, filter); });
  const std::string plan = convolve.optimized_program(ones({2, 12, 12, 32}), ones({5, 5, 32, 32}));
  EXPECT_TRUE(mentions(plan, "avx2") && !mentions(plan, "avx512")) << plan;
}

TEST(DISABLED_Child, Computes) { EXPECT_EQ(sum(exp(matmul(zeros({99, 99}), ones({99, 99})))).item<int>(), 99 * 99); }

TEST(DISABLED_Child, RefusesTheProcessor) { EXPECT_REFUSED(ones({2}) + 1, "PLAIT_CPU must be"); }

#ifdef __x86_64__
TEST(PlaitCpu, LimitsTheEmitterHighwayAndOneDnnTogether) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "the processor has no AVX2";
  run_in_own_process("UsesNothingPastAvx2", "PLAIT_CPU=haswell");
}

TEST(PlaitCpu, NeverAsksForMoreThanTheMachineHas) {
  for (const std::string name : {"x86-64", "sandybridge", "bdver2", "graniterapids"})
    run_in_own_process("Computes", "PLAIT_CPU=" + name);
  for (const std::string name : {"abacus", "i486"}) run_in_own_process("RefusesTheProcessor", "PLAIT_CPU=" + name);
}
#endif

}  // namespace
}  // namespace plait
