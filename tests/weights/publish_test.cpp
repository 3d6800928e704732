// An evaluator packs new weights before it serves them.

#include <gtest/gtest.h>

#include <array>

#include "expectations.h"
#include "plait/serve/evaluator.h"
#include "plait/transforms/jit.h"
#include "together.h"
#include "weights/support.h"

namespace plait {
namespace {

using Model = std::array<Variable, 2>;

Model filled(double first, double second) {
  return {Variable(full({512, 512}, first)), Variable(full({512, 8}, second))};
}

auto compiled_forward() {
  return jit([](const Model& model, const Tensor& x) { return matmul(matmul(x, model[0].value()), model[1].value()); });
}

void expect_no_packing_in_requests(const auto& evaluator) {
  evaluator.warm_up();
  for (const double scale : {2.0, 3.0}) {
    evaluator.publish(filled(7, 7));  // No request comes between the two.
    EXPECT_GT(packing_steps([&] { evaluator.publish(filled(scale, 0.5)); }), 0);
    for (const std::int64_t rows : {1, 2, 8}) {
      const auto ask = [&] {
        EXPECT_TRUE(is_same(evaluator(ones({rows, 512})).output, full({rows, 8}, scale * 512 * 256)));
      };
      EXPECT_EQ(packing_steps(ask), 0) << "with " << rows << " rows";
    }
  }
}

TEST(Publish, PacksForEverySizeOfBatch) {
  expect_no_packing_in_requests(serve::Evaluator(compiled_forward(), filled(1, 1), ones({1, 512}), {.max_batch = 8}));
}

TEST(Publish, PacksForCallsWithinAPlainFunctionAndDoesNotCallIt) {
  const Tensor mask = ones({512, 8});
  const auto masked = jit([&](const Model& model, const Tensor& x) {
    return matmul(matmul(x, model[0].value()), model[1].value() * mask);
  });
  int calls = 0;
  const auto counting = [&](const Model& model, const Tensor& x) { return ++calls, masked(model, x); };
  const serve::Evaluator evaluator(counting, filled(1, 1), ones({1, 512}), {.max_batch = 8});
  expect_no_packing_in_requests(evaluator);
  const int before = calls;
  evaluator.publish(filled(1, 1));
  EXPECT_EQ(calls, before);
}

TEST(Publish, PacksOnlyWhatHasChanged) {
  const Model model = filled(1, 1);
  const serve::Evaluator evaluator(compiled_forward(), model, ones({1, 512}), {.batch_sizes = {8}});
  evaluator.warm_up();
  EXPECT_EQ(packing_steps([&] { evaluator.publish(model); }), 0);
  model[1].assign(full({512, 8}, 2.0));
  const std::int64_t for_the_head = packing_steps([&] { evaluator.publish(model); });
  EXPECT_GT(for_the_head, 0);
  EXPECT_LT(for_the_head, packing_steps([&] { evaluator.publish(filled(1, 1)); }));
}

TEST(Publish, KeepsNothingOfTheOldVersion) {
  std::weak_ptr<const void> memory;
  const serve::Evaluator evaluator(compiled_forward(), filled(1, 1), ones({1, 512}), {.max_batch = 8});
  evaluator.publish({Variable(watched_matrix(512, 1, memory)), Variable(ones({512, 8}))});
  evaluator.warm_up();
  EXPECT_FALSE(memory.expired());
  evaluator.publish(filled(2, 2));
  EXPECT_TRUE(memory.expired());
}

TEST(PublishingThreads, ServeWholeVersionsMeanwhile) {
  const serve::Evaluator evaluator(compiled_forward(), filled(1, 1), ones({1, 512}), {.max_batch = 4});
  together(6, [&](int thread) {
    for (int i = 0; i < 20; ++i) {
      if (thread < 2) evaluator.publish(filled(1 << i, 1.0 / (1 << i)));
      ASSERT_TRUE(is_same(evaluator(ones({1, 512})).output, full({1, 8}, 512.0 * 512)));
    }
  });
  EXPECT_EQ(evaluator.version(), 40);
}

}  // namespace
}  // namespace plait
