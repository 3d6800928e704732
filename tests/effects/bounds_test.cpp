// Indices that are out of range.

#include "support.h"

namespace plait {
namespace {

ON_EACH_BACK_END(Bounds);

TEST_P(Bounds, AreCheckedByEveryOp) {
  using Use = Tensor (*)(Tensor, Tensor);
  const std::pair<std::string_view, Use> uses[] = {
      {"index:", [](Tensor x, Tensor i) { return x[{slice(), i}]; }},
      {"take:", [](Tensor x, Tensor i) { return take(x, i, 1); }},
      {"take_along_axis:", [](Tensor x, Tensor i) { return take_along_axis(x, expand_dims(i, 1)); }},
      {"gather:", [](Tensor x, Tensor i) { return gather(x, {zeros_like(i), i}); }},
      {"scatter:", [](Tensor x, Tensor i) { return scatter(x, {i}, 1, 1); }},
      {"index_update:", [](Tensor x, Tensor i) { return index_update(x, {0, i}, 1, Combine::add); }},
      {"dynamic_slice:", [](Tensor x, Tensor i) { return x[{0, dynamic_slice(i[1], 1)}]; }},
  };
  const Tensor x = ones({2, 3}).to(all[0]);
  for (const auto& [op, use] : uses) {
    const auto compiled = jit(use);
    EXPECT_TRUE(is_same(compiled(x, on({0, 2})), use(x, on({0, 2}))));
    for (const int index : {3, -4, 999999}) {
      const std::string shown = detail::text("index ", index, " ");
      EXPECT_REFUSED(use(x, on({0, index})), op, shown, "axis 1, of size 3");
      EXPECT_REFUSED(compiled(x, on({0, index})), op, shown, "axis 1, of size 3");
    }
  }
}

TEST_P(Bounds, OfManyLookupsFailInOrderAndCommitNothing) {
  const Variable table(on({10, 20, 30}));
  const auto f = jit([&](Tensor ids) {
    for (int i = 0; i < 6; ++i) table.assign(table.value() + sum(table.value()[ids[slice(i, i + 1 + i % 2)]]) * 0 + 1);
    debug_print("after");
    check(ids[0] == 0, "last");
  });
  EXPECT_EQ(output_of([&] { f(on({0, 1, 2, 0, 1, 2, 0})); }), "after\n");
  EXPECT_TRUE(output_of([&] { f(on({1, 1, 2, 7, 1, 2, 9})); }).starts_with("error: "));
  EXPECT_REFUSED(f(on({1, 1, 2, 7, 1, 2, 9})), "index 7");
  EXPECT_REFUSED(f(on({1, 1, 2, 0, 1, 2, 9})), "index 9");
  EXPECT_TRUE(is_same(table.value(), tensor({16, 26, 36})));
}

TEST_P(Bounds, AreCheckedByLayersAndLosses) {
  const nn::Embedding embedding(5, 2, random::Generator(0));
  EXPECT_REFUSED(jit([&](Tensor ids) { return embedding(ids); })(on({1, 999999})), "Embedding", "999999", "size 5");
  EXPECT_REFUSED(embedding(on({-1})), "Embedding", "-1");
  EXPECT_TRUE(is_same(embedding(on({-1}), OutOfRange::zero), zeros({1, 2})));
  EXPECT_REFUSED(one_hot(on({0, 3}), 3), "one_hot", "index 3", "size 3");

  const Tensor logits = zeros({2, 3}), labels = on({0, 3});
  EXPECT_REFUSED(nn::cross_entropy(logits, labels), "cross_entropy", "label 3", "3 classes");
  EXPECT_REFUSED(nn::Accuracy().update(logits, labels), "Accuracy", "label 3");
  EXPECT_TRUE(is_close(nn::cross_entropy(logits, labels, {.weights = labels < 3}), tensor(std::log(3.0))));
}

TEST_P(Bounds, OfSamplersAreCheckedInTensorsToo) {
  const random::Generator generator(0);
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const auto draw = jit([&](Tensor logits) { return random::categorical(generator, logits); });
  EXPECT_REFUSED(draw(on({0.0, nan, 1.0})), "categorical", "nan");
  EXPECT_REFUSED(draw(log(on({0.0, 0.0, 0.0}))), "categorical", "-inf");
  EXPECT_REFUSED(random::bernoulli(generator, {2}, on({0.5, 1.5})), "bernoulli", "1.5");
  EXPECT_REFUSED(random::uniform(generator, {2}, on(2.0), 1), "uniform", "2 and 1");
  EXPECT_REFUSED(random::integers(generator, {2}, 0, on(0)), "integers", "from 0 up to but not including 0");
  EXPECT_REFUSED(random::integers(generator, {2}, 0, on(300), u8), "integers", "u8", "300");
  EXPECT_REFUSED(random::gamma(generator, on({1.0, -2.0})), "gamma", "-2");
  EXPECT_REFUSED(random::dirichlet(generator, on({0.0, 0.0})), "dirichlet", "above 0");
}

TEST_P(Bounds, HoldForEveryIntegerDType) {
  for (const DType dtype : {i8, u8, i16, u16, i32, u32, i64, u64}) {
    const Tensor largest = full({}, Scalar::highest(dtype), dtype).to(all[0]);
    EXPECT_REFUSED(take(arange(100), largest), to_string(Scalar::highest(dtype)), "size 100");
    EXPECT_EQ(take(arange(70000), full({}, 127, dtype).to(all[0])).item<int>(), 127);
    EXPECT_REFUSED(take(zeros({0}), zeros({}, dtype).to(all[0])), "index 0", "size 0");
  }
  EXPECT_EQ(take(arange(300), tensor(-128, i8).to(all[0])).item<int>(), 172);
  EXPECT_REFUSED(take(arange(3), on(std::int64_t{1} << 32)), "4294967296");
  EXPECT_REFUSED(gather(arange(3), {on(-1)}), "index -1");
  EXPECT_EQ(take(zeros({0}), zeros({0}, i32).to(all[0])).size(), 0);
}

TEST_P(Bounds, GiveZerosClampOrDropWhenAskedByName) {
  const Tensor x = on({10, 20, 30}), i = on({-9, -1, 5});
  EXPECT_TRUE(is_same(take(x, i, 0, OutOfRange::zero), tensor({0, 30, 0})));
  EXPECT_TRUE(is_same(subscript(x, {i}, OutOfRange::clamp), tensor({10, 30, 30})));
  EXPECT_TRUE(is_same(take_along_axis(x, i, 0, OutOfRange::clamp), tensor({10, 30, 30})));
  EXPECT_TRUE(is_same(gather(x, {i}, 0, OutOfRange::clamp), tensor({10, 10, 30})));
  EXPECT_TRUE(is_same(index_update(x, {i}, 1, Combine::add, OutOfRange::drop), tensor({10, 20, 31})));
  EXPECT_TRUE(is_same(scatter(x, {i}, 1, 0, Combine::add, OutOfRange::clamp), tensor({12, 20, 31})));
  EXPECT_TRUE(is_same(subscript(x, {dynamic_slice(on(2), 2)}, OutOfRange::clamp), tensor({20, 30})));

  EXPECT_REFUSED(x[dynamic_slice(on(2), 2)], "2 elements from the index 2", "size 3");
  EXPECT_REFUSED(take(x, i, 0, OutOfRange::drop), "take", "OutOfRange::zero");
  EXPECT_REFUSED(scatter(x, {i}, 1, 0, Combine::add, OutOfRange::zero), "scatter", "OutOfRange::drop");
}

}  // namespace
}  // namespace plait
