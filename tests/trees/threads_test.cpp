#include <latch>
#include <mutex>
#include <thread>

#include "plait/transforms/custom_op.h"
#include "trees/models.h"

namespace plait {
namespace {

/// Holds a writer between its draw and its commit.
class KeyThreads : public testing::Test {
 protected:
  KeyThreads() { drawn.wait(); }
  ~KeyThreads() override { released.count_down(); }

  /// The first key of a run that is saved now and resumed.
  std::uint64_t resumed_key() const {
    const random::Generator resumed(0);
    resumed.restore(snapshot(std::vector{slow, fast}, {&generator, 1}).streams[0]);
    return resumed.next_key().item<std::uint64_t>();
  }

  const random::Generator generator{1};
  const Variable slow{tensor(0, u64)}, fast{tensor(0, u64)};
  std::latch drawn{1}, released{1};
  const std::jthread writer{[this] {
    const auto hold = kernel_op(
        "test.hold", [](const Tensor& key) { return zeros_like(key); },
        [this](KernelInputs /*inputs*/, KernelOutputs outputs) {
          drawn.count_down();
          released.wait();
          outputs[0].elements<std::uint64_t>()[0] = 0;
        });
    jit([&] { slow.assign(hold(generator.next_key())); })();
  }};
};

TEST_F(KeyThreads, AResumedRunRepeatsOnlyTheDrawsThatHadNoEffect) {
  EXPECT_EQ(resumed_key(), random::Generator(1).next_key().item<std::uint64_t>());
}

TEST_F(KeyThreads, AResumedRunGoesOnAfterTheKeyOfASecondWriter) {
  jit([&] { fast.assign(generator.next_key()); })();
  EXPECT_EQ(resumed_key(), fast.value().item<std::uint64_t>() + 1);
}

TEST_F(KeyThreads, AResumedRunGoesOnAfterTheKeyOfAThreadThatOnlyDraws) {
  const auto used = generator.next_key().item<std::uint64_t>();
  EXPECT_EQ(resumed_key(), used + 1);
}

TEST(CopyingThreads, ATargetIsAlwaysOneMomentOfItsModel) {
  const std::vector<Gain> model(2), target = nn::clone(model);
  const auto train = jit([&] {
    for (const Gain& gain : model) gain.weight.assign(gain.weight.value() + 1);
  });
  const std::jthread trainer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) train();
  });
  for (int round = 0; round < 200; ++round) {
    const std::vector<Gain> copy = nn::clone(model);
    ASSERT_EQ(copy[0].value(), copy[1].value());
    round % 2 == 0 ? nn::copy_weights(model, target) : nn::polyak_update(model, target, 0.5);
    ASSERT_EQ(target[0].value(), target[1].value());
  }
}

TEST(SettingsThreads, AnObjectMayBeDestroyedWhileACallComparesIt) {
  std::mutex mutex;
  auto latest = std::make_shared<nn::Precision>();
  const auto f = jit([&](const Tensor& x) {
    const std::scoped_lock lock(mutex);
    return (*latest)(x);
  });
  const std::jthread replacer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield()) {
      const std::scoped_lock lock(mutex);
      latest = std::make_shared<nn::Precision>();
    }
  });
  for (int call = 0; call < 500; ++call) ASSERT_EQ(f(call).item<int>(), call);
}

}  // namespace
}  // namespace plait
