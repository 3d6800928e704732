// Warm calls borrow their variables, and keep packed weights and memory in shards of their own.

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <future>
#include <latch>
#include <optional>
#include <set>
#include <thread>

#include "backends/cpu/memory/block.h"
#include "base/sharded.h"
#include "expectations.h"
#include "forked.h"
#include "plait/runtime/memory.h"
#include "plait/transforms/host_callback.h"
#include "plait/transforms/jit.h"
#include "together.h"
#include "weights/support.h"

namespace plait {
namespace {

/// A compiled product with a variable, which can be made to do something between reading that and using it.
struct Reader {
  explicit Reader(const Tensor& initial) : weights(initial) {}

  /// The first call after a commit counts its references, and later ones borrow.
  void warm_up() const { (*this)(), (*this)(); }

  float operator()() const { return product(ones({8, 32})).to_vector<float>().back(); }
  float with_pause(std::function<void()> work) {
    pause = std::move(work);
    return (*this)();
  }

  Variable weights;
  std::function<void()> pause;
  std::function<Tensor(const Tensor&)> product = jit([this](const Tensor& x) {
    const auto wait = [this](const Tensor& y) {
      if (pause) std::exchange(pause, nullptr)();
      return y;
    };
    const Tensor later = host_callback("pause", x, wait, x);
    return matmul(later, weights.value()) + max(later * weights.value()[0]);
  });
};

void on_new_thread(const std::function<void()>& work) { std::jthread{work}; }

TEST(BorrowingThreads, CountNoReferenceToTheirWeights) {
  const Tensor value = ones({32, 32});
  Reader reader(value);
  reader.warm_up();
  const int at_rest = value.array().references();
  reader.with_pause([&] { EXPECT_EQ(value.array().references(), at_rest); });
  EXPECT_EQ(value.array().references(), at_rest);
}

TEST(BorrowingThreads, KeepAReplacedValueUntilTheCallEnds) {
  std::weak_ptr<const void> memory;
  Reader reader(watched_matrix(32, 1, memory));
  reader.warm_up();
  const float result = reader.with_pause([&] {
    on_new_thread([&] { reader.weights.assign(zeros({32, 32})); });
    EXPECT_FALSE(memory.expired());
  });
  EXPECT_EQ(result, 33);
  EXPECT_TRUE(memory.expired());
  EXPECT_EQ(reader(), 0);
}

TEST(BorrowingThreads, PreventAnUpdateInPlaceOnlyDuringTheCall) {
  Reader reader(ones({32, 32}) + 0);
  const auto add_one = jit([&] { reader.weights.assign(reader.weights.value() + 1); });
  const auto address = [&] { return host_data(reader.weights.value()).get(); };
  reader.warm_up();
  const void* const before = address();
  add_one();
  EXPECT_EQ(address(), before);

  reader.warm_up();
  EXPECT_EQ(reader.with_pause([&] { on_new_thread(add_one); }), 66);
  EXPECT_NE(address(), before);
  EXPECT_EQ(reader(), 99);
}

TEST(BorrowingThreads, HoldNothingWhileIdle) {
  std::weak_ptr<const void> replaced, destroyed;
  std::optional<Reader> reader(watched_matrix(32, 1, replaced));
  std::promise<void> first_done, assigned, second_done, checked;
  const std::jthread idler([&] {
    reader->warm_up();
    first_done.set_value();
    assigned.get_future().wait();
    reader->warm_up();
    second_done.set_value();
    checked.get_future().wait();
  });
  first_done.get_future().wait();
  reader->weights.assign(watched_matrix(32, 2, destroyed));
  EXPECT_TRUE(replaced.expired());
  assigned.set_value();
  second_done.get_future().wait();
  reader.reset();
  EXPECT_TRUE(destroyed.expired());
  checked.set_value();
}

TEST(BorrowingThreads, SeeWholeCommitsOfPackedWeights) {
  const Variable a(zeros({32, 32})), b(zeros({32, 32}));
  const auto step = jit([&] {
    a.assign(a.value() + 1);
    b.assign(b.value() - 1);
  });
  const auto imbalance = jit([&](const Tensor& x) { return max(abs(matmul(x, a.value()) + matmul(x, b.value()))); });
  const Tensor x = ones({8, 32});
  // More threads than shards, and writes rare enough that most calls borrow.
  const int threads = static_cast<int>(detail::shard_count()) + 8;
  together(threads, [&](int thread) {
    for (int i = 0; i < 20'000 / threads; ++i) {
      ASSERT_EQ(imbalance(x).item<float>(), 0);
      if ((i + thread) % 16 == 0) step();
    }
  });
}

// ThreadSanitizer lets no child of a threaded process start threads.
TEST(Borrowing, EndsInAForkedChildThatLacksTheThread) {
  Reader reader(ones({32, 32}));
  reader.warm_up();
  std::latch paused(1), forked(1);
  const std::jthread caller([&] {
    reader.with_pause([&] {
      paused.count_down();
      forked.wait();
    });
  });
  paused.wait();
  in_forked_child([&] {
    on_new_thread([&] { reader.warm_up(); });
    reader.weights.assign(zeros({32, 32}));
    EXPECT_EQ(reader(), 0);
  });
  forked.count_down();
}

TEST(ShardedThreads, HaveShardsOfTheirOwnWhileTheyLive) {
  for (int round = 0; round < 20; ++round) {
    std::vector<std::size_t> shards(16);
    std::latch all_alive(16);
    together(16, [&](int thread) {
      shards[thread] = detail::own_shard();
      all_alive.arrive_and_wait();
    });
    shards.push_back(detail::own_shard());
    EXPECT_EQ(std::set(shards.begin(), shards.end()).size(), shards.size());
  }
}

TEST(ShardedThreads, ReuseMemoryThatAnIdleOneKeeps) {
  const auto page_of_a_block = [] { return reinterpret_cast<std::uintptr_t>(cpu::Block(200 << 10).data()) / 4096; };
  release_idle_memory();
  const std::uintptr_t page = page_of_a_block();
  on_new_thread([&] { EXPECT_EQ(page_of_a_block(), page); });
  EXPECT_EQ(page_of_a_block(), page);
}

TEST(ShardedThreads, NeverGetOneBlockAtOnce) {
  together(8, [&](int thread) {
    std::vector<cpu::Block> held(6);
    for (int i = 0; i < 3000; ++i) {
      cpu::Block& block = held[i * (thread + 1) % held.size()];
      ASSERT_TRUE(block.data() == nullptr || block.data()[8192] == static_cast<std::byte>(thread));
      block = cpu::Block((100 + i % 3 * 100) << 10);
      std::fill_n(block.data() + 4096, 8193, static_cast<std::byte>(thread));
      if (i % 500 == thread) release_idle_memory();
    }
  });
}

}  // namespace
}  // namespace plait
