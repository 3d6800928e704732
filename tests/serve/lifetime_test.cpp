// An evaluator that is destroyed, or kept busy, from awkward places.

#include <latch>

#include "forked.h"
#include "plait/serve/replay_buffer.h"
#include "support.h"

namespace plait::serve {
namespace {

using Doubler = Evaluator<Tensor, Tensor>;
using Future = std::future<Result<Tensor>>;

Tensor twice(const Tensor& x) { return x * 2; }

TEST(LifetimeThreads, ACallbackMayHoldTheLastPointerToItsEvaluator) {
  for (const bool drops_it_itself : {false, true}) {
    std::promise<void> let_go;
    auto life = std::make_shared<int>();
    const std::weak_ptr<int> function_life = life;
    auto evaluator = std::make_shared<Doubler>([held = std::move(life)](const Tensor& x) { return twice(x); },
                                               tensor({0}), Options{.max_batch = 1});
    evaluator->submit(tensor({1}), [=, gone = let_go.get_future()](Future /*result*/) mutable {
      gone.wait();
      if (drops_it_itself) evaluator.reset();
    });
    Future later = evaluator->submit(tensor({2}));
    evaluator.reset();
    let_go.set_value();
    EXPECT_EQ(later.get().output.item<int>(), 4);
    eventually([&] { return function_life.expired(); });
  }
}

TEST(LifetimeThreads, CallsInProgressOutliveTheEvaluator) {
  std::atomic<int> started = 0;
  std::latch release(1);
  const auto slow = [&](const Tensor& x) {
    ++started;
    release.wait();
    return twice(x);
  };
  auto* evaluator = new Doubler(slow, tensor({0}));
  auto running = std::async(std::launch::async, [&] { return (*evaluator)(tensor({3})); });
  eventually([&] { return started == 1; });
  Future queued = evaluator->submit(tensor({4}));
  const std::jthread destroyer([&] { delete evaluator; });
  release.count_down();
  EXPECT_EQ(running.get().output.item<int>(), 6);
  EXPECT_EQ(queued.get().output.item<int>(), 8);
}

TEST(LifetimeThreads, TheFunctionMayDestroyItsEvaluatorButNotWaitForIt) {
  std::unique_ptr<Doubler> evaluator;
  const auto function = [&](const Tensor& x) {
    EXPECT_REFUSED((*evaluator)(x), "function or callback cannot wait");
    evaluator.reset();
    return twice(x);
  };
  evaluator = std::make_unique<Doubler>(function, tensor({0}));
  EXPECT_EQ((*evaluator)(tensor({5})).output.item<int>(), 10);
}

TEST(LifetimeThreads, ACallbackThatAlwaysSubmitsAgainEndsWithTheEvaluator) {
  // The requests are computed, cached and refused.
  for (const RequestOptions& options : {RequestOptions(), RequestOptions{.key = 1}, RequestOptions{.deadline = {}}}) {
    const Tensor one = tensor({1});
    std::atomic<int> calls = 0;
    std::function<void(Future)> again;
    const Doubler evaluator(twice, one, {.cache_size = 1});
    again = [&](Future /*result*/) {
      ++calls;
      evaluator.submit(one, std::ref(again), options);
    };
    evaluator(one, {.key = 1});
    again({});
    eventually([&] { return calls > 1000; });
    evaluator.shut_down();
    EXPECT_EQ(evaluator.statistics().failed_callbacks, 1);
    again({});
    EXPECT_EQ(evaluator.statistics().failed_callbacks, 2);
  }
}

TEST(LifetimeThreads, ALongChainOfRefusalsIsAnsweredToItsEnd) {
  const Doubler evaluator(twice, tensor({0}));
  evaluator.shut_down();
  int left = 20'000;
  const std::function<void(Future)> next = [&](Future /*result*/) {
    if (--left > 0) evaluator.submit(tensor({1}), std::ref(next));
  };
  next({});
  EXPECT_EQ(left, 0);
}

TEST(LifetimeThreads, CallbacksMayAwaitFuturesOfTheirEvaluator) {
  std::atomic<int> total = 0;
  const Doubler evaluator(twice, tensor({0}), {.max_batch = 1});
  const auto ask_again = [&](Future result) {
    total += evaluator.submit(result.get().output).get().output.item<int>();
  };
  for (int i = 0; i < 50; ++i) evaluator.submit(tensor({1}), ask_again);
  eventually([&] { return total == 200; });
}

TEST(Forking, AChildCannotUseItsParentsEvaluatorButMayDestroyIt) {
  std::optional<Doubler> evaluator(std::in_place, twice, tensor({0}));
  evaluator->warm_up();
  in_forked_child([&] {
    EXPECT_REFUSED((*evaluator)(tensor({1})), "fork", "make a new evaluator");
    EXPECT_REFUSED(evaluator->submit(tensor({1})), "fork");
    EXPECT_REFUSED(evaluator->shut_down(), "fork");
    *evaluator = Doubler(twice, tensor({0}));
    EXPECT_EQ(evaluator->submit(tensor({1})).get().output.item<int>(), 2);
  });
  in_forked_child([&] { evaluator.reset(); });
  EXPECT_EQ(evaluator->submit(tensor({2})).get().output.item<int>(), 4);
}

TEST(Forking, AChildHasItsOwnCopyOfAReplayBufferThatATrainerAwaits) {
  std::optional<ReplayBuffer<Tensor>> buffer(std::in_place, tensor({0}), 4);
  const std::jthread trainer([&](const std::stop_token& stop) { buffer->wait_until_added(9, stop); });
  buffer->add(tensor({1}));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  in_forked_child([&] {
    for (int i = 2; i < 4; ++i) buffer->add(tensor({i}));
    EXPECT_TRUE(is_same(buffer->contents(), tensor({1, 2, 3})));
    buffer.reset();
  });
  EXPECT_EQ(buffer->size(), 1);
}

}  // namespace
}  // namespace plait::serve
