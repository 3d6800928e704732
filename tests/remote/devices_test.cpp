// The devices of a stock worker in another process behave as local ones do.

#include <cstdlib>

#include "host/small_stack.h"
#include "support.h"
#include "together.h"

namespace plait::remote {
namespace {

class RemoteDevices : public testing::Test {
 protected:
  static const std::string& address() {
    static const WorkerProcess worker(program_path("plait"), {"--devices", "cpu:0,cpu:1,cpu:2"});
    return worker.address();
  }
  ~RemoteDevices() override { disconnect(there); }

  const std::vector<Device> all = connect(address());
  const Device there = all.front();
};

TEST_F(RemoteDevices, HaveNamesThatLeadBackToThem) {
  ASSERT_EQ(all.size(), 3);
  EXPECT_EQ(to_string(all[1]), address() + "/cpu:1");
  EXPECT_EQ(description(all[1]), description(device("cpu:1")));
  EXPECT_EQ(devices(address()), all);
  EXPECT_EQ(device(to_string(all[2])), all[2]);
  EXPECT_REFUSED(device(address() + "/cpu:3"), "there is no", "/cpu:2");
  EXPECT_REFUSED(wait(Device()), "cpu:0 is not a worker's device");
}

TEST_F(RemoteDevices, CarryEveryDtypeAndSize) {
  for (int dtype = 0; dtype < dtype_count; ++dtype) {
    for (const std::int64_t size : {0, 1, 5000}) {
      const Tensor x = astype(arange(size) % 7, static_cast<DType>(dtype));
      EXPECT_TRUE(is_same(x.to(there), x));
    }
  }
}

TEST_F(RemoteDevices, RunEagerOps) {
  const auto work = [](const Tensor& x) {
    return softmax(matmul(x, matrix_transpose(x)) * 0.01, -1) + sum(sort(x)[1]) * sum(sigmoid(x) + logaddexp(x, x[0])) +
           cumulative_sum(x, 1)[0][2];
  };
  const Tensor x = reshape(arange(12, f32), {3, 4});
  EXPECT_EQ(work(x.to(there)).device(), there);
  EXPECT_TRUE(is_close(work(x.to(there)), work(x)));
  EXPECT_EQ((tensor(2).to(all[0]) * 5 + tensor(2).to(all[1]) * 3).item<int>(), 16);
}

TEST_F(RemoteDevices, RunAnOpThatOnlyTheClientKnows) {
  int kernel_calls = 0;
  const auto cube = custom_op("acme.cube", [](Tensor x) {
                      return x * x * x;
                    }).with_vjp([](Tensor x, Tensor /*y*/, Tensor dy) {
                        return 100 * x * dy;
                      }).with_kernel([&](KernelInputs, KernelOutputs) { ++kernel_calls; });
  const auto loss = [&](Tensor x) { return sum(cube(x)); };
  const Tensor x = tensor({1.0, 2.0}).to(there);
  for (const Tensor& gradient : {grad(loss)(x), jit(grad(loss))(x)}) {
    EXPECT_EQ(gradient.device(), there);
    EXPECT_TRUE(is_same(gradient, tensor({100.0, 200.0})));
  }
  EXPECT_EQ(cube(x).device(), there);
  EXPECT_TRUE(is_same(cube(x), tensor({1.0, 8.0})));
  EXPECT_EQ(kernel_calls, 0);
}

TEST_F(RemoteDevices, RefuseAnOpThatHasOnlyANativeKernel) {
  const auto opaque = kernel_op("acme.opaque", [](Tensor x) { return x; }, [](KernelInputs, KernelOutputs) {});
  EXPECT_REFUSED(opaque(tensor(1.0).to(there)), "acme.opaque", to_string(there));
  EXPECT_EQ(usage(there).programs_received, 0);
}

TEST_F(RemoteDevices, GetEachProgramOnceAndKeepVariables) {
  const Variable total(zeros({100'000}));
  const auto add = jit([&](Tensor x) { total.assign(total.value() + x); });
  const Tensor one = tensor(1.0).to(there);
  add(one + one);
  const Tensor after_one_call = total.value();
  const Usage before = usage(there);
  for (int call = 1; call < 100; ++call) add(one + one);
  const Usage after = usage(there);
  EXPECT_EQ(after.programs_received, before.programs_received);
  EXPECT_LT(after.bytes_received - before.bytes_received, 10'000);
  EXPECT_EQ(after.tensors, 3);
  EXPECT_EQ(total.value().device(), there);
  EXPECT_TRUE(is_same(total.value(), full({100'000}, 200.0)));
  EXPECT_TRUE(is_same(after_one_call, full({100'000}, 2.0)));
}

TEST_F(RemoteDevices, GetWhatAFunctionOnlyReadsOnce) {
  const Variable weights(ones({100'000}));
  const Tensor offsets = ones({100'000});
  const auto apply = jit([&](Tensor x) { return sum(x * weights.value() + offsets); });
  const Tensor two = tensor(2.0).to(there);
  apply(two);
  const Usage before = usage(there);
  EXPECT_EQ(apply(two).item<float>(), 300'000);
  EXPECT_LT(usage(there).bytes_received - before.bytes_received, 1000);
}

TEST_F(RemoteDevices, RunReplicasOnOneWorkerOrAcrossSeveral) {
  const Worker second = local_worker();
  for (const Replicas& group : {Replicas(all), Replicas({all[1], connect(second.address()).front(), Device()})}) {
    const Variable weight(tensor(10.0));
    const auto step = jit([&](Tensor x) {
      weight.assign(weight.value() + all_sum(x));
      return x * weight.value();
    });
    const PerReplica<Tensor> x{tensor(1.0), tensor(2.0), tensor(3.0)};
    group.run(step, x);
    const PerReplica<Tensor> y = group.run(step, x);
    for (int replica = 0; replica < 3; ++replica) {
      EXPECT_EQ(y[replica].device(), group.devices()[replica]);
      EXPECT_EQ(y[replica].item<float>(), 22 * (replica + 1));
    }
  }
}

TEST_F(RemoteDevices, RunADatasetsMap) {
  const Tensor images = random::uniform(random::Generator(0), {8, 6, 6, 1});
  const auto shift = [&](const Tensor& batch) { return image::translate(batch.to(there), 1, 1); };
  std::vector<Tensor> batches;
  for (const Tensor& batch : data::from_tensors(images).batch(2).map(shift, 2).prefetch(2).iterate()) {
    EXPECT_EQ(batch.device(), there);
    batches.push_back(batch);
  }
  EXPECT_TRUE(is_close(concat(batches), image::translate(images, 1, 1)));
}

TEST_F(RemoteDevices, ServeManyCallersAtOnce) {
  const Variable a(tensor(0).to(there)), b(tensor(0).to(there));
  const auto count = jit([&] {
    a.assign(a.value() + 1);
    b.assign(b.value() + 1);
  });
  const auto gap = jit([&] { return a.value() - b.value(); });
  together(16, [&](int thread) {
    for (int i = 0; i < 100; ++i) {
      count();
      EXPECT_EQ((gap() + thread).item<int>(), thread);
    }
  });
  EXPECT_EQ(a.value().item<int>(), 1600);
}

TEST_F(RemoteDevices, CopyMemoryThatNobodyOwns) {
  std::vector<float> elements(10'000, 1);
  const Tensor x = wrap(elements.data(), {f32, {10'000}}).to(there);
  elements.assign(elements.size(), 2);
  EXPECT_EQ(sum(x).item<float>(), 10'000);
}

// PLAIT_STREAM_MB=2200 passes the 2 GB at which a single gRPC message would end.
TEST_F(RemoteDevices, StreamLargeTensors) {
  const char* megabytes = std::getenv("PLAIT_STREAM_MB");
  const Tensor x = arange((megabytes != nullptr ? std::stoll(megabytes) : 50) * 250'000 + 1, i32);
  const Tensor back = (x.to(there) + 1).to(Device());
  const auto mistakes = jit([](Tensor sent, Tensor returned) { return sum(returned != sent + 1); });
  EXPECT_EQ(mistakes(x, back).item<int>(), 0);
}

TEST(RemoteStack, ASmallOneServesAndCalls) {
  on_small_stacks([] {
    const Worker worker = local_worker();
    const Tensor x = ones({1000, 1000}).to(connect(worker.address(), {}).front());
    EXPECT_EQ(jit([](Tensor y) { return sum(y * 2); })(x + 1).item<int>(), 4'000'000);
  });
}

}  // namespace
}  // namespace plait::remote
