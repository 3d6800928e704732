#include "expectations.h"
#include "support.h"
#include "thread_ranks.h"

namespace plait {
namespace {

TEST(ProfilerThreads, KeepTheirOwnNamesAndLoseNothing) {
  const Network network(random::Generator(0));
  const Tensor x = ones({4, 16});
  const auto predict = jit("predict", [](const Network& model, const Tensor& batch) { return model(batch); });
  const Profile profile = record([&] {
    together(20, [&](int thread) {
      const NameScope scope("<" + std::to_string(thread) + ">");
      name_layers(network);
      for (int call = 0; call < 100; ++call) (void)network.first(x), predict(network, x);
    });
  });
  EXPECT_EQ(profile.dropped, 0);
  for (int thread = 0; thread < 20; ++thread) {
    const std::string scope = "<" + std::to_string(thread) + ">";
    EXPECT_EQ(total(profile, Activity::kernel, scope + "/predict/second: ").count, 100);
    EXPECT_EQ(total(profile, Activity::op, scope + "/first: dot").count, 100);
  }
  EXPECT_GE(profile.threads.size(), 20);
}

TEST(ProfilerThreads, StartAndStopAmidCalls) {
  // Equal programs with other names, so that some calls change executables as profilers come and go.
  const auto body = [](const Tensor& x) { return x * 3; };
  const std::array functions = {jit("even", body), jit("odd", body)};
  together(6, [&](int thread) {
    for (int call = 0; call < 200; ++call) {
      const auto compute = [&] { EXPECT_EQ(functions.at(thread % 2)(tensor(call)).item<int>(), 3 * call); };
      if (thread >= 2) {
        compute();
      } else {
        EXPECT_TRUE(has(record(compute, {.max_events = 10}), Activity::kernel, thread == 0 ? "even" : "odd"));
      }
    }
  });
  EXPECT_FALSE(detail::is_profiling());
}

TEST(ProfilerThreads, SeeAnEvaluatorsBatches) {
  const auto predict = [](const Network& model, const Tensor& batch) { return model(batch); };
  const Tensor row = ones({1, 16});
  const serve::Evaluator evaluator(jit(predict), Network(random::Generator(0)), row, {.max_batch = 4});
  const Profile profile = record([&] {
    together(8, [&](int) {
      for (int call = 0; call < 25; ++call) evaluator(row);
    });
  });
  EXPECT_EQ(total(profile, Activity::batch, "on cpu:0").amount, 200);
  EXPECT_EQ(total(profile, Activity::kernel, "second: ").count, total(profile, Activity::batch).count);
}

TEST(ProfilerThreads, SeeTheCollectivesOfRanks) {
  const auto add_up = jit([](const Tensor& x) { return all_gather(all_sum(x + replica_id())); });
  const Profile profile =
      record([&] { on_thread_ranks(2, 1, [&](const Replicas& group) { group.run(add_up, ones({10})); }); });
  EXPECT_EQ(total(profile, Activity::collective, "all_reduce").amount, 2 * 40);
  EXPECT_EQ(total(profile, Activity::collective, "all_gather").count, 2);
  EXPECT_TRUE(has(profile, Activity::collective, "waiting for the other ranks"));
}

}  // namespace
}  // namespace plait
