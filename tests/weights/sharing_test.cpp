// Programs share each value that they prepare alike from the same weights.

#include <gtest/gtest.h>

#include <vector>

#include "expectations.h"
#include "plait/nn/nn.h"
#include "plait/transforms/jit.h"
#include "runtime/prepared_weights.h"
#include "tensor/buffer.h"
#include "weights/support.h"

namespace plait {
namespace {

using ir::Op;

/// Returns its last arguments, so that a test sees the prepared buffers themselves.
class Echo final : public runtime::Executable {
 public:
  void run(runtime::Buffers arguments, runtime::BufferResults results, runtime::Donor* /*donor*/) const override {
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = runtime::Ref<runtime::Buffer>::share(arguments.last(results.size())[i]);
  }
  std::string describe() const override { return ""; }
};

/// Applies each op to the weights in the same place, as a preparation.
std::vector<Tensor> prepared(const std::vector<Op>& ops, const std::vector<Tensor>& weights) {
  ir::Builder builder;
  ir::Values values;
  runtime::SplitProgram split;
  std::vector<runtime::Buffer*> buffers;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    values.push_back(builder.add(ops[i], {builder.parameter(weights[i].type())}));
    split.weights.push_back(i);
    buffers.push_back(&detail::buffer_of(weights[i]));
  }
  split.prepare = builder.finish(values);
  std::vector<runtime::Ref<runtime::Buffer>> results(ops.size());
  with_preparation(std::make_shared<Echo>(), split, Device())->run(buffers, results, nullptr);
  std::vector<Tensor> tensors;
  for (const auto& result : results) tensors.push_back(detail::tensor_of(*result));
  return tensors;
}

bool is_one_buffer(const Tensor& a, const Tensor& b) { return &a.array() == &b.array(); }

TEST(SharedPreparation, NeedsTheSameComputationOnTheSameContents) {
  for (const std::int64_t size : {8, 1 << 19}) {
    const Tensor a = full({size}, 4.0), b = full({size}, 9.0), like_a = full({size}, 4.0);
    const std::vector<Tensor> first = prepared({Op::sqrt, Op::sqrt}, {a, b});
    const std::vector<Tensor> second = prepared({Op::neg, Op::sqrt, Op::sqrt, Op::sqrt}, {a, b, like_a, a});
    EXPECT_TRUE(is_same(second[0], -a));
    EXPECT_TRUE(is_one_buffer(second[1], first[1]));
    EXPECT_FALSE(is_one_buffer(second[2], first[0]));
    EXPECT_TRUE(is_same(second[2], first[0]));
    EXPECT_TRUE(is_one_buffer(second[3], first[0]));
  }
}

TEST(SharedPreparation, LastsUntilTheWeightsAreFreed) {
  Tensor a = full({8}, 4.0), b = full({8}, 9.0);
  const Tensor of_b = prepared({Op::sqrt, Op::sqrt}, {a, b})[1];
  prepared({Op::sqrt}, {b});
  a = Tensor();
  EXPECT_TRUE(is_one_buffer(prepared({Op::sqrt}, {b})[0], of_b));
  EXPECT_EQ(of_b.array().references(), 2);
  b = Tensor();
  EXPECT_EQ(of_b.array().references(), 1);
}

TEST(SharedPreparation, PacksOnlyTheLayerThatDiffers) {
  const Variable trunk(ones({640, 640})), policy(ones({640, 24})), value(full({640, 40}, 2.0));
  const auto head =
      jit([&](const Variable& last, const Tensor& x) { return matmul(matmul(x, trunk.value()), last.value()); });
  const Tensor x = ones({8, 640});
  const std::int64_t first = packing_steps([&] { head(policy, x); });
  const std::int64_t second = packing_steps([&] { EXPECT_TRUE(is_same(head(value, x), full({8, 40}, 819'200.0))); });
  EXPECT_GT(second, 0);
  EXPECT_LT(second, first);
}

// As in KataGo's networks: a wide stem, then a bottleneck around 3x3 convolutions.
TEST(SharedPreparation, ServesEveryBatchSize) {
  const random::Generator seed(0);
  const std::vector<nn::Conv2d> layers = {nn::Conv2d(22, 96, 3, seed, {.padding = 1}), nn::Conv2d(96, 48, 1, seed),
                                          nn::Conv2d(48, 48, 3, seed, {.padding = 1}), nn::Conv2d(48, 96, 1, seed)};
  const auto tower = jit([&](Tensor x) {
    for (const nn::Conv2d& layer : layers) x = nn::relu(layer(x));
    return x;
  });
  for (const std::int64_t batch : {1, 2, 5, 16, 64}) {
    EXPECT_EQ(packing_steps([&] { tower(ones({batch, 19, 19, 22})); }) > 0, batch == 1) << "at a batch of " << batch;
  }
}

}  // namespace
}  // namespace plait
