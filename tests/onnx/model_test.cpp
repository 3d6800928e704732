// An imported model as a Plait function: its ports, its weights, and the program that it traces to.

#include <plait/plait.h>

#include "expectations.h"
#include "onnx/models.h"
#include "test_device.h"
#include "together.h"

namespace plait::onnx {
namespace {

Tensor noise(const Shape& shape) {
  static const random::Generator seed(0);
  return random::normal(seed, shape);
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

Model affine() {
  return model_of("g (float[batch, 2] x) => (float[batch, 3] y) { y = Gemm <transB = 1> (x, w, b) }",
                  {{"w", tensor({{1.F, 2.F}, {3.F, 4.F}, {5.F, 6.F}})}, {"b", tensor({1.F, 0.F, -1.F})}});
}

TEST(OnnxModel, DescribesItself) {
  const Model model = affine();
  EXPECT_EQ(to_string(model.inputs().at(0)), "x: f32[batch, 2]");
  EXPECT_EQ(to_string(model.outputs().at(0)), "y: f32[batch, 3]");
  EXPECT_EQ(model.variables().size(), 2);
  EXPECT_EQ(model.variables().at("w").shape(), Shape({2, 3}));
  EXPECT_TRUE(model.unsupported_ops().empty());
}

TEST(OnnxModel, TracesOnceForEachSizeOfASymbolicAxis) {
  const Model model = affine();
  EXPECT_TRUE(is_same(model({tensor({{1.F, 1.F}, {0.F, 1.F}})})[0], tensor({{4.F, 7.F, 10.F}, {3.F, 4.F, 5.F}})));
  EXPECT_EQ(model.run({{"x", ones({5, 2})}}).at("y").shape(), Shape({5, 3}));
  model.variables().at("b").assign(zeros({3}));
  EXPECT_TRUE(is_same(model({zeros({2, 2})})[0], zeros({2, 3})));
  EXPECT_EQ(model.trace_count(), 2);
}

TEST(OnnxModel, RefusesWrongArguments) {
  const Model model = affine();
  EXPECT_REFUSED(model({}), "takes 1 inputs", "x: f32[batch, 2]", "got 0");
  EXPECT_REFUSED(model({ones({4, 3})}), "x: f32[batch, 2]", "got f32[4, 3]");
  EXPECT_REFUSED(model({ones({4, 2}, f64)}), "got f64[4, 2]");
  EXPECT_REFUSED(model.run({{"z", ones({4, 2})}}), "x: f32[batch, 2]", "got (z)");
  auto weights = model.variables();
  weights["b"] = Variable(ones({4}));
  EXPECT_REFUSED(model(weights, {ones({4, 2})}), "must have \"b\", a f32[3]");
  weights.erase("b");
  EXPECT_REFUSED(model(weights, {ones({4, 2})}), "has 2 weights, but got 1");
}

TEST(OnnxModel, IsFineTunedInACompiledStep) {
  const Model model = affine();
  const Tensor x = noise({32, 2});
  const nn::Sgd optimizer(model.variables(), 0.5);
  const auto step = jit([&] {
    auto [loss, gradients] = value_and_grad(model.variables(), [&] { return mean(square(model({x})[0] - 1)); });
    optimizer.update(model.variables(), gradients);
  });
  for (int i = 0; i < 200; ++i) step();
  EXPECT_TRUE(is_close(model.variables().at("w").value(), zeros({2, 3})));
  EXPECT_TRUE(is_close(model.variables().at("b").value(), ones({3})));
}

TEST(OnnxModel, RunsUnderGradVmapAndReplicas) {
  const Model model = affine();
  const auto forward = jit([&](Tensor x) { return model({x})[0]; });
  EXPECT_TRUE(is_same(grad([&](Tensor x) { return sum(forward(x)); })(ones({1, 2})),
                      tensor({{9.F, 12.F}, {9.F, 12.F}})[slice(0, 1)]));
  const Tensor x = noise({4, 2});
  EXPECT_TRUE(is_close(vmap(forward)(expand_dims(x, 1)), expand_dims(forward(x), 1)));
  EXPECT_TRUE(is_close(Replicas(cpu_devices(2)).run(forward, x)[1], forward(x)));
}

TEST(OnnxModel, IsCalledFromManyThreads) {
  const Model model = affine();
  together(8, [&](int i) { EXPECT_EQ(sum(model({full({1, 2}, i, f32)})[0]).item<int>(), 21 * i); });
  EXPECT_EQ(model.trace_count(), 1);
}

Model small_classifier() {
  return model_of(R"(g (float[batch, 3, 6, 6] x) => (float[batch, 5] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, filter)
    b = Relu(a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    d = Flatten(c)
    e = Gemm <transB = 1> (d, matrix)
    y = Softmax(e)
  })",
                  {{"filter", noise({4, 3, 3, 3}) / 5}, {"matrix", noise({5, 36}) / 6}});
}

TEST(OnnxModel, RunsAndIsDifferentiatedOnAPlugin) {
  const Model model = small_classifier();
  const Device plugin = plugin_devices().at(0);
  const Tensor x = noise({2, 3, 6, 6});
  const Tensor y = model({x.to(plugin)})[0];
  EXPECT_EQ(y.device(), plugin);
  EXPECT_TRUE(is_close(y, model({x})[0]));

  const auto slope = jit([&](Tensor images) {
    return grad(model.variables(), [&] { return sum(square(model({images})[0])); }).at("filter");
  });
  EXPECT_EQ(slope(x.to(plugin)).device(), plugin);
  EXPECT_TRUE(is_close(slope(x.to(plugin)), slope(x)));
}

TEST(OnnxModel, IsServedByAnEvaluator) {
  const Model model = small_classifier();
  const Tensor x = noise({8, 3, 6, 6});
  const Tensor expected = model({x})[0];
  const serve::Evaluator evaluator(model, model.variables(), std::vector{x[slice(0, 1)]});
  const auto expect_each_row = [&](const Tensor& wanted) {
    together(8,
             [&](int i) { EXPECT_TRUE(is_close(evaluator({x[slice(i, i + 1)]}).output[0], wanted[slice(i, i + 1)])); });
  };
  expect_each_row(expected);
  model.variables().at("matrix").assign(zeros({36, 5}));
  expect_each_row(expected);
  evaluator.publish(model.variables());
  expect_each_row(full({8, 5}, 0.2));
}

TEST(OnnxModel, IsRefusedByAnEvaluatorIfItMixesRowsButNotForDynamicQuantization) {
  const Model mixing = model_of("g (x) => (y) { y = Softmax <axis = 0> (x) }");
  EXPECT_REFUSED(serve::Evaluator(mixing, mixing.variables(), std::vector{zeros({1, 2})}), "mixes rows");
  const Model quantized = model_of(R"(g (x) => (y) <int8[2, 1] m = {3, -5}> {
    a, scale, zero = DynamicQuantizeLinear(x) b = MatMulInteger(a, m, zero) c = Cast <to = 1> (b) y = Mul(c, scale)
  })");
  const serve::Evaluator evaluator(quantized, quantized.variables(), std::vector{zeros({1, 2})});
  EXPECT_TRUE(is_close(evaluator({ones({1, 2})}).output[0], full({1, 1}, -2.0), 1e-3));
}

TEST(OnnxModel, WorksOutShapesWhileTracing) {
  const Model model = model_of(R"(g (float[n, m, 2] x) => (y) <int64[1] zero = {0}, int64[1] rest = {-1}> {
    shape = Shape(x)
    rows = Gather(shape, zero)
    wanted = Concat <axis = 0> (rest, rows)
    y = Reshape(x, wanted)
  })");
  EXPECT_FALSE(model.inputs()[0].is_static);
  EXPECT_EQ(model({ones({3, 5, 2})})[0].shape(), Shape({10, 3}));
  EXPECT_EQ(occurrences(model.program({ones({3, 5, 2})}), "i64"), 0);
}

TEST(OnnxModel, TakesInputsThatGiveShapesAsStaticArguments) {
  const Model model =
      model_of("g (float[6] x, int64[n] half) => (y) { shape = Add(half, half) y = Reshape(x, shape) }");
  EXPECT_FALSE(model.inputs()[0].is_static);
  EXPECT_TRUE(model.inputs()[1].is_static);
  const Model sums = model_of("g (x, axes) => (y) { y = ReduceSum <keepdims = 0> (x, axes) }");
  for (const int axis : {0, 1, 0})
    EXPECT_TRUE(is_same(sums({ones({2, 3}), tensor({axis}, i64)})[0], sum(ones({2, 3}), axis)));
  EXPECT_EQ(sums.trace_count(), 2);
  EXPECT_REFUSED(jit([&](Tensor axes) { return sums({ones({2, 3}), axes}); })(tensor({0}, i64)), "ReduceSum",
                 "\"axes\"", "cannot be traced");
  EXPECT_REFUSED(output_of("y = NonZero(a)", {ones({1000})}), "NonZero", "at most 256");
}

TEST(OnnxModel, KeepsFloatsThatDecideShapesAsConstants) {
  const Model model = model_of(R"(g (x) => (y) { y = Resize(x, "", scales) })", {{"scales", tensor({2.F})}});
  EXPECT_TRUE(model.variables().empty());
  EXPECT_TRUE(is_same(model({tensor({1.F, 2.F})})[0], tensor({1.F, 1.F, 2.F, 2.F})));
}

TEST(OnnxModel, ListsTheOpsThatItLacks) {
  const Model model = model_of("g (x) => (y) { a = local.Mystery(x) b = Det(a) c = Cast <to = 8> (b) y = Relu(x) }");
  EXPECT_EQ(model.unsupported_ops(), std::vector<std::string>({"Cast with STRING", "Det", "local.Mystery"}));
  EXPECT_REFUSED(model({ones({2, 2})}), "does not support Cast with STRING, Det, local.Mystery");
}

TEST(OnnxModel, NamesTheNodeThatFails) {
  EXPECT_REFUSED(output_of("[head] y = MatMul(a, a)", {ones({2, 3})}), "model.onnx", "MatMul \"head\"", "[2, 3]");
}

TEST(OnnxModel, ExpandsFunctionsOfTheFileAndOfTheStandard) {
  const Model model = model_of(R"(g (x) => (y) { y = local.Squash <slope = 0.5> (x) }
    <domain: "local", opset_import: ["" : 18]>
    Squash <slope> (v) => (w) { u = LeakyRelu <alpha: float = @slope> (v) w = Softsign(u) })");
  EXPECT_TRUE(is_close(model({tensor({-2.F, 3.F})})[0], tensor({-0.5F, 0.75F})));
}

TEST(OnnxModel, GivesAFunctionItsDefaultAttributes) {
  const Model model = model_of(R"(g (x) => (y) { y = local.Leak (x) }
    <domain: "local", opset_import: ["" : 18]>
    Leak <slope: float = 0.25> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) })");
  EXPECT_TRUE(is_close(model({tensor({-2.F, 3.F})})[0], tensor({-0.5F, 3.F})));
}

TEST(OnnxModel, KeepsAConvolutionalNetworkChannelsLast) {
  const Tensor first = noise({3, 3, 2, 4}), second = noise({1, 1, 8, 5}), scale = noise({4}), shift = noise({4});
  const auto stored = [](const Tensor& filter) { return permute_dims(filter, {3, 2, 0, 1}); };
  const Model model = model_of(R"(g (x) => (y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, first)
    b = BatchNormalization <epsilon = 1.0> (a, scale, shift, centre, variance)
    c = Relu(b)
    d = GlobalAveragePool(c)
    e = Mul(d, c)
    f = Add(e, offset)
    g = Concat <axis = 1> (f, a)
    h = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (g)
    i = Conv(h, second)
    y = ReduceMean <axes = [2, 3], keepdims = 0> (i)
  })",
                               {{"first", stored(first)},
                                {"second", stored(second)},
                                {"scale", scale},
                                {"shift", shift},
                                {"centre", ones({4})},
                                {"variance", full({4}, 3.0)},
                                {"offset", reshape(shift, {4, 1, 1})}},
                               17);
  EXPECT_TRUE(is_same(model.variables().at("first").value(), first));
  EXPECT_TRUE(model.variables().at("scale").trainable());
  EXPECT_FALSE(model.variables().at("variance").trainable());

  const Tensor x = noise({2, 6, 4, 2});
  const Tensor a = conv(x, first, {.padding = 1});
  const Tensor c = nn::relu((a - 1) / 2 * scale + shift);
  const Tensor expected =
      mean(conv(max_pool(concat({mean(c, {1, 2}, keepdims) * c + shift, a}, -1), 2), second), {1, 2});
  EXPECT_TRUE(is_close(model({moveaxis(x, -1, 1)})[0], expected, 1e-4));
  // One for the input, and one that only renames the offset's axes of size 1.
  EXPECT_EQ(occurrences(model.program({moveaxis(x, -1, 1)}), "transpose"), 2);
}

/// Checks that the model of `graph` calls `function` or does not, and what it gives.
void expect_idiom(const std::string& graph, const std::vector<Tensor>& inputs, const std::string& function, bool used,
                  const Tensor& expected) {
  const Model model = model_of(graph, {}, 13);
  EXPECT_EQ(occurrences(model.program(inputs), function) > 0, used) << graph;
  EXPECT_TRUE(is_close(model(inputs)[0], expected)) << graph;
}

TEST(OnnxIdioms, RecognizesGelu) {
  const Tensor x = noise({3, 8});
  const auto graph = [](const std::string& root, const std::string& end) {
    return "g (x) => (y) <float root = {" + root + "}, float one = {1}, float half = {0.5}> {" +
           "a = Div(x, root) b = Erf(a) c = Add(b, one)" + end + "}";
  };
  expect_idiom(graph("1.41421356", " d = Mul(x, c) y = Mul(d, half)"), {x}, "nn.gelu", true, nn::gelu(x));
  expect_idiom(graph("1.41421356", " d = Mul(half, c) y = Mul(x, d)"), {x}, "nn.gelu", true, nn::gelu(x));
  expect_idiom(graph("1.4", " d = Mul(x, c) y = Mul(d, half)"), {x}, "nn.gelu", false, x * (erf(x / 1.4) + 1) / 2);
  expect_idiom(R"(g (x) => (y)
      <float three = {3}, float small = {0.044715}, float root = {0.79788456}, float one = {1}, float half = {0.5}> {
    a = Pow(x, three) b = Mul(a, small) c = Add(x, b) d = Mul(c, root) e = Tanh(d) f = Add(e, one)
    g = Mul(x, half) y = Mul(g, f)
  })",
               {x}, "nn.gelu_tanh", true, nn::gelu_tanh(x));
}

TEST(OnnxIdioms, RecognizesLayerNormOverTheLastAxisOnly) {
  const Tensor x = noise({4, 4}), w = noise({4}), b = noise({4});
  for (const int axis : {0, 1}) {
    const std::string average = detail::text("ReduceMean <axes = [", axis, "]>");
    expect_idiom("g (x, w, b) => (y) <float two = {2}, float epsilon = {0.25}> { m = " + average +
                     "(x) d = Sub(x, m) s = Pow(d, two) v = " + average +
                     "(s) e = Add(v, epsilon) r = Sqrt(e) n = Div(d, r) p = Mul(n, w) y = Add(p, b) }",
                 {x, w, b}, "nn.layer_norm", axis == 1,
                 (x - mean(x, axis, keepdims)) / sqrt(var(x, axis, keepdims) + 0.25) * w + b);
  }
}

TEST(OnnxIdioms, RecognizesAttentionWithAnyScale) {
  const Tensor q = noise({2, 5, 4}), k = noise({2, 5, 4}), v = noise({2, 5, 3}), mask = noise({5});
  for (const int axis : {1, 2}) {
    expect_idiom(detail::text(R"(g (q, k, v, mask) => (y) <float three = {3}> {
      t = Transpose <perm = [0, 2, 1]> (k) u = Mul(t, three) s = MatMul(q, u) d = Div(s, three) e = Div(d, three)
      m = Add(mask, e) p = Softmax <axis = )",
                              axis, "> (m) y = MatMul(p, v) }"),
                 {q, k, v, mask}, "nn.attention", axis == 2,
                 matmul(softmax(matmul(q, matrix_transpose(k)) / 3 + mask, axis), v));
  }
}

TEST(Eagerly, GivesValuesWhileTracing) {
  const auto ramp = jit([](Tensor x) {
    int count = 0;
    eagerly([&] { count = sum(tensor({1, 2})).item<int>(); });
    return x + arange(count);
  });
  EXPECT_TRUE(is_same(ramp(1), tensor({1, 2, 3})));
}

}  // namespace
}  // namespace plait::onnx
