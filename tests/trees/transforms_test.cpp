// Transforms take trees with pointers, and never write through one into the original.

#include <memory>

#include "plait/plait.h"
#include "trees/models.h"

namespace plait {
namespace {

/// It has no copy constructor and no default one.
class Network {
 public:
  explicit Network(std::uint64_t seed) : layer(std::make_unique<nn::Dense>(2, 2, random::Generator(seed))) {}

  std::unique_ptr<nn::Dense> layer;
  std::shared_ptr<const Tensor> offset = std::make_shared<Tensor>(ones({2}));
  PLAIT_FIELDS(layer, offset);

  Tensor operator()(const Tensor& x) const { return (*layer)(x) + *offset; }
};

struct Point {
  std::unique_ptr<Tensor> x;
  std::shared_ptr<Tensor> y;
  PLAIT_FIELDS(x, y);
};
Point point(const Tensor& x, const Tensor& y) { return {std::make_unique<Tensor>(x), std::make_shared<Tensor>(y)}; }

class TreeTransforms : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_TRUE(is_same(*network.offset, ones({2})));
    EXPECT_TRUE(is_same(*start.y, tensor({3.0, 4.0})));
  }

  const Network network{0};
  const Point start = point(tensor({1.0, 2.0}), tensor({3.0, 4.0}));
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 4.0}});
};

TEST_F(TreeTransforms, OneTraceServesEveryModel) {
  const auto f = jit([](const Network& model, const Tensor& input) { return model(input); });
  const Network other(1);
  EXPECT_TRUE(is_close(f(network, x), network(x)));
  EXPECT_TRUE(is_close(f(other, x), other(x)));
  EXPECT_EQ(f.trace_count(), 1);
}

TEST_F(TreeTransforms, EachResultIsItsOwn) {
  const auto swap = jit([](const Point& p) { return point(*p.y, *p.x); });
  const Point once = swap(start), twice = swap(once);
  EXPECT_TRUE(is_same(*once.y, *start.x));
  EXPECT_TRUE(is_same(*twice.y, *start.y));
}

TEST_F(TreeTransforms, MappingCopiesWhatPointersLeadTo) {
  const auto doubled = [](const Tensor& each) { return each * 2; };
  const Network mapped = map_tensors(network, doubled);
  EXPECT_TRUE(is_same(*mapped.offset, full({2}, 2.0)));
  EXPECT_EQ(mapped.layer->weight.id(), network.layer->weight.id());
  EXPECT_TRUE(is_same(*with_tensors(start, std::vector{x, x}).y, x));

  const auto [first, second] = map_tensors(std::pair(start.y, start.y), doubled);
  EXPECT_TRUE(is_same(*first, tensor({6.0, 8.0})));
  EXPECT_TRUE(is_same(*second, tensor({6.0, 8.0})));
}

TEST_F(TreeTransforms, AConstFieldIsMappedAndTracedToo) {
  struct Fixed {
    const Tensor table;
    const nn::Dense layer;
    PLAIT_FIELDS(table, layer);
  };
  const auto f = jit([](const Fixed& fixed) { return fixed.table + 1; });
  EXPECT_TRUE(is_same(f(Fixed{x, {}}), x + 1));
  EXPECT_TRUE(is_same(f(Fixed{-x, {}}), 1 - x));
  EXPECT_EQ(nn::mixed_precision(Fixed{x, *network.layer}, bf16).layer(x).dtype(), bf16);
}

TEST_F(TreeTransforms, TwoTreesAreMappedByPath) {
  const Point sums = map_tensors(start, start, [](const Tensor& a, const Tensor& b) { return a + 10 * b; });
  EXPECT_TRUE(is_same(*sums.y, tensor({33.0, 44.0})));
  const auto difference = [](const Tensor& a, const Tensor& b) { return a - b; };
  const NamedTensors named = {{"y", tensor(1.0)}, {"x", tensor(2.0)}};
  EXPECT_TRUE(is_same(*map_tensors(start, named, difference).y, tensor({2.0, 3.0})));
  EXPECT_REFUSED(map_tensors(named, NamedTensors{{"x", x}}, difference), "only the first has \"y\"");
  EXPECT_REFUSED(map_tensors(std::vector{x}, std::vector{x, x}, difference), "only the second has \"1\"");
}

TEST_F(TreeTransforms, MixedPrecisionLeavesTheOriginal) {
  EXPECT_EQ((*nn::mixed_precision(network, bf16).layer)(x).dtype(), bf16);
  const auto layer = std::make_shared<nn::Dense>(*network.layer);
  const auto [first, second] = nn::mixed_precision(std::pair(layer, layer), bf16);
  EXPECT_EQ(first, second);
  EXPECT_EQ((*first)(x).dtype(), bf16);
  EXPECT_EQ((*layer)(x).dtype(), f32);
}

TEST_F(TreeTransforms, DerivativesAreTreesLikeTheirArguments) {
  const auto dot = [](const Point& p) { return sum(*p.x * *p.y); };
  EXPECT_TRUE(is_same(*grad(dot)(start).y, *start.x));
  EXPECT_TRUE(is_same(*vjp(dot, start).second(tensor(1.0)).x, *start.y));
  EXPECT_TRUE(is_same(jvp(dot, start, start).second, tensor(22.0)));
}

TEST_F(TreeTransforms, LoopsAndMapsTakePointersAndReferences) {
  const auto product = [](const Point& p) { return *p.x * *p.y; };
  EXPECT_TRUE(is_same(vmap(product)(start), tensor({3.0, 8.0})));
  EXPECT_TRUE(is_same(custom_op("test.product", product)(start), tensor({3.0, 8.0})));
  const auto grow = [](const Point& p) { return point(*p.x + *p.y, *p.y); };
  EXPECT_TRUE(is_same(*scan(grow, start, 2).x, tensor({7.0, 10.0})));
  EXPECT_TRUE(is_same(*while_loop([](const Point& p) { return sum(*p.x) < 9; }, grow, start).x, tensor({4.0, 6.0})));

  Tensor a = *start.x, b = *start.y;
  const auto add = [](const Tensor& total, const auto& row) { return total + std::get<0>(row) * std::get<1>(row); };
  EXPECT_EQ(scan(add, 0.0, std::tie(a, b)).item<float>(), 11);
  EXPECT_TRUE(is_same(jit(add)(tensor(0.0), std::tie(a, b)), tensor({3.0, 8.0})));
  EXPECT_TRUE(is_same(a, *start.x));
}

TEST_F(TreeTransforms, ReplicasTakeThem) {
  const auto f = jit([](const Network& model, const Tensor& input) { return model(input); });
  const Replicas group(cpu_devices(2));
  EXPECT_TRUE(is_close(group.run(f, network, x)[1], network(x)));
  EXPECT_TRUE(is_close(data_parallel(f, group)(shared(Network(0)), x), network(x)));
}

TEST_F(TreeTransforms, DatasetsAndSignaturesTakeThem) {
  const auto rows = data::from_tensors(point(*start.x, *start.y)).batch(1).iterate();
  const Point first = *rows.next(), second = *rows.next();
  EXPECT_TRUE(is_same(*first.y, tensor({3.0})));
  EXPECT_TRUE(is_same(*second.y, tensor({4.0})));
  EXPECT_EQ(Signature([](const Point& p) { return *p.x + *p.y; }, start).inputs(), (Paths{"x", "y"}));
}

TEST_F(TreeTransforms, AnEvaluatorServesACopy) {
  const auto f = jit([](const Network& model, const Tensor& input) { return model(input); });
  const std::uint64_t id = network.layer->weight.id();
  const Tensor before = network(x);
  const serve::Evaluator evaluator(f, network, x);
  EXPECT_EQ(network.layer->weight.id(), id);
  network.layer->bias.assign(ones({2}));
  EXPECT_TRUE(is_close(evaluator(x).output, before));
  evaluator.publish(network);
  EXPECT_TRUE(is_close(evaluator(x).output, before + 1));
}

TEST(Temporaries, TheirPartsOutliveThem) {
  // The next tensor would take the memory of a freed one.
  const auto sizes_of = [](const auto& make) {
    std::vector<std::int64_t> sizes;
    for (const std::int64_t size : make().shape()) sizes.push_back(size + ones({1, 1}).size());
    for (const std::int64_t size : make().type().shape) sizes.push_back(size + ones({1, 1}).size());
    return sizes;
  };
  const std::vector<std::int64_t> expected = {3, 4, 3, 4};
  EXPECT_EQ(sizes_of([] { return ones({2, 3}); }), expected);
  EXPECT_EQ(sizes_of([] { return Variable(ones({2, 3})); }), expected);
  static_assert(std::same_as<decltype(PerReplica<Tensor>()[0]), Tensor>);
  static_assert(std::same_as<decltype(Replicas(cpu_devices(1)).devices()), std::vector<Device>>);
}

TEST(Conversions, AnArgumentMustFitItsParameter) {
  const auto f = jit(
      [](int count, float scale, std::optional<unsigned> limit) { return tensor(count * scale) + limit.value_or(0); });
  EXPECT_EQ(f(std::size_t{3}, 0.5, 1).item<float>(), 2.5);
  EXPECT_REFUSED(f(std::int64_t{1} << 32, 1, none), "4294967296", "i32");
  EXPECT_REFUSED(f(1, 1e300, none), "too large");
  EXPECT_REFUSED(f(1, 1, -1), "-1", "u32");
  EXPECT_REFUSED(jit([](bool) {})(2), "2", "bool");
}

}  // namespace
}  // namespace plait
