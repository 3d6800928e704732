#include <algorithm>

#include "data/numbers.h"
#include "expectations.h"
#include "plait/ops/ops.h"

namespace plait {
namespace {

struct Example {
  Tensor features, label;
  PLAIT_FIELDS(features, label);
};

Ints sorted(Ints values) {
  std::sort(values.begin(), values.end());
  return values;
}

TEST(Dataset, CutsAndStacksTrees) {
  const auto examples =
      data::from_tensors(Example{tensor({{1.0, 2.0}, {3.0, 4.0}, {5.0, 6.0}}), tensor({7, 8, 9}, u8)});
  const Example second = *examples.iterate({.index = 1}).next();
  EXPECT_TRUE(is_same(second.features, tensor({3.0, 4.0})));
  EXPECT_TRUE(is_same(second.label, tensor(8, u8)));

  const auto pass =
      examples.map([](const Example& each) { return std::pair(each.label, each.features * 2); }).batch(2).iterate();
  EXPECT_TRUE(is_same(pass.next()->second, tensor({{2.0, 4.0}, {6.0, 8.0}})));
  EXPECT_TRUE(is_same(pass.next()->first, tensor({9}, u8)));
  EXPECT_FALSE(pass.next());
  EXPECT_FALSE(pass.next());
}

TEST(Dataset, StagesGiveTheRightElementsAndSizes) {
  const auto expect = [](const data::Dataset<Tensor>& dataset, std::int64_t size, const Ints& values) {
    EXPECT_EQ(dataset.size(), size);
    EXPECT_EQ(drain(dataset.iterate()), values);
  };
  expect(numbers(5).batch(2), 3, {0, 1, 2, 3, 4});
  expect(numbers(5).batch(2, data::Remainder::drop), 2, {0, 1, 2, 3});
  expect(numbers(5).batch(data::endless), 1, {0, 1, 2, 3, 4});
  expect(numbers(4).batch(2).batch(2), 1, {0, 1, 2, 3});
  expect(numbers(3).repeat(2).batch(4), 2, {0, 1, 2, 0, 1, 2});
  expect(numbers(2).repeat().take(5), 5, {0, 1, 0, 1, 0});
  expect(numbers(8).shard(3, 1), 3, {1, 4, 7});
  expect(numbers(8).shard(3, 2), 2, {2, 5});
  expect(numbers(2).shard(5, 4), 0, {});
  expect(numbers(3).repeat().repeat(0), 0, {});
  expect(numbers(0).shuffle(4, 0).repeat().batch(2).prefetch(2), 0, {});
  EXPECT_EQ(numbers(3).repeat().shuffle(2, 0).batch(2).shard(2, 0).size(), data::endless);
}

TEST(Dataset, ShuffleIsAPermutationThatKeepsToItsBuffer) {
  // The longest spans several of the blocks in which the order is worked out.
  for (const auto& [count, buffer] : {std::pair(1, 4), {50, 1}, {50, 50}, {50, 999}, {1000, 16}, {131'100, 1024}}) {
    const Ints order = drain(numbers(count).shuffle(buffer, 1).batch(4096).iterate());
    EXPECT_EQ(sorted(order), counting(count));
    int furthest_ahead = 0;
    for (int i = 0; i < count; ++i) furthest_ahead = std::max(furthest_ahead, order[i] - i);
    EXPECT_LT(furthest_ahead, buffer);
    EXPECT_GE(furthest_ahead, std::min(count, buffer) / 2);
  }
}

TEST(Dataset, AFullShuffleGivesEveryOrderEquallyOften) {
  std::map<Ints, int> counts;
  for (const Tensor& order : numbers(3).shuffle(3, 5).repeat(6000).batch(3).iterate()) ++counts[order.to_vector<int>()];
  EXPECT_EQ(counts.size(), 6);
  for (const auto& entry : counts) EXPECT_NEAR(entry.second, 1000, 120);  // Four standard deviations.
}

TEST(Dataset, TheOrderDependsOnSeedAndEpochAlone) {
  const auto dataset = numbers(30).shuffle(10, 1);
  const Ints first = drain(dataset.iterate());
  const Ints second = drain(dataset.iterate({.epoch = 1}));
  EXPECT_NE(first, second);
  EXPECT_NE(first, drain(numbers(30).shuffle(10, 2).iterate()));
  EXPECT_EQ(first, drain(numbers(30).shuffle(10, 1).iterate()));
  EXPECT_EQ(second, drain(dataset.repeat(2).iterate({.index = 30})));
  EXPECT_NE(second, drain(dataset.repeat(2).take(30).iterate({.epoch = 1})));
}

TEST(Dataset, AugmentIsNewInEachEpochAndRepeatable) {
  const auto noise = [](const Tensor&, const random::Generator& generator) { return random::bits(generator, {}, i32); };
  const auto dataset = numbers(4).augment(noise, 3);
  const Ints first = drain(dataset.iterate());
  EXPECT_NE(first[0], first[1]);
  EXPECT_NE(first, drain(dataset.iterate({.epoch = 1})));
  EXPECT_EQ(first, drain(numbers(4).augment(noise, 3, 2).batch(3).iterate()));
}

TEST(Dataset, EachPassWithoutAPositionIsTheNextEpoch) {
  const auto noise = [](const Tensor&, const random::Generator& generator) { return random::bits(generator, {}, i32); };
  for (const bool shuffles : {true, false}) {
    const auto make = [&] { return shuffles ? numbers(30).shuffle(30, 1) : numbers(30).augment(noise, 1); };
    const auto epoch = [&](int number) { return drain(make().iterate({.epoch = number})); };
    const auto dataset = make();
    EXPECT_EQ(drain(dataset.iterate()), epoch(0));
    EXPECT_EQ(drain(dataset.iterate()), epoch(1));
    for (int number = 2; number < 4; ++number) EXPECT_EQ(drain(dataset.batch(4).prefetch(2).iterate()), epoch(number));

    const auto resumed = make();
    resumed.iterate({.epoch = 3, .index = 7});
    EXPECT_EQ(drain(resumed.iterate()), drain(dataset.iterate()));
  }
  const auto plain = numbers(3);
  plain.iterate();
  EXPECT_EQ(plain.iterate().position(), data::Position());
}

TEST(Dataset, ShardsAndViewsOfOneShuffleStayInStep) {
  const auto shuffled = numbers(20).shuffle(20, 1);
  Ints last;
  for (int epoch = 0; epoch < 3; ++epoch) {
    Ints both = drain(shuffled.shard(2, 0).iterate());
    for (const int value : drain(shuffled.shard(2, 1).iterate())) both.push_back(value);
    EXPECT_NE(both, last);
    last = both;
    std::ranges::sort(both);
    EXPECT_EQ(both, counting(20));
    EXPECT_EQ(drain(shuffled.map([](Tensor x) { return x; }).iterate()),
              drain(shuffled.map([](Tensor x) { return x + 0; }).iterate()));
  }
}

TEST(Dataset, ResumesFromEveryPosition) {
  const auto dataset = numbers(20).shuffle(8, 1).repeat().shuffle(5, 2).batch(3).take(15).prefetch(4);
  const Ints whole = drain(dataset.iterate({.epoch = 2}));
  const auto pass = dataset.iterate({.epoch = 2});
  for (int used = 0; used <= 15; ++used, pass.next()) {
    EXPECT_EQ(pass.position(), (data::Position{2, used}));
    EXPECT_EQ(drain(dataset.iterate(pass.position())), Ints(whole.begin() + 3 * used, whole.end()));
  }
}

TEST(Dataset, RefusesBadArguments) {
  EXPECT_REFUSED(data::from_tensors(std::pair(zeros({3}), zeros({4, 2}))), "from_tensors", "f32[3]", "f32[4, 2]");
  EXPECT_REFUSED(data::from_tensors(tensor(1)), "first axis");
  EXPECT_REFUSED(data::from_tensors(Example{}), "at least one tensor");
  EXPECT_REFUSED(numbers(3).batch(0), "batch", "at least 1");
  EXPECT_REFUSED(numbers(3).shuffle(0, 0), "shuffle", "at least 1");
  EXPECT_REFUSED(numbers(3).repeat().shuffle(data::endless, 0), "shuffle", "at most");
  EXPECT_REFUSED(numbers(3).repeat(-1), "repeat");
  EXPECT_REFUSED(numbers(3).take(-1), "take");
  EXPECT_REFUSED(numbers(3).shard(2, 2), "shard");
  EXPECT_REFUSED(numbers(3).prefetch(0), "prefetch");
  EXPECT_REFUSED(numbers(3).map([](const Tensor& x) { return x; }, 0), "threads");
  EXPECT_REFUSED(numbers(3).iterate({.index = 4}), "iterate", "4");
  const auto ragged = numbers(3).map([](const Tensor& x) { return zeros({x.item<int>()}); });
  EXPECT_REFUSED(ragged.batch(2).iterate().next(), "batch", "f32[0]", "f32[1]");
  const auto growing = numbers(3).map([](const Tensor& x) { return std::vector(x.item<int>(), x); });
  EXPECT_REFUSED(growing.batch(2).iterate().next(), "batch", "one structure", "0 and 1");
}

TEST(Distribute, PadsUnevenAndShortBatchesToOneShape) {
  const Replicas group(cpu_devices(3));
  std::vector<Ints> real;
  for (const auto& shards : numbers(9).batch(7).distribute(group).iterate()) {
    for (int replica = 0; replica < group.size(); ++replica) {
      const data::Shard<Tensor>& shard = shards[replica];
      EXPECT_EQ(shard.examples.shape(), Shape{3});
      EXPECT_EQ(shard.examples.device(), group.devices()[replica]);
      EXPECT_EQ(shard.total.item<int>(), real.size() < 3 ? 7 : 2);
      real.push_back(where(shard.mask, shard.examples, -1).to_vector<int>());
    }
  }
  EXPECT_EQ(real, (std::vector<Ints>{{0, 1, 2}, {3, 4, -1}, {5, 6, -1}, {7, -1, -1}, {8, -1, -1}, {-1, -1, -1}}));
}

TEST(Distribute, SharesAddUpToTheMeanEvenIfThePaddingIsNan) {
  const Replicas group(cpu_devices(3));
  const auto shards = data::distribute(tensor({{1.0, 1.0}, {1.0, 3.0}, {3.0, 3.0}, {5.0, 15.0}}), group);
  const auto whole_mean = [](const data::Shard<Tensor>& shard) {
    return all_sum(shard.share_of_mean(where(expand_dims(shard.mask, 1), shard.examples, std::nan(""))));
  };
  for (const Tensor& each : group.run(whole_mean, shards)) EXPECT_TRUE(is_close(each, tensor(4.0)));
  EXPECT_REFUSED(shards[0].share_of_mean(tensor(1.0)), "a row for each", "Reduction::none");
}

TEST(Dataset, MapsWithOneTypeOfFunctionStayInStep) {
  const auto shuffled = numbers(20).shuffle(20, 1);
  const auto adding = [](int number) { return [number](const Tensor& x) { return x + number - number; }; };
  using Erased = std::function<Tensor(const Tensor&)>;
  EXPECT_EQ(drain(shuffled.map(&positive).iterate()), drain(shuffled.map(&stop_gradient).iterate()));
  EXPECT_EQ(drain(shuffled.map(Erased(adding(1))).iterate()), drain(shuffled.map(Erased(positive)).iterate()));
  for (int epoch = 0; epoch < 3; ++epoch) {
    const auto first = shuffled.map(adding(1)).iterate(), second = shuffled.map(adding(2)).iterate();
    EXPECT_EQ(first.position().epoch, epoch);
    EXPECT_EQ(drain(first), drain(second));
  }
}

TEST(Dataset, AMapThatIsMadeInTheLoopGoesFromEpochToEpoch) {
  const auto shuffled = numbers(20).shuffle(20, 1);
  for (int epoch = 0; epoch < 3; ++epoch) {
    EXPECT_EQ(shuffled.map([&](Tensor x) { return x + epoch; }).iterate().position().epoch, epoch);
    EXPECT_EQ(shuffled.map([=](Tensor x) { return x + epoch; }).iterate().position().epoch, epoch);
    EXPECT_EQ(shuffled.map(jit([](Tensor x) { return x; })).iterate().position().epoch, epoch);
  }
}

TEST(Dataset, AFixedPassDoesNotRewindTheEpochs) {
  const auto shuffled = numbers(20).shuffle(20, 1);
  for (int epoch = 0; epoch < 4; ++epoch) {
    EXPECT_EQ(shuffled.iterate().position().epoch, epoch);
    shuffled.take(1).iterate({.epoch = 0});
  }
}

TEST(Dataset, AShuffleThatIsNeverRedoneKeepsItsSplit) {
  const auto half = numbers(20).shuffle(20, 1, data::Reshuffle::never).shard(2, 0).shuffle(10, 2);
  Ints first = drain(half.iterate()), second = drain(half.iterate());
  EXPECT_NE(first, second);
  std::ranges::sort(first), std::ranges::sort(second);
  EXPECT_EQ(first, second);
}

}  // namespace
}  // namespace plait
