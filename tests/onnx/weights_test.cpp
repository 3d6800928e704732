// Which of a file's tensors are trained, and how they go to and from files.

#include <plait/plait.h>

#include <set>

#include "expectations.h"
#include "onnx/models.h"
#include "paths.h"
#include "scratch_folder.h"

namespace plait::onnx {
namespace {

using NameSet = std::set<std::string>;

Tensor noise(const Shape& shape) {
  static const random::Generator seed(1);
  return random::normal(seed, shape) / 4;
}

NameSet trained(const Model& model) {
  NameSet names;
  for (const auto& [name, variable] : nn::parameters_of(model.variables())) names.insert(name);
  return names;
}

/// The same file with the field `producer_name`, which is number 2, set to "pytorch".
std::string by_pytorch(const std::string& file) { return file + "\x12\x07pytorch"; }

/// Whether `t`, written $, is trained in `statements`, which compute "y" from the input "x" and a weight "m".
bool trains(const std::string& statements, const Tensor& t, const std::string& name = "t") {
  std::string graph = "g (x) => (y) {" + statements + "}";
  for (std::size_t at = 0; (at = graph.find('$')) != std::string::npos;) graph.replace(at, 1, '"' + name + '"');
  return trained(model_of(graph, {{name, t}, {"m", noise({16, 16})}})).contains(name);
}

Tensor angles(int positions, int frequencies) {
  return expand_dims(arange(positions, f32), 1) * pow(1e-4, arange(frequencies, f32) / frequencies);
}

TEST(OnnxWeights, ConstantsAreNotTrainedWhateverTheirRank) {
  for (const Shape& shape : {Shape{}, Shape{1}, Shape{1, 1, 1, 1}, Shape{16}}) {
    EXPECT_FALSE(trains("a = Add(x, $) b = Sqrt(a) y = Div(x, b)", full(shape, 1e-6))) << to_string(shape);
    EXPECT_FALSE(trains("a = MatMul(x, x) b = Mul(a, $) c = Add(b, x) y = Softmax(c)", full(shape, 0.177)));
    EXPECT_FALSE(trains("a = Add(x, $) y = Mul(a, x)", full(shape, -1.0)));
    EXPECT_FALSE(trains("y = Pow(x, $)", noise(shape)));
    EXPECT_FALSE(trains("y = Max(x, $)", noise(shape)));
  }
  EXPECT_FALSE(trains("a = Cast <to = 1> ($) b = Identity(a) y = BatchNormalization(x, m, m, m, b)", noise({16})));
  EXPECT_FALSE(trains("y = Sub(x, $)", reshape(tensor({0.485, 0.456, 0.406}), {3, 1, 1})));
  EXPECT_FALSE(trains("a = Cast <to = 3> (x) y = DequantizeLinear(a, $)", noise({16})));
  EXPECT_FALSE(trains("y = Relu(x)", noise({16}))) << "nothing uses it";
}

TEST(OnnxWeights, MasksAreNotTrained) {
  const Tensor distance = arange(8, f32) - expand_dims(arange(8, f32), 1);
  const std::string added = "a = MatMul(x, x) b = Add(a, $) y = Softmax(b)";
  for (const double low : {-100.0, -1e4, -HUGE_VAL})
    EXPECT_FALSE(trains(added, astype(where(distance > 0, low, 0.0), f32)));
  EXPECT_FALSE(trains(added, -abs(distance) / 3)) << "ALiBi";
  EXPECT_FALSE(trains(added, zeros({1, 1, 8, 8}), "val_7"));
  EXPECT_FALSE(trains("y = Mul(x, $)", astype(distance <= 0, f32), "attn.bias")) << "as GPT-2 names it";
  EXPECT_FALSE(trains("y = Mul(x, $)", ones({8, 8}), "board_mask"));
  EXPECT_TRUE(trains(added, noise({2, 8, 8})));
  EXPECT_TRUE(trains(added, zeros({2, 8, 8})));
}

TEST(OnnxWeights, TablesFromFormulasAreNotTrained) {
  const Tensor table = concat({sin(angles(40, 8)), cos(angles(40, 8))}, 1);
  EXPECT_FALSE(trains("y = Add(x, $)", table, "embed_positions.weight"));
  EXPECT_FALSE(trains("y = Gather($, x)", table / 4, "embed_positions.weight"));
  EXPECT_FALSE(trains("y = Mul(x, $)", cos(angles(4000, 16))));
  EXPECT_FALSE(trains("a = Gather($, x) y = Mul(x, a)", sin(angles(40, 8))));
  EXPECT_FALSE(trains("a = MatMul($, x) y = Cos(a)", reshape(angles(2, 8)[1], {8, 1})));
  EXPECT_FALSE(trains("y = MatMul(x, $)", roll(eye(16), 3, 0)));
  EXPECT_FALSE(
      trains("y = Conv(x, $)", reshape(tensor({1.F, 0.F, -1.F, 2.F, 0.F, -2.F, 1.F, 0.F, -1.F}), {1, 1, 3, 3})));
  EXPECT_TRUE(trains("y = Add(x, $)", noise({40, 16})));
  EXPECT_TRUE(trains("y = Gather($, x)", noise({4000, 16})));
}

TEST(OnnxWeights, WeightsAreTrainedWhenFreshAndBehindOtherNodes) {
  for (const Tensor& bias : {zeros({16}), full({16}, 0.1), noise({16})}) {
    EXPECT_TRUE(trains("a = MatMul(x, m) b = Add($, a) y = Softmax(b)", bias));
    EXPECT_TRUE(trains("y = LayerNormalization(x, m, $)", bias));
  }
  for (const Tensor& gain : {ones({16}), full({16, 1, 1}, 1e-5), 1 + noise({1, 1, 1, 16})}) {
    EXPECT_TRUE(trains("a = MatMul(x, m) b = Mul(a, $) y = Add(x, b)", gain));
  }
  EXPECT_TRUE(trains("s = Shape(x) a = Expand($, s) y = Concat <axis = 1> (a, x)", zeros({1, 1, 16})));
  EXPECT_TRUE(trains("y = Add(x, $)", zeros({1, 9, 16})));
  EXPECT_TRUE(trains("a = Cast <to = 1> ($) b = Identity(a) c = Transpose(b) y = MatMul(x, c)", zeros({4, 16})));
  EXPECT_TRUE(trains("y = PRelu(x, $)", full({1}, 0.25)));
  EXPECT_TRUE(trains("a = Exp($) y = Mul(x, a)", tensor(2.6)));
  EXPECT_TRUE(trains("y = Mul(x, $)", tensor(0.7), "block.gamma"));
}

TEST(OnnxWeights, ThoseInConstantNodesAreTrainedToo) {
  const Model model = model_of(R"(g (x) => (y) {
    m = Constant <value = float[2, 2] {0.3, -0.7, 0.2, 0.9}> ()
    c = Constant <value = float[2] {0, 0}> ()
    half = Constant <value = float[1] {0.5}> ()
    a = Gemm <transB = 1> (x, m, c)
    y = Mul(a, half)
  })");
  EXPECT_EQ(trained(model), (NameSet{"c", "m"}));
  EXPECT_EQ(model.variables().size(), 2);
  const NamedTensors gradients = grad(model.variables(), [&] { return sum(model({tensor({{2.F, 4.F}})})[0]); });
  EXPECT_TRUE(is_close(gradients.at("m"), tensor({{1.F, 1.F}, {2.F, 2.F}})));
  EXPECT_TRUE(is_close(gradients.at("c"), full({2}, 0.5)));
}

TEST(OnnxWeights, AStatisticStaysWhenAnExporterHasMergedItWithAWeight) {
  const NamedTensors fresh = {{"gain", ones({2})}, {"shift", zeros({2})}};
  const std::string aliased = file_of(R"(g (x) => (y) {
    centre = Identity(shift) variance = Identity(gain) last = Identity(shift)
    a = BatchNormalization <epsilon = 0.0> (x, gain, shift, centre, variance)
    y = Add(a, last)
  })",
                                      fresh);
  const Model merged =
      model_of("g (x) => (y) { y = BatchNormalization <epsilon = 0.0> (x, gain, shift, shift, gain) }", fresh);
  EXPECT_EQ(trained(merged), (NameSet{"gain", "shift"}));
  EXPECT_EQ(trained(model_from(by_pytorch(aliased))), (NameSet{"gain", "last", "shift"}));
  for (const Model& model : {merged, model_from(by_pytorch(aliased))}) {
    model.variables().at("gain").assign(full({2}, 4.0));
    model.variables().at("shift").assign(ones({2}));
    EXPECT_TRUE(is_close(model({full({1, 2}, 3.0)})[0], full({1, 2}, 13.0)));
  }
}

TEST(OnnxWeights, UsersMayChooseByName) {
  const ScratchFolder folder;
  const std::string path = folder.write(
      "model.onnx", file_of("g (x) => (y) { a = MatMul(x, body_0) b = MatMul(a, body_1) y = Div(b, temperature) }",
                            {{"body_0", noise({2, 2})}, {"body_1", noise({2, 2})}, {"temperature", tensor(2.0)}}));
  EXPECT_EQ(trained(Model(path)), (NameSet{"body_0", "body_1"}));
  EXPECT_EQ(trained(Model(path, {.trainable = {"temperature"}, .frozen = {"body_*"}})), NameSet{"temperature"});
  EXPECT_EQ(trained(Model(path, {.trainable = {"*_1"}, .frozen = {"*"}})), NameSet{"body_1"});
  EXPECT_REFUSED(Model(path, {.frozen = {"head*"}}), "\"head*\" matches no");
  EXPECT_REFUSED(jit([&] { Model{path}; })(), "being traced");
}

TEST(OnnxWeights, AStateDictHasTheLayoutOfTheFile) {
  const NamedTensors stored = {{"filter", noise({3, 3, 3, 3})},
                               {"up", noise({3, 2, 1, 2})},
                               {"square", noise({4, 4})},
                               {"plain", noise({4, 4})}};
  const std::string graph = R"(g (image, x) => (picture, y) {
    a = Conv(image, filter) picture = ConvTranspose(a, up) b = Gemm <transB = 1> (x, square) y = Gemm(b, plain)
  })";
  const Model model = model_of(graph, stored);
  const std::map<std::string, Variable> outliving = model_of(graph, stored).variables();
  for (const auto& [name, value] : stored) {
    EXPECT_TRUE(is_same(io::state_dict(model).at(name), value)) << name;
    EXPECT_TRUE(is_same(io::state_dict(outliving).at(name), value)) << name;
    EXPECT_TRUE(is_same(io::state_dict(std::tie(model.variables())).at("0." + name), value)) << name;
  }

  const NamedTensors others = map_tensors(stored, [](const Tensor& x) { return noise(x.shape()); });
  io::load_state_dict(model, others);
  const std::vector inputs = {noise({1, 3, 4, 4}), noise({2, 4})};
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(is_close(model(inputs)[i], model_of(graph, others)(inputs)[i]));
}

// Plait 0.1 wrote the checkpoint after three steps of Adam, with the output for `x`. It trained "epsilon", knew neither
// "last" nor "head" as a variable, and had one tensor for "shift" and "last".
TEST(OnnxWeights, ACheckpointOfPlait01OpensWhole) {
  const Model model = model_from(by_pytorch(file_of(R"(g (x) => (y)
      <float[2, 2] m = {0.3, -0.7, 0.2, 0.9}, float[2] shift = {0, 0}, float[1] epsilon = {4}> {
    last = Identity(shift)
    head = Constant <value = float[2, 2] {0.6, 0.1, -0.4, 0.8}> ()
    a = Gemm <transB = 1> (x, m, shift) b = Add(a, epsilon) c = Sqrt(b) y = Gemm(c, head, last)
  })")));
  const std::string path = source_path("tests/onnx/fine_tuned_0.1.safetensors");
  const nn::Adam adam(model.variables());
  Tensor x = zeros({1, 2}), y = zeros({1, 2});
  io::load(path, std::tie(model.variables(), adam, x, y));

  EXPECT_EQ(trained(model), (NameSet{"head", "last", "m", "shift"}));
  EXPECT_TRUE(is_close(model({x})[0], y));
  const NamedTensors written = io::read_safetensors(path).tensors;
  EXPECT_TRUE(is_same(adam.slots.at("m").second_moment.value(), written.at("1.slots.m.second_moment")));
  EXPECT_TRUE(is_same(adam.slots.at("last").first_moment.value(), written.at("1.slots.shift.first_moment")));
  EXPECT_EQ(adam.steps.value().item<int>(), 3);

  NamedTensors damaged = written;
  damaged.erase("0.epsilon");
  damaged.erase("1.slots.m.first_moment");
  EXPECT_REFUSED(io::load_state(std::tie(model.variables(), adam, x, y), damaged),
                 "missing: \"0.epsilon\", \"1.slots.m.first_moment\"");
}

TEST(OnnxWeights, PrunedAndClippedMatricesAreWeightsAndSmallLiteralsAreNot) {
  const Tensor dense = noise({16, 16});
  EXPECT_TRUE(trains("y = MatMul(x, $)", where(abs(dense) < 0.1, 0, 0.9 * dense / max(abs(dense))), "onnx::MatMul_4"));
  EXPECT_TRUE(trains("y = MatMul(x, $)", clip(4 * dense, -1, 1), "onnx::MatMul_4"));
  EXPECT_TRUE(trains("a = MatMul(x, m) y = Sub(a, $)", noise({8, 16}), "centers"));
  EXPECT_FALSE(trains("y = Conv(x, $)", full({1, 1, 3, 3}, 1.0 / 9)));
  EXPECT_FALSE(trains("y = Mul(x, $)", tensor({1.0, 0.0, 1.0, 1.0}), "legal"));
  EXPECT_FALSE(trains("y = Mul(x, $)", tensor({0.299, 0.587, 0.114}), "val_2"));
  EXPECT_FALSE(trains("y = Mul(x, $)", noise({16}), "inv_std"));
}

}  // namespace
}  // namespace plait::onnx
