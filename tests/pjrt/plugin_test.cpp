// Finding plugins, and what passes between Plait and one, as a mock of a GPU's sees it.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <plait/plait.h>

#include "backends/pjrt/discovery.h"
#include "expectations.h"
#include "mock/mock.h"
#include "paths.h"
#include "scratch_folder.h"

namespace plait {
namespace {

std::string mock_file() { return program_path("../lib/libmock_plugin.so"); }

class Plugins : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    device("xla_cpu");  // The mock shares this plugin, which reads its flags only once.
    setenv("MOCK_PASSES_TO", pjrt::find_plugin("xla_cpu").c_str(), 1);
    setenv("PLAIT_PJRT_PLUGINS", ("gpu=" + mock_file() + ":xla_cpu=" + pjrt::find_plugin("xla_cpu").string()).c_str(),
           1);
  }

  /// The lines of `plait devices` about the GPU, with these environment variables.
  std::string gpu_listed(const std::string& settings) const {
    const std::string command = settings + " '" + program_path("plait").string() + "' devices > " + folder.path("list");
    EXPECT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor): as a user runs it.
    const std::string list = folder.read("list");
    EXPECT_TRUE(list.starts_with("cpu:0: ")) << list;
    return list.substr(list.find("gpu:"), list.find("\ntpu:") - list.find("gpu:"));
  }

  /// How many transfers `work` makes when it runs for the second time.
  int warm_transfers(detail::FunctionRef<void()> work) const {
    work();
    const int before = mock.transfers;
    work();
    return mock.transfers - before;
  }

  const ScratchFolder folder;
  const Device gpu = device("/device:GPU:0");
  const Replicas pair{devices("gpu:0,gpu:1")};
  Mock& mock = *reinterpret_cast<Mock* (*)()>(dlsym(dlopen(mock_file().c_str(), RTLD_NOW), "mock_state"))();
};

#define EXPECT_HOLDS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

TEST_F(Plugins, AreFoundWherePipPutsThem) {
  const std::filesystem::path packages = folder.path("an [odd] name/lib/python3.13/site-packages");
  const std::filesystem::path plugin = packages / "jax_plugins/xla_cuda13/xla_cuda_plugin.so";
  std::filesystem::create_directories(plugin.parent_path());
  std::filesystem::copy_file(mock_file(), plugin);
  for (const std::string& settings :
       {"PLAIT_PJRT_PLUGINS= VIRTUAL_ENV='" + folder.path("an [odd] name") + "'",
        "PLAIT_PJRT_PLUGINS='" + packages.string() + "'", "PLAIT_PJRT_PLUGINS='/nowhere:" + plugin.string() + "'"}) {
    EXPECT_HOLDS(gpu_listed(settings), "gpu:0: cpu, through PJRT 0.200 in " + plugin.string());
  }
}

TEST_F(Plugins, ThatCannotBeUsedSayWhy) {
  EXPECT_HOLDS(gpu_listed("PLAIT_PJRT_PLUGINS=gpu=" + folder.path("absent.so")), "absent.so: cannot open");
  EXPECT_HOLDS(gpu_listed("PLAIT_PJRT_PLUGINS=gpu=" + program_path("../lib/libplait.so").string()),
               "not a PJRT plugin");
  EXPECT_HOLDS(gpu_listed("MOCK_IS_INCOMPATIBLE=1"), "has version 1.200 of the PJRT API");
  EXPECT_REFUSED(device("gpu:99"), "no gpu:99");
  EXPECT_REFUSED(device("npu:0"), "gpu, tpu and xla_cpu");
}

TEST_F(Plugins, AreLookedForAgainAfterAFailure) {
  const std::string others = pjrt::find_plugin("xla_cpu");
  const std::string list = "gpu=" + mock_file() + ":xla_cpu=" + others + ":tpu=" + folder.path("late.so");
  setenv("PLAIT_PJRT_PLUGINS", list.c_str(), 1);
  EXPECT_REFUSED(device("tpu"), "late.so: cannot open");
  std::filesystem::copy_file(mock_file(), folder.path("late.so"));
  EXPECT_EQ((tensor(2).to(device("tpu")) + 1).item<int>(), 3);
}

TEST_F(Plugins, RoundProductsOnlyWhenAskedByName) {
  const auto slope = grad([](Tensor x) { return sum(matmul(x, x)); });
  const auto body = [&](Tensor x) { return slope(x); };
  const Tensor x = ones({4, 4}).to(gpu);
  EXPECT_HOLDS(jit(body).optimized_program(x), "<precision HIGHEST>");
  const auto fast = jit(body, ProductPrecision::tf32);
  for (const std::string& text : {fast.optimized_program(x), fast.stablehlo(x)}) {
    EXPECT_HOLDS(text, "<precision HIGH>");
    EXPECT_EQ(text.find("HIGHEST"), std::string::npos);
  }
  EXPECT_TRUE(is_same(fast(x), full({4, 4}, 8.0)));
  EXPECT_HOLDS(fast.optimized_program(astype(x, f64)), "<precision HIGHEST>");
  EXPECT_EQ(jit(body, ProductPrecision::bf16_pass).optimized_program(x).find("precision"), std::string::npos);
}

TEST_F(Plugins, PrepareEachVersionOfTheWeightsOnce) {
  const Variable filter(ones({1, 2, 2})), gain(full({2}, 3.0)), shift(ones({2}));
  const auto layer = jit([&](Tensor x) { return conv(x, filter.value()) * gain.value() + 2 * shift.value(); });
  const Tensor x = ones({1, 3, 2}).to(gpu);
  const auto calls_to_get = [&](double element) {
    const int before = mock.calls;
    EXPECT_TRUE(is_same(layer(x).to(Device()), full({1, 3, 2}, element)));
    return mock.calls - before;
  };
  EXPECT_EQ(calls_to_get(8), 3) << "one asks whether the scale can be folded, and one folds it";
  EXPECT_EQ(calls_to_get(8), 1);
  EXPECT_EQ(mock.inputs, 3) << "the input, a filter and a bias";

  gain.assign(full({2}, 4.0));
  mock.next_call = Mock::Call::fails_on_the_device;
  EXPECT_EQ(calls_to_get(10), 3);
  // A real plugin would pass the failure on to the result, which would throw.
  mock.next_call = Mock::Call::fails_at_once;
  EXPECT_REFUSED(layer(x), "running a program failed");
  EXPECT_EQ(calls_to_get(10), 2) << "a preparation that failed is not kept";
  EXPECT_EQ(calls_to_get(10), 1);
}

TEST_F(Plugins, GetTheFirstReplicasVariablesNowAndThen) {
  const Variable count(tensor(0).to(gpu));
  const auto step = jit([&] { count.assign(count.value() + 1); });
  const auto many_steps = [&] {
    for (int call = 0; call < 256; ++call) pair.run(step);
  };
  EXPECT_EQ(warm_transfers(many_steps), 1);
  for (const Tensor& each : pair.run([&] { return count.value(); })) EXPECT_EQ(each.item<int>(), 512);
}

TEST_F(Plugins, AreToldNotToSeizeMemory) { EXPECT_FALSE(mock.preallocates); }

TEST_F(Plugins, GetNothingTwice) {
  const Tensor x = arange(4, f32).to(gpu), captured = ones({4});
  const Variable weight(full({4}, 2.0)), total(zeros({4}));
  const auto step =
      jit([&](Tensor input) { total.assign(total.value() + all_sum(input * weight.value() + captured)); });
  EXPECT_EQ(warm_transfers([&] { step(x); }), 0);
  EXPECT_EQ(mock.kept_inputs, 0);
  EXPECT_EQ(warm_transfers([&] { (void)(x * 3 + weight.value()); }), 0);

  const PerReplica<Tensor> shards{x, x.to(pair.devices()[1])};
  EXPECT_EQ(warm_transfers([&] { pair.run(step, shards); }), 0);
  EXPECT_EQ(mock.kept_inputs, 0);
  EXPECT_TRUE(is_same(total.value(), tensor({6.0, 18.0, 30.0, 42.0})));
}

TEST_F(Plugins, ThatFailBeforeTakingAVariableLeaveItsValue) {
  const Variable total(ones({4}).to(gpu));
  const auto twice = jit([&] { total.assign(total.value() * 2); });
  mock.next_call = Mock::Call::fails_at_once;
  EXPECT_REFUSED(twice(), "gpu: running a program failed");
  twice();
  EXPECT_TRUE(is_same(total.value(), full({4}, 2.0)));
}

TEST_F(Plugins, ThatFailAfterTakingAVariableLoseItUntilItIsAssigned) {
  const Variable total(ones({4}).to(gpu)), on_host(ones({4}));
  const auto twice = jit([&] {
    total.assign(total.value() * 2);
    on_host.assign(on_host.value() * 2);
  });
  mock.next_call = Mock::Call::fails_after_taking_buffers;
  EXPECT_REFUSED(twice(), "running a program failed");
  EXPECT_REFUSED(twice(), "lost its value", "Assign");
  EXPECT_REFUSED(total.value().to_vector<float>(), "lost its value");
  total.assign(full({4}, 5.0).to(gpu));
  twice();
  EXPECT_TRUE(is_same(total.value(), full({4}, 10.0)));
  EXPECT_TRUE(is_same(on_host.value(), full({4}, 2.0))) << "only a copy of this one was taken";
}

}  // namespace
}  // namespace plait
