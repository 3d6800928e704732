// Epilogues, and the bodies of fused ops.

#include <string>

#include "backends/cpu/graph/graph_passes.h"
#include "expectations.h"
#include "ir/parse.h"
#include "plait/plait.h"
#include "tensor/emit.h"

namespace plait {
namespace {

std::size_t count_of(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// Checks the result against `f64`, and that each step is a matmul or a convolution, so many with an epilogue.
template <class F>
void expect_epilogues(const F& function, const Tensor& x, std::size_t epilogues) {
  const auto compiled = jit(function);
  EXPECT_TRUE(is_close(compiled(x), astype(function(astype(x, f64)), f32), 2e-4));
  const std::string plan = compiled.optimized_program(x);
  EXPECT_EQ(count_of(plan, "= epilogue of"), epilogues) << plan;
  EXPECT_EQ(count_of(plan, "= kernel of"), 0) << plan;
}

TEST(Epilogues, TakeMasksPreactivationNormsAndMish) {
  const random::Generator seed(0);
  const nn::Conv2d stem(8, 48, 3, seed, {.padding = 1}), first(48, 48, 3, seed, {.padding = 1}),
      second(48, 48, 1, seed);
  const nn::BatchNorm norm(48);
  const Tensor mask = astype(random::uniform(seed, {1, 11, 11, 1}) < 0.8, f32);
  const auto activate = [&](const Tensor& x) { return nn::mish(norm(x, nn::infer) * mask); };
  const auto block = [&](const Tensor& x) {
    const Tensor trunk = stem(x);
    return activate(trunk + second(activate(first(activate(trunk)))));
  };
  expect_epilogues(block, random::normal(seed, {1, 11, 11, 8}), 3);
}

TEST(Epilogues, TakeGates) {
  const random::Generator seed(1);
  const nn::Dense gate(40, 100, seed, {.bias = false}), up(40, 100, seed, {.bias = false}), down(100, 40, seed);
  expect_epilogues([&](const Tensor& x) { return x + down(nn::silu(gate(x)) * up(x)); },
                   random::normal(seed, {1, 300, 40}), 2);
}

TEST(Epilogues, FollowMatmulsOfActivations) {
  const Tensor x = random::normal(random::Generator(2), {1, 130, 70}) * 0.2;
  expect_epilogues([](const Tensor& y) { return tanh(matmul(y, matrix_transpose(y))); }, x, 1);
}

TEST(Epilogues, LeaveTheInputOfTheirOwnMatmulAlone) {
  const random::Generator seed(3);
  const nn::Conv2d layer(64, 64, 3, seed, {.padding = 1});
  const auto steps = [&](Tensor x) {
    for (int i = 0; i < 3; ++i) x = tanh(x + layer(x));
    return x;
  };
  expect_epilogues(steps, random::normal(seed, {1, 30, 30, 64}), 3);
}

TEST(FusedOps, HaveBodiesThatComputeThem) {
  const random::Generator seed(4);
  const auto network = [](const std::vector<Tensor>& x) {
    const Tensor y = conv(conv(x[3], x[0], {.padding = 1}), x[1], {.groups = 8});
    const Tensor heads = swapaxes(reshape(matmul(y, x[2]), {1, 144, 2, 10}), 1, 2);
    const auto attend = [](const Tensor& h) { return swapaxes(nn::attention(h, h, h, {.causal = true}), 1, 2); };
    return attend(heads) + swapaxes(grad([&](const Tensor& h) { return sum(sin(attend(h))); })(heads), 1, 2);
  };
  const std::vector x = {random::normal(seed, {3, 3, 40, 32}) * 0.05, random::normal(seed, {1, 1, 4, 32}) * 0.5,
                         random::normal(seed, {32, 20}) * 0.1, random::normal(seed, {1, 12, 12, 40})};
  const ir::ProgramPtr optimized = cpu::optimize(*ir::parse(jit(network).program(x)), {true, true, true, false});
  std::string names;
  const ir::ProgramPtr bodies =
      passes::rewrite(*optimized, [&](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
        if (family(operation.op) != ir::Family::fused) return builder.add_all(operation, std::move(operands));
        names += detail::text(operation.op, " ");
        return builder.splice(*passes::inline_calls(*operation.regions[0]), operands);
      });
  EXPECT_EQ(names, "winograd_filter winograd_conv packed_conv packed_conv attention attention_grad ");
  EXPECT_TRUE(is_close(detail::evaluate(*bodies, x)[0], jit(network)(x), 1e-4));
}

}  // namespace
}  // namespace plait
