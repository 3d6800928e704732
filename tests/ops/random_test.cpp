#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numbers>

#include "expectations.h"
#include "ops/threefry.h"
#include "plait/ops/ops.h"
#include "plait/transforms/grad.h"
#include "plait/transforms/jit.h"

namespace plait {
namespace {

constexpr std::int64_t count = 50'000;

double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

/// The regularized lower incomplete gamma function, by its power series.
double gamma_cdf(double alpha, double x) {
  double term = 1 / alpha;
  double total = term;
  for (int n = 1; term > 1e-12 * total; ++n) {
    term *= x / (alpha + n);
    total += term;
  }
  return total * std::exp(alpha * std::log(x) - x - std::lgamma(alpha));
}

/// The Kolmogorov-Smirnov test. A true sample passes 999 times in 1,000.
testing::AssertionResult follows(const Tensor& sample, const std::function<double(double)>& cdf) {
  std::vector<double> values = sample.to_vector<double>();
  std::sort(values.begin(), values.end());
  const auto n = static_cast<double>(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double gap = std::abs(cdf(values[i]) - (static_cast<double>(i) + 0.5) / n);
    if (!(gap < 1.95 / std::sqrt(n))) return testing::AssertionFailure() << "off by " << gap << " at " << values[i];
  }
  return testing::AssertionSuccess();
}

/// Expects `happened` to be true with this probability, within four standard errors.
void expect_frequency(const Tensor& happened, double probability) {
  const double error = std::sqrt(probability * (1 - probability) / static_cast<double>(happened.size()));
  EXPECT_NEAR(mean(happened).item<double>(), probability, 4 * error);
}

class Sampling : public testing::Test {
 protected:
  const random::Generator generator{2024};
};

TEST_F(Sampling, ThreefryGivesTheKnownAnswersOfRandom123) {
  const auto words = [](std::uint32_t last) { return tensor({0U, 0xffffffffU, last}); };
  const detail::Words block =
      detail::threefry({words(0x13198a2e), words(0x03707344)}, {words(0x243f6a88), words(0x85a308d3)});
  EXPECT_TRUE(is_same(block[0], tensor({0x6b200159U, 0x1cb996fcU, 0xc4923a9cU})));
  EXPECT_TRUE(is_same(block[1], tensor({0x99ba4efeU, 0xbb002be7U, 0x483df7a0U})));
  EXPECT_EQ(random::bits(tensor(0, u64), {}, u64).item<std::uint64_t>(), 0x6b20015999ba4efeU);
}

TEST_F(Sampling, BitsFollowTheKeyAndTheRowMajorPosition) {
  const Tensor key = generator.next_key();
  EXPECT_TRUE(is_same(flatten(random::bits(key, {3, 7})), random::bits(key, {40})[slice(0, 21)]));
  EXPECT_FALSE(any(random::bits(generator, {40}) == random::bits(generator, {40})).item<bool>());
  EXPECT_EQ(random::normal(generator, {0, 3}).shape(), (Shape{0, 3}));
}

TEST_F(Sampling, CompiledCodeDrawsWhatEagerCodeDraws) {
  const auto draw = [](const random::Generator& source) {
    const Tensor weights = linspace(0.1, 3, 37);
    return std::vector{random::bits(source, {37}, u16),        random::uniform(source, {37}),
                       random::integers(source, {37}, -5, 9),  random::normal(source, {37}),
                       random::truncated_normal(source, {37}), random::bernoulli(source, {37}),
                       random::categorical(source, weights),   random::dirichlet(source, weights),
                       random::permutation(source, 37)};
  };
  const std::vector<Tensor> eager = draw(random::Generator(7));
  const std::vector<Tensor> compiled = jit(draw)(random::Generator(7));
  for (std::size_t i = 0; i < eager.size(); ++i) EXPECT_TRUE(is_close(compiled[i], eager[i], i < 3 ? 0 : 1e-5)) << i;
}

TEST_F(Sampling, EveryBitIsFairAndNeighboursAreUnrelated) {
  const Tensor words = random::bits(generator, {count, 1}, u64);
  for (const Tensor& bit : unstack(((words >> arange(64)) & 1) == 1, 1)) expect_frequency(bit, 0.5);
  const Tensor first = random::bernoulli(generator, {count});
  expect_frequency(first == random::bernoulli(generator, {count}), 0.5);
  expect_frequency(diff(first), 0.5);
}

TEST_F(Sampling, Uniform) {
  for (const DType dtype : {f32, f64, f16}) {
    EXPECT_TRUE(follows(random::uniform(generator, {count}, dtype), [](double x) { return x; }));
    EXPECT_TRUE(follows(random::uniform(generator, {count}, -1, 3, dtype), [](double x) { return (x + 1) / 4; }));
  }
  EXPECT_LT(max(random::uniform(generator, {count}, bf16)).item<double>(), 1);
  EXPECT_LT(max(random::uniform(generator, {count}, 100, 101, bf16)).item<double>(), 101);
  const auto average = [&](const Tensor& high) { return mean(random::uniform(generator, {count}, 0, high)); };
  EXPECT_NEAR(grad(average)(tensor(3.0)).item<double>(), 0.5, 0.01);
}

TEST_F(Sampling, Integers) {
  const Tensor dice = random::integers(generator, {count}, -2, 4);
  for (int face = -3; face <= 4; ++face) expect_frequency(dice == face, face >= -2 && face < 4 ? 1.0 / 6 : 0);
  expect_frequency(random::integers(generator, {count}, 0, 256, u8) == 255, 1.0 / 256);
  expect_frequency(random::integers(generator, {count}, INT64_MIN, INT64_MAX, i64) < 0, 0.5);
  EXPECT_TRUE(is_same(max(random::integers(generator, {500, 3}, 0, tensor({1, 2, 5})), 0), tensor({0, 1, 4})));
}

TEST_F(Sampling, Normal) {
  for (const DType dtype : {f32, f64, bf16}) {
    EXPECT_TRUE(follows(random::normal(generator, {count}, dtype), normal_cdf));
  }
  expect_frequency(abs(random::normal(generator, {20 * count})) > 3.5, 2 * normal_cdf(-3.5));
}

TEST_F(Sampling, TruncatedNormalReachesFarTails) {
  for (const auto& [low, high] : {std::pair(-2.0, 2.0), {0.5, INFINITY}, {-INFINITY, INFINITY}, {8, 9}, {-5, -4.9}}) {
    const Tensor sample = random::truncated_normal(generator, {count}, low, high);
    const auto beyond = [](double x) { return normal_cdf(-x); };
    const auto cdf = [&, a = low, b = high](double x) { return (beyond(a) - beyond(x)) / (beyond(a) - beyond(b)); };
    EXPECT_TRUE(follows(sample, cdf)) << low << " to " << high;
    EXPECT_TRUE(all(sample >= low && sample <= high && isfinite(sample)).item<bool>());
  }
}

TEST_F(Sampling, TruncatedNormalInvertsTheDistributionToSixDigits) {
  const Tensor key = generator.next_key();
  const auto unit = random::uniform(key, {1000}, f64).to_vector<double>();
  for (const double high : {2.0, -3.0, -8.0}) {
    const auto sample = random::truncated_normal(key, {1000}, -INFINITY, high, f64).to_vector<double>();
    for (std::size_t i = 0; i < unit.size(); ++i) {
      const double density = std::exp(-sample[i] * sample[i] / 2) / std::sqrt(2 * std::numbers::pi);
      ASSERT_NEAR((normal_cdf(sample[i]) - unit[i] * normal_cdf(high)) / density, 0, 1e-6 * std::abs(sample[i]));
    }
  }
}

TEST_F(Sampling, Bernoulli) {
  for (const double p : {0.0, 0.02, 0.8, 1.0}) expect_frequency(random::bernoulli(generator, {count}, p), p);
  const Tensor columns = random::bernoulli(generator, {count, 2}, tensor({0.25, 0.75}, bf16));
  expect_frequency(columns[{slice(), 0}], 0.25);
  expect_frequency(columns[{slice(), 1}], 0.75);
}

TEST_F(Sampling, Categorical) {
  const std::vector<double> probabilities = {0.1, 0, 0.6, 0.3};
  const Tensor logits = expand_dims(log(astype(tensor(probabilities), f32)) + 50, 1);
  const Tensor drawn = random::categorical(generator, broadcast_to(logits, {4, count}), 0);
  for (int i = 0; i < 4; ++i) expect_frequency(drawn == i, probabilities[i]);
}

TEST_F(Sampling, Gamma) {
  for (const auto& [alpha, dtype] : {std::pair(0.03, f64), {0.3, f32}, {1, f32}, {2.5, f32}, {400, f32}}) {
    const Tensor sample = random::gamma(generator, full({count}, alpha, dtype));
    EXPECT_TRUE(follows(sample, [a = alpha](double x) { return gamma_cdf(a, x); })) << alpha;
  }
  EXPECT_REFUSED(random::gamma(generator, tensor(-1.0)), "gamma", "-1");
}

TEST_F(Sampling, DirichletWithTheSmallAlphaOfSelfPlay) {
  // Most of these gamma variates are too small for f32, yet every row must sum to 1.
  const Tensor noise = random::dirichlet(generator, broadcast_to(tensor({0.03, 0.03, 0.0, 0.06}), {count, 4}));
  EXPECT_TRUE(is_close(sum(noise, 1), ones({count})));
  EXPECT_TRUE(is_close(mean(noise, 0), tensor({0.25, 0.25, 0.0, 0.5}), 0.007));
  const Tensor share = tensor({0.25, 0.25, 0.0, 0.5});
  EXPECT_TRUE(is_close(var(noise, 0), share * (1 - share) / 1.12, 0.004));
  EXPECT_EQ(max(noise[{slice(), 2}]).item<float>(), 0);
}

TEST_F(Sampling, Permutation) {
  EXPECT_TRUE(is_same(sort(random::permutation(generator, 1000)), arange(1000)));
  constexpr int rounds = 3000;
  std::map<std::vector<int>, int> seen;
  for (int i = 0; i < rounds; ++i) ++seen[random::permutation(generator, tensor({{4, 5, 6}}), 1).to_vector<int>()];
  ASSERT_EQ(seen.size(), 6);
  for (const auto& [order, times] : seen) EXPECT_NEAR(times, rounds / 6.0, 4 * std::sqrt(rounds * 5.0 / 36));
}

double share_of(const Tensor& hits) { return mean(hits).item<double>(); }

TEST(Extremes, CategoricalSharesTiesOfHugeLogits) {
  const random::Generator source(1);
  for (const Tensor& logits : {tensor({0.9, 0.9, 0.1}) / 1e-8, tensor({-3e38, -3e38, -3.1e38}),
                               tensor({1.0, 1.0, 0.0}) * 6e4 * 6e34, tensor({6e4, 6e4, 5e4}, f16)}) {
    const Tensor drawn = random::categorical(source, broadcast_to(logits, {20'000, 3}));
    EXPECT_NEAR(share_of(drawn == 1), 0.5, 0.015);
    EXPECT_EQ(share_of(drawn == 2), 0);
  }
}

TEST(Extremes, UniformKeepsWithinItsBounds) {
  const random::Generator source(1);
  const Tensor wide = random::uniform(source, {20'000}, -3e38, 3e38);
  EXPECT_NEAR(share_of(wide < 1.5e38), 0.75, 0.015);
  EXPECT_TRUE(all(isfinite(wide)).item<bool>());
  const Tensor narrow = astype(random::uniform(source, {1000}, 2049, 2053, f16), i32);
  EXPECT_EQ(min(narrow).item<int>(), 2050);
  EXPECT_EQ(max(narrow).item<int>(), 2052);
  EXPECT_REFUSED(random::uniform(source, {2}, 0, 1e5, f16), "uniform", "finite in f16");
}

TEST(Extremes, BernoulliResolvesTinyProbabilities) {
  // Of these 2^27 draws, about 8 start with 24 zeros, and 0.0001 are below the probability.
  const auto hits = jit([](const Tensor& key) { return sum(random::bernoulli(key, {1 << 27}, 1e-12)); });
  EXPECT_EQ(hits(tensor(1, u64)).item<int>(), 0);
}

TEST(Extremes, IntegersFillALongRangeEvenly) {
  constexpr std::uint64_t third = std::uint64_t{1} << 62;
  const Tensor drawn = random::integers(random::Generator(1), {20'000}, 0, 3 * third, u64);
  EXPECT_NEAR(share_of(drawn < third), 1.0 / 3, 0.015);
  EXPECT_NEAR(share_of(drawn % 3 == 0), 1.0 / 3, 0.015);
  EXPECT_EQ(share_of(drawn >= 3 * third), 0);
}

TEST(Extremes, NarrowDistributionsKeepTheirSpread) {
  const random::Generator source(1);
  EXPECT_NEAR(stddev(random::truncated_normal(source, {20'000}, -1e-10, 1e-10)).item<double>(), 5.77e-11, 1e-12);
  EXPECT_NEAR(stddev(random::gamma(source, full({20'000}, 1e12))).item<double>(), 1e6, 2e4);
  EXPECT_TRUE(is_close(sum(random::dirichlet(source, full({100, 3}, 2e-38)), 1), ones({100})));
}

}  // namespace
}  // namespace plait
