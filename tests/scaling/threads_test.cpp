// Groups under several threads, and groups whose ranks are threads. tests/mpi has real ones.

#include <gtest/gtest.h>
#include <plait/plait.h>

#include "behaviours/failing_op.h"
#include "thread_ranks.h"
#include "training.h"

namespace plait {
namespace {

TEST(DataParallelThreads, TwoShareAGroup) {
  const Replicas group(cpu_devices(3));
  const Variable total(tensor(0));
  const auto add = jit([&](Tensor x) { total.assign(total.value() + sum(x)); });
  together(2, [&](int thread) {
    for (int call = 0; call < 200; ++call) data_parallel(add, group)(ones({4 + thread}, i32));
  });
  EXPECT_EQ(total.value().item<int>(), 200 * 9);
}

TEST(RankThreads, TrainAsOneDeviceOnTheirOwnRows) {
  on_thread_ranks(2, 2, [](const Replicas& group) {
    expect_one_devices_training(group, [&](const Training::Batch& batch) { return data::split(batch, group); });
  });
}

TEST(RankThreads, RunCollectivesInsideControlFlow) {
  const auto mix = jit([](const Tensor& x) {
    const Tensor start = x + replica_id();
    const auto step = [](const Tensor& state, const Tensor& row) {
      const Tensor next = cond(all_min(state) > 2, [&] { return state - all_sum(row); }, [&] { return state + 3; });
      return std::pair(next, all_gather(next * replica_id()));
    };
    const auto [last, history] = scan(step, start, start * arange(4));
    const auto is_small = [](const Tensor& y) { return all_max(y) < 100; };
    return while_loop(is_small, [](const Tensor& y) { return y + replica_id(); }, last) + history;
  });
  const PerReplica<Tensor> expected = Replicas(cpu_devices(4)).run(mix, 1);
  on_thread_ranks(2, 2, [&](const Replicas& group) {
    const PerReplica<Tensor> results = group.run(mix, 1);
    ASSERT_EQ(results.size(), 2);
    for (const int local : {0, 1}) EXPECT_TRUE(is_same(results[local], expected[2 * group.rank() + local]));
  });
}

TEST(RankThreads, GetTheirOwnShardsOfADataset) {
  on_thread_ranks(3, 1, [](const Replicas& group) {
    const auto batches = data::from_tensors(arange(1, 9, 1, f32)).batch(7);
    const auto mean_of = [](const data::Shard<Tensor>& shard) { return all_sum(shard.share_of_mean(shard.examples)); };
    std::vector<Tensor> means;
    for (const auto& shards : batches.distribute(group).iterate()) means.push_back(group.run(mean_of, shards)[0]);
    const auto whole_mean = data_parallel([](Tensor x) { return mean(x); }, group);
    for (const auto& parts : batches.split(group).iterate()) means.push_back(whole_mean(parts));
    EXPECT_TRUE(is_close(stack(means), tensor({4.0, 8.0, 4.0, 8.0})));
  });
}

TEST(RankThreads, AllThrowIfOneFailsBeforeACollective) {
  on_thread_ranks(3, 1, [](const Replicas& group) {
    const Variable total(tensor(0.0));
    const auto checked = require_positive();
    const auto add = jit([&](Tensor x) { total.assign(total.value() + all_sum(checked(x))); });
    const bool fails = group.rank() == 1;
    for (const int round : {1, 2}) {
      EXPECT_REFUSED(group.run(add, PerReplica{fails ? -1.0 : 1.0}), fails ? "a negative element" : "failed on rank 1");
      group.run(add, PerReplica{2.0});
      EXPECT_EQ(total.value().item<float>(), 6 * round);
    }
  });
}

TEST(RankThreads, NeverDriftApart) {
  on_thread_ranks(2, 1, [](const Replicas& group) {
    const Variable total(tensor(10 + group.rank()));
    const auto add = jit([&](Tensor x) { total.assign(total.value() + sum(x)); });
    group.run(add, 1);
    EXPECT_EQ(total.value().item<int>(), 11);
    if (group.rank() == 1) total.assign(tensor(-5));
    group.run(add, 1);
    EXPECT_EQ(total.value().item<int>(), 12);

    const Tensor own = full({2}, group.rank());
    EXPECT_REFUSED(group.run(add, own), "ranks 0 and 1 gave different values", "an argument", "PerReplica");
    EXPECT_REFUSED(data_parallel(add, group)(own), "ranks 0 and 1 gave different values");
    EXPECT_REFUSED(group.run([&] { total.assign(sum(own)); }), "a captured one");
    EXPECT_REFUSED(group.run(add, ones({1 + group.rank()}, i32)), "running different programs");
    EXPECT_REFUSED(jit([&] { group.run(add, 1); })(), "several processes", "under jit");
    EXPECT_EQ(total.value().item<int>(), 12);
  });
}

TEST(RankThreads, RanksThatRoundDifferentlyAreBroughtBackTogether) {
  on_thread_ranks(2, 1, [](const Replicas& group) {
    const auto next = custom_op("test.next", [](Tensor x) {
                        return x + 1;
                      }).with_kernel([rank = group.rank()](KernelInputs in, KernelOutputs out) {
      out[0].elements<float>()[0] = in[0].elements<float>()[0] + (rank == 0 ? 1.0F : 1.001F);
    });
    const Variable count(tensor(0.0));
    const auto step = jit([&] { count.assign(next(count.value())); });
    for (int call = 0; call < 255; ++call) group.run(step);
    EXPECT_EQ(count.value().item<float>() == 255, group.rank() == 0);
    group.run(step);
    EXPECT_NEAR(count.value().item<float>(), 256, 0.002);
  });
}

}  // namespace
}  // namespace plait
