#include <gtest/gtest.h>
#include <plait/plait.h>

#include <atomic>
#include <barrier>
#include <functional>
#include <future>
#include <latch>
#include <optional>
#include <thread>

#include "expectations.h"
#include "failing_op.h"
#include "test_device.h"
#include "together.h"

namespace plait {
namespace {

void on_new_thread(const std::function<void()>& work) {
  together(1, [&](int) { work(); });
}

TEST(Threads, UseDevicesThatAFinishedThreadSetUp) {
  std::optional<Replicas> group;
  on_new_thread([&] { group.emplace(test_devices(8)); });
  const auto twice = jit([](Tensor x) { return x * 2; });
  together(16, [&](int) {
    const PerReplica<Tensor> y = group->run(twice, arange(5, f32));
    EXPECT_EQ(y.size(), 8);
    for (const Tensor& each : y) EXPECT_TRUE(is_same(each, tensor({0.0, 2.0, 4.0, 6.0, 8.0})));
  });
}

TEST(Threads, MakeComputeReadAndFreeOneTensor) {
  for (const int size : {5, 300'000}) {
    Tensor x, y;
    on_new_thread([&] { x = arange(size); });
    on_new_thread([&] { y = x * 3; });
    on_new_thread([&] { EXPECT_EQ(y.to_vector<int>().back(), 3 * (size - 1)); });
    on_new_thread([&] { x = y = Tensor(); });
  }
}

TEST(Threads, TraceDifferentiateAndRunEagerlyAtOnce) {
  // The threads take each op in step, so each is in the middle of its body while the others compute.
  std::barrier in_step(3);
  const auto cube = [&](Tensor x) {
    Tensor y = x;
    for (int i = 0; i < 2; ++i) {
      in_step.arrive_and_wait();
      y = y * x;
    }
    in_step.arrive_and_wait();
    return y;
  };
  const auto compiled = jit({.recheck_captures = false}, cube);
  together(3, [&](int thread) {
    const Tensor x = tensor(2.0 + thread);
    const Tensor y = thread == 0 ? compiled(x) : thread == 1 ? grad(cube)(x) : cube(x);
    EXPECT_EQ(y.item<float>(), std::vector({8, 27, 64})[thread]);
  });
  EXPECT_EQ(compiled.program(0.0), jit([](Tensor x) { return x * x * x; }).program(0.0));
}

TEST(Threads, ShareTheFirstCallsTraceAndCompilation) {
  static int never_compiled = 7000;
  const int offset = ++never_compiled;
  std::atomic<int> bodies = 0;
  const auto f = jit({.recheck_captures = false}, [&](Tensor x) {
    ++bodies;
    return x + offset;
  });
  const std::int64_t before = compilation_count();
  together(64, [&](int thread) { EXPECT_EQ(f(thread).item<int>(), offset + thread); });
  EXPECT_EQ(bodies, 1);
  EXPECT_EQ(f.trace_count(), 1);
  EXPECT_EQ(compilation_count() - before, 1);
}

TEST(Threads, CallAWarmShapeWhileAnotherIsTracedAndCompiled) {
  std::latch tracing(1), released(1);
  const auto f = jit([&](Tensor x) {
    if (x.rank() == 1) {
      tracing.count_down();
      released.wait();
    }
    return x + 1;
  });
  f(0);
  auto cold = std::async(std::launch::async, [&] { return f(tensor({1, 2})); });
  tracing.wait();
  EXPECT_EQ(f(1).item<int>(), 2);
  released.count_down();
  while (cold.wait_for(std::chrono::seconds(0)) != std::future_status::ready) ASSERT_EQ(f(2).item<int>(), 3);
  EXPECT_TRUE(is_same(cold.get(), tensor({2, 3})));
}

TEST(Threads, TraceACallerWhileItsCalleeIsFirstCalled) {
  std::latch callee_started(1), caller_finished(1);
  std::atomic<bool> first = true;
  const auto g = jit([&](Tensor x) {
    if (first.exchange(false)) {
      callee_started.count_down();
      caller_finished.wait();
    }
    return x * 2;
  });
  const auto f = jit([&](Tensor x) { return g(x) + 1; });
  auto callee = std::async(std::launch::async, [&] { return g(4); });
  callee_started.wait();
  EXPECT_EQ(f(3).item<int>(), 7);
  caller_finished.count_down();
  EXPECT_EQ(callee.get().item<int>(), 8);
}

/// Two functions that call each other with `depth - step` until it is 0. Neither goes on until both are being traced.
struct MutualRecursion {
  explicit MutualRecursion(int step) {
    for (const int self : {0, 1}) {
      functions[self] = jit([=, this](Tensor x, int depth) {
        if (entered++ < 2) both_tracing.arrive_and_wait();
        return depth == 0 ? x : functions[1 - self](x * 10 + (self + 1), depth - step);
      });
    }
  }

  std::function<Tensor(Tensor, int)> functions[2];
  std::atomic<int> entered = 0;
  std::latch both_tracing{2};
};

TEST(Threads, TraceFunctionsThatCallEachOther) {
  MutualRecursion ending(1), endless(0);
  together(2, [&](int thread) {
    EXPECT_EQ(ending.functions[thread](tensor(0), 4).item<int>(), thread == 0 ? 1212 : 2121);
    EXPECT_REFUSED(endless.functions[thread](tensor(0), 4), "nested");
  });
}

TEST(Threads, WakeWhenTheBodyThrows) {
  std::latch calling(8);
  std::atomic<int> bodies = 0, failures = 0;
  const auto f = jit({.recheck_captures = false}, [&](Tensor x) {
    if (bodies++ > 0) return x + 1;
    calling.wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // For the others to start waiting.
    throw std::domain_error("the first trace");
  });
  together(8, [&](int thread) {
    calling.count_down();
    try {
      EXPECT_EQ(f(thread).item<int>(), thread + 1);
    } catch (const std::domain_error&) {
      ++failures;
    }
  });
  EXPECT_EQ(failures, 1);
  EXPECT_EQ(bodies, 2);
}

TEST(Threads, CannotUseALeakedValue) {
  Tensor stash;
  const auto expect_named = [&] {
    EXPECT_REFUSED(stash + 1, "leaky");
    EXPECT_REFUSED(stash.item<int>(), "leaky");
    EXPECT_REFUSED(jit([](Tensor x) { return x; })(stash), "leaky");
    EXPECT_REFUSED(jit([&](Tensor x) { return x + stash; })(1), "leaky");
    EXPECT_REFUSED(Variable(tensor(0)).assign(stash), "leaky");
  };
  jit("leaky", [&](Tensor x) {
    stash = x * 2;
    on_new_thread(expect_named);
    return x;
  })(1);
  expect_named();
  on_new_thread(expect_named);
}

TEST(Threads, LoseNoUpdate) {
  const Variable count(tensor(0));
  const auto increment = jit([&] { count.assign(count.value() + 1); });
  together(16, [&](int) {
    for (int i = 0; i < 1000; ++i) increment();
  });
  EXPECT_EQ(count.value().item<int>(), 16'000);
}

TEST(Threads, NeverSeeHalfOfACommit) {
  for (const int size : {1, 40'000}) {
    const Variable a(zeros({size}, i32)), b(zeros({size}, i32));
    const auto set = jit([&](Tensor k) {
      a.assign(broadcast_to(k, {size}));
      b.assign(full({size}, k));
    });
    const auto spread = jit([&] { return max(a.value()) - min(b.value()); });
    set(0);
    std::jthread writer([&](const std::stop_token& stop) {
      for (int k = 1; !stop.stop_requested(); ++k) set(k);
    });
    together(64, [&](int) {
      for (int i = 0; i < 100; ++i) ASSERT_EQ(spread().item<int>(), 0);
    });
  }
}

TEST(Threads, WriteVariablesInOppositeOrders) {
  const Variable a(tensor(0)), b(tensor(0));
  const auto transfer = jit([](Variable from, Variable to, Tensor amount) {
    from.assign(from.value() - amount);
    to.assign(to.value() + amount);
  });
  together(8, [&](int thread) {
    for (int i = 0; i < 500; ++i) thread % 2 == 0 ? transfer(a, b, 3) : transfer(b, a, 1);
  });
  EXPECT_EQ(a.value().item<int>(), -4000);
  EXPECT_EQ(b.value().item<int>(), 4000);
}

TEST(Threads, RunCollectivesOnOneGroup) {
  const Replicas group(test_devices(4));
  const auto total = jit([](Tensor x) { return all_max(all_sum(x * replica_id()) + replica_id()); });
  const auto gathered = jit([](Tensor x) { return sum(all_gather(all_min(x + replica_id()))); });
  together(2, [&](int thread) {
    for (int i = 0; i < 300; ++i) {
      for (const Tensor& y : thread == 0 ? group.run(total, i) : group.run(gathered, i)) {
        ASSERT_EQ(y.item<int>(), thread == 0 ? 6 * i + 3 : 4 * i);
      }
    }
  });
}

TEST(Threads, CommitNothingOfCallsThatFail) {
  const Variable early(zeros({1000})), late(zeros({1000}));
  const auto checked = require_positive();
  const auto step = jit([&](Tensor x) {
    early.assign(early.value() + x);
    late.assign(late.value() + sign(checked(x * (abs(early.value()) + 1))));
  });
  together(4, [&](int) {
    for (int i = 0; i < 50; ++i) {
      step(1.0);
      EXPECT_REFUSED(step(-1.0), "a negative element");
    }
  });
  EXPECT_TRUE(is_same(early.value(), full({1000}, 200.0)));
  EXPECT_TRUE(is_same(late.value(), full({1000}, 200.0)));
}

}  // namespace
}  // namespace plait
