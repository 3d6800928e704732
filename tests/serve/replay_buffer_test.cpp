#include "plait/serve/replay_buffer.h"

#include <algorithm>
#include <future>

#include "expectations.h"
#include "plait/ops/ops.h"
#include "together.h"

namespace plait::serve {
namespace {

/// Each row of `twice` holds its id two times, so a row that was torn would show.
struct Numbered {
  Tensor id, twice;
  PLAIT_FIELDS(id, twice);
};

Numbered numbered(int first, int count) {
  std::vector<int> ids;
  std::vector<double> twice;
  for (int id = first; id < first + count; ++id) {
    ids.push_back(id);
    twice.insert(twice.end(), 2, id);
  }
  return {tensor(ids), tensor(twice, {count, 2})};
}

TEST(ReplayBuffer, KeepsTheLatestRows) {
  const ReplayBuffer buffer(numbered(0, 0), 5);
  EXPECT_EQ(buffer.contents().twice.shape(), (Shape{0, 2}));
  buffer.add(numbered(0, 3));
  EXPECT_EQ(buffer.size(), 3);
  buffer.add(numbered(3, 4));
  EXPECT_TRUE(is_same(buffer.contents().twice, numbered(2, 5).twice));
  buffer.add(numbered(7, 12));
  EXPECT_TRUE(is_same(buffer.contents().id, numbered(14, 5).id));
  EXPECT_EQ(buffer.size(), 5);
  EXPECT_EQ(buffer.added(), 19);
}

TEST(ReplayBuffer, SamplesUniformlyAndBySeed) {
  const ReplayBuffer buffer(numbered(0, 1), 100);
  buffer.add(numbered(0, 10));
  const Tensor ids = buffer.sample(10'000, 1).id;
  const std::vector<int> drawn = ids.to_vector<int>();
  for (int id = 0; id < 10; ++id) EXPECT_NEAR(std::ranges::count(drawn, id), 1000, 150);  // Five deviations.
  EXPECT_TRUE(is_same(buffer.sample(10'000, 1).id, ids));
  const auto batches = buffer.batches(32, 0);
  EXPECT_EQ(batches.size(), data::endless);
  EXPECT_FALSE(is_same(batches.iterate().next()->id, batches.iterate({.index = 1}).next()->id));
  EXPECT_FALSE(is_same(batches.iterate().next()->id, batches.iterate().next()->id));
  EXPECT_TRUE(is_same(batches.iterate({}).next()->id, buffer.batches(32, 0).iterate().next()->id));
}

TEST(ReplayBuffer, MistakesAreExplained) {
  const ReplayBuffer buffer(numbered(0, 1), 5);
  EXPECT_REFUSED(buffer.batches(1, 0).iterate().next(), "empty", "wait_until_added");
  EXPECT_REFUSED(buffer.add({tensor({1}), zeros({1, 3}, f64)}), "ReplayBuffer", "rows of f64[2]", "f64[1, 3]");
  EXPECT_EQ(buffer.added(), 0);
  EXPECT_REFUSED(buffer.sample(0, 0), "count");
  EXPECT_REFUSED(ReplayBuffer(tensor({1}), 0), "capacity");
  EXPECT_REFUSED(ReplayBuffer(zeros({1, 1000}), std::int64_t{1} << 62), "ReplayBuffer");
}

TEST(ReplayBufferThreads, WritersFeedAPipelineWithWholeRows) {
  const ReplayBuffer buffer(numbered(0, 0), 64);
  together(9, [&](int thread) {
    for (int i = 0; thread < 8 && i < 300; ++i) buffer.add(numbered(10'000 * thread + 7 * i, 7));
    if (thread < 8) return;
    ASSERT_TRUE(buffer.wait_until_added(100));
    for (const Numbered& batch : buffer.batches(16, 0).take(200).prefetch(4).iterate()) {
      const auto ids = batch.id.to_vector<double>(), twice = batch.twice.to_vector<double>();
      for (int i = 0; i < 32; ++i) ASSERT_EQ(twice.at(i), ids.at(i / 2));
    }
  });
  EXPECT_EQ(buffer.added(), 8 * 300 * 7);
}

TEST(ReplayBufferThreads, AWaitCanBeStopped) {
  const ReplayBuffer buffer(numbered(0, 0), 4);
  std::stop_source stop;
  auto waiter = std::async(std::launch::async, [&] { return buffer.wait_until_added(1, stop.get_token()); });
  EXPECT_EQ(waiter.wait_for(std::chrono::milliseconds(10)), std::future_status::timeout);
  stop.request_stop();
  EXPECT_FALSE(waiter.get());
}

}  // namespace
}  // namespace plait::serve
