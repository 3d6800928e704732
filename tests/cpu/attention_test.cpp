// The attention kernel, against the composite's own body, which is what `f64` runs.

#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "expectations.h"
#include "plait/plait.h"

namespace plait {
namespace {

using Tensors = std::vector<Tensor>;
constexpr double infinity = std::numeric_limits<double>::infinity();

Tensors in_f64(const Tensors& all) {
  return map_tensors(all, [](const Tensor& x) { return astype(x, f64); });
}

void expect_near(const Tensors& found, const Tensors& right, double tolerance = 1e-5) {
  for (std::size_t i = 0; i < right.size(); ++i) {
    const double error = max(abs(found[i] - right[i])).item<double>();
    EXPECT_LE(error, tolerance * (0.1 + max(abs(right[i])).item<double>())) << "result " << i;
  }
}

bool has(const std::string& plan, const char* step) {
  return plan.find(step, plan.find("plan, with")) != std::string::npos;
}

/// Checks a function of some tensors and its gradient, and that kernels compute both.
template <class F>
void expect_kernels_match(const F& attend, const Tensors& inputs) {
  const auto gradient = grad([&](const Tensors& x) { return sum(sin(attend(x))); });
  const auto forward = jit(attend);
  const auto backward = jit(gradient);
  expect_near({forward(inputs)}, {attend(in_f64(inputs))});
  const Tensors right = gradient(in_f64(inputs));
  expect_near(backward(inputs), right);
  expect_near(gradient(inputs), right);
  EXPECT_TRUE(has(forward.optimized_program(inputs), "= attention:"));
  EXPECT_TRUE(has(backward.optimized_program(inputs), "= attention_grad:"));
}

TEST(AttentionKernel, TakesAnySizesMasksAndGroups) {
  struct Case {
    Shape queries, keys;
    std::int64_t value_depth;
    Shape mask;
  };
  const std::vector<Case> cases = {{{2, 3, 70, 16}, {2, 3, 90, 16}, 16, {2, 1, 1, 90}},
                                   {{1, 1, 515, 7}, {1, 1, 420, 7}, 33, {515, 420}},
                                   {{2, 6, 33, 160}, {2, 2, 200, 160}, 80, {6, 33, 200}},
                                   {{3, 4, 9, 1}, {3, 1, 1, 1}, 1, {3, 4, 9, 1}},
                                   {{2, 2, 64, 32}, {193, 32}, 8, {64, 1}},
                                   {{17, 20}, {3, 97, 20}, 20, {97}}};
  const random::Generator seed(0);
  for (const Case& test : cases) {
    Tensors x = {random::normal(seed, test.queries), random::normal(seed, test.keys),
                 random::normal(seed, test.keys.with(test.keys.size() - 1, test.value_depth))};
    const Tensor seen = random::uniform(seed, test.mask) < 0.7;
    for (const bool causal : {false, true}) {
      SCOPED_TRACE(detail::text(test.queries, " by ", test.keys, causal ? ", causal" : ""));
      for (const Tensor& mask : {Tensor(), seen})
        expect_kernels_match([&](const Tensors& in) { return nn::attention(in[0], in[1], in[2], {mask, causal}); }, x);
      expect_kernels_match(
          [&](const Tensors& in) {
            return nn::attention(in[0], in[1], in[2], {where(seen, in[3], -infinity), causal});
          },
          {x[0], x[1], x[2], random::normal(seed, test.mask)});
    }
  }
}

TEST(AttentionKernel, ReadsAndWritesHeadsWhereTheyLie) {
  const random::Generator seed(1);
  const nn::MultiHeadAttention layer(96, 6, 2, seed);
  const Tensors x = {random::normal(seed, {2, 50, 96})};
  const auto attend = [&](const Tensors& in) { return layer(in[0], {.causal = true}); };
  expect_kernels_match(attend, x);
  const std::string plan = jit(attend).optimized_program(x);
  EXPECT_FALSE(has(plan, "= kernel of %") || has(plan, "= transpose")) << plan;
}

TEST(AttentionKernel, ServesVmapAndReplicas) {
  const random::Generator seed(2);
  const Tensors x = {random::normal(seed, {4, 2, 20, 8}), random::normal(seed, {4, 2, 30, 8}),
                     random::normal(seed, {4, 2, 30, 8})};
  const auto loss = [](const Tensors& in) { return sum(sin(nn::attention(in[0], in[1], in[2], {.causal = true}))); };
  for (std::size_t mapped = 0; mapped < 3; ++mapped) {
    const auto each = [&](const Tensors& all) {
      return vmap([&](const Tensor& one) {
        Tensors in = {all[0][0], all[1][0], all[2][0]};
        in[mapped] = one;
        return grad(loss)(in);
      })(all[mapped]);
    };
    expect_near(jit(each)(x), each(in_f64(x)));
    EXPECT_TRUE(has(jit(each).optimized_program(x), "= attention_grad:"));
  }
  const auto shared = data_parallel(grad(loss), Replicas(cpu_devices(3)));
  expect_near(shared(x), grad(loss)(in_f64(x)));
}

TEST(AttentionKernel, DecodesGroupsAsItDoesRepeatedHeads) {
  const random::Generator seed(9);
  for (const int key_heads : {1, 2}) {
    for (const int count : {1, 3}) {
      const Tensor q = random::normal(seed, {2, 8, count, 16}), k = random::normal(seed, {2, key_heads, 40, 16});
      const Tensor repeated = k[{slice(), floor_divide(arange(8), 8 / key_heads)}];
      for (const Shape& shape : {Shape{40}, {2, 1, 1, 40}, {8, 1, 40}, {count, 40}}) {
        for (const bool causal : {false, true}) {
          const nn::AttentionOptions options{.mask = random::normal(seed, shape) > 0, .causal = causal};
          expect_near({nn::attention(q, k, k, options)}, {nn::attention(q, repeated, repeated, options)});
        }
      }
    }
  }
}

TEST(AttentionKernel, KeepsLanesApartFromHeads) {
  const random::Generator seed(8);
  const auto attend = [](const Tensor& q, const Tensor& k) { return nn::attention(q, k, k); };
  for (const auto& [queries, keys] : {std::pair<Shape, Shape>{{4, 4, 16, 8}, {4, 20, 8}}, {{5, 16, 8}, {5, 1, 20, 8}}})
    expect_kernels_match([&](const Tensors& x) { return vmap(attend)(x[0], x[1]); },
                         {random::normal(seed, queries), random::normal(seed, keys)});
  const auto shared_keys = [&](const Tensors& x) {
    return vmap([&](const Tensor& q) { return attend(q, x[1]); })(x[0]);
  };
  expect_kernels_match(shared_keys, {random::normal(seed, {4, 16, 8}), random::normal(seed, {4, 20, 8})});
  const auto nested = [&](const Tensors& x) {
    return vmap([&](const Tensor& q, const Tensor& k) { return shared_keys({q, k}); })(x[0], x[1]);
  };
  for (const int inner : {4, 1})
    expect_kernels_match(nested, {random::normal(seed, {4, inner, 2, 16, 8}), random::normal(seed, {4, 2, 20, 8})});
  const auto each = [&](const Tensors& x) {
    return vmap([&](const Tensor& q) {
      return grad([&](const Tensors& in) { return sum(sin(attend(in[0], in[1]))); })(Tensors{q, x[1]});
    })(x[0]);
  };
  const Tensors x = {random::normal(seed, {4, 16, 8}), random::normal(seed, {4, 20, 8})};
  expect_near(jit(each)(x), each(in_f64(x)));
}

TEST(AttentionKernel, HasSecondAndForwardDerivatives) {
  const random::Generator seed(3);
  const Tensors x = {random::normal(seed, {2, 20, 8}), random::normal(seed, {2, 20, 8})};
  const auto attend = [](const Tensors& in) { return nn::attention(in[0], in[1], in[0], {.causal = true}); };
  const auto second = grad([&](const Tensors& in) {
    return sum(square(grad([&](const Tensors& y) { return sum(sin(attend(y))); })(in)[1]));
  });
  expect_near(jit(second)(x), second(in_f64(x)));
  expect_near({jvp(attend, x, x).second}, {jvp(attend, in_f64(x), in_f64(x)).second});
}

TEST(AttentionKernel, KeepsHiddenValuesOut) {
  const random::Generator seed(4);
  const Tensors clean = {random::normal(seed, {2, 130, 24}), random::normal(seed, {2, 130, 24}),
                         random::normal(seed, {2, 130, 24})};
  const Tensor is_real = arange(130) < 100;
  const std::vector<nn::AttentionOptions> hiding = {
      {.causal = true}, {.mask = is_real}, {.mask = broadcast_to(where(is_real, 0.5, -infinity), {130, 130})}};
  for (const nn::AttentionOptions& options : hiding) {
    const auto first_rows = [&](const Tensors& in) {
      return nn::attention(in[0], in[1], in[2], options)[{slice(), slice(0, 100)}];
    };
    const auto gradient = grad([&](const Tensors& in) { return sum(square(first_rows(in))); });
    for (const double value : {infinity, std::numeric_limits<double>::quiet_NaN(), 3e38}) {
      const Tensors spoiled =
          map_tensors(clean, [&](const Tensor& x) { return where(expand_dims(is_real, -1), x, value); });
      EXPECT_TRUE(is_same(first_rows(spoiled), first_rows(clean))) << value;
      expect_near(jit(gradient)(spoiled), gradient(clean));
    }
  }
  const Tensor values = index_update(clean[2], {0, 110, 3}, infinity);
  EXPECT_TRUE(
      is_same(isnan(nn::attention(clean[0], clean[1], values, {.causal = true})[{0, slice(), 0}]), arange(130) >= 110));
}

TEST(AttentionKernel, KeepsHugeScoresAndValuesInRange) {
  const random::Generator seed(5);
  const Tensors x = {random::normal(seed, {40, 8}) * 30, random::normal(seed, {300, 8}) * 30,
                     random::normal(seed, {300, 8})};
  expect_near({nn::attention(x[0], x[1], x[2])}, {nn::attention(astype(x[0], f64), x[1], x[2])}, 1e-3);
  EXPECT_TRUE(is_close(nn::attention(x[0] * 0, x[1], full({300, 8}, 3e38)), full({40, 8}, 3e38), 1e-5));
}

TEST(AttentionKernel, TakesAttentionThatIsSpelledOut) {
  const random::Generator seed(6);
  const Tensors x = {random::normal(seed, {2, 3, 40, 16}), random::normal(seed, {2, 3, 50, 16}),
                     random::normal(seed, {2, 3, 50, 8}), random::normal(seed, {40, 50})};
  for (int spelling = 0; spelling < 4; ++spelling) {
    const auto attend = [&](const Tensors& in) {
      const Tensor scores = spelling % 2 == 0 ? matmul(in[0], matrix_transpose(in[1])) / 3
                                              : 0.3 * einsum("bhqd,bhkd->bhqk", in[0], in[1]);
      const Tensor logits = spelling == 0   ? scores
                            : spelling == 1 ? in[3] + scores
                            : spelling == 2 ? where(in[3] > 0, scores, -infinity)
                                            : where(in[3] > 0, -infinity, scores);
      return matmul(softmax(logits), in[2]);
    };
    const auto compiled = jit(attend);
    expect_near({compiled(x)}, {attend(in_f64(x))});
    EXPECT_TRUE(has(compiled.optimized_program(x), "= attention:")) << compiled.optimized_program(x);
  }
}

TEST(Rotary, TurnsPairsByTheirPositions) {
  const Tensor x = reshape(tensor({1.0, 2.0, 3.0, 4.0}, f64), {1, 4}), at = tensor({3});
  const auto turned = [](double a, double b, double angle) {
    return std::pair(a * std::cos(angle) - b * std::sin(angle), a * std::sin(angle) + b * std::cos(angle));
  };
  const auto [a, c] = turned(1, 3, 3);
  const auto [b, d] = turned(2, 4, 0.3);
  EXPECT_TRUE(is_close(nn::rotary_embedding(x, at, {.base = 100})[0], tensor({a, b, c, d}, f64), 1e-12));
  const auto [e, f] = turned(1, 2, 3);
  const auto [g, h] = turned(3, 4, 0.3);
  EXPECT_TRUE(
      is_close(nn::rotary_embedding(x, at, {.base = 100, .interleaved = true})[0], tensor({e, f, g, h}, f64), 1e-12));
  EXPECT_REFUSED(nn::rotary_embedding(ones({2, 3})), "even number");
}

TEST(Rotary, GivesTheLastQueryTheSameAnswerAlone) {
  const random::Generator seed(7);
  const Tensor q = random::normal(seed, {4, 20, 16}), kv = random::normal(seed, {2, 20, 16});
  const nn::AttentionOptions options{.causal = true, .rotary = nn::Rotary()};
  const Tensor all = nn::attention(q, kv, kv, options);
  expect_near({nn::attention(q[{slice(), slice(19, 20)}], kv, kv, options)}, {all[{slice(), slice(19, 20)}]});
  const Tensor repeated = repeat(kv, 2, 0);
  expect_near({nn::attention(nn::rotary_embedding(q), nn::rotary_embedding(repeated), repeated, {.causal = true})},
              {all});
  EXPECT_REFUSED(nn::attention(q[slice(0, 3)], kv, kv), "must divide");
}

}  // namespace
}  // namespace plait
