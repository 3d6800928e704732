#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "data/numbers.h"
#include "expectations.h"
#include "forked.h"
#include "plait/ops/elementwise.h"
#include "together.h"

namespace plait {
namespace {

TEST(DatasetThreads, AParallelMapRunsAtOnceAndKeepsTheOrder) {
  std::latch all_started(4);
  const auto meet = [&](const Tensor& x) {
    if (x.item<int>() < 4) all_started.arrive_and_wait();
    if (x.item<int>() % 7 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return x;
  };
  EXPECT_EQ(drain(numbers(100).map(meet, 4).iterate()), counting(100));
}

TEST(DatasetThreads, AnErrorReachesTheConsumerInItsPlace) {
  const auto picky = numbers(6).map([](const Tensor& x) {
    if (x.item<int>() == 2) fail("bad example");
    return x;
  });
  for (const auto& dataset : {picky.batch(2), picky.batch(2).prefetch(8)}) {
    const auto pass = dataset.iterate();
    EXPECT_EQ(pass.next()->to_vector<int>(), (Ints{0, 1}));
    EXPECT_REFUSED(pass.next(), "bad example");
    EXPECT_EQ(drain(pass), (Ints{4, 5}));
  }
}

TEST(DatasetThreads, PrefetchIsBoundedAndEndsWithItsIterator) {
  static std::atomic<int> threads_ended = 0;
  struct Farewell {
    ~Farewell() { ++threads_ended; }
  };
  std::atomic<int> computed = 0;
  const auto count = [&](const Tensor& x) {
    [[maybe_unused]] thread_local const Farewell farewell;
    ++computed;
    return x;
  };
  const int ended_before = threads_ended;
  {
    const auto pass = numbers(3).repeat().map(count).prefetch(8).iterate();
    while (computed < 8) std::this_thread::yield();
    pass.next();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQ(threads_ended, ended_before);
  }
  EXPECT_EQ(threads_ended, ended_before + 1);
  EXPECT_EQ(computed, 8);
}

TEST(DatasetThreads, AFunctionMayDropItsOwnIteratorButNotTakeFromIt) {
  for (const int threads : {1, 2}) {
    std::optional<data::Iterator<Tensor>> pass;
    std::latch stored(1);
    std::promise<void> ended;
    std::future<void> end = ended.get_future();
    // The dataset holds the promise, and breaks it when its threads let go.
    auto drop = [&, life = std::make_shared<std::promise<void>>(std::move(ended))](const Tensor& x) {
      stored.wait();
      if (x.item<int>() > 0) return x;
      EXPECT_REFUSED(pass->next(), "cannot take from the iterator");
      pass.reset();
      return x;
    };
    pass = numbers(50).map(std::move(drop), threads).iterate();
    stored.count_down();
    if (threads == 1) {
      EXPECT_EQ(pass->next()->item<int>(), 0);
    }
    end.wait();
  }
}

TEST(DatasetForking, AChildGoesOnFromThePositionOfItsParentsIterator) {
  const auto dataset = numbers(30).shuffle(8, 1).batch(3);
  const Ints whole = drain(dataset.iterate({}));
  const Ints rest(whole.begin() + 3, whole.end());
  std::optional pass = dataset.prefetch(2).iterate({});
  const auto plain = dataset.iterate({.index = 1});
  pass->next();
  in_forked_child([&] {
    EXPECT_REFUSED(pass->next(), "fork", "iterate(pass.position())");
    EXPECT_EQ(drain(dataset.prefetch(2).iterate(pass->position())), rest);
    EXPECT_EQ(drain(plain), rest);
    pass.reset();
  });
  EXPECT_EQ(drain(*pass), rest);
}

TEST(DatasetThreads, SixteenThreadsGetEachDistributedBatchOnce) {
  const Replicas group(cpu_devices(4));
  const auto twice = jit([](const data::Shard<Tensor>& shard) { return where(shard.mask, shard.examples * 2, -1); });
  const auto batches = numbers(1003).shuffle(64, 0).batch(5).distribute(group);
  for (const auto& dataset : {batches, batches.prefetch(1), batches.prefetch(16)}) {
    std::vector<std::atomic<int>> seen(1003);
    const auto pass = dataset.iterate();
    together(16, [&](int) {
      for (const auto& shards : pass) {
        for (const Tensor& doubled : group.run(twice, shards)) {
          for (const int value : doubled.to_vector<int>()) {
            if (value >= 0) ++seen.at(value / 2);
          }
        }
      }
    });
    EXPECT_EQ(Ints(seen.begin(), seen.end()), Ints(1003, 1));
  }
}

}  // namespace
}  // namespace plait
